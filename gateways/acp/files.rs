//! The editor's file system, as the file tools use it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use agent_client_protocol::v1::schema::{FileSystemCapabilities, ReadTextFileRequest, SessionId, WriteTextFileRequest};
use agent_client_protocol::{JsonRpcRequest, Result, is_incoming_transport_closed};
use tidecode_workspace::file::Editor;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::Link;

/// Long enough for an editor that asks its user first.
const ANSWER_TIME_MAX: Duration = Duration::from_secs(120);

pub struct EditorFiles {
    pub link: Link,
    pub capabilities: FileSystemCapabilities,
    pub session: SessionId,
    /// The session's directories, each by its real path and as the editor spells it.
    pub roots: Vec<(PathBuf, PathBuf)>,
    /// Ends the requests that are waiting.
    pub interrupt: Mutex<CancellationToken>,
    /// That of the connection.
    pub runtime: Handle,
}

impl EditorFiles {
    /// Stops waiting for the editor, so that a cancelled call need not.
    pub fn interrupt(&self) {
        std::mem::take(&mut *self.waiting()).cancel();
    }

    fn waiting(&self) -> MutexGuard<'_, CancellationToken> {
        tidecode_sys::sync::lock(&self.interrupt)
    }

    /// An editor knows a file by the path that its user opened, which may lead through a symlink.
    fn in_project(&self, path: &Path) -> Option<PathBuf> {
        self.roots.iter().find_map(|(real, spelled)| Some(spelled.join(path.strip_prefix(real).ok()?)))
    }

    /// The outer error says that no answer came.
    fn call<R: JsonRpcRequest>(&self, request: R) -> io::Result<Result<R::Response>> {
        let interrupt = self.waiting().clone();
        let answer =
            async { tokio::time::timeout(ANSWER_TIME_MAX, self.link.send_request(request).block_task()).await };
        match self.runtime.block_on(interrupt.run_until_cancelled(answer)) {
            Some(Ok(Err(error))) if is_incoming_transport_closed(&error) => {
                Err(io::Error::other("the editor has gone"))
            }
            Some(Ok(answer)) => Ok(answer),
            Some(Err(_)) => Err(io::Error::new(ErrorKind::TimedOut, "the editor did not answer")),
            None => Err(io::Error::other("cancelled while waiting for the editor")),
        }
    }
}

impl Editor for EditorFiles {
    fn read(&self, path: &Path) -> io::Result<Option<String>> {
        let Some(path) = self.in_project(path).filter(|_| self.capabilities.read_text_file) else { return Ok(None) };
        // Editors have no one error for a file that they do not hold.
        Ok(self.call(ReadTextFileRequest::new(self.session.clone(), path))?.ok().map(|file| file.content))
    }

    fn writes(&self, path: &Path) -> bool {
        self.capabilities.write_text_file && self.in_project(path).is_some()
    }

    fn write(&self, path: &Path, text: String) -> io::Result<()> {
        let path = self.in_project(path).unwrap_or_else(|| path.to_owned());
        let answer = self.call(WriteTextFileRequest::new(self.session.clone(), path, text))?;
        answer.map(drop).map_err(|error| io::Error::other(format!("the editor did not write it: {error}")))
    }
}
