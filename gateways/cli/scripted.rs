//! `tidecode scripted-model`: the scripted model, for tests in other languages.
//!
//! It prints a config file that reaches it, then answers each line of JSON on stdin with one on stdout, until stdin ends.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde::Deserialize;
use serde_json::Value;
use tidecode_loadtest::model::{Gate, Reply, ScriptedModel, ScriptedProtocol};

#[derive(Args)]
pub struct Scripted {}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum ScriptLine {
    /// Adds a reply to the script.
    Reply(Vec<Piece>),
    /// Waits for the request with this index, and answers with its body.
    Request(usize),
    /// Lets the replies that hold go on.
    Release,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Piece {
    Text(String),
    Reasoning(String),
    Call(String, Value),
    Error(u16, String),
    Hold,
    /// In milliseconds.
    Pause(u64),
}

impl Scripted {
    pub fn run(self) -> Result<ExitCode> {
        let (script, replies) = mpsc::channel();
        let model = ScriptedModel::new(move |_| {
            replies.try_recv().unwrap_or_else(|_| Reply::error(400, "the script has no more replies"))
        });
        writeln!(io::stdout(), "{}", model.config(ScriptedProtocol::Chat))?;
        let mut gate = Gate::new();
        for line in io::stdin().lines() {
            let mut answer = Value::Null;
            match serde_json::from_str(&line?)? {
                ScriptLine::Reply(pieces) => {
                    script.send(pieces.into_iter().map(|piece| piece.reply(&gate)).fold(Reply::empty(), Reply::then))?
                }
                ScriptLine::Request(index) => answer = model.request(index).json().clone(),
                ScriptLine::Release => std::mem::take(&mut gate).open(),
            }
            writeln!(io::stdout(), "{answer}")?;
        }
        Ok(ExitCode::SUCCESS)
    }
}

impl Piece {
    fn reply(self, gate: &Gate) -> Reply {
        match self {
            Self::Text(text) => Reply::text(text),
            Self::Reasoning(text) => Reply::reasoning(text),
            Self::Call(tool, arguments) => Reply::call(&tool, arguments),
            Self::Error(status, message) => Reply::error(status, &message),
            Self::Hold => Reply::hold(gate),
            Self::Pause(time) => Reply::pause(Duration::from_millis(time)),
        }
    }
}
