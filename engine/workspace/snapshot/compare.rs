//! What differs between two snapshots of a work tree.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_sys::fs::Stamp;

use super::tree::Unwatched::{IgnoredDirectory, IgnoredFile};
use super::tree::{File, GitStatus, SavedContent, SnapshotTree, TreeNode};
use crate::repository::Repository;

#[derive(Clone, Copy)]
pub enum Side<'a> {
    File(&'a File, &'a Repository),
    /// A directory, or a file that no snapshot has, since its directory is no longer watched.
    OnDisk(Stamp),
}

impl Side<'_> {
    pub fn stamp(&self) -> &Stamp {
        match self {
            Self::File(file, _) => &file.stamp,
            Self::OnDisk(stamp) => stamp,
        }
    }

    pub fn is_ignored(&self) -> bool {
        match self {
            Self::File(file, _) => file.status == GitStatus::Ignored,
            Self::OnDisk(stamp) => !stamp.kind().is_dir(),
        }
    }
}

pub struct Difference<'a> {
    pub path: PathBuf,
    pub before: Option<Side<'a>>,
    pub after: Option<Side<'a>>,
}

#[derive(Default)]
pub struct Comparison<'a> {
    pub differences: Vec<Difference<'a>>,
    /// What has changed or gone, and is in no snapshot.
    pub lost: Vec<PathBuf>,
}

/// A node, and the directory that it is in.
type Child<'a> = (&'a TreeNode, &'a SnapshotTree);

fn side<'a>((node, parent): Child<'a>) -> Option<Side<'a>> {
    match node {
        TreeNode::File(file) => Some(Side::File(file, &parent.listing.scope.repository)),
        TreeNode::Directory(tree) => Some(Side::OnDisk(tree.stamp)),
        TreeNode::Unwatched(_) | TreeNode::Other => None,
    }
}

fn is_same(before: Option<Side>, after: Option<Side>) -> bool {
    match (before, after) {
        (Some(Side::File(old, _)), Some(Side::File(new, _))) => match (old.content, new.content) {
            (SavedContent::Lost, _) | (_, SavedContent::Lost) => old.stamp == new.stamp,
            (one, other) if one == other => old.stamp.mode == new.stamp.mode,
            _ => old.settled && old.stamp == new.stamp,
        },
        (Some(Side::File(old, _)), Some(Side::OnDisk(new))) => {
            old.stamp == new && (old.settled || old.content == SavedContent::Lost)
        }
        (Some(Side::OnDisk(old)), Some(Side::OnDisk(new))) => old.mode == new.mode,
        // What a build leaves is of no concern, unless undo can take it away.
        (None, Some(Side::File(new, _))) => new.status == GitStatus::Ignored && new.content == SavedContent::Lost,
        (before, after) => before.is_none() && after.is_none(),
    }
}

impl<'a> Comparison<'a> {
    pub fn of(top: &Path, before: &'a Arc<SnapshotTree>, after: &'a Arc<SnapshotTree>) -> Self {
        let mut comparison = Self::default();
        comparison.directories(top, Some(before), Some(after));
        comparison
    }

    fn directories(&mut self, path: &Path, before: Option<&'a SnapshotTree>, after: Option<&'a SnapshotTree>) {
        let child = |tree: Option<&'a SnapshotTree>, name| Some((tree?.node(name)?, tree?));
        for (name, old) in before.into_iter().flat_map(SnapshotTree::children) {
            let new = child(after, name);
            if new.is_none_or(|(new, _)| new != old) {
                self.nodes(path.join(name), before.map(|parent| (old, parent)), new);
            }
        }
        for (name, new) in after.into_iter().flat_map(SnapshotTree::children) {
            if child(before, name).is_none() {
                self.nodes(path.join(name), None, after.map(|parent| (new, parent)));
            }
        }
    }

    fn nodes(&mut self, path: PathBuf, before: Option<Child<'a>>, after: Option<Child<'a>>) {
        let [old, new] = [before, after].map(|child| child.map(|(node, _)| node));
        match (old, new) {
            // Files have not come or gone just because the rules for ignoring them have changed.
            (Some(TreeNode::Unwatched(IgnoredDirectory)), Some(TreeNode::Directory(_) | TreeNode::Unwatched(_)))
            | (Some(TreeNode::Unwatched(IgnoredFile)), Some(TreeNode::File(_)))
            | (Some(TreeNode::Unwatched(_)) | None, Some(TreeNode::Unwatched(IgnoredDirectory | IgnoredFile))) => {}
            (Some(TreeNode::Unwatched(_)), _) | (None, Some(TreeNode::Unwatched(_))) => self.lost.push(path),
            (Some(_), Some(TreeNode::Unwatched(why))) => {
                if !matches!(why, IgnoredDirectory | IgnoredFile) {
                    self.lost.push(path.clone());
                }
                if let Some(before) = before {
                    self.with_disk(path, before);
                }
            }
            _ => {
                let [old, new] = [old, new].map(|node| match node {
                    Some(TreeNode::Directory(tree)) => Some(&**tree),
                    _ => None,
                });
                self.directories(&path, old, new);
                self.note(path, before.and_then(side), after.and_then(side));
            }
        }
    }

    /// For what is in a directory that is no longer watched.
    fn with_disk(&mut self, path: PathBuf, before: Child<'a>) {
        match (before.0, Stamp::at(&path)) {
            (TreeNode::Other, _) | (TreeNode::Unwatched(_), Ok(Some(_))) => {}
            (TreeNode::Unwatched(_), _) | (_, Err(_)) => self.lost.push(path),
            (node, Ok(stamp)) => {
                if let TreeNode::Directory(tree) = node {
                    for (name, child) in tree.children() {
                        self.with_disk(path.join(name), (child, tree));
                    }
                }
                self.note(path, side(before), stamp.map(Side::OnDisk));
            }
        }
    }

    fn note(&mut self, path: PathBuf, before: Option<Side<'a>>, after: Option<Side<'a>>) {
        if !is_same(before, after) {
            self.differences.push(Difference { path, before, after });
        }
    }
}
