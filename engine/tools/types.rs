//! How a tool is described, prepared and run, and what it returns.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::LocalBoxFuture;
use serde_json::Value;
use tidecode_core::permission::Intent;
use tidecode_core::session::{SessionAction, SessionId, Task};
use tidecode_core::tool::{Class, Detail, Outcome, SeenFiles, Spec};
use tidecode_exec::CallControl;
use tidecode_workspace::file::Buffers;

pub trait Tool: Send + Sync {
    fn spec(&self) -> &Spec;

    fn class(&self) -> Class;

    /// Works out what the call would do, and changes nothing. May block. An error goes to the model.
    fn prepare(&self, arguments: Value, context: &Context) -> Result<Prepared, String>;
}

/// Where a call runs.
#[derive(Clone)]
pub struct Context {
    pub session: SessionId,
    pub directory: PathBuf,
    pub seen: Arc<SeenFiles>,
    /// Where the user has the session's files open.
    pub editor: Option<Arc<Buffers>>,
    pub documents: Option<Documents>,
}

/// Gives the text of an attachment or a saved output, if the session has one of that name. Blocks.
pub type Documents = Arc<dyn Fn(&str) -> Option<std::io::Result<Vec<u8>>> + Send + Sync>;

/// A call that only awaits permission.
pub struct Prepared {
    pub intent: Intent,
    pub job: Job,
}

pub enum Job {
    /// Runs on the blocking pool.
    Blocking(Box<dyn FnOnce(CallControl) -> Outcome + Send>),
    /// Runs on the session's arbiter. Dropping the future must end whatever it started.
    Async(Box<dyn FnOnce(CallControl) -> LocalBoxFuture<'static, Outcome> + Send>),
    /// Is carried out by the session itself.
    Session(SessionAction),
    /// Runs in a child session.
    Delegate(Task),
}

impl Job {
    pub fn blocking(work: impl FnOnce(CallControl) -> Outcome + Send + 'static) -> Self {
        Self::Blocking(Box::new(work))
    }

    pub fn future(work: impl AsyncFnOnce(CallControl) -> Outcome + Send + 'static) -> Self {
        Self::Async(Box::new(|run| Box::pin(work(run))))
    }

    /// Work that has no partial result, and so is dropped on a cancel. Its error goes to the model.
    pub fn until_cancelled(
        title: String,
        work: impl Future<Output = Result<Outcome, String>> + Send + 'static,
    ) -> Self {
        Self::future(async move |CallControl { cancel, .. }| {
            let outcome = match cancel.run_until_cancelled(work).await {
                Some(result) => result.unwrap_or_else(Outcome::failed),
                None => Outcome::stopped(Detail::Interrupted, "[interrupted]"),
            };
            Outcome { title, ..outcome }
        })
    }
}
