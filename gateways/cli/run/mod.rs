//! `tidecode run`: the headless runner in tinycode's protocol.

mod events;
mod person;
mod skin;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use tidecode_client::Client;
use tidecode_core::permission::Mode;
use tidecode_core::session::{Settings, Summary};
use tidecode_sys::advice;
use tidecode_tools::ask::NEED_A_PERSON;

use super::headless::{self, Console, Halt, LineInput, Runner, Shared, Skin};
use super::{BadUsage, Global, sessions};
use events::RunLine;
use person::Dialogue;
use skin::{Answerer, Next, RunSkin};

/// Run a prompt without the terminal UI
#[derive(Args)]
#[command(
    after_help = "Examples:\n  tidecode run \"fix the failing test\" -i\n  git diff | tidecode run \"review this\""
)]
pub struct RunCommand {
    /// The prompt. Anything piped to stdin is added to it
    message: Vec<String>,

    /// Print text, or one JSON event per line
    #[arg(long, value_enum, default_value_t)]
    format: Style,

    /// Continue this directory's most recently updated session
    #[arg(short, long = "continue", conflicts_with = "worktree")]
    continue_latest: bool,

    /// Continue the session with this id
    #[arg(short, long, value_name = "ID", conflicts_with_all = ["resume", "worktree"])]
    session: Option<String>,

    /// Continue the session with this id, title or slug
    #[arg(short, long, value_name = "NAME", conflicts_with = "worktree")]
    resume: Option<String>,

    /// Give the session this title
    #[arg(long)]
    title: Option<String>,

    /// Approve every call that no deny rule refuses
    #[arg(long)]
    dangerously_skip_permissions: bool,

    /// Ask at the terminal before a call that needs approval
    #[arg(short, long)]
    interactive: bool,

    /// Reject calls that need approval, or ask for each in JSON on stdout and stdin
    #[arg(long, value_enum, default_value_t, value_name = "HOW")]
    permissions: Style,

    /// After the first prompt, read more from stdin
    #[arg(long)]
    multi_turn: bool,

    /// With --multi-turn, stop at the first turn that fails
    #[arg(long)]
    fail_fast: bool,

    /// Add this text to the system prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    append_system_prompt: Option<String>,

    /// Add this file's text to the system prompt
    #[arg(long, value_name = "FILE")]
    append_system_prompt_file: Option<PathBuf>,

    #[command(flatten)]
    shared: Shared,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Style {
    #[default]
    #[value(alias = "text")]
    Default,
    Json,
}

impl RunCommand {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let answerer = match (self.permissions, self.interactive) {
            (Style::Json, _) => Answerer::Driver,
            (Style::Default, true) => Answerer::Person,
            (Style::Default, false) => Answerer::Nobody,
        };
        let skin = RunSkin::new(self.format == Style::Json, answerer, self.shared.output_schema.is_none());
        let mut runner = Runner::new(skin, &self.shared)?;
        let result = self.converse(&mut runner, global).await;
        let result = runner.conclude(result);
        match &result {
            Ok(()) => runner.skin.done(&mut runner.console),
            Err(error) => runner.skin.fail(error, &mut runner.console),
        }
        Ok(runner.finish(result.as_ref().err()).await)
    }

    async fn converse(&self, runner: &mut Runner<RunSkin>, global: &Global) -> Result<()> {
        self.configure(runner, global).await?;
        let mut message = self.first_message(runner).await?;
        let (client, session) = runner
            .open(global, async |client, console, trusted_mode| {
                self.session(client, console, global.permission_mode, trusted_mode).await
            })
            .await?;
        runner.skin.begin(&session.id, &mut runner.console);
        if !self.multi_turn {
            return runner.prompt(&client, &session.id, message.unwrap_or_default()).await;
        }
        let mut failures = 0;
        while let Some(text) = match message.take() {
            Some(first) => Some(first),
            None => next_prompt(runner).await?,
        } {
            match runner.prompt(&client, &session.id, text).await {
                Err(error) if self.fail_fast || error.is::<Halt>() => return Err(error),
                Err(error) => {
                    runner.skin.fail(&error, &mut runner.console);
                    failures += 1;
                }
                Ok(()) => {}
            }
            runner.report_refusals();
        }
        if failures > 0 {
            bail!("{failures} of the turns failed");
        }
        Ok(())
    }

