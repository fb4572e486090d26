//! A headless run: its turns, its budgets and its end.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use tidecode_client::Client;
use tidecode_core::model::Usage;
use tidecode_core::permission::Mode;
use tidecode_core::session::{Activity, Content, MessageId, Prompt, PromptOptions, SessionId, Summary};
use tidecode_sys::Generate;

use super::refusals::{CallsRejected, Refusals};
use super::schema::{REPAIRS_MAX, Schema};
use super::turn::{TurnFollower, TurnObservation};
use super::{Console, Halt, HaltReason, LineInput, Shared, Skin, Stop};
use crate::cli::workspace::read_attachment;
use crate::cli::{Global, connect, exit, waiting};

pub struct Runner<S> {
    pub skin: S,
    pub console: Console,
    pub input: LineInput,
    pub stop: Stop,
    /// Its budgets are what the run has left.
    pub options: PromptOptions,
    schema: Option<Schema>,
    /// The names and bytes of the files that the first prompt takes.
    files: Vec<(String, Vec<u8>)>,
    worktree: bool,
    refusals: Refusals,
    fails_on_reject: bool,
    has_rejected: bool,
    /// What its turns have used so far.
    spent: Option<(Usage, f64)>,
}

impl<S: Skin> Runner<S> {
    pub fn new(skin: S, shared: &Shared) -> Result<Self> {
        Ok(Self {
            skin,
            console: Console::new(),
            input: if shared.no_stdin { LineInput::Closed } else { LineInput::stdin() },
            stop: Stop::new(shared.timeout)?,
            options: PromptOptions::default(),
            schema: None,
            files: Vec::new(),
            worktree: shared.worktree,
            refusals: Refusals::default(),
            fails_on_reject: shared.fail_on_reject,
            has_rejected: false,
            spent: None,
        })
    }

    /// Reads what the flags name, before anything is stored.
    pub async fn configure(&mut self, shared: &Shared, global: &Global) -> Result<()> {
        self.options = shared.options(global)?;
        for path in shared.file.clone() {
            self.files.push(self.stop.guard_blocking(move || read_attachment(&path)).await?);
        }
        if let Some(path) = shared.output_schema.clone() {
            self.schema = Some(self.stop.guard_blocking(move || Schema::load(&path)).await?);
        }
        self.options.system = self.schema.as_ref().map(|schema| schema.instruction.clone());
        Ok(())
    }

    /// Connects, reports on the project's config, and has `choose` find or make the session. It is told the mode that
    /// `--trust` brings, of which the server knows nothing.
    pub async fn open(
        &mut self,
        global: &Global,
        choose: impl AsyncFnOnce(&Client, &mut Console, Option<Mode>) -> Result<Summary>,
    ) -> Result<(Client, Summary)> {
        let console = &mut self.console;
        let trust = self.options.trust;
        let files = std::mem::take(&mut self.files);
        let worktree = self.worktree;
        let cited = &mut self.options.attachments;
        let open = async {
            let client = connect(global).await?;
            // Config that does not parse ends the run here, before it leaves an empty session behind.
            let report = client.trust(trust).await?;
            for notice in report.notices {
                console.notice(notice);
            }
            let session = choose(&client, console, trust.then_some(report.permission_mode)).await?;
            if global.permission_mode.is_none() {
                announce_mode(&session, console);
            }
            if worktree {
                console.notice(format_args!("session {} works in {}", session.id, session.directory.display()));
            }
            for (name, bytes) in files {
                cited.get_or_insert_default().push(client.attach(&session.id, &name, &bytes).await?.id);
            }
            if session.status != Activity::Idle {
                console.notice("this session is busy; the prompt waits for its turn");
            }
            Ok((client, session))
        };
        self.stop.guard(waiting("opening the session", open)).await
    }

    /// Has the model answer one prompt. Succeeds only if the turn completed and its answer fits the schema.
    pub async fn prompt(&mut self, client: &Client, session: &SessionId, text: String) -> Result<()> {
        let mut reply = self.turn(client, session, text).await?;
        for repairs in 0.. {
            let Some(schema) = &self.schema else { break };
            match schema.check(&reply) {
                Ok(value) => {
                    self.skin.output(&value, &mut self.console);
                    break;
                }
                Err(fault) if repairs == REPAIRS_MAX => {
                    bail!("after {REPAIRS_MAX} repair attempts the answer still does not fit --output-schema: {fault}")
                }
                Err(fault) => {
                    self.console.notice(format_args!("the answer does not fit --output-schema, asking again: {fault}"));
                    let text = format!("Your answer does not fit the JSON Schema: {fault}\nReply with only the JSON.");
                    reply = self.turn(client, session, text).await?;
                }
            }
        }
        Ok(())
    }

