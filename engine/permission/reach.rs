//! The files that a command reaches without naming them plainly: through a glob, a directory, a symlink or a variable.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use globset::Glob;
use ignore::WalkBuilder;
use ignore::overrides::{Override, OverrideBuilder};
use tidecode_core::permission::{Permission, Policy, RuleCheck, Uncertainty, forbids};
use tidecode_sys::fs::real_path;
use tidecode_sys::sync::lock;
use tidecode_workspace::{SearchFilter, git_reading};

use crate::command::command_check;
use crate::request::{CallParser, Invocation, permission};
use crate::shell::{FileAccess, RecursiveRead, Word};

/// A command that reaches more files counts as one that could reach any.
pub(crate) const FILES_MAX: usize = 500_000;

/// Adds to a command line's checks what only the disk can tell. Blocks.
pub fn add_reached(policy: &Policy, parser: &mut CallParser) {
    parser.resolve_symlinks();
    for invocation in std::mem::take(&mut parser.invocations) {
        // The sandbox already hides the files that may not be read.
        let reading = (!policy.project.is_sandboxed).then_some(FileAccess::Read);
        for access in reading.into_iter().chain([FileAccess::Write]) {
            let found = reached(policy, parser, &invocation, access);
            parser.checks.extend(found);
        }
    }
}

/// The checks that the command would not pass, because of what it opens in this way.
fn reached(policy: &Policy, parser: &CallParser, invocation: &Invocation, access: FileAccess) -> Vec<RuleCheck> {
    let Invocation { command, directories } = invocation;
    let name = permission(access);
    // Where no file may be read or edited, permission to run a program is meant to cover the files that it works on.
    let ignores_denies = !command.is_file_command()
        && policy.lineage().any(|it| forbids(&policy.project.sets, &it.agent, name.name(), name));
    let has_denies = !ignores_denies && policy.denies(name).next().is_some();
    let weigh = |check: &RuleCheck| policy.weigh(check, &parser.intent.tool, &parser.places);
    let secret_shell = command_check(command).also(Permission::SecretShell);
    let guards_secrets = access == FileAccess::Read && command.shows_content() && weigh(&secret_shell) != Ok(false);
    if !has_denies && !guards_secrets {
        return Vec::new();
    }
    let on = |path: &Path| RuleCheck { deny_only: true, ..RuleCheck::path(name, path, &parser.places) };
    let unknown =
        |what: &str| RuleCheck { deny_only: true, uncertainty: Uncertainty::Hidden, ..RuleCheck::named(name, what) };

    let mut checks = Vec::new();
    let mut named = Vec::new();
    for word in command.opened(access) {
        let bases = if word.text.starts_with('/') { Some(&[PathBuf::new()][..]) } else { directories.as_deref() };
        match bases.filter(|_| !word.is_computed()) {
            Some(bases) => named.extend(bases.iter().flat_map(|base| paths(base, word, command.is_file_command()))),
            None if command.is_file_command() => checks.push(unknown(&word.source)),
            None => {}
        }
    }
    let recursive_read = command.recursive_read().filter(|recursive_read| recursive_read.accesses.contains(&access));
    if named.is_empty() && recursive_read.as_ref().is_some_and(|recursive_read| recursive_read.starts_here) {
        match directories {
            Some(directories) => named.clone_from(directories),
            None => checks.push(unknown(".")),
        }
    }
    if policy.project.is_sandboxed {
        // It can change nothing outside the project, and a refusal must not tell what lies there.
        let root = &parser.places.root;
        let inside =
            |path: PathBuf| root.starts_with(&path).then(|| root.clone()).or(path.starts_with(root).then_some(path));
        named = named.into_iter().filter_map(inside).collect();
    }
    let below =
        named.iter().flat_map(|top| recursive_read.iter().flat_map(|recursive_read| files_below(top, recursive_read)));
    let mut shows_a_secret = false;
    for (count, path) in named.iter().cloned().chain(below).enumerate() {
        if count == FILES_MAX {
            checks.push(unknown(&secret_shell.names[0]));
            shows_a_secret = true;
            break;
        }
        if has_denies && weigh(&on(&path)).is_err() {
            return vec![on(&path)];
        }
        shows_a_secret |=
            policy.is_secret(&path) && path.is_file() && weigh(&on(&path).also(Permission::SecretRead)) != Ok(false);
    }
    if guards_secrets && shows_a_secret {
        checks.push(secret_shell);
    }
    checks
}

