//! Git worktrees that give a session a checkout and a branch of its own.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::{fs, io};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::permission::GUARDED_NAMES;
use tidecode_sys as sys;
use tidecode_sys::fs::real_path;
use tidecode_sys::jail::{Jail, within};
use tidecode_sys::sync::lock;

use super::repository::ObjectId;
use crate::file::create_directories;
use crate::git::Git;
use crate::repository::Repository;
use tidecode_core::path::label;

/// Inside the main checkout, so that the project's deny rules hold there even if they are not committed.
pub const DIR: &str = ".tidecode/worktrees";
const BRANCH_PREFIX: &str = "tidecode/";

fn git(jail: Option<&Jail>, directory: &Path, arguments: &[&str]) -> io::Result<String> {
    Git::at(jail, directory).run(arguments)
}

/// Git reads every worktree's files to add or remove one, and fails on those that are half written.
/// Users are spread over the locks, so that one whose git hangs holds up few others.
fn change_alone(jail: Option<&Jail>) -> MutexGuard<'static, ()> {
    static CHANGING: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];
    let hash = jail.map_or(0, |jail| xxhash_rust::xxh3::xxh3_64(jail.dir.as_os_str().as_encoded_bytes()));
    lock(&CHANGING[hash as usize % CHANGING.len()])
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Worktree {
    pub name: String,
    pub directory: PathBuf,
    pub branch: String,
    /// What removing it would lose.
    pub unmerged: Option<String>,
}

/// A new worktree's counterpart of the directory that it was made from.
pub struct Checkout {
    pub directory: PathBuf,
    /// Its config is that of the original.
    pub same_config: bool,
}

/// Starts a branch at the commit that `directory` has checked out.
pub fn create(jail: Option<&Jail>, directory: &Path, name: &str) -> io::Result<Checkout> {
    let _alone = change_alone(jail);
    git(jail, directory, &["rev-parse", "--verify", "HEAD"]).map_err(|error| {
        io::Error::other(format!(
            "a worktree needs a git repository with a commit; make one in {}, or work without a worktree ({error})",
            directory.display()
        ))
    })?;
    let dir = main_checkout(jail, directory)?.join(DIR);
    within(jail, || prepare(&dir, directory))??;
    let top = dir.join(name);
    let branch = format!("{BRANCH_PREFIX}{name}");
    let original = Git::at(jail, directory).without_own_programs()?.for_checkout();
    original.run(&["worktree", "add", "--quiet", "-b", &branch, &top.to_string_lossy(), "HEAD"])?;
    if let Some(source) = Repository::find(directory, jail) {
        add_submodules(jail, source, &top)?;
    }
    let inside = top.join(git(jail, directory, &["rev-parse", "--show-prefix"])?.trim_end_matches('\n'));
    let inside = real_inside(jail, &inside)?;
    within(jail, || create_directories(&inside, directory, &mut Vec::new()))??;

    let patterns =
        GUARDED_NAMES.iter().flat_map(|name| [format!(":(top,glob)**/{name}"), format!(":(top,glob)**/{name}/**")]);
    let patterns: Vec<String> = patterns.collect();
    let mut status = vec!["status", "--porcelain", "--untracked-files=no", "--ignore-submodules=dirty", "--"];
    status.extend(patterns.iter().map(String::as_str));
    Ok(Checkout { directory: inside, same_config: original.run(&status)?.is_empty() })
}

/// Each submodule's path from `top`, and its commit.
fn submodules(jail: Option<&Jail>, top: &Path) -> io::Result<Vec<(PathBuf, ObjectId)>> {
    let index = within(jail, || Repository::open(top, jail, None).index())?;
    let all = index.submodules().map(|(name, commit)| (sys::fs::path_of(name).to_owned(), commit));
    // An index may name any path, and one path several times.
    let is_inside =
        |path: &Path| real_path(path).is_ok_and(|real| real == path && real != top && real.starts_with(top));
    let mut found: Vec<_> = all.filter(|(name, _)| is_inside(&top.join(name))).collect();
    found.sort();
    found.dedup_by(|(name, _), (earlier, _)| name.starts_with(earlier));
    Ok(found)
}

