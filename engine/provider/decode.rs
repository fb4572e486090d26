//! Turns the bytes of a reply into events. No I/O and no clock.

use serde::Deserialize;
use serde_json::Value;
use tidecode_core::billing::{Billing, PartialReply};
use tidecode_core::lenient_json::StreamMender;
use tidecode_core::model::{Finish, ModelKey, StreamEvent, Usage};

use crate::protocol::Reader;
use crate::sse::SseParser;
use crate::think_tags::ThinkTags;
use crate::{Fault, Model, Price, Protocol};

/// Text, reasoning and arguments together: many times what any model may write.
const REPLY_BYTES_MAX: usize = 32 << 20;
pub(crate) const CALLS_MAX: usize = 512;
const BYTES_PER_TOKEN: usize = 4;

pub struct Decoder {
    events: SseParser,
    reader: Box<dyn Reader>,
    mender: StreamMender,
    draft: Draft,
    model: ModelKey,
    price: Option<Price>,
    /// For the protocols that open models are served in.
    think_tags: Option<ThinkTags>,
    /// The context's size, where a reply that fills it is reported like one that reached its limit.
    context: Option<u64>,
    /// An event has come that is no error.
    has_begun: bool,
    finished: bool,
}

impl Decoder {
    pub fn new(protocol: Protocol, price: Option<Price>) -> Self {
        Self {
            events: if protocol == Protocol::Ollama { SseParser::json_lines() } else { SseParser::default() },
            reader: protocol.reader(),
            mender: StreamMender::default(),
            draft: Draft::default(),
            model: ModelKey::default(),
            price,
            think_tags: matches!(protocol, Protocol::Chat | Protocol::Ollama).then(ThinkTags::default),
            context: None,
            has_begun: false,
            finished: false,
        }
    }

    pub fn for_model(model: &Model) -> Self {
        let protocol = model.endpoint.protocol;
        let context = (protocol == Protocol::Ollama).then_some(model.context);
        Self { context, model: model.key.clone(), ..Self::new(protocol, model.price.clone()) }
    }

    /// The events that these bytes complete. After a fault, the whole reply is void.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<Vec<StreamEvent>, Fault> {
        self.read(bytes)?;
        if self.draft.ended {
            self.finish();
        }
        self.take_events()
    }

    /// The last events, once no more bytes will come. A fault unless the reply is whole.
    pub fn end(&mut self) -> Result<Vec<StreamEvent>, Fault> {
        // The last event may lack its blank line. If it is cut off instead, what came before decides.
        match self.read(b"\n\n\n") {
            Err(fault) if !fault.is_garbled() => return Err(fault),
            _ if self.draft.ended || self.draft.finish.is_some() => self.finish(),
            _ if self.events.stray.is_empty() => {
                return Err(Fault::broken("closed the stream before the reply was whole"));
            }
            _ => return Err(Fault::not_a_stream(&self.events.stray)),
        }
        self.take_events()
    }

    /// Whether the model has said why it stopped, so that at most its counts are still to come.
    pub fn is_whole(&self) -> bool {
        self.draft.finish.is_some()
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Grows when the model gets further, and not for keep-alives.
    pub fn progress(&self) -> usize {
        self.draft.progress
    }

    /// The provider's token counts so far.
    pub fn reported(&self) -> Usage {
        self.draft.usage
    }

    /// What there is to pay for if the reply gets no further. `None` until the provider has begun to answer.
    pub fn partial(&self, request_bytes: usize) -> Option<PartialReply> {
        let reported = self.draft.usage;
        let request_tokens = request_bytes.div_ceil(BYTES_PER_TOKEN) as u64;
        let prompt_tokens = if reported.prompt_tokens() > 0 { reported.prompt_tokens() } else { request_tokens };
        self.has_begun.then(|| PartialReply {
            model: self.model.clone(),
            rates: self.price.as_ref().map(|price| price.rates(prompt_tokens)),
            reported,
            charged: self.draft.cost,
            request_tokens,
            written_tokens: self.draft.progress.div_ceil(BYTES_PER_TOKEN) as u64,
        })
    }

    /// How many events have said that the model is still at work. A comment, which any proxy may add, is not one.
    pub fn pings(&self) -> usize {
        self.draft.pings
    }

    fn take_events(&mut self) -> Result<Vec<StreamEvent>, Fault> {
        let is_full = self.context.is_some_and(|context| self.draft.usage.total_tokens() >= context);
        if is_full && self.draft.finish == Some(Finish::Length) {
            return Err(Fault::overflow("ran out of context in the middle of the reply"));
        }
        let events = std::mem::take(&mut self.draft.events);
        Ok(match &mut self.think_tags {
            Some(think_tags) => think_tags.filter(events),
            None => events,
        })
    }

    fn read(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        let Self { events, reader, mender, draft, has_begun, .. } = self;
        let read = events.feed(bytes, &mut |data| match data {
            _ if draft.ended => Ok(()),
            b"[DONE]" if reader.ends_with_done() => {
                draft.ended = true;
                Ok(())
            }
            b"[DONE]" => Ok(()),
            _ => {
                // One check here spares the parser a check of each string.
                let data = str::from_utf8(data).map_or_else(|_| String::from_utf8_lossy(data), Into::into);
                let read = match reader.read(&data, draft) {
                    Err(fault) if fault.is_garbled() => reader.read(&mender.mend(&data), draft),
                    read => read,
                };
                *has_begun |= read.is_ok();
                read
            }
        });
        // What follows the last event does not count, in whichever read it comes.
        if !draft.ended {
            read?;
        }
        if draft.progress > REPLY_BYTES_MAX || draft.calls.len() > CALLS_MAX {
            return Err(too_large());
        }
        Ok(())
    }

    fn finish(&mut self) {
        if std::mem::replace(&mut self.finished, true) {
            return;
        }
        let draft = &mut self.draft;
        self.reader.flush(draft);
        let finish = match draft.finish {
            Some(finish @ (Finish::Length | Finish::Refusal)) => finish,
            _ if draft.calls.is_empty() => Finish::Stop,
            _ => Finish::ToolCalls,
        };
        for (index, DraftCall { arguments, thought_signature }) in draft.calls.drain(..).enumerate() {
            draft.events.push(StreamEvent::CallReady { index, arguments, thought_signature });
        }
        let usage = draft.usage;
        // Without counts, a price says nothing of the cost, unless the model is free.
        let price = self.price.as_ref().filter(|price| usage.total_tokens() > 0 || **price == Price::default());
        let cost = draft.cost.or(price.map(|price| price.cost(&usage)));
        let billing = Billing { model: Some(self.model.clone()), free: cost == Some(0.0), estimated: false };
        draft.events.push(StreamEvent::Finished { finish, usage, cost: cost.unwrap_or(0.0), billing });
    }
}

