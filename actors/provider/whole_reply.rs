//! One request outside any session, with its reply put together.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Recipient};
use tidecode_core::model::{StreamEvent, Usage};
use tidecode_core::session::machine::StreamUpdate;
use tidecode_core::session::{Call, CallId, Failure, FailureKind, Part, Prose, Summary};
use tidecode_core::tool::repair_arguments;
use tidecode_provider::{Model, RequestBody};
use tokio::sync::mpsc;

use super::{Providers, Streamed};

/// Somebody is waiting to hear whether the provider works, so a failure is not sat out.
const RETRIES_MAX: u32 = 1;

#[derive(Default)]
pub(super) struct WholeReply {
    pub parts: Vec<Part>,
    pub usage: Usage,
    pub cost: f64,
}

impl Providers {
    pub(super) async fn whole_reply(&self, model: &Arc<Model>, body: RequestBody) -> Result<WholeReply, Failure> {
        let (recipient, mut updates) = relay();
        let _stream = self.stream(&Summary::default(), (Arc::clone(model), body), recipient, 0);
        let mut reply = WholeReply::default();
        while let Some(update) = updates.recv().await {
            match update {
                StreamUpdate::Events(events) => {
                    let is_last = matches!(events.last(), Some(StreamEvent::Finished { .. }));
                    events.into_iter().for_each(|event| reply.add(event));
                    if is_last {
                        return Ok(reply);
                    }
                }
                StreamUpdate::Partial(_) => {}
                StreamUpdate::Retry { attempt, .. } if attempt <= RETRIES_MAX => reply.parts.clear(),
                StreamUpdate::Retry { message, .. } => {
                    self.0.failures.record(&model.endpoint, FailureKind::Transient).await;
                    return Err(Failure::new(FailureKind::Transient, message));
                }
                StreamUpdate::Failed(failure) => return Err(failure),
            }
        }
        Err(Failure::new(FailureKind::Interrupted, "tidecode is shutting down"))
    }
}

/// Passes a stream's updates to a queue. The decoder bounds a reply's size, and with it the queue.
pub(super) fn relay() -> (Recipient<Streamed>, mpsc::UnboundedReceiver<StreamUpdate>) {
    let (sender, updates) = mpsc::unbounded_channel();
    (Relay(sender).start().recipient(), updates)
}

struct Relay(mpsc::UnboundedSender<StreamUpdate>);

impl Actor for Relay {
    type Context = Context<Self>;
}

impl Handler<Streamed> for Relay {
    type Result = ();

    fn handle(&mut self, streamed: Streamed, _: &mut Context<Self>) {
        // A receiver that is gone has dropped the stream too.
        let _ = self.0.send(streamed.update);
    }
}

impl WholeReply {
    pub fn text(&self) -> String {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text(prose) => Some(prose.text.as_str()),
            Part::Reasoning(_) | Part::Call(_) => None,
        });
        texts.collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(&**call),
            Part::Text(_) | Part::Reasoning(_) => None,
        })
    }

    fn add(&mut self, event: StreamEvent) {
        match (event, self.parts.last_mut()) {
            (StreamEvent::Text(text), Some(Part::Text(prose))) => prose.text += &text,
            (StreamEvent::Text(text), _) => self.parts.push(Part::Text(Prose { text, ..Prose::default() })),
            (StreamEvent::Reasoning(text), Some(Part::Reasoning(prose))) if prose.thought_signature.is_none() => {
                prose.text += &text;
            }
            (StreamEvent::Reasoning(text), _) => self.parts.push(Part::Reasoning(Prose { text, ..Prose::default() })),
            (StreamEvent::ThoughtSignature(signature), Some(Part::Reasoning(prose)))
                if prose.thought_signature.is_none() =>
            {
                prose.thought_signature = Some(signature);
            }
            (StreamEvent::ThoughtSignature(signature), _) => {
                self.parts.push(Part::Reasoning(Prose { thought_signature: Some(signature), ..Prose::default() }));
            }
            (StreamEvent::CallStarted { id, name }, _) => {
                let id = if id.is_empty() { format!("call_t{:08}", self.parts.len()) } else { id };
                let call =
                    Call { id: CallId::from(id.as_str()), tool: name, arguments: "{}".into(), ..Call::default() };
                self.parts.push(Part::Call(Box::new(call)));
            }
            (StreamEvent::CallReady { index, arguments, thought_signature }, _) => {
                let mut calls = self.parts.iter_mut().filter(|part| matches!(part, Part::Call(_)));
                let Some(Part::Call(call)) = calls.nth(index) else { return };
                call.thought_signature = thought_signature;
                match repair_arguments(&arguments) {
                    Ok(arguments) => call.arguments = arguments,
                    Err(cause) => call.malformed = Some(cause),
                }
            }
            (StreamEvent::Discard, _) => self.parts.clear(),
            (StreamEvent::Finished { usage, cost, .. }, _) => {
                self.usage = usage;
                self.cost = cost;
            }
        }
    }
}
