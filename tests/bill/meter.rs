//! The meter, from a client's side of the wire.

use std::time::Duration;

use serde_json::{Value, json};
use tidecode_loadtest::model::{Prices, Tokens};

use crate::support::{Meter, Reply, Response, ScriptedModel, Tariff, assert_contains, http, wait_until};

const CHAT: &str = "chat/completions";
const MINUTE: Duration = Duration::from_secs(60);

struct Provider {
    meter: Meter,
    model: ScriptedModel,
}

impl Provider {
    fn new(tariff: Tariff) -> Self {
        let meter = Meter::new(tariff);
        let mut replies = 0;
        let model = ScriptedModel::new(meter.bill(move |request| {
            replies += 1;
            if request.contains("refuse this") {
                Reply::error(500, "no")
            } else {
                Reply::text(format!("#{replies:07}"))
            }
        }));
        Self { meter, model }
    }

    fn request(&self, path: &str, body: &Value) -> reqwest::blocking::RequestBuilder {
        http().post(format!("{}/{path}", self.model.base_url())).json(body)
    }

    fn post(&self, path: &str, body: &Value) -> Response {
        Response::of(self.request(path, body))
    }

    fn last(&self) -> Tokens {
        self.meter.charges().last().unwrap().tokens
    }

    /// The thousands of tokens that were read, written and neither.
    #[track_caller]
    fn send(&self, path: &str, body: &Value) -> [u64; 3] {
        assert_eq!(self.post(path, body).status, 200);
        let tokens = self.last();
        [tokens.read, tokens.written, tokens.uncached].map(|tokens| tokens / 1000)
    }
}

/// A message of exactly 2,000 tokens for each letter.
fn messages(letters: &str) -> Vec<Value> {
    let frame = json!({ "role": "user", "content": "" }).to_string().len();
    letters
        .chars()
        .map(|letter| json!({ "role": "user", "content": letter.to_string().repeat(8000 - frame) }))
        .collect()
}

fn chat(letters: &str) -> Value {
    json!({ "model": "m", "stream": true, "messages": messages(letters) })
}

/// Each capital letter is its small one, with a marker.
fn claude(letters: &str) -> Value {
    let mut messages = messages(&letters.to_lowercase());
    for (message, _) in messages.iter_mut().zip(letters.chars()).filter(|(_, letter)| letter.is_uppercase()) {
        message["content"] =
            json!([{ "type": "text", "text": message["content"], "cache_control": { "type": "ephemeral" } }]);
    }
    json!({ "model": "~anthropic/claude-latest", "stream": true, "messages": messages })
}

fn with(mut body: Value, key: &str, value: Value) -> Value {
    body[key] = value;
    body
}

#[test]
fn what_starts_an_earlier_request_is_read_and_the_rest_written() {
    let provider = Provider::new(Tariff { thought_tokens: 198, ..Tariff::default() });
    assert_eq!(provider.send(CHAT, &chat("abc")), [0, 6, 0]);
    assert_eq!(provider.send(CHAT, &chat("abcd")), [6, 2, 0]);
    let dollars = (8000.0 * 6.25 + 6000.0 * 0.5 + 400.0 * 25.0) / 1e6;
    assert!((provider.meter.dollars() - dollars).abs() < 1e-9, "{}", provider.meter.dollars());

    assert_eq!(provider.send(CHAT, &chat("axcd")), [2, 6, 0]);
    assert_eq!(provider.send(CHAT, &with(chat("abcd"), "tools", json!([{ "name": "new" }]))), [0, 8, 0]);
    assert_eq!(provider.send(CHAT, &with(chat("abcd"), "model", json!("other"))), [0, 8, 0]);
}

#[test]
fn a_short_or_a_refused_request_caches_nothing() {
    let provider = Provider::new(Tariff::default());
    let short = json!({ "messages": [{ "role": "user", "content": "x".repeat(4000) }] });
    assert_eq!(provider.send(CHAT, &short), [0, 0, 1]);
    assert_eq!(provider.send(CHAT, &short), [0, 0, 1]);

    assert_eq!(provider.post(CHAT, &with(chat("a"), "user", json!("refuse this"))).status, 500);
    assert_eq!(provider.meter.charges().len(), 2);
    assert_eq!(provider.send(CHAT, &chat("a")), [0, 2, 0]);
}

#[test]
fn an_entry_expires_five_minutes_after_its_last_use() {
    let provider = Provider::new(Tariff::default());
    provider.send(CHAT, &chat("ab"));
    provider.meter.step_clock(4 * MINUTE);
    assert_eq!(provider.send(CHAT, &chat("ax")), [2, 2, 0]);
    provider.meter.step_clock(4 * MINUTE);
    assert_eq!(provider.send(CHAT, &chat("ab")), [2, 2, 0]);
    provider.meter.step_clock(5 * MINUTE);
    assert_eq!(provider.send(CHAT, &chat("ab")), [0, 4, 0]);
}

#[test]
fn entries_expire_while_the_clock_runs_and_not_once_it_has_stopped() {
    let provider = Provider::new(Tariff::default());
    provider.send(CHAT, &chat("a"));
    provider.meter.run_clock(u32::MAX);
    wait_until("a miss", || provider.send(CHAT, &chat("a")) == [0, 2, 0]);
    provider.meter.stop_clock();
    provider.send(CHAT, &chat("a"));
    assert_eq!(provider.send(CHAT, &chat("a")), [2, 0, 0]);
}