/// The submodules that are checked out, at any depth, each after those inside it.
fn present_submodules(jail: Option<&Jail>, top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut present = Vec::new();
    for (name, _) in submodules(jail, top)? {
        let path = top.join(name);
        if Repository::is_at(&path) {
            present.extend(present_submodules(jail, &path)?);
            present.push(path);
        }
    }
    Ok(present)
}

/// Each submodule that `source` has checked out gets a worktree of its own. So nothing is fetched, and a commit made
/// there outlasts the directory.
fn add_submodules(jail: Option<&Jail>, source: &Path, top: &Path) -> io::Result<()> {
    for (name, commit) in submodules(jail, top)? {
        let original = source.join(&name);
        let path = top.join(&name);
        if !Repository::is_at(&original) {
            continue;
        }
        let add = ["worktree", "add", "--quiet", "--detach", &path.to_string_lossy(), &commit.to_string()];
        match Git::at(jail, &original).without_own_programs().and_then(|git| git.for_checkout().run(&add)) {
            Ok(_) => add_submodules(jail, &original, &path)?,
            // `gaps` tells the user.
            Err(error) => tracing::warn!("the submodule {} is not checked out: {error}", path.display()),
        }
    }
    Ok(())
}

/// What the worktree of ours that `directory` is in lacks.
pub fn gaps(jail: Option<&Jail>, directory: &Path) -> Vec<String> {
    let Some(top) = containing(directory) else { return Vec::new() };
    let mut gaps = Vec::new();
    for checkout in present_submodules(jail, top).unwrap_or_default().iter().map(PathBuf::as_path).chain([top]) {
        let paths = submodules(jail, checkout).unwrap_or_default().into_iter().map(|(name, _)| checkout.join(name));
        for missing in paths.filter(|path| !Repository::is_at(path)) {
            gaps.push(format!(
                "the submodule {} is empty in this worktree; `git submodule update --init --recursive` fetches it",
                label(&missing, top)
            ));
        }
        let git = Git::at(jail, checkout).without_own_programs();
        for filter in git.iter().flat_map(Git::skipped_filters) {
            gaps.push(format!(
                "the filter `{filter}` is set in the repository's own git config, so it was not run for this \
                 worktree; its files are as git stores them until they are checked out again"
            ));
        }
    }
    gaps
}

