//! What the workloads' scripts share. A prompt names a task by number, and all that follows depends on that number,
//! so a reply or a result that reaches the wrong turn is noticed.

use anyhow::{Result, bail};

pub use crate::model::calls::{read, shell};
use crate::model::{Reply, Request, Role};

const MARKER: &str = "Run load test task #";
const COMPLAINT: &str = "Unexpected tool result: ";
const QUOTED_CHARS: usize = 200;

pub fn prompt(task: usize) -> String {
    format!("{MARKER}{task}.")
}

/// A turn, as the model sees it.
pub struct ScriptedTask {
    pub number: usize,
    /// The results of the turn's calls so far.
    pub results: Vec<String>,
}

impl ScriptedTask {
    /// `None` for a request that is no part of a turn.
    pub fn of(request: &Request) -> Option<Self> {
        let mut messages = request.messages();
        // Agents add messages of their own in the user's name.
        let start = messages.iter().rposition(|message| message.role == Role::User && message.text.contains(MARKER))?;
        let number = messages[start].text.rsplit_once(MARKER)?.1.split_once('.')?.0.parse().ok()?;
        let results = messages.drain(start..).filter(|message| message.role == Role::Tool);
        Some(Self { number, results: results.map(|message| message.text).collect() })
    }

    /// A reply that fails the turn, unless the last result holds this text of a file.
    pub fn wrong_read(&self, text: &str) -> Option<Reply> {
        self.complain_unless(|result| result.contains(text))
    }

    /// The same for a command's output. It must be a whole line: a refusal that quotes the command holds it too.
    pub fn wrong_output(&self, line: &str) -> Option<Reply> {
        self.complain_unless(|result| result.lines().any(|printed| printed == line))
    }

    fn complain_unless(&self, is_right: impl Fn(&str) -> bool) -> Option<Reply> {
        let result = self.results.last().filter(|result| !is_right(result))?;
        Some(Reply::text(format!("{COMPLAINT}{result}")))
    }

    /// The reply that [`check`] accepts.
    pub fn answer(&self, deltas: usize) -> Reply {
        Reply::deltas((0..deltas).map(|index| word(self.number, index) + " "))
    }
}

/// Makes a script for turns into one for any request.
pub fn for_tasks(mut script: impl FnMut(&Request, ScriptedTask) -> Reply) -> impl FnMut(&Request) -> Reply {
    move |request| match ScriptedTask::of(request) {
        Some(task) => script(request, task),
        None => Reply::error(400, "the request holds no prompt of the load test"),
    }
}

pub fn word(task: usize, index: usize) -> String {
    format!("{task}.{index}")
}

/// Whether `reply` is the task's words, each once and in order.
pub fn check(task: usize, deltas: usize, reply: &str) -> Result<()> {
    if let Some(result) = reply.strip_prefix(COMPLAINT) {
        bail!("a tool gave the wrong result: {}", result.chars().take(QUOTED_CHARS).collect::<String>());
    }
    if !reply.trim_end().split(' ').eq((0..deltas).map(|index| word(task, index))) {
        bail!("the reply is not what the model sent");
    }
    Ok(())
}
