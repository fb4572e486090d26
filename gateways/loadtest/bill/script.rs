//! The model's part: it takes the plan's actions one by one, and checks that each took effect.
//!
//! It knows no agent. What it remembers of a file is what it finds in the request.

use std::collections::{HashMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::plan::Action;
use super::project::{self, Project};
use super::{CLOCK_SPEED, REFRESH_INTERVAL};
use crate::model::{Meter, Reply, Request, RequestMessage, Role, calls};

/// The words by which each agent asks for a summary, in its system prompt or its last message.
const SUMMARY_REQUESTS: [&str; 5] = [
    // tidecode, within the session and apart from it
    "Write a summary of this session so far",
    "Summarise this coding session",
    // pi
    "You are a context summarization assistant",
    // codex
    "You are performing a CONTEXT CHECKPOINT COMPACTION",
    // opencode
    "You MUST summarize the conversation above",
];
const SUMMARY_BYTES: usize = 6000;
const REPORT_BYTES: usize = 2000;
const ANSWER_BYTES: usize = 400;
/// The longest that codex waits for a command that it has just started.
const FIRST_WAIT: Duration = Duration::from_secs(30);
const QUOTED_CHARS: usize = 300;

pub struct Script {
    project: Project,
    meter: Meter,
    main: Conversation,
    /// The subagent that is at work.
    child: Option<Conversation>,
    /// Makes each command and subtask unlike the others.
    serial: usize,
    pub tally: Tally,
    pub failure: Option<anyhow::Error>,
}

#[derive(Default)]
pub struct Tally {
    /// The file of each repeated read.
    pub read_again: Vec<usize>,
    pub summaries: usize,
    pub delegated_inline: bool,
}

#[derive(Default)]
struct Conversation {
    prompt: String,
    todo: VecDeque<Action>,
    /// What the last call must have brought about.
    awaited: Option<Effect>,
    /// Each file's text, as it was last read.
    seen: HashMap<usize, String>,
    /// The last reply, until it is given.
    answer: Option<String>,
}

enum Effect {
    /// This text is in the request.
    Shown(String),
    /// This file is changed on the disk.
    Edited(usize),
}

impl Script {
    pub fn new(project: Project, meter: Meter) -> Self {
        let main = Conversation::default();
        Self { project, meter, main, child: None, serial: 0, tally: Tally::default(), failure: None }
    }

    pub fn begin_turn(&mut self, prompt: &str, actions: &[Action]) {
        prompt.clone_into(&mut self.main.prompt);
        self.main.todo = actions.iter().cloned().collect();
        self.main.answer = Some(padded("That part is done.", ANSWER_BYTES));
    }

    pub fn ensure_turn_ended(&self) -> Result<()> {
        ensure!(self.main.answer.is_none(), "the agent stopped with {} actions to go", self.main.todo.len());
        Ok(())
    }

    pub fn reply(&mut self, request: &Request) -> Reply {
        let messages = request.messages();
        let is_addressed = |child: &mut Conversation| {
            messages.iter().any(|message| message.role == Role::User && message.text.contains(&child.prompt))
        };
        let reply = match self.child.take_if(is_addressed) {
            Some(mut child) => {
                let reply = self.reply_in(&mut child, request, &messages);
                self.child = child.answer.is_some().then_some(child);
                reply
            }
            None => {
                let mut main = std::mem::take(&mut self.main);
                let reply = self.reply_in(&mut main, request, &messages);
                self.main = main;
                reply
            }
        };
        reply.unwrap_or_else(|error| {
            let reply = Reply::error(400, &error.to_string());
            self.failure.get_or_insert(error.context(format!("request {}", request.index)));
            reply
        })
    }

    fn reply_in(&mut self, talk: &mut Conversation, request: &Request, messages: &[RequestMessage]) -> Result<Reply> {
        // This comes first, since a summary may be the only request that holds the last result.
        let has_come_about = |effect: &mut Effect| match effect {
            Effect::Shown(text) => holds(messages, text),
            Effect::Edited(file) => self.project.is_on_disk(*file),
        };
        if talk.awaited.take_if(has_come_about).is_some() {
            self.meter.stop_clock();
        }
        if asks_for_summary(messages) {
            self.tally.summaries += 1;
            return Ok(Reply::text(summary(&talk.prompt)));
        }
        ensure!(!request.tools().is_empty(), "it has no tools, and asks for no summary: {}", quote(messages));
        if talk.awaited.is_some() {
            let waiting = calls::keep_waiting(request, REFRESH_INTERVAL / CLOCK_SPEED);
            return waiting.with_context(|| format!("the last call did not have its effect: {}", quote(messages)));
        }
        while let Some(action) = talk.todo.pop_front() {
            if let Some((call, effect)) = self.act(talk, action, request, messages) {
                talk.awaited = Some(effect);
                return Ok(call);
            }
        }
        match talk.answer.take() {
            Some(answer) => Ok(Reply::text(answer)),
            None => bail!("it came after the turn's end: {}", quote(messages)),
        }
    }

    /// `None` if the action was replaced by others.
    fn act(
        &mut self,
        talk: &mut Conversation,
        action: Action,
        request: &Request,
        messages: &[RequestMessage],
    ) -> Option<(Reply, Effect)> {
        self.serial += 1;
        let serial = self.serial;
        // The command itself must not hold its output, or a refusal that quotes it would pass.
        let print = format!("printf 'step %s.' {serial}");
        let printed = Effect::Shown(format!("step {serial}."));
        match action {
            Action::Use(file) | Action::Edit { file, .. }
                if !talk.seen.get(&file).is_some_and(|text| holds(messages, text)) =>
            {
                self.tally.read_again.push(file);
                talk.todo.push_front(action);
                talk.todo.push_front(Action::Read(file));
                None
            }
            Action::Read(file) => {
                let text = self.project.text(file);
                talk.seen.insert(file, text.clone());
                Some((calls::read(request, Path::new(&project::path(file))), Effect::Shown(text)))
            }
            Action::Check(check) => {
                let call = calls::shell(request, &project::check_command(check));
                Some((call, Effect::Shown(project::check_output(check))))
            }
            Action::Use(_) => Some((calls::shell(request, &print), printed)),
            Action::Edit { file, line } => {
                let (old, new) = self.project.revise(file, line);
                Some((calls::edit(request, &project::path(file), &old, &new), Effect::Edited(file)))
            }
            Action::Wait(time) => {
                self.meter.run_clock(CLOCK_SPEED);
                let command = format!("sleep {}; {print}", (time / CLOCK_SPEED).as_secs_f64());
                Some((calls::slow_shell(request, &command, FIRST_WAIT / CLOCK_SPEED), printed))
            }
            Action::Delegate(actions) => {
                let prompt = format!("Carry out subtask {serial}, and report what you found.");
                let Some(call) = calls::delegate(request, &prompt) else {
                    self.tally.delegated_inline = true;
                    talk.todo = actions.into_iter().chain(talk.todo.drain(..)).collect();
                    return None;
                };
                let report = padded(&format!("This is the report on subtask {serial}."), REPORT_BYTES);
                let answer = Some(report.clone());
                self.child = Some(Conversation { prompt, todo: actions.into(), answer, ..Conversation::default() });
                Some((call, Effect::Shown(report)))
            }
        }
    }
}

/// Whether one message has every line of `text`, in order. Anything may stand between them, such as line numbers.
fn holds(messages: &[RequestMessage], text: &str) -> bool {
    messages.iter().rev().any(|message| {
        let after = |rest: &'_ str, line: &str| rest.find(line).map(|start| start + line.len());
        text.lines().try_fold(0, |at, line| Some(at + after(&message.text[at..], line.trim())?)).is_some()
    })
}

fn asks_for_summary(messages: &[RequestMessage]) -> bool {
    let first = messages.first().filter(|message| message.role == Role::System);
    let last = messages.last().filter(|message| message.role == Role::User);
    first.into_iter().chain(last).any(|message| SUMMARY_REQUESTS.iter().any(|words| message.text.contains(words)))
}

/// opencode refuses a summary without its headings.
fn summary(prompt: &str) -> String {
    let start = format!("## Objective\n- {prompt}\n\n## Next Move\n1. Go on.\n\n## Important Context\n-");
    padded(&start, SUMMARY_BYTES)
}

fn padded(start: &str, bytes: usize) -> String {
    let filler = " The modules were read and their checks pass.".chars().cycle();
    start.chars().chain(filler).take(bytes - 1).chain(['.']).collect()
}

fn quote(messages: &[RequestMessage]) -> String {
    messages.last().map(|message| message.text.chars().take(QUOTED_CHARS).collect()).unwrap_or_default()
}
