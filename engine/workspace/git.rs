//! What git says of a folder. Nothing here changes the repository, not even its index.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use super::{Fence, Folder, as_text};
use crate::advice;
use crate::exec::backend::ISOLATION;
use crate::tool::{Change, FileDiff, file};

/// New files beyond so much are named without their content.
const UNTRACKED_BYTES_MAX: usize = 32 << 20;
const OUTPUT_BYTES_MAX: usize = 256 << 20;
const COMPLAINT_BYTES_MAX: usize = 16 << 20;

/// A user's repository can make git wait for ever.
const FENCED_SECONDS_MAX: &str = "120";

/// What changes are measured against.
#[derive(Clone, Copy)]
pub enum Base {
    Head,
    /// Where this branch left the default branch.
    Branch,
}

impl Folder {
    /// `None` outside a repository, and on a detached head.
    pub fn branch(&self) -> Option<String> {
        self.git_line(&["symbolic-ref", "--quiet", "--short", "HEAD"])
    }

    /// The changes to the folder's files, staged or not, and its new files. Paths start at the folder.
    /// Outside a repository there are none.
    pub fn changes(&self, base: Base) -> io::Result<Vec<FileDiff>> {
        let top = self.fence.as_ref().map_or(Path::new("/"), |fence| &fence.folder);
        if !self.root.ancestors().any(|folder| folder.starts_with(top) && folder.join(".git").exists()) {
            return Ok(Vec::new());
        }
        let mut changes = self.tracked(&self.commit(base)?)?;
        let mut bytes_left = UNTRACKED_BYTES_MAX;
        for name in self.git(&["ls-files", "--others", "--exclude-standard", "-z"])?.split_terminator('\0') {
            let path = Path::new(name);
            let bytes = if bytes_left > 0 && !self.root.join(path).is_symlink() { self.read(path).ok() } else { None };
            let bytes = bytes.filter(|bytes| !bytes.is_empty() && as_text(bytes).is_some());
            bytes_left = bytes_left.saturating_sub(bytes.as_ref().map_or(0, Vec::len));
            changes.push(file::diff(path, name, None, bytes.as_deref()));
        }
        changes.retain(|change| self.shows(&self.root.join(&change.path)));
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    fn commit(&self, base: Base) -> io::Result<String> {
        let candidates: &[&str] = match base {
            Base::Head => &["HEAD"],
            Base::Branch => &["origin/HEAD", "main", "master", "HEAD"],
        };
        match candidates.iter().find_map(|other| self.git_line(&["merge-base", "HEAD", other])) {
            Some(commit) => Ok(commit),
            // Before the first commit, everything is new.
            None => Ok(self.git(&["hash-object", "-t", "tree", "/dev/null"])?.trim().to_owned()),
        }
    }

    fn tracked(&self, commit: &str) -> io::Result<Vec<FileDiff>> {
        let plain = ["diff-index", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv"];
        // One run for all three forms, since each run looks at every file. An empty field ends the two lists.
        let output = self.git(&[&plain[..], &["-z", "--raw", "--numstat", "--patch", commit, "--"]].concat())?;
        let (lists, patch) = output.split_once("\0\0").unwrap_or((&output, ""));
        let (mut fields, mut statuses) = (lists.split_terminator('\0').peekable(), HashMap::new());
        while let Some(raw) = fields.next_if(|field| field.starts_with(':')) {
            statuses.extend(fields.next().zip(raw.rsplit(' ').next()));
        }
        // A file that was only touched has a status, but neither counts nor a patch.
        let changes = fields.zip(sections(patch)).filter_map(|(counts, patch)| {
            let mut fields = counts.splitn(3, '\t');
            // A binary file's counts are dashes.
            let mut count = || Some(fields.next()?.parse().unwrap_or(0));
            let (additions, deletions, name) = (count()?, count()?, fields.next()?);
            let change = match statuses.get(name) {
                Some(&"A") => Change::Added,
                Some(&"D") => Change::Deleted,
                _ => Change::Modified,
            };
            Some(FileDiff { path: PathBuf::from(name), change, patch, additions, deletions })
        });
        Ok(changes.collect())
    }

    fn git_line(&self, arguments: &[&str]) -> Option<String> {
        self.git(arguments).ok().map(|line| line.trim().to_owned())
    }

    fn git(&self, arguments: &[&str]) -> io::Result<String> {
        git(self.fence.as_ref(), &self.root, arguments)
    }
}

/// A repository's config can start programs. No key is for them, and those of a user stay inside the user's fence.
fn git_program(fence: Option<&Fence>, directory: &Path) -> Command {
    if let Some(fence) = fence {
        let mut git = Command::new("bwrap");
        git.env_clear().envs(fence.environment()).args(ISOLATION).arg("--new-session");
        git.args(fence.mounts(&["--tmpfs", "/tmp"].map(Path::new))).arg("--chdir").arg(directory);
        git.args(["--", "timeout", "-s", "KILL", FENCED_SECONDS_MAX, "git"]);
        return git;
    }
    let kept = std::env::vars_os()
        .filter(|(name, _)| ["PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_NOSYSTEM"].iter().any(|kept| name == kept));
    let mut git = Command::new("git");
    git.env_clear().envs(kept).current_dir(directory);
    git
}

pub(super) fn git(fence: Option<&Fence>, directory: &Path, arguments: &[&str]) -> io::Result<String> {
    let mut git = git_program(fence, directory);
    git.stdin(Stdio::null());
    git.args(["--no-optional-locks", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]).args(arguments);
    let program = git.get_program().display().to_string();
    let cannot_run = |error| io::Error::other(format!("cannot run {program}: {}", advice::on_program(&error)));
    let output = bounded_output(&mut git).map_err(cannot_run)?;
    if !output.status.success() {
        return Err(io::Error::other(format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A repository's filter can print without end. Past a limit its pipe is closed, which ends it.
fn bounded_output(git: &mut Command) -> io::Result<Output> {
    fn read(pipe: Option<impl Read>, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        pipe.map(|pipe| pipe.take(limit as u64).read_to_end(&mut bytes)).transpose().map(|_| bytes)
    }
    let mut child = git.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let (stdout, stderr) = std::thread::scope(|scope| {
        let complaints = scope.spawn(|| read(stderr, COMPLAINT_BYTES_MAX));
        (read(stdout, OUTPUT_BYTES_MAX), complaints.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let output = Output { status: child.wait()?, stdout: stdout?, stderr: stderr? };
    if output.stdout.len() == OUTPUT_BYTES_MAX {
        return Err(io::Error::other(format!("it printed over {} MiB; commit some changes", OUTPUT_BYTES_MAX >> 20)));
    }
    Ok(output)
}

/// Where git keeps a checkout's own files, and those that it shares with its worktrees.
pub struct GitFolders {
    pub own: PathBuf,
    pub common: PathBuf,
}

impl GitFolders {
    pub fn of(top: &Path) -> Self {
        let follow = |folder: &Path, name: &str, prefix: &str| {
            let text = String::from_utf8(file::load(&folder.join(name), 4096).ok()?).ok()?;
            folder.join(text.strip_prefix(prefix)?.trim()).canonicalize().ok()
        };
        let own = follow(top, ".git", "gitdir:").unwrap_or_else(|| top.join(".git"));
        Self { common: follow(&own, "commondir", "").unwrap_or_else(|| own.clone()), own }
    }
}

/// Each file's part of a patch. A file that became a link has two, under the same heading.
fn sections(patch: &str) -> Vec<String> {
    let mut sections: Vec<String> = Vec::new();
    for line in patch.split_inclusive('\n') {
        match sections.last_mut() {
            Some(section) if !line.starts_with("diff --git ") || section.starts_with(line) => section.push_str(line),
            _ => sections.push(line.to_owned()),
        }
    }
    sections
}
