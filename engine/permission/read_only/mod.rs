//! Which commands do nothing but read the project, and so need no approval.
//!
//! Everything here errs towards asking: a program, an option or a path that is not known to be harmless is not.

mod git;
mod options;
mod programs;
mod sed;

use std::path::{Path, PathBuf};

use tidecode_core::permission::{Permission, Places, Policy, RuleCheck, matches};
use tidecode_sys::fs::real_path;
use tidecode_sys::jail::Jail;
use tidecode_workspace::git_reading::{self, Inspection};

use crate::reach::{FILES_MAX, expand, files_below};
use crate::shell::{CommandRole, RecursiveRead, Script, ShellCommand, Word};
use git::GitCommand;
pub use programs::Reading;
use programs::{Depth, NameFilter};

/// Other wrappers can change what a program does, as `exec -a` changes which command git runs.
/// `sh` may be a shell that reads a line otherwise than bash.
const HARMLESS_WRAPPERS: [&str; 4] = ["bash", "nice", "time", "timeout"];
/// They can change what the line's other commands do. The empty name is that of an assignment alone.
const SETTERS: [&str; 11] =
    ["", "declare", "export", "local", "printf", "read", "readonly", "set", "shopt", "typeset", "unset"];

/// Checks a command's words against the disk and the rules. Blocks.
pub struct Inspector<'a> {
    pub policy: &'a Policy,
    pub places: &'a Places,
    pub jail: Option<&'a Jail>,
}

