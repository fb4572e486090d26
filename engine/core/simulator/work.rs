//! The model and the tools.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::World;
use super::process::{SimulatedAddress, SimulatedClient};
use crate::model::{Finish, StreamEvent, Usage};
use crate::permission::{Approval, Permission};
use crate::session::machine::{
    CallUpdate, CompactionRules, ModelLimits, RestoredFiles, StreamUpdate, Ticket, TurnConfig, TurnEffect, TurnInput,
};
use crate::session::{CallId, Failure, FailureKind, SizeLimits, ownership};
use crate::tool::{Class, Outcome, Preview, Traits};

/// Each has an effect. The second needs approval.
const TOOLS: [&str; 2] = ["free", "guarded"];

/// The calls of one actor that have an executor.
pub type Executors = BTreeSet<CallId>;

pub fn turn_config() -> Box<TurnConfig> {
    Box::new(TurnConfig {
        resources: Arc::new(()),
        wholes: Default::default(),
        agent: "build".into(),
        model: Some(ModelLimits {
            key: "a/b".parse().unwrap(),
            context: 1_000_000,
            output: 1_000,
            rates: Some(Default::default()),
            tier_edge: None,
            cache_lifetime_ms: None,
        }),
        fallback_index: 0,
        has_fallback: false,
        summariser_context: None,
        preamble_bytes: 0,
        preamble_change: None,
        added_tools: Vec::new(),
        preamble_facts: Default::default(),
        tools: Arc::new(TOOLS.map(|name| (name.to_owned(), Traits { class: Class::Effect, label: None })).into()),
        max_steps: 10,
        repeats_max: 3,
        sizes: SizeLimits { turn_bytes: 1 << 20, session_bytes: 1 << 30 },
        compaction: CompactionRules { auto: true, mask: true, keep_history: false, keep_tokens: None, max_messages: 0 },
        notes: Vec::new(),
        warnings: Vec::new(),
        environment: None,
    })
}

impl World {
    pub fn start_work(&mut self, address: SimulatedAddress, effect: TurnEffect) {
        match effect {
            TurnEffect::Prepare { ticket, .. } => {
                let failed = self.fault(2).then(|| Failure::new(FailureKind::Setup, "no model"));
                self.tell_soon(address, TurnInput::Prepared(ticket, failed.map_or_else(|| Ok(turn_config()), Err)));
            }
            // A request that is stopped streams on, as if its updates were already in the mailbox.
            TurnEffect::Request { ticket, .. } | TurnEffect::Summarise { ticket, .. } => self.stream(address, ticket),
            TurnEffect::StartCall { id, .. } => self.start_call(address, id),
            TurnEffect::CancelCalls => {
                let running = self.actor(&address).map(|actor| actor.executors.clone());
                for id in running.unwrap_or_default() {
                    self.finish_call(address.clone(), id, CallUpdate::Finished(Box::new(Outcome::cut_short())));
                }
            }
            TurnEffect::RestoreFiles(_) => {
                self.count("undo or redo");
                self.tell_soon(address, TurnInput::Restored(Ok(RestoredFiles::default())));
            }
            _ => {}
        }
    }

    fn tell_soon(&mut self, address: SimulatedAddress, input: TurnInput) {
        let delay = self.latency();
        self.deliver_after(delay, address, ownership::Input::Turn(input));
    }

    fn stream(&mut self, address: SimulatedAddress, ticket: Ticket) {
        let mut updates = Vec::new();
        let text =
            |world: &mut Self| StreamUpdate::Events(vec![StreamEvent::Text(format!("{} ", world.next_number()))]);
        if self.fault(5) {
            updates.push(text(self));
            updates.push(StreamUpdate::Retry { attempt: 1, message: "busy".into(), delay: Duration::ZERO });
        }
        for _ in 0..self.random.usize(1..4) {
            updates.push(text(self));
        }
        let calls = [0, 0, 0, 1, 1, 2][self.random.usize(..6)];
        let mut last = Vec::new();
        for index in 0..calls {
            let name = TOOLS[usize::from(self.chance(30))].to_owned();
            let number = self.next_number();
            last.push(StreamEvent::CallStarted { id: format!("call_{number}"), name });
            last.push(StreamEvent::CallReady {
                index,
                arguments: format!(r#"{{"n":{number}}}"#),
                thought_signature: None,
            });
        }
        let finish = if calls == 0 { Finish::Stop } else { Finish::ToolCalls };
        last.push(StreamEvent::Finished { finish, usage: Usage::default(), cost: 0.0, billing: Default::default() });
        let failed = self.fault(3).then(|| Failure::new(FailureKind::Provider, "refused"));
        updates.push(failed.map_or(StreamUpdate::Events(last), StreamUpdate::Failed));

        let mut delay = 0;
        for update in updates {
            delay += self.random.u64(1..150);
            self.deliver_after(delay, address.clone(), ownership::Input::Turn(TurnInput::Stream(ticket, update)));
        }
    }

    fn start_call(&mut self, address: SimulatedAddress, id: CallId) {
        let Some(actor) = self.actor(&address) else { return };
        actor.executors.insert(id.clone());
        let call = actor.machine.state().step().and_then(|step| step.call(&id));
        if call.is_some_and(|call| call.tool == "guarded" && call.answer.is_none()) {
            self.count("ask");
            return self.finish_call(address, id, CallUpdate::Ask(Box::new(approval())));
        }
        let executor = address.clone();
        let call = id.clone();
        let client = SimulatedClient::new(move |world, go_ahead| {
            if go_ahead.is_err() || !world.actor(&executor).is_some_and(|actor| actor.executors.contains(&call)) {
                return;
            }
            world.check_effect(&executor.session, &call);
            let duration = world.random.u64(..300);
            let finished = CallUpdate::Finished(Box::new(Outcome::completed("done")));
            world.after(duration, move |world| world.finish_call(executor, call, finished));
        });
        self.deliver(address, ownership::Input::Call { id, update: CallUpdate::Cleared, durable: true, client });
    }

    /// An executor ends once.
    fn finish_call(&mut self, address: SimulatedAddress, id: CallId, update: CallUpdate) {
        if self.actor(&address).is_some_and(|actor| actor.executors.remove(&id)) {
            self.tell_soon(address, TurnInput::Call(id, update));
        }
    }
}

fn approval() -> Approval {
    Approval::new("guarded", Permission::Bash, Vec::new(), Preview::Path { path: "/".into() })
}
