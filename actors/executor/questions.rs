//! What a call puts to the user while it runs.

use futures::StreamExt;
use futures::channel::mpsc::Receiver;
use tidecode_core::session::machine::CallUpdate;
use tidecode_core::session::{Answer, Subject};
use tidecode_core::tool::Outcome;
use tidecode_exec::Asker;
use tokio::sync::{mpsc, oneshot};

use super::CallContext;

impl CallContext {
    /// Runs the job, and relays its asks one at a time.
    pub(super) async fn with_questions<F: Future<Output = Outcome>>(
        &self,
        mut answers: Receiver<Answer>,
        job: impl FnOnce(Asker) -> F,
    ) -> Outcome {
        let (asker, mut asked) = mpsc::channel(1);
        let relay = async {
            while let Some((subject, reply)) = asked.recv().await {
                self.relay(subject, reply, &mut answers).await;
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = job(Asker(Some(asker))) => outcome,
            never = relay => never,
        }
    }

    async fn relay(&self, subject: Subject, mut reply: oneshot::Sender<Answer>, answers: &mut Receiver<Answer>) {
        // A late answer to an ask that was withdrawn must not settle this one.
        while answers.try_recv().is_ok() {}
        self.report(CallUpdate::AskWhileRunning(subject));
        let answer = tokio::select! {
            answer = answers.next() => answer,
            () = reply.closed() => None,
        };
        // The job acts on an answer only once that is committed.
        if self.report_and_wait(CallUpdate::CloseAsk, true).await.is_ok()
            && let Some(answer) = answer
        {
            let _ = reply.send(answer);
        }
    }
}