fn prepare(dir: &Path, project: &Path) -> io::Result<()> {
    if real_path(dir)? != dir {
        return Err(io::Error::other(format!("{} is a symlink; worktrees need a real directory there", dir.display())));
    }
    create_directories(dir, project, &mut Vec::new())?;
    if dir.join(".gitignore").symlink_metadata().is_err() {
        fs::write(dir.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

/// Git's output for a user's repository is untrusted, and may name any path.
fn real_inside(jail: Option<&Jail>, path: &Path) -> io::Result<PathBuf> {
    jail.map_or_else(|| real_path(path), |jail| jail.resolve(path))
}

fn main_checkout(jail: Option<&Jail>, directory: &Path) -> io::Result<PathBuf> {
    let list = git(jail, directory, &["worktree", "list", "--porcelain"])
        .map_err(|error| io::Error::other(format!("{error}; worktrees need git, and a directory in a repository")))?;
    let first = list.lines().next().and_then(|line| line.strip_prefix("worktree "));
    real_inside(jail, Path::new(first.ok_or_else(|| io::Error::other("git lists no worktree"))?))
}

/// The top of the worktree of ours that `directory` is in.
pub fn containing(directory: &Path) -> Option<&Path> {
    directory.ancestors().find(|dir| dir.parent().is_some_and(|parent| parent.ends_with(DIR)))
}

/// The directory of the main checkout that `directory` stands for, if it is in a worktree of ours. Else itself.
pub fn original(directory: &Path) -> PathBuf {
    let Some(top) = containing(directory) else { return directory.to_owned() };
    main_of(top).iter().chain(directory.iter().skip(top.iter().count())).collect()
}

fn main_of(top: &Path) -> &Path {
    top.ancestors().nth(Path::new(DIR).iter().count() + 1).unwrap_or(top)
}

/// Links a worktree of ours and its repository again, after both have moved.
pub fn repair(jail: Option<&Jail>, top: &Path) -> io::Result<()> {
    let _alone = change_alone(jail);
    git(jail, main_of(top), &["worktree", "repair", &top.to_string_lossy()]).map(drop)
}

/// Those of the repository that `directory` is in.
pub fn list(jail: Option<&Jail>, directory: &Path) -> io::Result<Vec<Worktree>> {
    let dir = real_inside(jail, &main_checkout(jail, directory)?.join(DIR))?;
    let entries = within(jail, || fs::read_dir(dir))?.into_iter().flatten().flatten();
    let mut tops: Vec<_> = entries.map(|entry| entry.path()).filter(|top| top.join(".git").is_file()).collect();
    tops.sort();
    Ok(tops.iter().map(|top| Worktree::at(jail, top)).collect())
}

impl Worktree {
    pub fn at(jail: Option<&Jail>, top: &Path) -> Self {
        let name = top.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let branch = format!("{BRANCH_PREFIX}{name}");
        let unmerged =
            unmerged(jail, top, &branch).unwrap_or_else(|error| Some(format!("work that cannot be checked ({error})")));
        Self { name, directory: top.to_owned(), branch, unmerged }
    }

    /// Removes the checkout and the branch, whatever they hold.
    pub fn remove(&self, jail: Option<&Jail>) -> io::Result<()> {
        let _alone = change_alone(jail);
        let main = main_checkout(jail, &self.directory)?;
        for submodule in present_submodules(jail, &self.directory)? {
            // One that was cloned there is no worktree, and goes with the directory.
            let _ = git(jail, &submodule, &["worktree", "remove", "--force", &submodule.to_string_lossy()]);
        }
        git(jail, &main, &["worktree", "remove", "--force", &self.directory.to_string_lossy()])?;
        // The user may have renamed the branch, or checked it out elsewhere. Then it is theirs.
        let _ = git(jail, &main, &["branch", "-D", &self.branch]);
        Ok(())
    }
}

fn unmerged(jail: Option<&Jail>, top: &Path, branch: &str) -> io::Result<Option<String>> {
    let mut totals = [(0, "uncommitted file(s)"), (0, "ignored path(s)"), (0, "unmerged commit(s)")];
    for checkout in present_submodules(jail, top)?.iter().map(PathBuf::as_path).chain([top]) {
        for ((total, _), count) in totals.iter_mut().zip(count_work(jail, checkout, branch)?) {
            *total += count;
        }
    }
    let parts: Vec<_> =
        totals.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")).collect();
    Ok((!parts.is_empty()).then(|| parts.join(" and ")))
}

/// The uncommitted files, the ignored paths and the commits that only this checkout has.
fn count_work(jail: Option<&Jail>, top: &Path, branch: &str) -> io::Result<[usize; 3]> {
    let status = ["status", "--porcelain", "--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty"];
    let status = Git::at(jail, top).without_own_programs()?.run(&status)?;
    let files = status.lines().filter(|line| !line.starts_with("!!")).count();
    // A program marks a directory with this tag to say that it can make all of it again.
    let is_cache = |name: &&str| top.join(name).join("CACHEDIR.TAG").is_file();
    let ignored = status.lines().filter_map(|line| line.strip_prefix("!! ")).filter(|name| !is_cache(name)).count();
    let own = format!("refs/heads/{branch}");
    let ours = format!("--exclude={BRANCH_PREFIX}*");
    let only_here = [
        "rev-list",
        "--count",
        "--ignore-missing",
        "HEAD",
        &own,
        "--not",
        &ours,
        "--branches",
        "--remotes",
        "--tags",
        "main-worktree/HEAD",
    ];
    let commits: usize = git(jail, top, &only_here)?.trim().parse().map_err(io::Error::other)?;
    Ok([files, ignored, commits])
}
