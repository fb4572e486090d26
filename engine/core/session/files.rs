//! What a session knows of files: what its calls changed, what it published and what was attached to it.
//! Their bytes are in the blob store.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{AttachmentId, BlobId, Event, Millis, OutputId, Prompt, PromptKind, RevisionId, State, Step};
use crate::tool::SavedOutput;

/// Bytes on their way into the blob store.
#[derive(Debug, Default)]
pub struct Blobs(HashMap<BlobId, Vec<u8>>);

impl Blobs {
    pub fn add(&mut self, bytes: Vec<u8>) -> BlobId {
        let id = BlobId::of(&bytes);
        self.0.insert(id.clone(), bytes);
        id
    }

    pub fn iter(&self) -> impl Iterator<Item = (&BlobId, &Vec<u8>)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl IntoIterator for Blobs {
    type Item = (BlobId, Vec<u8>);
    type IntoIter = std::collections::hash_map::IntoIter<BlobId, Vec<u8>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Other,
}

impl FileKind {
    /// The journal holds modes as POSIX numbers them.
    pub fn of_mode(mode: u32) -> Self {
        match mode & 0o170_000 {
            0o100_000 => Self::File,
            0o040_000 => Self::Directory,
            0o120_000 => Self::Symlink,
            _ => Self::Other,
        }
    }

    pub fn is_dir(self) -> bool {
        self == Self::Directory
    }
}

/// What stands at a path: a file, a symlink or a directory.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct FileVersion {
    /// Type and permissions, as `stat` gives them.
    pub mode: u32,
    /// A file's bytes or a symlink's target. A file has none if it could not be kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<BlobId>,
    /// Set where a command changed a file that git ignores. No diff shows its content.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored: Option<IgnoredFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IgnoredFile {
    /// When it was last written, from the Unix epoch.
    pub modified_ns: i64,
}

/// The same bytes with the same mode are the same version, whatever git makes of the file.
impl PartialEq for FileVersion {
    fn eq(&self, other: &Self) -> bool {
        self.mode == other.mode && self.blob == other.blob
    }
}

impl FileVersion {
    pub fn kind(&self) -> FileKind {
        FileKind::of_mode(self.mode)
    }

    pub fn is_lost(&self) -> bool {
        self.blob.is_none() && !self.kind().is_dir()
    }
}

/// One path before and after a call. `None` means that nothing was there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathChange {
    /// Always UTF-8, as the journal needs.
    pub path: PathBuf,
    /// The path as the disk has it, if that is not UTF-8.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_bytes: Option<Vec<u8>>,
    pub before: Option<FileVersion>,
    pub after: Option<FileVersion>,
    /// Orders the changes of subagents that ran side by side.
    pub time: Millis,
}

impl PathChange {
    /// The change that takes this one back.
    pub fn reversed(self) -> Self {
        Self { before: self.after, after: self.before, ..self }
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobId> {
        [&self.before, &self.after].into_iter().filter_map(|version| version.as_ref()?.blob.clone())
    }
}

/// A file of `output/`, with every version that was published.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PublishedFile {
    pub id: OutputId,
    pub filename: String,
    /// Oldest first, and never empty.
    pub revisions: Vec<Revision>,
}