/// The real paths of what the word names. To a program that is not known, a bare name such as `build` is more often
/// a verb than a directory, and a path may stand behind `--file=`, `@` or `HEAD:`.
fn paths(base: &Path, word: &Word, is_sure: bool) -> Vec<PathBuf> {
    let written = if word.is_literal() {
        let behind = word.text.rsplit_once(['=', '@', ':']).map(|(_, path)| path).filter(|_| !is_sure);
        let texts = [word.text.as_str()].into_iter().chain(behind).filter(|text| !text.is_empty());
        texts
            .filter(|text| is_sure || text.contains('/') || base.join(text).is_file())
            .map(|it| base.join(it))
            .collect()
    } else {
        expand(base, &word.text)
    };
    let existing = written.into_iter().filter(|path| path.exists());
    let both_names = |path: PathBuf| {
        let link = path.parent().zip(path.file_name()).filter(|_| path.is_symlink());
        let link = link.and_then(|(dir, name)| Some(real_path(dir).ok()?.join(name)));
        link.into_iter().chain(real_path(&path).ok())
    };
    existing.flat_map(both_names).collect()
}

/// What the shell makes of a glob.
pub(crate) fn expand(base: &Path, glob: &str) -> Vec<PathBuf> {
    Path::new(glob).iter().fold(vec![base.to_owned()], |dirs, part| {
        let text = part.to_string_lossy();
        let Some(Ok(glob)) = text.contains(['*', '?', '[']).then(|| Glob::new(&text)) else {
            return dirs.into_iter().map(|dir| dir.join(part)).collect();
        };
        let glob = glob.compile_matcher();
        let entries = dirs.iter().flat_map(std::fs::read_dir).flatten().flatten();
        let fits =
            |name: &Path| glob.is_match(name) && (text.starts_with('.') || !name.to_string_lossy().starts_with('.'));
        entries.filter(|entry| fits(entry.file_name().as_ref())).map(|entry| entry.path()).take(FILES_MAX).collect()
    })
}

pub(crate) fn files_below(top: &Path, recursive_read: &RecursiveRead) -> impl Iterator<Item = PathBuf> + use<> {
    let mut globs = OverrideBuilder::new(top);
    let understood = recursive_read.globs.iter().all(|glob| globs.add(glob).is_ok());
    let mut walk = WalkBuilder::new(top);
    let globs = globs.build().ok().filter(|_| understood).unwrap_or_else(Override::empty);
    walk.standard_filters(false).follow_links(recursive_read.follows_links).overrides(globs.clone());
    let ignore_files = recursive_read.skips_ignored.then(|| Mutex::new(SearchFilter::default()));
    let skips_hidden = recursive_read.skips_hidden;
    // A glob outranks the ignore files, and either can bring in a hidden file.
    walk.filter_entry(move |entry| {
        let is_directory = entry.file_type().is_some_and(|kind| kind.is_dir());
        if globs.matched(entry.path(), is_directory).is_whitelist() {
            return true;
        }
        let is_hidden = skips_hidden && entry.file_name().as_encoded_bytes().starts_with(b".");
        !ignore_files.as_ref().and_then(|files| lock(files).ignores(entry.path(), is_directory)).unwrap_or(is_hidden)
    });
    let follows_links = recursive_read.follows_links;
    let is_tracked = recursive_read.only_tracked.then(|| git_reading::tracked(top));
    let files = walk.build().flatten().filter(|entry| entry.file_type().is_some_and(|kind| !kind.is_dir()));
    let files = files.filter(move |entry| is_tracked.as_ref().is_none_or(|is_tracked| is_tracked(entry.path())));
    files.flat_map(move |entry| {
        let real = follows_links.then(|| real_path(entry.path()).ok()).flatten();
        real.into_iter().chain([entry.into_path()])
    })
}
