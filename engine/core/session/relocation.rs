//! Pointing a session at the new place of its directory.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Call, Content, Message, Part, State, notes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Relocation {
    /// Where the session works from now on.
    pub directory: PathBuf,
    /// What lay in `from` is now in `to`. They lie above the directory if it was a parent that was renamed.
    pub from: PathBuf,
    pub to: PathBuf,
}

impl Relocation {
    /// `exists` says whether a directory is still there.
    pub fn new(old: &Path, new: &Path, exists: impl Fn(&Path) -> bool) -> Self {
        let mut from = old;
        let mut to = new;
        while let Some((from_parent, to_parent)) = from.parent().zip(to.parent())
            && from.file_name() == to.file_name()
            && !exists(from_parent)
        {
            from = from_parent;
            to = to_parent;
        }
        Self { directory: new.to_owned(), from: from.to_owned(), to: to.to_owned() }
    }

    /// The same move for a subagent that works in `directory`, unless that is elsewhere or has moved already.
    pub fn for_subagent(&self, directory: &Path) -> Option<Self> {
        if self.to.starts_with(&self.from) && directory.starts_with(&self.to) {
            return None;
        }
        Some(Self { directory: self.new_place(directory)?, ..self.clone() })
    }

    fn new_place(&self, path: &Path) -> Option<PathBuf> {
        // `join` would end the path with a slash where nothing is left of it.
        Some(self.to.iter().chain(path.strip_prefix(&self.from).ok()?).collect())
    }

    fn update(&self, path: &mut PathBuf) {
        if let Some(moved) = self.new_place(path) {
            *path = moved;
        }
    }

    fn update_call(&self, call: &mut Call) {
        for change in &mut call.changes {
            self.update(&mut change.path);
            if let Some(bytes) = &mut change.path_bytes
                && let Some(rest) = bytes.strip_prefix(self.from.join("").as_os_str().as_encoded_bytes())
            {
                *bytes = [self.to.join("").as_os_str().as_encoded_bytes(), rest].concat();
            }
        }
        let Some(outcome) = &mut call.outcome else { return };
        for (path, _) in &mut outcome.seen {
            self.update(path);
        }
        for (path, _) in &mut outcome.unread {
            self.update(path);
        }
    }
}

impl State {
    /// Updates the paths that undo and the file tools use. What the model and the user were shown stays as it was.
    pub(super) fn relocate(&mut self, relocation: &Relocation) {
        self.summary.directory.clone_from(&relocation.directory);
        self.has_moved = true;
        for message in &mut self.messages {
            let Message::Step(step) = message else { continue };
            for part in &mut step.parts {
                if let Part::Call(call) = part {
                    relocation.update_call(call);
                }
            }
        }
        for path in self.files.left.iter_mut().chain(&mut self.files.not_undone) {
            relocation.update(path);
        }
        self.rebuild_seen();
    }

    /// Tells the model of a move, unless the latest such note that it still sees says the same.
    pub(super) fn relocation_note(&self) -> Option<Content> {
        if !self.has_moved {
            return None;
        }
        let note = format!("{}{}", notes::MOVED_LEAD, self.summary.directory.display());
        let prompts = self.messages[self.view.from..].iter().filter_map(|message| match message {
            Message::User(user) if !user.hidden => Some(&user.content),
            _ => None,
        });
        let latest = prompts.flatten().rev().find_map(|part| match part {
            Content::Note { text } if text.starts_with(notes::MOVED_LEAD) => Some(text),
            _ => None,
        });
        (latest != Some(&note)).then_some(Content::Note { text: note })
    }
}
