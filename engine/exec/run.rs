//! What a running call gets from its executor.

use tidecode_core::permission::ReadFilter;
use tidecode_core::tool::Progress;
use tokio_util::sync::CancellationToken;

/// A running job's cancellation, read permissions and progress reports.
pub struct CallControl {
    /// Once cancelled, the job stops and returns what it has.
    pub cancel: CancellationToken,
    pub readable: ReadFilter,
    pub report: Box<dyn Fn(Progress) + Send>,
    /// Variables to add to a command's.
    pub env: Vec<(String, String)>,
}

impl CallControl {
    /// For a job that nobody follows or cancels.
    pub fn unwatched(readable: ReadFilter) -> Self {
        Self { cancel: CancellationToken::new(), readable, report: Box::new(drop), env: Vec::new() }
    }
}
