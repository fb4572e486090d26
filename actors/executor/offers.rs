//! What an approval offers beyond its own call: the reply's later calls, and mode `auto`.

use std::sync::Arc;

use tidecode_core::permission::{Approval, AutoOffer, Mode, OtherCall, Permission, Verdict};
use tidecode_core::session::{Answer, Call, CallId, Scope, Step, Subject};
use tidecode_core::tool::Class;
use tidecode_tools::Context;

use super::CallContext;
use crate::blocking;
use crate::judge::{Consent, Judge};

/// More would not be read before the answer.
const OTHERS_MAX: usize = 20;
const OTHERS_BYTES_MAX: usize = 256 << 10;

/// A call that has yet to run.
pub(super) struct LaterCall {
    id: CallId,
    tool: String,
    arguments: String,
}

pub(super) fn calls_after(step: &Step, id: &CallId) -> Vec<LaterCall> {
    let mut bytes = 0;
    let fits = |call: &&Call| {
        bytes += call.arguments.len();
        bytes <= OTHERS_BYTES_MAX
    };
    let later = step.calls().skip_while(|call| call.id != *id).skip(1).take(OTHERS_MAX).take_while(fits);
    let open = later.filter(|call| call.outcome.is_none() && call.started.is_none() && call.answer.is_none());
    open.map(|call| LaterCall { id: call.id.clone(), tool: call.tool.clone(), arguments: call.arguments.clone() })
        .collect()
}

/// What was shown of this call when a person said yes to an earlier one and to the rest of the reply.
pub(super) fn approved_ahead(step: &Step, id: &CallId) -> Option<Approval> {
    step.calls().find_map(|call| match (&call.ask.as_ref()?.subject, call.answer.as_ref()?) {
        (Subject::Approval(approval), Answer::Approve { scope: Scope::Reply }) => {
            Some(approval.others.iter().find(|other| other.call_id == *id)?.approval.clone())
        }
        _ => None,
    })
}

impl CallContext {
    pub(super) async fn add_offers(&self, judge: &Judge<'_>, approval: &mut Approval) {
        let is_subagent = self.session_rights.parent.is_some();
        if is_subagent {
            let who = format!("The subagent `{}` asks.", self.session_rights.agent.as_deref().unwrap_or_default());
            approval.note = Some([who].into_iter().chain(approval.note.take()).collect::<Vec<_>>().join(" "));
        }
        let is_about_work = approval.permission == Permission::Edit || approval.permission == Permission::Bash;
        if !is_subagent && is_about_work && judge.rights.mode == Mode::Ask {
            let confines = judge.backends.confine(judge.project).await.is_ok();
            approval.auto = Some(if confines { AutoOffer::EditsAndCommands } else { AutoOffer::Edits });
        }
        for call in &self.later_calls {
            let other = self.approval_for(judge, call).await;
            approval.others.extend(other.map(|approval| OtherCall { call_id: call.id.clone(), approval }));
        }
    }

    /// `None` if the call needs none as things stand, or cannot be prepared before the earlier ones have run.
    async fn approval_for(&self, judge: &Judge<'_>, call: &LaterCall) -> Option<Approval> {
        let tool = Arc::clone(self.setup.tool_set.toolbox.get(&call.tool).filter(|tool| tool.class() != Class::Wait)?);
        let arguments = serde_json::from_str(&call.arguments).ok()?;
        let seen = self.services.sessions.read(&self.context.session, |state| Arc::clone(&state.seen)).await.ok()?;
        let context = Context { seen, ..self.context.clone() };
        let intent = blocking(move || tool.prepare(arguments, &context).map(|it| it.intent)).await.ok()?.ok()?;
        match judge.decide(intent, Consent::None).await.ok()?.0 {
            Verdict::Ask(approval) => Some(approval.without_choices()),
            Verdict::Allow(_) | Verdict::Deny(_) => None,
        }
    }
}
