//! The four decoders and the SSE reader under them, on damaged streams.

use serde_json::{Value, json};
use tidecode_provider::{Decoder, Protocol};

use super::{PROTOCOLS, decode, sse};
use crate::fuzz::{Mutator, fuzz};
use crate::support::{Reply, ScriptedModel, http};

const FRAMING: &[&str] = &["data:", "data: [DONE]\n\n", "\n\n", "event: x\n", ": ping\n", "error: {}\n", "{", "[", "}"];
const WORDS: &str = "index id name arguments error usage cost text delta content refusal reasoning reasoning_details \
    tool_calls extra_content stop length content_filter tool_use thinking redacted_thinking signature input_json_delta \
    content_block_start content_block_stop message_stop message function_call response.output_item.added \
    response.output_item.done response.incomplete response.refusal.delta thought thoughtSignature STOP MAX_TOKENS";

/// The events of a reply with reasoning, text and two calls.
fn sample(protocol: Protocol) -> Vec<Value> {
    let call = || Reply::call("read", json!({ "file_path": "é" }));
    let reply = Reply::reasoning("hm").then(Reply::deltas(["caf", "é"])).then(call()).then(call());
    let model = ScriptedModel::replies([reply]);
    let path = match protocol {
        Protocol::Chat => "chat/completions",
        Protocol::Messages => "messages",
        Protocol::Responses => "responses",
        Protocol::Gemini => "models/a:streamGenerateContent",
        Protocol::Ollama => unreachable!("it sends no server-sent events"),
    };
    let stream = http().post(format!("{}/{path}", model.base_url())).send().unwrap().text().unwrap();
    stream.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok()).collect()
}

fn damaged(random: &mut Mutator, mut events: Vec<Value>) -> Vec<u8> {
    let words: Vec<_> = WORDS.split(' ').collect();
    for _ in 0..random.usize(..4) {
        let at = random.usize(..events.len());
        if random.bool() { random.json(&mut events[at], &words) } else { random.list(&mut events) }
    }
    let stream = sse(&events);
    if random.bool() { stream.into_bytes() } else { random.bytes(stream.as_bytes(), FRAMING) }
}

#[test]
fn any_stream_gives_the_same_reply_or_fault_however_it_is_split() {
    fuzz(800, || {
        let samples = PROTOCOLS.map(|protocol| (protocol, sample(protocol)));
        move |random: &mut Mutator| {
            let (protocol, events) = random.pick(&samples).clone();
            let stream = damaged(random, events);
            // `decode` also checks that nothing follows the end, and that arguments belong to a call.
            let whole = decode(protocol, [&stream[..]]);
            assert!(whole.as_ref().map_or(true, |reply| reply.finish.is_some() && reply.cost.is_finite()), "{whole:?}");
            assert_eq!(decode(protocol, random.reads(&stream)), whole);
        }
    });
}

#[test]
fn any_framing_that_sse_allows_gives_the_same_reply() {
    fuzz(200, || {
        let samples = PROTOCOLS.map(|protocol| (protocol, sample(protocol)));
        move |random: &mut Mutator| {
            let (protocol, events) = random.pick(&samples);
            let newline = *random.pick(&["\n", "\r", "\r\n"]);
            let mut lines = Vec::new();
            for event in events {
                // Gemini's arguments are passed on as they were written.
                let spread = *protocol != Protocol::Gemini && random.bool();
                for line in if spread { format!("{event:#}") } else { event.to_string() }.lines() {
                    lines.extend(random.bool().then(|| random.pick(&[":", ": ping", "id: 1", "retry: 5"]).to_string()));
                    lines.push(format!("{}{line}", random.pick(&["data:", "data: "])));
                }
                lines.extend(vec![String::new(); random.usize(1..3)]);
            }
            let stream = random.pick(&["", "\u{feff}"]).to_string() + &lines.join(newline);
            let expected = decode(*protocol, [sse(events).as_bytes()]).unwrap();
            assert_eq!((expected.text.as_str(), expected.calls.len()), ("café", 2));
            assert_eq!(decode(*protocol, random.reads(stream.as_bytes())).unwrap(), expected, "{stream:?}");
        }
    });
}

#[test]
fn what_follows_the_end_of_a_reply_does_not_undo_it() {
    let stream = sse(&sample(Protocol::Chat)) + "data: [DONE]\n\nerror: {}\n\n";
    assert_eq!(decode(Protocol::Chat, [stream.as_bytes()]).unwrap().text, "café");
}

#[test]
fn an_endless_stream_is_refused_whichever_field_holds_its_bulk() {
    let bulk = "x".repeat(1 << 20);
    let chat = |delta: Value| (Protocol::Chat, json!({"choices": [{"delta": delta}]}));
    let block = |block: Value| (Protocol::Messages, json!({"type": "content_block_start", "content_block": block}));
    let nameless: Vec<_> = (0..600).map(|index| json!({ "index": index })).collect();
    for (protocol, event) in [
        chat(json!({"reasoning_details": [{"type": "reasoning.encrypted", "data": bulk}]})),
        chat(json!({ "tool_calls": nameless })),
        block(json!({"type": "redacted_thinking", "data": bulk})),
        block(json!({"type": "tool_use", "name": bulk})),
    ] {
        let (mut decoder, stream) = (Decoder::new(protocol, None), sse(&[event]));
        let fault = (0..34).find_map(|_| decoder.feed(stream.as_bytes()).err());
        assert!(fault.is_some_and(|fault| !fault.retry), "{}", &stream[..80]);
    }
}
