//! What a session's journal says of its turns, and whether that is what should have happened.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::plan::{Moment, PlannedEnd, REFUSAL, WORDS};
use crate::workload::script;

#[derive(Default)]
pub struct Story {
    /// The sequence number of the last frame.
    pub seq: u64,
    time: u64,
    turns: HashMap<String, Turn>,
    running: String,
    /// For each reply that a server's end cut, the time from its last stored event until a server went on.
    pub takeovers: Vec<Duration>,
    pub retries: usize,
}

#[derive(Default)]
struct Turn {
    queued: usize,
    started: usize,
    /// The events that ended it.
    ends: Vec<Value>,
    /// The text of the reply under way.
    streamed: String,
    /// The text of the finished replies.
    text: String,
    commands_started: usize,
    /// How its call ended.
    outcome: Value,
}

/// The id of a task's prompt, and so of its turn.
pub fn prompt_id(task: usize) -> String {
    format!("msg_load{task:010}")
}

impl Story {
    /// Takes the next frame of `/session/{id}/journal`.
    pub fn apply(&mut self, frame: &Value) -> Result<()> {
        let number = |key: &str| frame[key].as_u64().unwrap_or_default();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let seq = number("seq");
        let time = number("time");
        let event = &frame["event"];
        let kind = event["type"].as_str().unwrap_or_default();
        ensure!(seq > self.seq, "an event came twice");
        // After a crash the numbers jump.
        ensure!(seq == self.seq + 1 || kind == "stream_interrupted", "an event was left out");
        if seq > self.seq + 1 {
            self.takeovers.push(Duration::from_millis(time.saturating_sub(self.time)));
        }
        self.seq = seq;
        self.time = time;
        if kind == "turn_started" {
            self.running = text(&event["turn_id"]);
        }
        let id = match kind {
            "prompt_queued" => text(&event["prompt"]["message_id"]),
            "prompt_withdrawn" => text(&event["message_id"]),
            _ => self.running.clone(),
        };
        let turn = self.turns.entry(id).or_default();
        match kind {
            "prompt_queued" => turn.queued += 1,
            "turn_started" => turn.started += 1,
            "text_delta" => turn.streamed += &text(&event["text"]),
            "step_started" | "stream_interrupted" => turn.streamed.clear(),
            "reply_finished" => turn.text += &std::mem::take(&mut turn.streamed),
            "retry_scheduled" => self.retries += 1,
            "tool_call_running" => turn.commands_started += 1,
            "tool_call_completed" => turn.outcome = event.clone(),
            "prompt_withdrawn" | "turn_completed" | "turn_cancelled" | "turn_failed" | "turn_refused" => {
                turn.ends.push(event.clone());
            }
            _ => {}
        }
        Ok(())
    }

    pub fn has_ended(&self, task: usize) -> bool {
        self.turns.get(&prompt_id(task)).is_some_and(|turn| !turn.ends.is_empty())
    }

    /// For a task whose prompt was acknowledged, and whose command wrote to its ledger `runs` times.
    pub fn check(&self, task: usize, ending: PlannedEnd, runs: usize) -> Result<()> {
        let Some(turn) = self.turns.get(&prompt_id(task)).filter(|turn| turn.queued > 0) else {
            bail!("an acknowledged prompt is not in the journal");
        };
        ensure!(turn.queued == 1 && turn.started <= 1, "a prompt was taken twice");
        ensure!(runs <= 1 && turn.commands_started <= 1, "a command ran twice");
        ensure!(runs <= turn.commands_started, "a command ran before its start was stored");
        let [end] = &turn.ends[..] else { bail!("a turn ended {} times", turn.ends.len()) };
        let kind = end["type"].as_str().unwrap_or_default();
        let cause = end["failure"]["message"].as_str();
        match (ending, kind) {
            (PlannedEnd::Completed, "turn_completed") => script::check(task, WORDS, &turn.text)?,
            (PlannedEnd::Failed(_), "turn_failed") if cause.is_some_and(|cause| cause.contains(REFUSAL)) => {}
            (PlannedEnd::Aborted(_), "turn_cancelled") | (PlannedEnd::Aborted(Moment::AtOnce), "prompt_withdrawn") => {}
            _ => bail!("a turn that was to end as {ending:?} ended with {kind}: {}", cause.unwrap_or("no failure")),
        }
        // A command that was cut may have run or not.
        let was_cut = turn.outcome["detail"]["kind"] == "interrupted";
        if ending == PlannedEnd::Completed && !was_cut {
            let output = turn.outcome["output"].as_str().unwrap_or("it has no result");
            ensure!(runs == 1, "a command did not run: {output}");
        }
        Ok(())
    }
}
