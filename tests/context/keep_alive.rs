//! While a turn waits, its prompt stays in the provider's cache.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::support::{Events, Meter, ScriptedProtocol, Server, bash, journal, until};

/// What the provider is said to keep a prompt for. The meter's own clock moves only when a test steps it.
const LIFETIME_MS: u64 = 12_000;

/// A turn of 25,000 tokens that waits for the approval of a command.
struct Waiting {
    server: Server,
    session: String,
    events: Events,
    meter: Meter,
    sandbox: Sandbox,
}

impl Waiting {
    fn new(protocol: ScriptedProtocol, adjust: impl FnOnce(&Sandbox)) -> Self {
        let meter = Meter::default();
        let script =
            |request: &Request| if request.results().is_empty() { bash("touch a") } else { Reply::text("Done.") };
        let sandbox = Sandbox::script(meter.bill(script));
        set_model(&sandbox, json!({"cost": {"input": 5, "output": 25, "cache_read": 0.5, "cache_write": 6.25}}));
        sandbox.speak(protocol).provider_options(json!({"cacheLifetimeMs": LIFETIME_MS}));
        adjust(&sandbox);
        let server = sandbox.serve();
        let session = server.create_session();
        let mut events = journal(&server, &session);
        server.prompt_async(&session, &"word ".repeat(20_000));
        until(&mut events, "approval_required");
        Self { server, session, events, meter, sandbox }
    }

    fn refresh_after(&mut self, seconds: u64) {
        self.meter.step_clock(Duration::from_secs(seconds));
        until(&mut self.events, "usage_added");
    }

    fn approve(&self) {
        let ask = self.server.get("/permission")[0]["id"].as_str().unwrap().to_owned();
        self.server.post(&format!("/permission/{ask}/reply"), json!({"reply": "once"}));
        self.server.wait_until_idle(&self.session);
    }
}

fn wait_ten_minutes(protocol: ScriptedProtocol) {
    let mut turn = Waiting::new(protocol, |_| ());
    turn.refresh_after(270);
    turn.refresh_after(270);
    turn.meter.step_clock(Duration::from_secs(60));
    turn.approve();

    let charges = turn.meter.charges();
    let refreshes: f64 = charges.iter().filter(|charge| charge.is_refresh).map(|charge| charge.dollars).sum();
    let last = charges.iter().rfind(|charge| !charge.is_refresh).unwrap();
    assert!(last.tokens.read > 25_000 && refreshes < charges[0].dollars / 3.0, "{charges:?}");
    let counted = turn.server.get(&format!("/session/{}", turn.session))["cost"].as_f64().unwrap();
    assert!((counted / turn.meter.dollars() - 1.0).abs() < 0.01, "{counted} against {charges:?}");
}

#[test]
fn a_wait_of_ten_minutes_costs_under_a_third_of_writing_the_cache_again() {
    std::thread::scope(|scope| {
        for protocol in [ScriptedProtocol::Messages, ScriptedProtocol::Responses, ScriptedProtocol::Chat] {
            scope.spawn(move || wait_ten_minutes(protocol));
        }
    });
}

#[test]
fn a_model_with_a_thinking_budget_gets_the_same_request_and_is_hung_up_on() {
    let mut turn =
        Waiting::new(ScriptedProtocol::Messages, |sandbox| set_model(sandbox, json!({"family": "claude-4"})));
    turn.sandbox.model.set_script(|_| Reply::reasoning("Hm").then(Reply::stall()));
    turn.refresh_after(0);
    assert_eq!(turn.sandbox.model.request(1).body, turn.sandbox.model.request(0).body);
}