    async fn turn(&mut self, client: &Client, session: &SessionId, text: String) -> Result<String> {
        let Self { skin, console, input, stop, options, refusals, spent, .. } = self;
        if options.max_tokens == Some(0) {
            bail!("the run's token budget is used up; raise --max-tokens");
        }
        if options.max_cost.is_some_and(|left| left <= 0.0) {
            bail!("the run's cost budget is used up; raise --max-cost");
        }
        let prompt = Prompt::new(MessageId::generate(), vec![Content::Text { text }], options.clone());
        options.attachments = None;
        let journal = stop.guard(async { Ok(client.live_journal(session).await) }).await?;
        let mut turn =
            TurnFollower { client, session, prompt, skin, console, input, refusals, seen: TurnObservation::default() };
        turn.console.end_waiting();
        let followed = stop.guard(turn.follow(journal)).await;
        turn.console.end_waiting();
        let is_halted = followed.as_ref().is_err_and(anyhow::Error::is::<Halt>);
        if is_halted && !matches!(stop.grace(turn.cancel()).await, Some(Ok(()))) {
            turn.console.notice("the server did not confirm that the turn was cancelled");
        }
        let TurnObservation { reply, usage, cost, end, .. } = turn.seen;
        if usage != Usage::default() {
            let (all_usage, all_cost) = spent.get_or_insert_default();
            *all_usage += usage;
            *all_cost += cost;
        }
        followed?;
        options.max_tokens = options.max_tokens.map(|left| left.saturating_sub(usage.total_tokens()));
        options.max_cost = options.max_cost.map(|left| left - cost);
        end.context("the turn did not end")??;
        Ok(reply)
    }

    /// Reports what the run has spent and what was rejected, which `--fail-on-reject` makes a failure.
    pub fn conclude(&mut self, result: Result<()>) -> Result<()> {
        self.report_refusals();
        if let Some((usage, cost)) = self.spent.filter(|_| !self.skin.is_json()) {
            let price = if cost > 0.0 { format!("${cost:.4}, ") } else { String::new() };
            self.console.status(format_args!("cost: {price}{} tokens", usage.total_tokens()));
        }
        result.and(if self.fails_on_reject && self.has_rejected { Err(CallsRejected.into()) } else { Ok(()) })
    }

    pub fn report_refusals(&mut self) {
        self.has_rejected |= !self.refusals.is_empty();
        std::mem::take(&mut self.refusals).report(&self.skin, &mut self.console);
    }

    /// Writes what is left, and gives the exit status of a run that ended with `error`.
    pub async fn finish(mut self, error: Option<&anyhow::Error>) -> ExitCode {
        let mut code = error.map_or(0, exit::status);
        if !error.is_some_and(anyhow::Error::is::<Halt>) {
            let written = self.stop.guard(async { Ok(self.console.flush().await?) }).await;
            match written.map_err(anyhow::Error::downcast::<Halt>) {
                Ok(()) => return code.into(),
                Err(Ok(halt)) if halt.reason != HaltReason::OutputClosed => code = halt.exit_code(),
                // A reader that closes the pipe early is no error.
                Err(Ok(_)) => {}
                Err(Err(error)) if exit::is_broken_pipe(&error) => {}
                Err(Err(error)) => {
                    self.console.notice(format_args!("cannot write to stdout: {error}"));
                    code = code.max(1);
                }
            }
        }
        // The exit status no longer depends on whether this flush succeeds.
        self.stop.grace(self.console.flush()).await;
        code.into()
    }
}

/// A mode outlasts the run that set it, and config or an earlier answer may set one. The user may not expect either.
fn announce_mode(session: &Summary, console: &mut Console) {
    let name = match session.settings.mode.unwrap_or_default() {
        Mode::Ask => return,
        Mode::Auto => "auto",
        Mode::Allow => "allow",
        Mode::Plan => "plan",
    };
    if session.usage == Usage::default() {
        console.notice(format_args!("this session starts in permission mode {name}"));
    } else {
        console.notice(format_args!("this session keeps its permission mode, {name}"));
    }
}
