//! Asking git, before a command of the model's runs, whether that would only read.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gix_object::bstr::ByteSlice;
use tidecode_sys::fs;
use tidecode_sys::jail::{Jail, within};

use crate::GitDirs;
use crate::git::Git;
use crate::repository::Repository;

/// Past this, asking the user is the quicker way.
const TIME_MAX: Duration = Duration::from_secs(2);
const PATH_BYTES_MAX: u64 = 4096;
const SUBMODULES_MAX: usize = 64;
/// They send the command's git elsewhere than ours.
const REDIRECTING_VARIABLES: [&str; 3] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];
/// The one hook that git runs when it refreshes the index.
const HOOK: &str = "post-index-change";
const USUAL_IGNORED_REVISIONS: &str = ".git-blame-ignore-revs";

pub enum Inspection {
    /// Neither the repository nor a submodule names a program for `status`, `diff` or `log` to run.
    Harmless {
        top: PathBuf,
    },
    NoRepository,
    /// Or there is no telling.
    MayRunPrograms,
}

pub fn inspect(jail: Option<&Jail>, directory: &Path) -> Inspection {
    if REDIRECTING_VARIABLES.iter().any(|name| std::env::var_os(name).is_some()) {
        return Inspection::MayRunPrograms;
    }
    // This fails in a bare repository, which a project can hold as plain files, config and all.
    let top = match Git::at(jail, directory).within(TIME_MAX).run(&["rev-parse", "--show-toplevel"]) {
        Ok(top) => PathBuf::from(top.strip_suffix('\n').unwrap_or(&top)),
        Err(error) if error.to_string().contains("not a git repository") => return Inspection::NoRepository,
        Err(_) => return Inspection::MayRunPrograms,
    };
    if !within(jail, || has_own_history(&top)).is_ok_and(|has| has) {
        return Inspection::MayRunPrograms;
    }
    let mut checkouts = vec![top.clone()];
    for _ in 0..=SUBMODULES_MAX {
        let Some(checkout) = checkouts.pop() else { return Inspection::Harmless { top } };
        let is_plain = Repository::find(directory, jail) == Some(&top) && !names_programs(jail, &checkout);
        match within(jail, || submodules(jail, &checkout)) {
            Ok(Some(inner)) if is_plain => checkouts.extend(inner),
            _ => break,
        }
    }
    Inspection::MayRunPrograms
}

/// The names that a git command prints with `-z`. `None` if it fails or is slow.
pub fn list(jail: Option<&Jail>, directory: &Path, arguments: &[String]) -> Option<Vec<String>> {
    let start = ["-c", "diff.autoRefreshIndex=false"];
    let arguments: Vec<&str> = start.into_iter().chain(arguments.iter().map(String::as_str)).collect();
    let names = Git::at(jail, directory).within(TIME_MAX).matches(&arguments).ok()?;
    Some(names.split_str("\0").filter(|name| !name.is_empty()).map(|name| name.to_str_lossy().into_owned()).collect())
}

/// A `.git` that came with the project's files could lead to the history of any other repository on the machine.
fn has_own_history(top: &Path) -> bool {
    let GitDirs { own, common } = GitDirs::of(top);
    let entry = top.join(".git");
    let points_back = || {
        let named = fs::load(&own.join("gitdir"), PATH_BYTES_MAX).unwrap_or_default();
        own.join(named.trim_ascii_end().to_path_lossy()).canonicalize().is_ok_and(|named| named == entry)
    };
    let is_worktree = || own.parent() == Some(&common.join("worktrees")) && points_back();
    let is_submodule = || top.ancestors().any(|outer| common.starts_with(outer.join(".git/modules")));
    let leads_away = |directory: &Path| {
        directory.is_symlink() || ["index", "objects", "objects/pack"].iter().any(|it| directory.join(it).is_symlink())
    };
    (common == entry || is_worktree() || is_submodule())
        && !leads_away(&own)
        && !leads_away(&common)
        && !common.join("objects/info/alternates").exists()
}

/// Those that are checked out. `None` if the index cannot be read.
fn submodules(jail: Option<&Jail>, top: &Path) -> Option<Vec<PathBuf>> {
    let index = Repository::open(top, jail, None).index();
    let paths = index.submodules().map(|(name, _)| top.join(name.to_path_lossy()));
    (!index.is_damaged).then(|| paths.filter(|path| path.join(".git").exists()).collect())
}

/// The user's own config is trusted, and the repository's is not.
fn names_programs(jail: Option<&Jail>, top: &Path) -> bool {
    let Ok(list) = Git::at(jail, top).within(TIME_MAX).run(&["config", "--show-scope", "-z", "--list"]) else {
        return true;
    };
    let mut hooks = vec![GitDirs::of(top).common.join("hooks")];
    let mut fields = list.split('\0');
    while let (Some(scope), Some(setting)) = (fields.next(), fields.next()) {
        let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
        if key == "core.hookspath" {
            hooks.push(top.join(value));
        }
        let is_own = !matches!(scope, "system" | "global" | "command");
        let reads_a_link = key == "blame.ignorerevsfile" && top.join(value).is_symlink();
        if is_own && (is_risky(key, value) || reads_a_link) {
            return true;
        }
    }
    hooks.iter().any(|directory| directory.join(HOOK).exists())
}

fn is_risky(key: &str, value: &str) -> bool {
    let section = key.split('.').next().unwrap_or_default();
    let name = key.rsplit('.').next().unwrap_or_default();
    match (section, name) {
        ("filter" | "hook", _) | ("diff", "command" | "external" | "submodule" | "textconv") => true,
        ("core", "fsmonitor") | ("log", "showsignature") | ("status", "submodulesummary") => value != "false",
        ("core", "hookspath") => value.starts_with(['~', '%']),
        ("log", "diffmerges") => true,
        // A partial clone fetches what it lacks.
        ("extensions", "partialclone") | ("remote", "promisor" | "partialclonefilter") => true,
        // These can check signatures.
        ("pretty", _) | ("format", "pretty") => value.contains('G'),
        (_, "sort") => value.contains("signature"),
        // Git quotes the first line of this file that it does not understand.
        ("blame", "ignorerevsfile") => value != USUAL_IGNORED_REVISIONS,
        _ => false,
    }
}

/// Tells which files below a directory git tracks.
pub fn tracked(directory: &Path) -> impl Fn(&Path) -> bool + use<> {
    let repository = Repository::find(directory, None).map(|top| Repository::open(top, None, None));
    let known = repository.map(|repository| (repository.index(), repository));
    move |path| {
        known.as_ref().is_none_or(|(index, repository)| {
            index.is_damaged || !path.starts_with(&repository.top) || index.has_file(repository.name(path))
        })
    }
}