    async fn configure(&self, runner: &mut Runner<RunSkin>, global: &Global) -> Result<()> {
        runner.configure(&self.shared, global).await?;
        let options = &mut runner.options;
        options.skip_asks = self.dangerously_skip_permissions;
        if runner.skin.answerer != Answerer::Person {
            options.tools.extend(NEED_A_PERSON.map(|tool| (tool.to_owned(), false)));
        }
        let read = |path: PathBuf| {
            let unreadable = |error| {
                BadUsage::error(format!("--append-system-prompt-file {}: {}", path.display(), advice::on_path(&error)))
            };
            std::fs::read(&path).map(|bytes| headless::text(&bytes)).map_err(unreadable)
        };
        let from_file = match self.append_system_prompt_file.clone() {
            Some(path) => Some(runner.stop.guard_blocking(move || read(path)).await?),
            None => None,
        };
        let parts = [self.append_system_prompt.clone(), from_file, options.system.take()];
        options.system = paragraphs(parts.into_iter().flatten());
        Ok(())
    }

    /// Stdin is part of the message unless it carries prompts or answers.
    async fn first_message(&self, runner: &mut Runner<RunSkin>) -> Result<Option<String>> {
        let typed = self.message.join(" ");
        let keyboard =
            (runner.skin.answerer == Answerer::Person && !self.multi_turn).then(LineInput::keyboard).flatten();
        let carries_answers = match runner.skin.answerer {
            Answerer::Driver => true,
            Answerer::Person => keyboard.is_none() && !typed.trim().is_empty(),
            Answerer::Nobody => false,
        };
        let mut piped = String::new();
        if !(self.multi_turn || carries_answers || self.shared.no_stdin) {
            piped = runner.stop.guard(headless::piped_text(&mut runner.console)).await?;
        }
        match keyboard {
            Some(keyboard) => {
                runner.input = keyboard;
                runner.skin.dialogue = Dialogue::on_keyboard();
            }
            None if runner.skin.answerer == Answerer::Person => {
                runner.skin.dialogue = Dialogue::on_stdin(self.multi_turn);
            }
            None => {}
        }
        let message = paragraphs([typed, piped]);
        if message.is_none() && !self.multi_turn {
            return Err(BadUsage::error("there is no message; give one, as in: tidecode run \"fix the failing test\""));
        }
        Ok(message)
    }

    async fn session(
        &self,
        client: &Client,
        console: &mut Console,
        mode: Option<Mode>,
        trusted_mode: Option<Mode>,
    ) -> Result<Summary> {
        let settings =
            Settings { title: self.title.clone(), mode, worktree: self.shared.worktree, ..Settings::default() };
        let found = if let Some(id) = &self.session {
            Some(client.summary(&id.as_str().into()).await?)
        } else if let Some(name) = &self.resume {
            Some(sessions::find(client, name).await?)
        } else if self.continue_latest {
            let latest = sessions::latest_readable(client).await?;
            if latest.is_none() {
                console.notice("this directory has no session to continue, so a new one starts");
            }
            latest
        } else {
            None
        };
        Ok(match found {
            Some(session) if self.title.is_none() && mode.is_none() => session,
            Some(session) => client.update(&session.id, &settings).await?,
            None => client.create_session(&Settings { mode: mode.or(trusted_mode), ..settings }).await?,
        })
    }
}

/// `None` ends the conversation.
async fn next_prompt(runner: &mut Runner<RunSkin>) -> Result<Option<String>> {
    let Runner { skin, console, input, stop, .. } = runner;
    if skin.json {
        console.json(&RunLine::Ready);
    }
    stop.guard(async {
        loop {
            console.flush().await.map_err(Halt::unwritable)?;
            match skin.backlog.pop_front() {
                Some(Next::Prompt(text)) => return Ok(Some(text)),
                Some(Next::Exit) => return Ok(None),
                None => {}
            }
            let Some(line) = input.line().await else { return Ok(None) };
            if let Err(message) = line.and_then(|line| skin.read(&line, None)) {
                skin.report_bad_line(&message, console);
            }
        }
    })
    .await
}

fn paragraphs(parts: impl IntoIterator<Item = String>) -> Option<String> {
    let parts = parts.into_iter().filter(|part| !part.trim().is_empty());
    parts.map(|part| part.trim_end_matches(['\r', '\n']).to_owned()).reduce(|all, part| format!("{all}\n\n{part}"))
}
