//! Reply streams, as each protocol documents them and as servers really send them.

use serde_json::{Value, json};
use tidecode_core::model::{Finish, Usage};
use tidecode_core::session::{self, FailureKind};
use tidecode_provider::{Decoder, Protocol};

use super::{Decoded, PROTOCOLS, decode, sse};

/// Decodes the stream whole, a byte at a time, and cut in two at every place. All must agree.
#[track_caller]
fn check(protocol: Protocol, stream: &str) -> Decoded {
    let bytes = stream.as_bytes();
    let whole = decode(protocol, [bytes]).unwrap();
    assert_eq!(decode(protocol, bytes.chunks(1)).unwrap(), whole);
    for at in 0..bytes.len() {
        assert_eq!(decode(protocol, [&bytes[..at], &bytes[at..]]).unwrap(), whole, "split at {at}");
    }
    whole
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

#[track_caller]
fn check_calls(fragments: Value, expected: &[[&str; 3]]) {
    let fragments = fragments.as_array().unwrap().iter().map(|fragment| delta(json!({"tool_calls": [fragment]})));
    let events: Vec<_> = fragments.chain([finish("stop")]).collect();
    let reply = decode(Protocol::Chat, [sse(&events).as_bytes()]).unwrap();
    assert_eq!(reply.calls, expected);
    assert_eq!(reply.finish, Some(Finish::ToolCalls));
}

/// The words "café" with no end, and then what ends the reply.
fn unfinished(protocol: Protocol) -> (String, String) {
    let (text, end) = match protocol {
        Protocol::Ollama => unreachable!("it sends no server-sent events"),
        Protocol::Chat => (delta(json!({"content": "café"})), finish("stop")),
        Protocol::Messages => (
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "café"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        ),
        Protocol::Responses => (
            json!({"type": "response.output_text.delta", "delta": "café"}),
            json!({"type": "response.completed", "response": {"usage": null, "incomplete_details": null}}),
        ),
        Protocol::Gemini => (
            json!({"candidates": [{"content": {"parts": [{"text": "café"}]}}]}),
            json!({"candidates": [{"finishReason": "STOP"}]}),
        ),
    };
    (sse(&[text]), sse(&[end]))
}

#[test]
fn the_same_reply_wherever_the_bytes_are_split() {
    for protocol in PROTOCOLS {
        let (text, end) = unfinished(protocol);
        let plain = text + &end;
        let variants = [
            plain.replace("data: ", "data:"),
            plain.replace('\n', "\r\n"),
            plain.replace('\n', "\r"),
            format!("\u{feff}{plain}"),
            plain.replace("data: {", ": ping\n\nevent: x\nid: 1\ndata: {\r\ndata: "),
            plain.trim_end().to_owned(),
            plain,
        ];
        for stream in variants {
            let reply = check(protocol, &stream);
            assert_eq!((reply.text.as_str(), reply.finish), ("café", Some(Finish::Stop)), "{stream:?}");
        }
    }
}

#[test]
fn an_event_of_a_megabyte() {
    let text = "é".repeat(1 << 19);
    let stream = sse(&[delta(json!({"content": text})), finish("stop")]);
    assert!(decode(Protocol::Chat, stream.as_bytes().chunks(4095)).unwrap().text == text);
}

#[test]
fn an_endless_line_is_refused() {
    let mut decoder = Decoder::new(Protocol::Chat, None);
    let megabyte = vec![b'x'; 1 << 20];
    let fault = (0..40).find_map(|_| decoder.feed(&megabyte).err()).unwrap();
    assert!(!fault.retry);
}

#[test]
fn calls_stay_apart_whatever_their_index_and_id() {
    let call = |index: Option<u32>, id: Option<&str>, name: Option<&str>, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let read = Some("read");
    for index in [None, Some(0)] {
        for (first, second) in [(Some("a"), Some("b")), (None, None), (Some(""), Some("")), (Some("a"), None)] {
            let expected = [[first.unwrap_or(""), "read", r#"{"p":1}"#], [second.unwrap_or(""), "read", r#"{"p":2}"#]];
            check_calls(
                json!([call(index, first, read, r#"{"p":1}"#), call(index, second, read, r#"{"p":2}"#)]),
                &expected,
            );
            let pieces = |id, end| {
                [call(index, id, read, ""), call(index, None, None, r#"{"p":"#), call(index, None, None, end)]
            };
            check_calls(json!([pieces(first, "1}"), pieces(second, "2}")].concat()), &expected);
        }
    }
    let (a, b) = (Some("a"), Some("b"));
    let both = [["a", "read", "{}"], ["b", "read", "{ }"]];
    // Interleaved, by index and by id.
    let starts = |first, second| [call(first, a, read, "{"), call(second, b, read, "{ ")];
    check_calls(
        json!([starts(Some(0), Some(1)), [call(Some(0), None, None, "}"), call(Some(1), None, None, "}")]].concat()),
        &both,
    );
    check_calls(json!([starts(None, None), [call(None, a, None, "}"), call(None, b, None, "}")]].concat()), &both);
    // The id and the name in every fragment, and a name that comes late.
    check_calls(
        json!([call(Some(0), a, read, "{"), call(Some(0), a, read, "}"), call(Some(0), a, read, "")]),
        &both[..1],
    );
    check_calls(json!([call(Some(0), a, None, "{"), call(Some(0), None, read, "}")]), &both[..1]);
    check_calls(json!([{"id": "a", "function": {"name": "read", "arguments": {}}}]), &both[..1]);
}

#[test]
fn a_stream_that_just_ends_is_no_reply() {
    for protocol in PROTOCOLS {
        let (text, end) = unfinished(protocol);
        for stream in [String::new(), text.clone(), text.clone() + &end[..end.len() / 2], text + "data: <html>\n\n"] {
            let fault = decode(protocol, [stream.as_bytes()]).unwrap_err();
            assert_eq!((fault.kind, fault.retry), (FailureKind::Transient, true), "{stream}");
        }
    }
}

#[test]
fn an_error_inside_a_stream_is_no_reply() {
    let overloaded = json!({"code": 503, "message": "Overloaded"});
    let errors = [
        (Protocol::Chat, sse(&[json!({"error": overloaded})])),
        (Protocol::Chat, sse(&[json!({"choices": [{"finish_reason": "error", "error": overloaded}]})])),
        (Protocol::Chat, format!("error: {overloaded}\n\n")),
        (
            Protocol::Messages,
            sse(&[json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})]),
        ),
        (Protocol::Responses, sse(&[json!({"type": "error", "code": "server_error", "message": "Overloaded"})])),
        (
            Protocol::Responses,
            sse(&[
                json!({"type": "response.failed", "response": {"instructions": "context window", "error": {"code": "server_error"}}}),
            ]),
        ),
        (
            Protocol::Messages,
            sse(&[json!({"type": "message_delta", "delta": {"stop_reason": "schema_enforcement_failed"}})]),
        ),
        (Protocol::Gemini, format!("{:#}\n", json!({"error": overloaded}))),
        (Protocol::Gemini, sse(&[json!({"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]})])),
    ];
    for (protocol, error) in errors {
        let stream = unfinished(protocol).0 + &error + "data: [DONE]\n\n";
        let fault = decode(protocol, [stream.as_bytes()]).unwrap_err();
        assert_eq!((fault.kind, fault.retry), (FailureKind::Transient, true), "{error}");
    }
}

#[test]
fn a_web_page_in_place_of_a_stream_is_not_retried() {
    let fault = decode(Protocol::Chat, [&b"<!doctype html>\n<title>Welcome</title>"[..]]).unwrap_err();
    assert_eq!((fault.kind, fault.retry), (FailureKind::Provider, false));
}

#[test]
fn only_the_model_s_own_work_is_progress() {
    let idle = [
        (Protocol::Chat, sse(&[delta(json!({"role": "assistant", "content": ""})), json!({"choices": []})])),
        (Protocol::Messages, sse(&[json!({"type": "ping"})])),
        (Protocol::Responses, sse(&[json!({"type": "keepalive"}), json!({"type": "response.in_progress"})])),
        (Protocol::Gemini, sse(&[json!({"candidates": [{"content": {"parts": [{"text": ""}]}}]})])),
    ];
    for (protocol, idle) in idle {
        let mut decoder = Decoder::new(protocol, None);
        decoder.feed(format!(": keep-alive\n\n{idle}").as_bytes()).unwrap();
        assert_eq!(decoder.progress(), 0, "{idle}");
        decoder.feed(unfinished(protocol).0.as_bytes()).unwrap();
        assert_ne!(decoder.progress(), 0);
    }
}

#[test]
fn cached_tokens_are_counted_once_and_reasoning_is_output() {
    let streams = [
        (
            Protocol::Chat,
            vec![
                finish("stop"),
                json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 13,
            "total_tokens": 120, "prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 7}}}),
            ],
        ),
        (
            Protocol::Messages,
            vec![
                json!({"type": "message_start", "message": {"usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}}}),
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"},
                "usage": {"input_tokens": null, "output_tokens": 20, "output_tokens_details": {"thinking_tokens": 7}}}),
            ],
        ),
        (
            Protocol::Responses,
            vec![json!({"type": "response.completed", "response": {"usage": {"input_tokens": 100, "output_tokens": 20,
            "input_tokens_details": {"cached_tokens": 60}, "output_tokens_details": {"reasoning_tokens": 7}}}})],
        ),
        (
            Protocol::Gemini,
            vec![json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 100,
            "cachedContentTokenCount": 60, "candidatesTokenCount": 13, "thoughtsTokenCount": 7}})],
        ),
    ];
    let usage = Usage {
        input_tokens: 40,
        output_tokens: 20,
        reasoning_tokens: 7,
        cache_read_input_tokens: 60,
        ..Usage::default()
    };
    for (protocol, events) in streams {
        assert_eq!(check(protocol, &sse(&events)).usage, usage, "{protocol:?}");
    }
}

#[test]
fn a_cost_that_the_provider_states_is_taken() {
    for usage in [json!({"cost": 0.25}), json!({"cost_in_usd_ticks": 2_500_000_000_u64})] {
        assert_eq!(check(Protocol::Chat, &sse(&[finish("stop"), json!({"usage": usage})])).cost, 0.25);
    }
}

#[test]
fn a_cut_or_refused_reply_says_so() {
    let stop = |reason| json!({"type": "message_delta", "delta": {"stop_reason": reason}});
    let incomplete =
        |reason| json!({"type": "response.incomplete", "response": {"incomplete_details": {"reason": reason}}});
    let ends = [
        (Protocol::Chat, finish("length"), finish("content_filter")),
        (Protocol::Messages, stop("max_tokens"), stop("refusal")),
        (Protocol::Responses, incomplete("max_output_tokens"), incomplete("content_filter")),
        (
            Protocol::Gemini,
            json!({"candidates": [{"finishReason": "MAX_TOKENS"}]}),
            json!({"promptFeedback": {"blockReason": "SAFETY"}}),
        ),
    ];
    for (protocol, cut, refused) in ends {
        assert_eq!(check(protocol, &sse(&[cut])).finish, Some(Finish::Length));
        assert_eq!(check(protocol, &sse(&[refused])).finish, Some(Finish::Refusal));
    }
}

#[test]
fn a_reply_that_gemini_gave_up_on_is_tried_again_by_either_route() {
    let fault = |protocol, end| decode(protocol, [sse(&[end]).as_bytes()]).unwrap_err();
    let direct = |reason| fault(Protocol::Gemini, json!({"candidates": [{"finishReason": reason}]}));
    let routed =
        |reason| fault(Protocol::Chat, json!({"choices": [{"finish_reason": "stop", "native_finish_reason": reason}]}));
    assert!(direct("MALFORMED_RESPONSE").retry && routed("MALFORMED_RESPONSE").retry);
    assert_eq!(direct("MISSING_THOUGHT_SIGNATURE").kind, session::FailureKind::BadSignature);
}

#[test]
fn each_block_of_thinking_gets_its_own_signature() {
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let more = |delta| json!({"type": "content_block_delta", "index": 0, "delta": delta});
    let stop = |index| json!({"type": "content_block_stop", "index": index});
    let reply = check(
        Protocol::Messages,
        &sse(&[
            start(0, json!({"type": "thinking", "thinking": ""})),
            more(json!({"type": "thinking_delta", "thinking": "hm"})),
            more(json!({"type": "signature_delta", "signature": "sig"})),
            stop(0),
            start(1, json!({"type": "redacted_thinking", "data": "blob"})),
            stop(1),
            start(2, json!({"type": "tool_use", "id": "t", "name": "ls", "input": {}})),
            stop(2),
            json!({"type": "message_stop"}),
        ]),
    );
    assert_eq!(
        (reply.reasoning.as_str(), reply.thought_signatures),
        ("hm", vec![json!({"signature": "sig"}), json!({"redacted": "blob"})])
    );
    assert_eq!(reply.calls, [["t", "ls", "{}"]]);
}

#[test]
fn content_may_be_a_list_of_thinking_and_text() {
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]});
    let parts = delta(json!({"content": [thinking, {"type": "text", "text": "a"}]}));
    let reply = check(Protocol::Chat, &sse(&[parts, delta(json!({"content": "b"})), finish("stop")]));
    assert_eq!((reply.reasoning.as_str(), reply.text.as_str()), ("hm", "ab"));
}

#[test]
fn a_response_that_is_incomplete_for_no_stated_reason_was_cut() {
    let end = sse(&[json!({"type": "response.incomplete", "response": {"incomplete_details": {}}})]);
    assert_eq!(check(Protocol::Responses, &(unfinished(Protocol::Responses).0 + &end)).finish, Some(Finish::Length));
}
