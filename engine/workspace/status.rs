//! What git says of a directory. Nothing here changes the repository, not even its index.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use tidecode_core::tool::{Change, FileDiff};
use tidecode_sys::jail::within;

use crate::git::Git;
use crate::listing::{IgnoreStatus, Listing};
use crate::{Dir, IgnoreScope, as_text, file};

/// New files beyond so much are named without their content.
const UNTRACKED_BYTES_MAX: usize = 32 << 20;

/// What changes are measured against.
#[derive(Clone, Copy)]
pub enum Base {
    Head,
    /// Where this branch left the default branch.
    Branch,
}

impl Dir {
    /// `None` outside a repository, and on a detached head.
    pub fn branch(&self) -> Option<String> {
        self.git_line(&["symbolic-ref", "--quiet", "--short", "HEAD"])
    }

    /// The changes to the directory's files, staged or not, and its new files. Paths start at the directory.
    /// Outside a repository there are none.
    pub fn changes(&self, base: Base) -> io::Result<Vec<FileDiff>> {
        let top = self.jail.as_ref().map_or(Path::new("/"), |jail| &jail.dir);
        if !self.root.ancestors().any(|dir| dir.starts_with(top) && dir.join(".git").exists()) {
            return Ok(Vec::new());
        }
        let mut changes = self.tracked(&self.commit(base)?)?;
        let mut bytes_left = UNTRACKED_BYTES_MAX;
        for path in &within(self.jail.as_ref(), || self.untracked())? {
            let bytes = if bytes_left > 0 && !self.root.join(path).is_symlink() { self.read(path).ok() } else { None };
            let bytes = bytes.filter(|bytes| !bytes.is_empty() && as_text(bytes).is_some());
            bytes_left = bytes_left.saturating_sub(bytes.as_ref().map_or(0, Vec::len));
            let name = path.to_string_lossy();
            changes.push(file::diff(Path::new(&*name), &name, None, bytes.as_deref()));
        }
        changes.retain(|change| self.shows(&self.root.join(&change.path)));
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }

    /// What `git ls-files --others` lists. Git itself would wait for ever on a `.gitignore` that is a named pipe.
    fn untracked(&self) -> Vec<PathBuf> {
        let scope = IgnoreScope::above(&self.root, &self.root, self.jail.as_ref());
        let repository = scope.repository.clone();
        let index = repository.index();
        let mut found = Vec::new();
        let mut directories = vec![(self.root.clone(), scope)];
        while let Some((directory, scope)) = directories.pop() {
            let Ok(listing) = Listing::read(&directory, scope, None) else { continue };
            if listing.scope.repository.top != repository.top {
                found.push(self.relative(&directory).join(""));
                continue;
            }
            for entry in listing.entries.iter().filter(|entry| entry.status == IgnoreStatus::Visible) {
                let path = directory.join(&entry.name);
                let name = repository.name(&path);
                if entry.kind.is_dir() && !index.has_submodule(name) {
                    directories.push((path, listing.scope_of(entry)));
                } else if (entry.kind.is_file() || entry.kind.is_symlink()) && !index.has_file(name) {
                    found.push(self.relative(&path).to_owned());
                }
            }
        }
        found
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
        // To look into a submodule, git would run the filters of that one's config.
        let plain =
            ["diff-index", "--relative", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-submodules=dirty"];
        let git = Git::at(self.jail.as_ref(), &self.root).without_own_programs()?;
        // One run for all three forms, since each run looks at every file. An empty field ends the two lists.
        let output = git.run(&[&plain[..], &["-z", "--raw", "--numstat", "--patch", commit, "--"]].concat())?;
        let (lists, patch) = output.split_once("\0\0").unwrap_or((&output, ""));
        let mut fields = lists.split_terminator('\0').peekable();
        let mut statuses = HashMap::new();
        while let Some(raw) = fields.next_if(|field| field.starts_with(':')) {
            statuses.extend(fields.next().zip(raw.rsplit(' ').next()));
        }
        // A file that was only touched has a status, but neither counts nor a patch.
        let changes = fields.zip(sections(patch)).filter_map(|(counts, patch)| {
            let mut fields = counts.splitn(3, '\t');
            // A binary file's counts are dashes.
            let mut count = || Some(fields.next()?.parse().unwrap_or(0));
            let additions = count()?;
            let deletions = count()?;
            let name = fields.next()?;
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
        Git::at(self.jail.as_ref(), &self.root).run(arguments)
    }
}

/// Each file's part of a patch. A file that became a symlink has two, under the same heading.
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
