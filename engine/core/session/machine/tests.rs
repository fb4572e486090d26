//! The rules on time: recovery's, and those for keeping a cache alive.

use super::*;
use crate::model::{Finish, StreamEvent, Usage};
use crate::session::*;
use crate::simulator::turn_config;

#[derive(Default)]
struct Output {
    records: Vec<Record>,
    effects: Vec<TurnEffect>,
}

impl Sink for Output {
    fn record(&mut self, _: &mut State, record: Record) {
        self.records.push(record);
    }

    fn effect(&mut self, effect: TurnEffect) {
        self.effects.push(effect);
    }
}

const MINUTE: Millis = 60_000;

fn server(process: &str) -> Machine {
    Machine::new(State::new("ses_1".into()), Identity { process: process.into(), server: true, is_node: false })
}

fn prompt(id: &str) -> TurnInput {
    let content = vec![Content::Text { text: id.into() }];
    let prompt = Box::new(Prompt { message_id: id.into(), content, options: PromptOptions::default() });
    TurnInput::Command(Command::Prompt { prompt, process: "old".into(), resumable: true })
}

/// A server dies after `inputs` in turn `first`, with `second` queued, and another comes `later`.
/// Gives the turn that runs then, and the prompt that the new server starts to work on.
fn check(inputs: Vec<TurnInput>, later: Millis) -> (Option<String>, Option<String>) {
    let mut old = server("old");
    let mut journal = Output::default();
    for input in
        [prompt("first"), prompt("second"), TurnInput::Prepared(1, Ok(turn_config()))].into_iter().chain(inputs)
    {
        old.handle(input, 0, &mut journal).unwrap();
    }
    let mut new = server("new");
    let mut output = Output::default();
    for record in &journal.records {
        new.follow(record);
    }
    new.handle(TurnInput::Recover { draining: false }, later, &mut output).unwrap();
    let prepared = output.effects.iter().find_map(|effect| match effect {
        TurnEffect::Prepare { prompt, .. } => Some(prompt.to_string()),
        _ => None,
    });
    (new.state().turn.as_ref().map(|turn| turn.id.to_string()), prepared)
}

#[test]
fn a_cut_step_goes_on_only_within_fifteen_minutes_but_queued_prompts_always() {
    let cut = || vec![TurnInput::Stream(1, StreamUpdate::Events(vec![StreamEvent::Text("half".into())]))];
    assert_eq!(check(cut(), 14 * MINUTE), (Some("first".into()), Some("first".into())));
    assert_eq!(check(cut(), 15 * MINUTE), (None, Some("second".into())));
}

#[test]
fn an_ask_waits_however_long_the_server_was_away() {
    let reply = vec![
        StreamEvent::CallStarted { id: "call".into(), name: "plan_exit".into() },
        StreamEvent::Finished {
            finish: Finish::ToolCalls,
            usage: Usage::default(),
            cost: 0.0,
            billing: Default::default(),
        },
    ];
    let plan = SessionAction::ProposePlan(Plan { title: "t".into(), plan: "p".into() });
    let inputs = vec![
        TurnInput::Stream(1, StreamUpdate::Events(reply)),
        TurnInput::Call("call".into(), CallUpdate::Action(plan)),
    ];
    assert_eq!(check(inputs, 10_000 * MINUTE), (Some("first".into()), None));
}

/// The times at which a turn that waits for ever refreshes a cache of five minutes, if each timer is `late`.
fn refresh_times(late: Millis, refresh: impl Fn() -> CacheRefresh) -> Vec<Millis> {
    let mut config = turn_config();
    let model = config.model.as_mut().unwrap();
    model.cache_lifetime_ms = Some(5 * MINUTE);
    model.rates = Some(crate::billing::Rates { input: 5.0, output: 25.0, cache_read: 0.5, cache_write: 6.25 });
    let usage = Usage { cache_creation_input_tokens: 50_000, ..Usage::default() };
    let reply = vec![
        StreamEvent::CallStarted { id: "call".into(), name: "free".into() },
        StreamEvent::Finished { finish: Finish::ToolCalls, usage, cost: 0.0, billing: Default::default() },
    ];
    let mut machine = server("old");
    let mut output = Output::default();
    for input in
        [prompt("first"), TurnInput::Prepared(1, Ok(config)), TurnInput::Stream(1, StreamUpdate::Events(reply))]
    {
        machine.handle(input, 0, &mut output).unwrap();
    }
    let mut now = 0;
    let mut times = Vec::new();
    while let Some(effect) = output.effects.pop() {
        let input = match effect {
            TurnEffect::WakeForCache { ticket, after_ms } => {
                now += after_ms + late;
                TurnInput::CacheDue(ticket)
            }
            TurnEffect::RefreshCache(ticket) => {
                times.push(now);
                TurnInput::CacheRefreshed(ticket, refresh())
            }
            _ => continue,
        };
        machine.handle(input, now, &mut output).unwrap();
    }
    times
}

#[test]
fn a_cache_is_refreshed_until_that_has_cost_as_much_as_losing_it() {
    assert_eq!(
        refresh_times(0, || CacheRefresh::HungUp(Box::default())),
        Vec::from_iter((1..=11).map(|count| count * 270_000))
    );
}

#[test]
fn refreshing_stops_after_a_failure_a_miss_or_the_caches_end() {
    let usage = Usage { cache_creation_input_tokens: 50_000, ..Usage::default() };
    let missed = crate::billing::Charge { usage, cost: 0.3, billing: Default::default() };
    assert_eq!(refresh_times(0, || CacheRefresh::Failed(Some(Box::default()))), [270_000]);
    assert_eq!(refresh_times(0, || CacheRefresh::Counted(missed.clone())), [270_000]);
    assert!(refresh_times(MINUTE, || CacheRefresh::HungUp(Box::default())).is_empty());
}
