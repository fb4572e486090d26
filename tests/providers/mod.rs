//! Model providers: their protocols, their failures and their keys.

mod catalog;
mod clouds;
mod decoding;
mod discovery;
mod encoding;
mod faults;
mod fuzz;
mod images;
mod limiter;
mod local;
mod local_servers;
mod markup;
mod ollama;
mod quirks;
mod readiness;
mod recordings;
mod sdk_types;
mod setup;
mod sign_in;
mod socks;
mod stand_in;
mod strict_hosts;
mod turns;

use serde_json::{Value, json};
use tidecode_config::Config;
use tidecode_core::model::{Finish, StreamEvent, Usage};
use tidecode_provider::{ApiKey, Decoder, Fault, KeyOrigin, Model, Protocol, Provider};

const PROTOCOLS: [Protocol; 4] = [Protocol::Chat, Protocol::Messages, Protocol::Responses, Protocol::Gemini];
const KEY: &str = "sk-secret-4f9a1c77e2";

/// `name` at a provider that speaks `protocol`. Nothing is ever sent to it.
fn model(protocol: Protocol, name: &str) -> Model {
    let provider = json!({"npm": protocol.package(), "options": {"baseURL": "http://models.invalid/v1"}});
    let config: Config = serde_json::from_value(json!({"provider": {"acme": provider}})).unwrap();
    model_of(&config, "acme", name)
}

fn model_of(config: &Config, provider: &str, name: &str) -> Model {
    let provider = Provider::find(config, provider).unwrap();
    let credential = ApiKey { key: KEY.into(), origin: KeyOrigin::Stored };
    provider.model(provider.facts(name, &[]), provider.endpoint(provider.base().unwrap(), Some(&credential)).unwrap())
}

/// A reply's events, put together.
#[derive(Debug, Default, PartialEq)]
struct Decoded {
    text: String,
    reasoning: String,
    thought_signatures: Vec<Value>,
    /// Id, name and arguments.
    calls: Vec<[String; 3]>,
    finish: Option<Finish>,
    usage: Usage,
    cost: f64,
}

fn decode<'a>(protocol: Protocol, reads: impl IntoIterator<Item = &'a [u8]>) -> Result<Decoded, Fault> {
    let mut decoder = Decoder::new(protocol, None);
    let mut events = Vec::new();
    for read in reads {
        events.extend(decoder.feed(read)?);
    }
    events.extend(decoder.end()?);
    let mut reply = Decoded::default();
    for event in events {
        assert_eq!(reply.finish, None, "{event:?} came after the end");
        match event {
            StreamEvent::Text(text) => reply.text += &text,
            StreamEvent::Reasoning(text) => reply.reasoning += &text,
            StreamEvent::ThoughtSignature(thought_signature) => reply.thought_signatures.push(thought_signature),
            StreamEvent::CallStarted { id, name } => reply.calls.push([id, name, String::new()]),
            StreamEvent::CallReady { index, arguments, thought_signature } => {
                reply.calls[index][2] = arguments;
                reply.thought_signatures.extend(thought_signature);
            }
            StreamEvent::Discard => reply.text.clear(),
            StreamEvent::Finished { finish, usage, cost, .. } => {
                (reply.finish, reply.usage, reply.cost) = (Some(finish), usage, cost)
            }
        }
    }
    Ok(reply)
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}
