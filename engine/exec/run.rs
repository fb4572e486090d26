//! What a running call gets from its executor.

use tidecode_core::permission::{Policy, ReadFilter};
use tidecode_core::session::{Answer, Subject};
use tidecode_core::tool::Progress;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

/// A running job's cancellation, read permissions and progress reports.
pub struct CallControl {
    /// Once cancelled, the job stops and returns what it has.
    pub cancel: CancellationToken,
    pub readable: ReadFilter,
    pub report: Box<dyn Fn(Progress) + Send>,
    /// Variables to add to a command's.
    pub env: Vec<(String, String)>,
    pub asker: Asker,
    pub terms: CommandTerms,
}

/// How a command was allowed to run.
#[derive(Clone, Default)]
pub struct CommandTerms {
    pub placement: Placement,
    /// It decides which hosts a sandboxed command reaches. Without one, it reaches none.
    pub policy: Option<Policy>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// On the back end that config selects.
    #[default]
    Selected,
    /// The same, for a command that only reads.
    ReadOnly,
    /// In the sandbox that mode `auto` has chosen.
    AutoSandbox,
    /// As `Selected`, for a command that has leave to run outside that sandbox.
    Outside,
}

/// Puts a running job's asks to the user. The default one has nobody to ask.
#[derive(Default)]
pub struct Asker(pub Option<mpsc::Sender<(Subject, oneshot::Sender<Answer>)>>);

impl Asker {
    /// `None` if nobody can be asked. Dropping the future withdraws the ask.
    pub async fn ask(&self, subject: Subject) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.0.as_ref()?.send((subject, reply)).await.ok()?;
        answer.await.ok()
    }
}

impl CallControl {
    /// For a job that nobody follows or cancels.
    pub fn unwatched(readable: ReadFilter) -> Self {
        Self {
            cancel: CancellationToken::new(),
            readable,
            report: Box::new(drop),
            env: Vec::new(),
            asker: Asker::default(),
            terms: CommandTerms::default(),
        }
    }
}
