//! The editors in which sessions have their files open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};

use tidecode_core::session::SessionId;
use tidecode_sys::sync::lock;
use tidecode_workspace::file::{Buffers, Editor};

use crate::sessions::Sessions;
use crate::{Engine, Error};

#[derive(Default)]
pub(crate) struct Editors(Mutex<HashMap<SessionId, Arc<Buffers>>>);

impl Editors {
    /// The session's editor, or else that of its nearest ancestor that has one.
    pub async fn of(&self, sessions: &Sessions, session: &SessionId) -> Result<Option<Arc<Buffers>>, Error> {
        let mut next = Some(session.clone()).filter(|_| !self.lock().is_empty());
        while let Some(session) = next {
            if let Some(editor) = self.lock().get(&session) {
                return Ok(Some(Arc::clone(editor)));
            }
            next = sessions.summary(&session).await?.parent;
        }
        Ok(None)
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<SessionId, Arc<Buffers>>> {
        lock(&self.0)
    }
}

impl Engine {
    /// Has the file tools of a session, and of its subagents, read and write through an editor, or no longer.
    pub fn set_editor(&self, session: &SessionId, editor: Option<Arc<dyn Editor>>) {
        match editor {
            Some(editor) => self.editors.lock().insert(session.clone(), Arc::new(Buffers::new(editor))),
            None => self.editors.lock().remove(session),
        };
    }
}
