//! Reasoning and calls that a server leaves in a reply's text.

use serde_json::json;
use tidecode_core::tool::is_written_call;
use tidecode_provider::Protocol;

use super::{decode, sse};
use crate::support::{Reply, Role, Sandbox, assert_contains};

const JSON_CALL: &str = r#"{"name":"bash","arguments":{"command":"touch ran"}}"#;
const MARKUP_CALL: &str =
    "<tool_call>\n<function=bash>\n<parameter=command>touch ran</parameter>\n</function>\n</tool_call>";

/// The same must come of the text in pieces of any size.
#[track_caller]
fn check(content: &str, reasoning: &str, text: &str) {
    let characters: Vec<char> = content.chars().collect();
    for size in 1..=characters.len() {
        let deltas = characters.chunks(size).map(String::from_iter);
        let events: Vec<_> = deltas.map(|delta| json!({"choices": [{"delta": {"content": delta}}]})).collect();
        let reply = decode(Protocol::Chat, [sse(&events).as_bytes(), b"data: [DONE]\n\n"]).unwrap();
        assert_eq!((reply.reasoning.as_str(), reply.text.as_str()), (reasoning, text), "in pieces of {size}");
    }
}

#[test]
fn tags_at_the_start_hold_reasoning() {
    check("<think>pondering</think>\n\nHello", "pondering", "Hello");
    check("\n<think>\né < b </thin\n</think>a <think>b</think>", "é < b </thin\n", "a <think>b</think>");
    check("[THINK]hm[/THINK]Hi", "hm", "Hi");
    check("<think>\n\n</think>\n\nHi", "", "Hi");
    check("<think>never closed </th", "never closed </th", "");
    check("The template opened it.\n</think>\n\nHi", "The template opened it.", "Hi");
}

#[test]
fn an_answer_may_quote_a_tag() {
    let answers = [
        "Use <think>a</think> there",
        "  <thin",
        " <table>",
        "It ends with `</think>`\n",
        "Like so:\n```\n</think>\n```",
        "Like so:\n<think>\na\n</think>\nb",
    ];
    for answer in answers {
        check(answer, "", answer);
    }
}

#[test]
fn reasoning_is_no_part_of_an_answer_or_a_title_and_goes_back_as_it_came() {
    for start in ["<think>pondering", "pondering"] {
        let sandbox = Sandbox::script(move |_| Reply::deltas([start, "\n</think>\n", "\n{\"n\": 1}"]));
        sandbox.write("schema.json", r#"{"type": "object"}"#);
        let answer = sandbox.run(&["run", "--output-schema", "schema.json", "Count"]);
        assert_eq!(answer.json(), json!({"n": 1}));
        assert_eq!(sandbox.run(&["run", "--continue", "Again"]).success(), "{\"n\": 1}\n");
        let sent_back = sandbox.model.request(1).texts(Role::Assistant).concat();
        assert_eq!(sent_back.split_whitespace().collect::<String>(), "<think>pondering</think>{\"n\":1}");

        let server = sandbox.configure(json!({"small_model": "mock/scripted"})).serve();
        let session = server.create_session();
        server.prompt_async(&session, "Name this");
        let title = || server.get(&format!("/session/{session}"))["title"].clone();
        crate::support::wait_until("the title", || title() == "{\"n\": 1}");
    }
}

#[test]
fn a_call_in_text_is_told_from_a_quotation() {
    let is_call = |text: &str| is_written_call(text, |name| name == "bash");
    let calls = [
        JSON_CALL.to_owned(),
        format!("```json\n{JSON_CALL}\n```"),
        format!("[{JSON_CALL}]"),
        format!("{JSON_CALL}\n{JSON_CALL}"),
        format!(r#"{{"tool_calls":[{{"function":{JSON_CALL}}}]}}"#),
        MARKUP_CALL.to_owned(),
        format!("Let me look.\n\n{MARKUP_CALL}\n"),
        r#"[TOOL_CALLS]bash[ARGS]{"command":"ls"}"#.to_owned(),
    ];
    let answers = [
        format!("A call looks like {JSON_CALL}"),
        format!("{JSON_CALL} is a call"),
        format!("Like so:\n```\n{MARKUP_CALL}\n```"),
        format!("{MARKUP_CALL}\nThat is how it looks."),
        "It starts with <tool_call>".to_owned(),
        r#"{"name":"sum","parameters":["a"]}"#.to_owned(),
        r#"{"name":"bash"}"#.to_owned(),
        "[]".to_owned(),
    ];
    assert_eq!(calls.iter().find(|text| !is_call(text)), None);
    assert_eq!(answers.iter().find(|text| is_call(text)), None);
}

#[test]
fn a_call_in_text_is_not_run_and_the_model_is_asked_again() {
    let real = || Reply::call("bash", json!({"command": "echo real"}));
    let written = || [Reply::text(JSON_CALL), Reply::text(MARKUP_CALL), real()];
    let sandbox = Sandbox::replies(written().into_iter().chain(written()).chain([Reply::text("done")]));
    let output = sandbox.allow_all().run(&["run", "Go"]);
    assert!(output.success().ends_with("done\n") && !sandbox.path("ran").exists());
    assert_contains(&output.stderr, "wrote a tool call as text");
    assert_contains(&sandbox.model.request(1).prompt(), "nothing was run");
}

#[test]
fn the_third_call_in_text_fails_the_turn_with_the_cause() {
    let sandbox = Sandbox::script(|_| Reply::text(format!("<think>hm</think>{MARKUP_CALL}")));
    assert_contains(sandbox.allow_all().run(&["run", "Go"]).failure(), "turn on its parser");
    assert_contains(sandbox.run(&["run", "--continue", "Go"]).failure(), "3 times in a row");
    assert_eq!((sandbox.model.requests().len(), sandbox.path("ran").exists()), (6, false));
}
