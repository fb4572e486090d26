//! Undo and redo. The actor takes no other request while the files move, so no turn can start among them.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tidecode_engine::session::{Command, Message, MessageId, Seq, changes_of};
use tidecode_engine::workspace::{undo, within};

use super::{Reply, Session};
use crate::Error;

impl Session {
    /// Files come first and the event second. After a crash between them, the same request finishes the job.
    pub(super) fn revert(&mut self, to: Option<MessageId>, reply: Reply<Seq>, context: &mut Context<Self>) {
        let state = self.state();
        let wanted = Command::Revert { to: to.clone(), left: Vec::new() };
        let early = match wanted.check(state) {
            Err(refusal) => Some(Err(refusal.into())),
            Ok(()) if wanted.is_done(state) => Some(Ok(state.seq)),
            Ok(()) if self.claim.is_none() => {
                Some(Err(Error::Busy("another process has the session; try again".into())))
            }
            Ok(()) => None,
        };
        if let Some(answer) = early {
            let _ = reply.send(answer);
            return self.settle(context);
        }
        let (from, until) =
            (state.standing(), to.as_ref().and_then(|id| state.position(id)).unwrap_or(state.messages.len()));
        let changes = changes_of(state.messages[from.min(until)..from.max(until)].iter().filter_map(Message::as_step));
        let changes = if until < from { undo::reversed(changes) } else { changes };
        let (engine, fence) = (self.engine.clone(), self.engine.paths.fence(&state.summary.directory));
        let replay = move || undo::replay(&changes, &|id| engine.read_blob(id));
        let moved = tokio::task::spawn_blocking(move || within(fence.as_ref(), replay));
        context.wait(moved.into_actor(self).map(|left, session, context| {
            match left {
                Ok(left) => session.obey(Command::Revert { to, left }, reply),
                Err(error) => drop(reply.send(Err(Error::lost(error)))),
            }
            session.settle(context);
        }));
    }
}
