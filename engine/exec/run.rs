//! What a running call gets from its executor.

use tidecode_core::permission::ReadFilter;
use tidecode_core::session::{Answer, Question};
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
}

/// Puts a running job's questions to the user. The default one has nobody to ask.
#[derive(Default)]
pub struct Asker(pub Option<mpsc::Sender<(Vec<Question>, oneshot::Sender<Answer>)>>);

impl Asker {
    /// `None` if nobody can be asked. Dropping the future withdraws the questions.
    pub async fn ask(&self, questions: Vec<Question>) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.0.as_ref()?.send((questions, reply)).await.ok()?;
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
        }
    }
}