#[test]
fn claude_caches_only_up_to_markers_on_either_protocol() {
    for path in ["messages", CHAT] {
        let provider = Provider::new(Tariff::default());
        assert_eq!(provider.send(path, &claude("abc")), [0, 0, 6]);
        assert_eq!(provider.send(path, &claude("aBc")), [0, 4, 2]);
        assert_eq!(provider.send(path, &claude("abcD")), [4, 4, 0]);
        // No marker ever stood on `a` or on `c`.
        assert_eq!(provider.send(path, &claude("aX")), [0, 4, 0]);
        assert_eq!(provider.send(path, &claude("abcX")), [4, 4, 0]);
        let at_the_top = with(claude("abcde"), "cache_control", json!({ "type": "ephemeral" }));
        assert_eq!(provider.send(path, &at_the_top), [8, 2, 0]);
        assert_eq!(provider.post(path, &claude("ABCDE")).status, 400);
    }
}

#[test]
fn claude_looks_for_an_entry_in_twenty_blocks() {
    let provider = Provider::new(Tariff::default());
    provider.send("messages", &claude("A"));
    assert_eq!(provider.send("messages", &claude(&format!("a{}X", "b".repeat(18))))[0], 2);
    assert_eq!(provider.send("messages", &claude(&format!("a{}X", "c".repeat(19))))[0], 0);
    assert_eq!(provider.send("messages", &claude(&format!("aD{}X", "d".repeat(30))))[0], 2);
}

#[test]
fn another_tool_choice_keeps_only_claudes_system_prompt() {
    let provider = Provider::new(Tariff::default());
    let body = with(claude("aB"), "system", claude("S")["messages"][0]["content"].clone());
    assert_eq!(provider.send("messages", &body), [0, 6, 0]);
    assert_eq!(provider.send("messages", &with(body, "tool_choice", json!({ "type": "none" }))), [2, 4, 0]);
}

#[test]
fn an_entry_for_an_hour_costs_twice_the_input() {
    let provider = Provider::new(Tariff::default());
    let body = with(claude("a"), "cache_control", json!({ "type": "ephemeral", "ttl": "1h" }));
    provider.send("messages", &body);
    let tokens = provider.last();
    assert_eq!(tokens.written_for_an_hour, tokens.input());
    assert_eq!(provider.meter.dollars(), (tokens.input() * 10 + tokens.output * 25) as f64 / 1e6);
    provider.meter.step_clock(59 * MINUTE);
    assert_eq!(provider.send("messages", &body), [2, 0, 0]);
}

#[test]
fn a_route_that_needs_a_key_finds_only_what_that_key_wrote() {
    let provider = Provider::new(Tariff { needs_key: true, ..Tariff::default() });
    let keyed = |key: &str| with(chat("a"), "prompt_cache_key", json!(key));
    for body in [chat("a"), chat("a"), keyed("one"), keyed("two")] {
        assert_eq!(provider.send(CHAT, &body), [0, 2, 0]);
    }
    assert_eq!(provider.send(CHAT, &keyed("one")), [2, 0, 0]);
    for header in ["x-session-affinity", "x-session-id"] {
        Response::of(provider.request(CHAT, &chat("a")).header(header, "two"));
        assert_eq!(provider.last().read, 2000);
    }
}

#[test]
fn a_request_above_the_tier_is_dearer_as_a_whole() {
    let dearer = Prices { input: 10.0, output: 50.0, cache_read: 1.0, cache_write: 12.5 };
    let provider = Provider::new(Tariff { above: Some((4000, dearer)), ..Tariff::default() });
    provider.send(CHAT, &chat("ab"));
    provider.send(CHAT, &chat("abc"));
    let dollars: Vec<f64> = provider.meter.charges().iter().map(|charge| charge.dollars).collect();
    assert_eq!(dollars, [(4000.0 * 6.25 + 2.0 * 25.0) / 1e6, (4000.0 + 2000.0 * 12.5 + 2.0 * 50.0) / 1e6]);
}

#[test]
fn a_refresh_is_billed_and_renews_the_entry_but_leaves_the_script_alone() {
    let responses = json!({ "model": "m", "stream": true, "input": messages("a") });
    let cases = [
        (CHAT, chat("a"), "max_completion_tokens", 1),
        ("messages", claude("A"), "max_tokens", 0),
        ("responses", responses, "max_output_tokens", 16),
    ];
    for (path, body, limit, tokens) in cases {
        let provider = Provider::new(Tariff::default());
        provider.send(path, &body);
        let refresh = with(body.clone(), limit, json!(tokens));
        provider.meter.step_clock(4 * MINUTE);
        assert_eq!(provider.send(path, &refresh), [2, 0, 0]);
        assert_eq!(provider.last().output, tokens);
        provider.meter.step_clock(4 * MINUTE);
        assert!(provider.post(path, &with(refresh, "stream", json!(false))).success()["usage"].is_object());
        provider.meter.step_clock(4 * MINUTE);

        assert_contains(&provider.post(path, &body).text, "#0000002");
        assert_eq!(provider.last().read, provider.last().input());
        let refreshes: Vec<bool> = provider.meter.charges().iter().map(|charge| charge.is_refresh).collect();
        assert_eq!(refreshes, [false, true, true, false]);
    }
}