impl PublishedFile {
    pub fn current(&self) -> &Revision {
        self.revisions.last().expect("an output starts with a revision")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revision {
    pub id: RevisionId,
    pub blob: BlobId,
    pub size: u64,
    pub producer: Producer,
    /// When the file was read.
    pub time: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Producer {
    Agent,
    Subagent,
    User,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Publication {
    pub filename: String,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Attachment {
    pub id: AttachmentId,
    pub filename: String,
    pub mime: String,
    pub size: u64,
    pub blob: BlobId,
    /// A document's text. An image has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub text: Option<BlobId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SessionFiles {
    pub outputs: Arc<Vec<PublishedFile>>,
    pub attachments: Arc<Vec<Attachment>>,
    /// The attachments that no prompt has taken yet.
    unsent: Vec<AttachmentId>,
    /// What the latest undo or redo left as it was.
    pub left: Vec<PathBuf>,
    /// What every undo since the last prompt or redo left, so that these files still have the undone changes.
    pub not_undone: Vec<PathBuf>,
}

impl SessionFiles {
    pub fn output(&self, filename: &str) -> Option<&PublishedFile> {
        self.outputs.iter().find(|output| output.filename == filename)
    }

    pub fn attachment(&self, id: &AttachmentId) -> Option<&Attachment> {
        self.attachments.iter().find(|attachment| attachment.id == *id)
    }
}

impl State {
    /// Whether the event that was just applied may have changed the session's diff.
    /// A turn counts once, at its end.
    pub fn alters_diff(&self, event: &Event) -> bool {
        if !event.ends_turn() {
            return matches!(event, Event::Reverted { .. } | Event::MessagesRemoved { .. });
        }
        let turn = self.steps().next_back().map(|step| &step.turn_id);
        let steps = self.steps().rev().take_while(|step| Some(&step.turn_id) == turn);
        steps.flat_map(Step::calls).any(|call| !call.changes.is_empty())
    }

    /// The blobs with what commands printed.
    pub fn printed(&self) -> impl Iterator<Item = &BlobId> {
        self.steps().flat_map(Step::calls).filter_map(|call| call.outcome.as_ref()?.blob())
    }

    pub fn saved_outputs(&self) -> impl DoubleEndedIterator<Item = &SavedOutput> {
        self.steps().flat_map(Step::calls).filter_map(|call| call.outcome.as_ref()?.saved.as_ref())
    }

    /// Every blob that the session can still ask for.
    pub fn blobs(&self) -> Vec<BlobId> {
        let changes = self.steps().flat_map(Step::calls).flat_map(|call| &call.changes).flat_map(PathChange::blobs);
        let outputs = self.files.outputs.iter().flat_map(|output| &output.revisions).map(|it| it.blob.clone());
        let attached = self.files.attachments.iter().flat_map(|it| it.text.iter().chain([&it.blob])).cloned();
        changes.chain(outputs).chain(attached).chain(self.printed().cloned()).collect()
    }

    pub(super) fn apply_to_files(&mut self, event: &Event) {
        match event {
            Event::Reverted { message_id, left } => {
                self.expects_mode = self.mode_at(self.not_undone_before(message_id.as_ref())).is_some();
                if self.not_undone_before(message_id.as_ref()) < self.not_undone() {
                    self.files.not_undone.extend_from_slice(left);
                } else if message_id.is_none() {
                    self.files.not_undone.clear();
                }
                self.summary.revert.clone_from(message_id);
                self.summary.updated = self.time;
                self.files.left.clone_from(left);
            }
            // The model has not seen what only the dropped messages showed it.
            Event::MessagesRemoved { .. } => self.rebuild_seen(),
            Event::OutputPublished { publication: Publication { filename, revision } } => {
                let outputs = Arc::make_mut(&mut self.files.outputs);
                match outputs.iter_mut().find(|output| output.filename == *filename) {
                    Some(output) => output.revisions.push(revision.clone()),
                    None => outputs.push(PublishedFile {
                        id: OutputId::derive(&revision.id),
                        filename: filename.clone(),
                        revisions: vec![revision.clone()],
                    }),
                }
            }
            Event::Attached { attachment } => {
                self.files.unsent.push(attachment.id.clone());
                Arc::make_mut(&mut self.files.attachments).push(attachment.clone());
            }
            _ => {}
        }
    }

    pub(super) fn rebuild_seen(&mut self) {
        let outcomes = self.steps().flat_map(Step::calls).filter_map(|call| call.outcome.as_ref());
        self.seen = Arc::new(outcomes.collect());
    }

    /// A prompt that gets a turn, and has no list of attachments, takes those that came since the last.
    pub(super) fn take_attachments(&mut self, prompt: &mut Prompt) {
        let kind = prompt.options.kind;
        let cited = &mut prompt.options.attachments;
        if cited.is_none() && (kind == PromptKind::Turn || kind == PromptKind::Steer && !self.is_busy()) {
            *cited = Some(std::mem::take(&mut self.files.unsent));
        }
        self.files.unsent.retain(|id| !cited.iter().flatten().any(|cited| cited == id));
    }
}

/// What the calls of these steps changed, oldest first.
pub fn changes_of<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<PathChange> {
    let mut changes = Vec::new();
    for step in steps {
        let first = changes.len();
        changes.extend(step.calls().flat_map(|call| call.changes.iter().cloned()));
        if step.calls().any(|call| call.subagent.is_some()) {
            changes[first..].sort_by_key(|change| change.time);
            chain_overlapping(&mut changes[first..]);
        }
    }
    changes
}

/// A command's change may span another that a subagent made beside it. It then starts where that one ended.
fn chain_overlapping(changes: &mut [PathChange]) {
    let mut versions: HashMap<PathBuf, Vec<Option<FileVersion>>> = HashMap::new();
    for change in changes {
        let earlier = versions.entry(change.path.clone()).or_insert_with(|| vec![change.before.clone()]);
        if earlier.contains(&change.before) {
            change.before.clone_from(&earlier[earlier.len() - 1]);
        }
        earlier.push(change.after.clone());
    }
}
