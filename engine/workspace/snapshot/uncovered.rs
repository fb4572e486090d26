//! What undo could not bring back after a command, found before that runs. What git has is no loss.

use super::FILE_BYTES_MAX;
use super::record::PATHS_MAX;
use super::tree::{GitStatus, SavedContent, TreeNode, Unwatched};
use super::warned::Extent;

const EXAMPLES_MAX: usize = 3;

#[derive(Default)]
pub struct Uncovered {
    count: usize,
    examples: Vec<String>,
    /// The files of which there is a copy, and that git does not have.
    copied_files: usize,
    copied_bytes: u64,
}

impl Uncovered {
    pub fn add(&mut self, node: &TreeNode, name: impl FnOnce() -> String) {
        if is_uncovered(node) {
            self.count += 1;
            if self.examples.len() < EXAMPLES_MAX {
                self.examples.push(name());
            }
        } else if let TreeNode::File(file) = node
            && file.status != GitStatus::Clean
            && file.content != SavedContent::Lost
        {
            self.copied_files += 1;
            self.copied_bytes += file.stamp.size;
        }
    }

    /// How many gaps there are, and what they are. `command_bytes_max` is what is kept of one command.
    pub fn describe(&self, command_bytes_max: u64) -> Option<(Extent, String)> {
        let Self { count, examples, copied_files, copied_bytes } = self;
        let mut gaps = Vec::new();
        if *count > 0 {
            let cause = "they are too large or too many to copy, or the copy failed";
            gaps.push(format!("what commands do to {count} path(s), such as {}: {cause}", examples.join(", ")));
        }
        // A file that changes is kept as it was and as it is.
        let changed_bytes_max = command_bytes_max / 2;
        let may_exceed = *copied_bytes > changed_bytes_max || *copied_files > PATHS_MAX;
        if may_exceed {
            gaps.push(format!(
                "all of a command that changes over {} MiB or {PATHS_MAX} files, and {copied_files} files of {} MiB \
                 here are not in git",
                changed_bytes_max >> 20,
                copied_bytes >> 20,
            ));
        }
        (!gaps.is_empty()).then(|| (Extent { paths: *count, may_exceed }, gaps.join("; nor ")))
    }
}

/// Whether the user would expect undo to cover it, and it does not.
fn is_uncovered(node: &TreeNode) -> bool {
    match node {
        TreeNode::File(file) if file.content == SavedContent::Lost => match file.status {
            GitStatus::Dirty => true,
            GitStatus::Clean => file.stamp.size <= FILE_BYTES_MAX,
            GitStatus::Ignored => file.has_no_room,
        },
        _ => matches!(node, TreeNode::Unwatched(Unwatched::Crowded(_))),
    }
}
