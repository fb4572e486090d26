//! A snapshot of a work tree. It shares with the one before all that has not changed.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use tidecode_sys::fs::Stamp;

use crate::listing::Listing;
use crate::repository::ObjectId;

pub struct SnapshotTree {
    pub stamp: Stamp,
    /// Any later change is sure to change the stamp.
    pub settled: bool,
    pub listing: Arc<Listing>,
    /// The index that the files were checked against.
    pub index: Option<Stamp>,
    /// One for each entry of the listing.
    pub nodes: Vec<TreeNode>,
    /// How many entries there are, at any depth.
    pub size: usize,
}

pub enum TreeNode {
    /// A regular file or a symlink.
    File(File),
    Directory(Arc<SnapshotTree>),
    Unwatched(Unwatched),
    /// A pipe, a socket, a device, or tidecode's data directory.
    Other,
}

impl PartialEq for TreeNode {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(one), Self::File(other)) => one == other,
            (Self::Directory(one), Self::Directory(other)) => Arc::ptr_eq(one, other),
            (Self::Unwatched(one), Self::Unwatched(other)) => one == other,
            (Self::Other, Self::Other) => true,
            _ => false,
        }
    }
}

/// What a scan does not look at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unwatched {
    IgnoredDirectory,
    /// One of very many in its directory.
    IgnoredFile,
    /// A `.git` directory.
    Git,
    /// A directory with too many files, none of which git tracks.
    Crowded(Stamp),
    /// A directory that cannot be listed, or lies too deep.
    Unreadable,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct File {
    pub stamp: Stamp,
    pub settled: bool,
    pub status: GitStatus,
    pub content: SavedContent,
    /// It is to be copied at the end of the scan, if there is room. Until then, `content` is not to be relied on.
    pub wants_copy: bool,
    /// It was to be copied, but the limit on copies had been reached.
    pub has_no_room: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GitStatus {
    /// It is as git's index has it.
    Clean,
    /// It is untracked, or has changed.
    Dirty,
    Ignored,
}

/// Where a file's bytes can be had once it has been overwritten.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SavedContent {
    Git(ObjectId),
    Copy { offset: u64, hash: [u8; 16] },
    Lost,
}

impl SnapshotTree {
    pub fn node(&self, name: &OsStr) -> Option<&TreeNode> {
        Some(&self.nodes[self.listing.position(name)?])
    }

    /// Whether a path from here leads to or into something that is not looked at, other than `.git`.
    pub fn is_unwatched(&self, path: &Path) -> bool {
        let mut names = path.iter();
        match names.next().and_then(|name| self.node(name)) {
            Some(TreeNode::Directory(tree)) => tree.is_unwatched(names.as_path()),
            Some(TreeNode::Unwatched(why)) => *why != Unwatched::Git,
            _ => false,
        }
    }

    pub fn children(&self) -> impl Iterator<Item = (&OsStr, &TreeNode)> {
        self.listing.entries.iter().map(|entry| entry.name.as_os_str()).zip(&self.nodes)
    }

    /// Shows `visit` all but the directories, each with the path of its directory and its name.
    pub fn visit_leaves(&self, path: &Path, visit: &mut impl FnMut(&Path, &OsStr, &TreeNode)) {
        for (name, node) in self.children() {
            match node {
                TreeNode::Directory(tree) => tree.visit_leaves(&path.join(name), visit),
                _ => visit(path, name, node),
            }
        }
    }
}
