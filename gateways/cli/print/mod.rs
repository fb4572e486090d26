//! `tidecode -p`: the headless runner in Tidebreak's protocol.

mod driver;
mod skin;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use tidecode_client::Client;
use tidecode_core::permission::Mode;
use tidecode_core::session::{Failure, FailureKind, PLAN_AGENT, Settings};
use tidecode_tools::ask::NEED_A_PERSON;

use super::headless::{Console, Runner, Shared};
use super::output::Format;
use super::{BadUsage, Global};
use skin::PrintSkin;

#[derive(Args, Default, PartialEq)]
#[command(next_help_heading = "One turn, with -p")]
pub struct Print {
    /// Run one turn with this prompt, and print the answer
    #[arg(short = 'p', long = "print", value_name = "PROMPT", allow_hyphen_values = true)]
    prompt: Option<String>,

    /// Continue the session with this id
    #[arg(long, value_name = "ID", conflicts_with = "worktree")]
    chat: Option<String>,

    /// Print text, or the turn's events as JSON lines and take decisions on stdin [default: text]
    #[arg(long = "output-format", value_enum, value_name = "FORMAT")]
    print_format: Option<Format>,

    #[command(flatten)]
    shared: Shared,
}

impl Print {
    /// Whether any of its flags was given.
    pub fn is_wanted(&self) -> bool {
        *self != Self::default()
    }

    pub fn has_prompt(&self) -> bool {
        self.prompt.is_some()
    }

    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        if !self.has_prompt() {
            return Err(BadUsage::error(
                "these flags are for a single turn, which needs a prompt: add -p \"PROMPT\", or use `tidecode run`",
            ));
        }
        let is_flag = |text: &str| text.starts_with("--") && !text.contains(char::is_whitespace);
        let Some(prompt) = self.prompt.clone().filter(|text| !text.trim().is_empty() && !is_flag(text)) else {
            return Err(BadUsage::error("-p needs a prompt, as in: tidecode -p \"summarize README.md\""));
        };
        let json = self.print_format == Some(Format::Json);
        let driven = json && !io::stdin().is_terminal() && !self.shared.no_stdin;
        let skin = PrintSkin::new(json, driven, self.shared.output_schema.is_none());
        let mut runner = Runner::new(skin, &self.shared)?;
        let result = self.turn(&mut runner, global, prompt).await;
        let result = runner.conclude(result);
        if let Err(error) = &result {
            runner.skin.fail(error, &mut runner.console);
        }
        Ok(runner.finish(result.as_ref().err()).await)
    }

    async fn turn(&self, runner: &mut Runner<PrintSkin>, global: &Global, prompt: String) -> Result<()> {
        runner.configure(&self.shared, global).await?;
        let mode = Settings { mode: global.permission_mode, ..Settings::default() };
        let pin = Settings { model: runner.options.model.clone(), ..Settings::default() };
        let choose = async |client: &Client, console: &mut Console, trusted_mode| {
            Ok(match self.chat.as_deref() {
                Some(id) if mode.mode.is_some() => client.update(&id.into(), &mode).await?,
                Some(id) => client.summary(&id.into()).await?,
                None => {
                    let session = client
                        .create_session(&Settings {
                            mode: mode.mode.or(trusted_mode),
                            worktree: self.shared.worktree,
                            ..pin.clone()
                        })
                        .await?;
                    console.notice(format_args!("chat {}", session.id));
                    session
                }
            })
        };
        let (client, session) = runner.open(global, choose).await?;
        if !runner.skin.driven || tidecode_sys::terminal::is_stdin_null() {
            let is_planning = session.settings.mode == Some(Mode::Plan)
                || runner.options.agent.as_ref().or(session.settings.agent.as_ref()).is_some_and(|it| it == PLAN_AGENT);
            // A plan is what such a run is for. It ends the run, with an exit code of its own.
            let unanswerable = NEED_A_PERSON.into_iter().filter(|tool| !(is_planning && *tool == "plan_exit"));
            runner.options.undeclared_tools = unanswerable.map(str::to_owned).collect();
        }
        runner.skin.directory = session.directory;
        let result = runner.prompt(&client, &session.id, prompt).await;

        // A model that turned out not to exist must not spoil a session that had a good one.
        let failure = result.as_ref().err().and_then(anyhow::Error::downcast_ref::<Failure>);
        let usable = failure.is_none_or(|failure| failure.kind != FailureKind::Setup);
        if usable && pin.model.is_some() && pin.model != session.settings.model {
            let pinned = runner.stop.grace(client.update(&session.id, &pin)).await;
            if !matches!(pinned, Some(Ok(_))) {
                runner.console.notice("the model could not be saved on the session; name it again next time");
            }
        }
        result
    }
}