impl Inspector<'_> {
    /// Whether nothing in the line changes what its commands do.
    pub fn runs_as_written(&self, script: &Script, cwd: &Path) -> bool {
        script.commands.iter().all(|command| {
            let program = command.program();
            let subcommand = command.git_arguments().and_then(<[Word]>::first);
            match command.role {
                CommandRole::Transparent if !program.is_empty() => {
                    HARMLESS_WRAPPERS.contains(&program) && !self.is_shadowed(program, cwd)
                }
                _ => !SETTERS.contains(&program) && subcommand.is_none_or(|word| word.text != "config"),
            }
        })
    }

    /// `directories` are all those in which it may run.
    pub fn only_reads(&self, command: &ShellCommand, directories: &[PathBuf]) -> bool {
        let Some(reading) = Reading::of(command).filter(|_| command.role == CommandRole::Plain) else { return false };
        directories.iter().all(|directory| {
            let is_harmless = match &reading.git {
                Some(git) => self.allows_git(git, &reading, directory),
                None => self.allows_paths(&reading, directory),
            };
            // After a symlink, the shell's `..` is not the disk's.
            let enters_symlink = || directory.join(&reading.paths[0].text).ancestors().any(Path::is_symlink);
            is_harmless
                && !self.is_shadowed(command.program(), directory)
                && !(command.program() == "cd" && enters_symlink())
        })
    }

    /// Whether `PATH` could lead to a program of that name in the project.
    fn is_shadowed(&self, program: &str, directory: &Path) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let is_in_project = |entry: &PathBuf| entry.is_relative() || entry.starts_with(&self.places.root);
        let mut entries = std::env::split_paths(&path).filter(is_in_project);
        entries.any(|entry| directory.join(entry).join(program).exists())
    }

    fn allows_paths(&self, reading: &Reading, directory: &Path) -> bool {
        let mut paths = Vec::from_iter(reading.starts_here.then(|| directory.to_owned()));
        for word in &reading.paths {
            let Some(named) = named_by(word, directory) else { return false };
            paths.extend(named);
        }
        paths.iter().all(|path| {
            let Ok(real) = real_path(path) else { return false };
            let may_show = || self.may_show(&real) && (!path.is_symlink() || self.may_show(path));
            self.may_list(&real)
                && match &reading.depth {
                    Depth::Names => true,
                    Depth::Tree => self.may_list_below(&real),
                    Depth::Content => may_show() && !real.is_dir(),
                    Depth::Search(search, filter) if real.is_dir() => self.may_search(&real, search, filter),
                    Depth::Search(..) => may_show(),
                }
        })
    }

    fn allows_git(&self, git: &GitCommand, reading: &Reading, directory: &Path) -> bool {
        let directory = git.directory.map_or_else(|| directory.to_owned(), |named| directory.join(&named.text));
        let Ok(directory) = real_path(&directory) else { return false };
        if !self.may_list(&directory) || !self.allows_paths(reading, &directory) {
            return false;
        }
        match git_reading::inspect(self.jail, &directory) {
            Inspection::Harmless { top } if self.may_list(&top) => {
                let shown = git.shown_files(self.jail, &directory, &top);
                shown.is_some_and(|files| {
                    files
                        .iter()
                        .all(|file| real_path(file).is_ok_and(|real| self.may_show(file) && self.may_show(&real)))
                })
            }
            Inspection::NoRepository => !git.works_without_repository(),
            Inspection::Harmless { .. } | Inspection::MayRunPrograms => false,
        }
    }

    fn passes(&self, permission: Permission, path: &Path) -> bool {
        self.policy.weigh(&RuleCheck::path(permission, path, self.places), "read", self.places) == Ok(false)
    }

    /// Whether it is in the project, and no rule asks before it is read.
    fn may_list(&self, path: &Path) -> bool {
        let Places { root, data, .. } = self.places;
        let is_inside = path.starts_with(root)
            || self.policy.lineage().all(|rights| rights.extra_dirs.iter().any(|added| path.starts_with(added)));
        is_inside && (!path.starts_with(data) || root.starts_with(data)) && self.passes(Permission::Read, path)
    }

    fn may_show(&self, path: &Path) -> bool {
        self.may_list(path) && (!self.policy.is_secret(path) || self.passes(Permission::SecretRead, path))
    }

    fn may_list_below(&self, top: &Path) -> bool {
        let everything = RecursiveRead::default();
        let mut directories = files_below(top, &everything).filter_map(|file| file.parent().map(Path::to_owned));
        !top.is_dir()
            || !self.policy.restricts(Permission::Read)
            || directories.all(|directory| self.may_list(&directory))
    }

    fn may_search(&self, top: &Path, search: &RecursiveRead, filter: &NameFilter) -> bool {
        let is_searched = |file: &PathBuf| {
            let name = file.file_name().unwrap_or_default().to_string_lossy();
            let is_among = |globs: &[String]| globs.iter().any(|glob| matches(glob, &name, ""));
            (filter.included.is_empty() || is_among(&filter.included)) && !is_among(&filter.excluded)
        };
        let has_rules = self.policy.restricts(Permission::Read) || self.places.data.starts_with(top);
        let is_harmless = |file: &Path| !has_rules && !self.policy.is_secret(file) || self.may_show(file);
        let mut files = files_below(top, search).enumerate();
        files.all(|(count, file)| count < FILES_MAX && (!is_searched(&file) || is_harmless(&file)))
    }
}

/// The paths that the shell makes of a word. `None` if that is not sure, or one could pass for an option.
fn named_by(word: &Word, directory: &Path) -> Option<Vec<PathBuf>> {
    if word.is_literal() {
        return Some(if word.text == "/dev/null" { Vec::new() } else { vec![directory.join(&word.text)] });
    }
    // In older shells `.*` matches `..`.
    let matches_parent = word.text.split('/').any(|part| part.starts_with('.') && part.contains(['*', '?']));
    let is_deep = word.text.replace('?', "*").contains("***") || word.text.contains("**");
    if matches_parent || is_deep || word.text.contains(['[', '{', '\\']) {
        return None;
    }
    // The shell's `?` matches a character, and ours a byte.
    let paths = expand(directory, &word.text.replace('?', "*").replace("**", "*"));
    let is_option = |path: &PathBuf| path.strip_prefix(directory).is_ok_and(|it| it.to_string_lossy().starts_with('-'));
    (!paths.iter().any(is_option)).then_some(paths)
}
