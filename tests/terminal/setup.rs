//! From no provider to a first answer.

use super::*;
use crate::support::{ScriptedModel, assert_contains};

fn unconfigured() -> Sandbox {
    Sandbox::unconfigured(ScriptedModel::new(|_| Reply::text("a first answer")))
}

#[test]
fn a_pasted_key_leads_to_a_first_answer_and_is_never_shown() {
    let sandbox = unconfigured();
    sandbox.configure(json!({ "provider": { "openrouter": { "options": { "baseURL": sandbox.model.base_url() } } } }));
    let pty = start(&sandbox, &[]);
    pty.sees("Code goes to").send("my question").send(leader('m')).sees("❯ openrouter").send(ENTER);
    // At an address of the user's own it needs no key, so it does not ask for one by itself.
    pty.send(ctrl('k'))
        .paste(
            "sk-made-up
",
        )
        .sees("••••••••••")
        .send(ENTER);
    pty.sees("The key is in")
        .sees("(2 of 2)")
        .send("scripted")
        .sees("❯ scripted")
        .send(ENTER)
        .status("openrouter/scripted");
    pty.sees("› my question").send(ENTER).sees("a first answer");
    assert_eq!(sandbox.model.request(0).header("authorization"), Some("Bearer sk-made-up"));
    assert!(!pty.look(|seen| seen.raw().contains("made-up")));
    assert_contains(sandbox.run(&["debug", "config"]).success(), "openrouter/scripted");
}

#[test]
fn a_provider_that_refused_asks_for_a_key_and_one_that_failed_can_still_be_chosen() {
    let cases = [(401, "refused: paste a key", "API key for mock"), (503, "failed when", "❯ scripted")];
    for (status, state, next) in cases {
        let sandbox = echo();
        sandbox.model.route("/v1/models", Reply::error(status, "no"));
        open(&sandbox).enter("/connect").sees(state).send("mock").sees("❯ mock").send(ENTER).sees(next);
    }
}

#[test]
fn a_refused_turn_names_the_command_that_takes_a_key() {
    let sandbox = Sandbox::replies([Reply::error(401, "expired")]);
    open(&sandbox).enter("go").sees("expired").sees("Here,").sees("/connect");
}

#[test]
fn a_running_server_is_found_and_named() {
    let mut sandbox = unconfigured();
    sandbox.model.route("/v1/models", Reply::json(json!({ "data": [{ "id": "scripted" }] })));
    let url = sandbox.model.url();
    sandbox.set_env("TIDECODE_VLLM_HOST", &url);
    let pty = start(&sandbox, &[]);
    pty.sees("vllm/scripted").sees(&format!("Code goes to  {url}")).turn("hi", "a first answer");
}

#[test]
fn without_a_model_the_prompt_is_kept_and_the_ways_to_get_one_are_offered() {
    let mut sandbox = unconfigured();
    let programs = sandbox.root.join("programs");
    let pty = start(sandbox.set_env("PATH", &programs), &[]);
    pty.sees("No model is set up yet")
        .enter("my question")
        .sees("❯ anthropic")
        .sees("paste a key")
        .sees("needs llama.cpp");
    pty.send(ENTER)
        .sees("API key for anthropic")
        .send(ESC)
        .enter("local")
        .sees("runs on llama.cpp")
        .sees("› my question");
    sandbox.write(programs.join("llama-server"), "");
    pty.send(ENTER).sees("❯ local").sees("download and run on this machine").send(ENTER).sees("Model of local");
    pty.send(ENTER).status("local/").sees("Code stays    on this machine").sees("› my question");
}

#[test]
fn the_model_list_shows_eight_and_keeps_favourites() {
    let sandbox = echo();
    let models: serde_json::Map<_, _> = (10..22).map(|number| (format!("m{number}"), json!({}))).collect();
    sandbox.configure(json!({ "provider": { "mock": { "models": models } } }));
    let pty = open(&sandbox);
    pty.enter("/connect").sees("❯ mock").send(ENTER).sees("1 of 13");
    assert_eq!(pty.text().matches(" context │").count(), 8);
    pty.send("m21").send(ctrl('f')).sees("favourite  ").send(ESC).sees("❯ mock/m21").send(ENTER).status("mock/m21");
}
