//! Spans and counts of the turns that this process runs. They name no prompt, reply or argument.
//!
//! A span is entered, not named as a line's parent: a JSON line lists the spans above it only then.

use std::sync::Arc;

use tidecode_core::billing::UsageCause;
use tidecode_core::session::{Event, Millis, Record, State, UserName};
use tracing::{Span, info, info_span, warn};

use crate::load::Load;

pub struct Trace {
    load: Arc<Load>,
    turn: Span,
    step: Span,
    turn_started: Option<Millis>,
}

impl Trace {
    pub fn new(load: Arc<Load>) -> Self {
        Self { load, turn: Span::none(), step: Span::none(), turn_started: None }
    }

    pub fn step_span(&self) -> &Span {
        &self.step
    }

    pub fn note(&mut self, state: &State, record: &Record) {
        let user = state.summary.user.as_ref();
        // Warnings repeat the name, since at level `warn` there are no spans.
        let name = user.map(UserName::as_str);
        // Not at `TurnStarted` alone: a turn that goes on after a crash began in another process.
        if let Some(turn) = state.turn.as_ref().filter(|_| self.turn_started.is_none()) {
            self.turn = info_span!(parent: None, "turn", user = name, session = %state.id(), turn = %turn.id);
            self.turn_started = Some(turn.started);
        }
        let since = |time: Option<Millis>| time.map_or(0, |time| record.time.saturating_sub(time));
        if let Some(ask) = record.event.ask() {
            let tool = state.step().and_then(|step| step.call(&ask.call_id)).map(|call| call.tool.as_str());
            self.step.in_scope(|| info!(ask = %ask.id, call = %ask.call_id, tool, "ask raised"));
        }
        match &record.event {
            Event::StepStarted { model, iteration, .. } => {
                self.step = info_span!(parent: &self.turn, "step", iteration, %model);
            }
            Event::RetryScheduled { attempt, message, .. } => {
                self.step.in_scope(|| warn!(user = name, attempt, "retrying: {message}"));
                self.load.count_for(user, |stats| stats.retries += 1);
            }
            Event::ReplyFinished { usage, cost, .. } => {
                let ms = since(state.step().map(|step| step.started));
                self.step.in_scope(|| {
                    info!(ms, input = usage.prompt_tokens(), output = usage.output_tokens, "reply finished")
                });
                self.load.count_for(user, |stats| {
                    stats.reply_latency.add(ms);
                    stats.usage += *usage;
                    stats.cost += cost;
                });
            }
            // The subagent's own trace has counted it.
            Event::UsageAdded { cause: Some(UsageCause::Subagent), .. } => {}
            Event::CompactionFinished { usage, cost, .. }
            | Event::TitleWritten { usage, cost, .. }
            | Event::UsageAdded { usage, cost, .. } => self.load.count_for(user, |stats| {
                stats.usage += *usage;
                stats.cost += cost;
            }),
            Event::ToolCallCompleted { call_id, .. } => {
                if let Some(started) = state.step().and_then(|step| step.call(call_id)?.started) {
                    self.load.count_for(user, |stats| stats.call_latency.add(since(Some(started))));
                }
            }
            event if event.ends_turn() => self.turn_ended(event, user, since(self.turn_started)),
            _ => {}
        }
    }

    fn turn_ended(&mut self, event: &Event, user: Option<&UserName>, ms: Millis) {
        match event {
            Event::TurnFailed { failure, .. } => {
                self.turn.in_scope(|| warn!(user = user.map(UserName::as_str), ms, "turn failed: {failure}"));
            }
            Event::TurnCancelled { .. } => self.turn.in_scope(|| info!(ms, "turn cancelled")),
            _ => self.turn.in_scope(|| info!(ms, "turn ended")),
        }
        self.load.count_for(user, |stats| {
            stats.turn_latency.add(ms);
            match event {
                Event::TurnCompleted { .. } => stats.turns_completed += 1,
                Event::TurnCancelled { .. } => stats.turns_cancelled += 1,
                _ => stats.turns_failed += 1,
            }
        });
        self.turn = Span::none();
        self.step = Span::none();
        self.turn_started = None;
    }
}