pub(crate) fn too_large() -> Fault {
    Fault::refused(format!("sent a reply of more than {} MB or {CALLS_MAX} calls", REPLY_BYTES_MAX >> 20))
}

/// The reply so far, as each protocol's reader fills it in.
#[derive(Default)]
pub(crate) struct Draft {
    events: Vec<StreamEvent>,
    progress: usize,
    pub pings: usize,
    pub calls: Vec<DraftCall>,
    /// Set once the model has said why it stopped. Only counts may follow.
    pub finish: Option<Finish>,
    /// The protocol's last event has come.
    pub ended: bool,
    pub usage: Usage,
    /// What the provider says that it charged.
    pub cost: Option<f64>,
}

#[derive(Default)]
pub(crate) struct DraftCall {
    pub arguments: String,
    pub thought_signature: Option<Value>,
}

impl Draft {
    pub fn text(&mut self, text: String) {
        if !text.is_empty() {
            self.progress += text.len();
            self.events.push(StreamEvent::Text(text));
        }
    }

    pub fn reasoning(&mut self, text: String) {
        if !text.is_empty() {
            self.progress += text.len();
            self.events.push(StreamEvent::Reasoning(text));
        }
    }

    pub fn thought_signature(&mut self, thought_signature: Value) {
        self.advance(thought_signature.to_string().len());
        self.events.push(StreamEvent::ThoughtSignature(thought_signature));
    }

    /// Returns the call's place.
    pub fn start_call(&mut self, id: String, name: String) -> usize {
        self.advance(1 + id.len() + name.len());
        self.events.push(StreamEvent::CallStarted { id, name });
        self.calls.push(DraftCall::default());
        self.calls.len() - 1
    }

    pub fn arguments(&mut self, call: usize, fragment: &str) {
        self.advance(fragment.len());
        self.calls[call].arguments.push_str(fragment);
    }

    /// Notes work of the model that makes no event.
    pub fn advance(&mut self, bytes: usize) {
        self.progress += bytes;
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(data: &'a str) -> Result<T, Fault> {
    serde_json::from_str(data).map_err(|error| Fault::garbled(&error))
}

/// A token count, which servers leave out or set to null as they please.
pub(crate) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
