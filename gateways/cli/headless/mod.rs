//! What `run` and `-p` share: a runner that takes turns without a screen. Each is a [`Skin`] on it.

mod console;
mod input;
mod offers;
mod progress;
mod prose;
mod refusals;
mod runner;
mod schema;
mod stop;
mod turn;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tidecode_client::JournalFrame;
use tidecode_core::model::Effort;
use tidecode_core::session::{Answer, Ask, Event, PromptOptions};
use tidecode_sys::{self as sys, advice};

use super::{BadUsage, Global};
pub use console::Console;
pub use input::{LineInput, piped_text, text};
pub use offers::Offers;
pub use progress::ProgressPrinter;
pub use prose::ReplyPrinter;
pub use refusals::CallsRejected;
pub use runner::Runner;
pub use stop::{Halt, HaltReason, Stop};

/// How one protocol shows a turn and gets its asks answered. It sees one ask at a time.
pub trait Skin {
    fn show(&mut self, frame: &JournalFrame, console: &mut Console);

    /// Whether anybody could answer this ask on stdin.
    fn is_attended(&self, ask: &Ask) -> bool;

    fn present(&mut self, ask: &Ask, console: &mut Console);

    /// Takes a line while the ask waits. `None` decides nothing; an error says what is wrong with the line.
    fn handle_line(&mut self, ask: &Ask, line: &str, console: &mut Console) -> Result<Option<Answer>, String>;

    /// Reports a line of stdin that was invalid.
    fn report_bad_line(&mut self, message: &str, console: &mut Console);

    /// What happens to an ask that nobody answers.
    fn unanswered(&mut self, ask: &Ask) -> Result<Answer, Halt>;

    /// Shows the final answer, which fits `--output-schema`.
    fn output(&mut self, value: &RawValue, console: &mut Console);

    /// The flag that answers every approval with yes.
    fn allow_flag(&self) -> &'static str;

    /// Whether it prints events, which have the figures that a log would show.
    fn is_json(&self) -> bool;
}

/// The flags of both `run` and `-p`.
#[derive(Args, Default, PartialEq)]
pub struct Shared {
    /// The agent to use [default: build]
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,

    /// How hard the model should think: none, minimal, low, medium, high, xhigh or max
    #[arg(long, value_name = "LEVEL", value_parser = named::<Effort>)]
    effort: Option<Effort>,

    /// Fail when a prompt needs more model requests than this; 0 is the default, 200
    #[arg(long, value_name = "N")]
    max_iterations: Option<u32>,

    /// Fail when the run has used this many input and output tokens; 0 is no limit
    #[arg(long, value_name = "N")]
    max_tokens: Option<u64>,

    /// Fail when the run has cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = positive)]
    max_cost: Option<f64>,

    /// Cancel the run and fail after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,

    /// Print only the final answer, as JSON that fits this JSON Schema, or fail
    #[arg(long, value_name = "FILE")]
    pub output_schema: Option<PathBuf>,

    /// Count this directory as part of the project; may be repeated
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,

    /// Attach an image, a text file or a PDF; may be repeated
    #[arg(short, long, value_name = "FILE")]
    file: Vec<PathBuf>,

    /// Start a session in a git worktree and on a branch of its own
    #[arg(long)]
    pub worktree: bool,

    /// Exit with 5 if a call was rejected or denied
    #[arg(long)]
    fail_on_reject: bool,

    /// Never read stdin
    #[arg(long)]
    pub no_stdin: bool,

    /// Trust this project's config for this run
    #[arg(long)]
    trust: bool,

    /// Skip plugins, MCP servers and user agents
    #[arg(long)]
    safe_mode: bool,
}

impl Shared {
    pub fn options(&self, global: &Global) -> Result<PromptOptions> {
        let dir = |path: &PathBuf| match path.canonicalize() {
            Ok(real) if real.is_dir() => Ok(real),
            Ok(_) => Err(BadUsage::error(format!(
                "--add-dir {}: not a directory; name the directory that holds it",
                path.display()
            ))),
            Err(error) => Err(BadUsage::error(format!("--add-dir {}: {}", path.display(), advice::on_path(&error)))),
        };
        Ok(PromptOptions {
            model: global.model_key()?,
            agent: self.agent.clone(),
            effort: self.effort,
            max_steps: self.max_iterations.filter(|&steps| steps > 0),
            max_tokens: self.max_tokens.filter(|&tokens| tokens > 0),
            max_cost: self.max_cost,
            extra_dirs: self.add_dir.iter().map(dir).collect::<Result<_>>()?,
            safe_mode: self.safe_mode,
            trust: self.trust,
            ..PromptOptions::default()
        })
    }
}

/// Parses a flag's value as the name of an engine type's variant.
pub fn named<T: DeserializeOwned>(name: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0).ok_or("give a number above 0")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    Duration::try_from_secs_f64(positive(text)?).map_err(|_| "that is too long")
}

/// The warning or retry notice in an event. Every output format shows these.
pub fn warning(event: &Event) -> Option<String> {
    match event {
        Event::Warning { message } => Some(message.clone()),
        Event::RetryScheduled { attempt, message, next } => {
            let wait = next.saturating_sub(sys::now()).div_ceil(1000);
            Some(format!("{message}; retry {attempt} in {wait} s"))
        }
        _ => None,
    }
}
