//! The `bash` tool, and `job` for what it leaves running.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::{Intent, Need, Permission};
use tidecode_core::tool::{
    Class, Detail, Label, Outcome, Parameters, Preview, SavedOutput, Status, ToolKind, Unrecorded, add_note,
    parse_arguments,
};
use tidecode_exec::backend::{CommandRequest, Started};
use tidecode_exec::{CallControl, CommandEnd, CommandOutput, JobPoll, Running};
use tidecode_sys::process::ProcessCommand;

use crate::toolbox::Definition;
use crate::{Context, Environment, Job, Prepared};

pub const COMMAND_TIMEOUT_DEFAULT_MS: u64 = 120_000;
const TIMEOUT_MAX_MS: u64 = 600_000;
/// Nobody can type to a command, so git must not wait for an editor or a password.
const UNATTENDED: [(&str, &str); 2] = [("GIT_EDITOR", "true"), ("GIT_TERMINAL_PROMPT", "0")];

pub(crate) const BASH: Definition = Definition {
    name: "bash",
    summary: "Run a shell command in the project directory.",
    advice: "Each call is a new shell with no input or terminal. timeout is in ms (default 120000, at most 600000). \
             Set background for a server or a watcher.",
    aliases: &["shell"],
    permission: Permission::Bash,
    label: Label::new(ToolKind::Execute, "", ["Run", "Ran"], "command"),
    parameters: Parameters::of::<CommandArguments>,
    class: Class::Effect,
    prepare: prepare_command,
};

pub(crate) const JOB: Definition = Definition {
    name: "job",
    summary: "Get a background command's new output, or stop it.",
    advice: "wait for its end is in ms (at most 600000).",
    aliases: &[],
    permission: Permission::Bash,
    label: Label::new(
        ToolKind::Execute,
        "Check a background command",
        ["Check a background command", "Checked a background command"],
        "",
    ),
    parameters: Parameters::of::<JobArguments>,
    class: Class::Wait,
    prepare: prepare_job,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description", "justification"]))]
struct CommandArguments {
    #[schemars(extend("aliases" = ["cmd"], "command_line" = true))]
    command: String,
    #[schemars(extend("aliases" = ["timeout_ms"]))]
    timeout: Option<u64>,
    #[schemars(extend("aliases" = ["run_in_background", "is_background"]))]
    background: Option<bool>,
    #[schemars(extend("unlisted" = true, "aliases" = ["cwd", "dir_path", "directory", "working_directory"]))]
    workdir: Option<String>,
}

fn prepare_command(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let CommandArguments { command: line, timeout, background, workdir } = parse_arguments(arguments)?;
    if line.trim().is_empty() {
        return Err("The command is empty.".into());
    }
    let ignores_timeout = background == Some(true) && timeout.is_some_and(|ms| ms > 0);
    let timeout =
        Duration::from_millis(timeout.filter(|&ms| ms > 0).unwrap_or(COMMAND_TIMEOUT_DEFAULT_MS).min(TIMEOUT_MAX_MS));
    let session = context.session.clone();
    let directory = context.directory.clone();
    let cwd = match workdir {
        Some(name) => working_directory(&name, environment, context)?,
        None => directory.clone(),
    };
    let intent = Intent {
        tool: BASH.name.into(),
        needs: vec![Need::Command { line: line.clone(), cwd: cwd.clone() }],
        preview: Preview::Command { command: line.clone(), cwd: cwd.clone() },
    };
    let environment = Arc::clone(environment);
    let job = Job::future(async move |run| {
        let env: Vec<_> =
            UNATTENDED.map(|(name, value)| (name.into(), value.into())).into_iter().chain(run.env.clone()).collect();
        let local =
            ProcessCommand::new([&environment.shell, "-c", &line], cwd, &environment.hidden_env).with_env(env.clone());
        let limits = environment.limits();
        let timeout = (background != Some(true)).then_some(timeout);
        let request = CommandRequest { session, directory, line, local, env, limits, timeout };
        let outcome = match timeout {
            Some(timeout) => foreground(&environment, &request, timeout, &run).await,
            None => start_job(&environment, &request, &run).await,
        };
        let mut outcome = outcome.unwrap_or_else(Outcome::failed);
        if ignores_timeout {
            add_note(&mut outcome.output, "timeout does not apply to a job; stop it with the job tool");
        }
        Outcome { title: request.line, ..outcome }
    });
    Ok(Prepared { intent, job })
}

fn working_directory(name: &str, environment: &Environment, context: &Context) -> Result<PathBuf, String> {
    let target = environment.locate_exactly(name, context)?;
    if !target.path.is_dir() {
        return Err(format!("Not run: workdir {name} is not a directory."));
    }
    Ok(target.path)
}

async fn foreground(
    environment: &Environment,
    request: &CommandRequest,
    timeout: Duration,
    run: &CallControl,
) -> Result<Outcome, String> {
    let finish = async |running: &mut Running| {
        let ending = running.finish(timeout, run).await.map_err(|error| error.to_string())?;
        Ok::<_, String>((running.take_output(), ending))
    };
    let mut unrecorded = None;
    let ((output, ending), notes) = match environment.backend.start(request, run).await? {
        Started::Open(mut running) => {
            let ended = finish(&mut running).await?;
            let note = running.child.group_lives().then(|| {
                match environment.jobs.adopt(&request.session, &request.line, running) {
                    Ok(id) => {
                        unrecorded = Some(Unrecorded::Job);
                        format!("what it left running is job {id}")
                    }
                    Err(reason) => format!("what it left running was killed: {reason}"),
                }
            });
            (ended, Vec::from_iter(note))
        }
        Started::Enclosed(mut running) => (finish(&mut running).await?, Vec::new()),
        Started::Ended(output, ending, notes) => ((output, ending), notes),
    };
    let mut outcome = outcome(output, Some(ending));
    match ending {
        CommandEnd::Exited(_) => {}
        CommandEnd::TimedOut => {
            add_note(&mut outcome.output, format_args!("timed out after {} ms", timeout.as_millis()));
            outcome.status = Status::Failed;
        }
        CommandEnd::Cancelled => {
            outcome = Outcome { status: Status::Failed, detail: Some(Detail::Interrupted), ..outcome }
        }
    }
    for note in outcome.detail.as_ref().and_then(Detail::ending_note).into_iter().chain(notes) {
        add_note(&mut outcome.output, note);
    }
    let is_missed =
        |name: &String| request.line.contains(name) || ending != CommandEnd::Exited(0) && outcome.output.contains(name);
    if let Some(name) = request.local.withheld().find(is_missed) {
        add_note(&mut outcome.output, format_args!("{name} is withheld, unless the user lists it in exec.env_from"));
    }
    if let Some(name) = SavedOutput::names_in(&request.line).find(|name| outcome.output.contains(name)) {
        add_note(&mut outcome.output, format_args!("no command can open {name}; give it as the path to read or grep"));
    }
    Ok(Outcome { unrecorded, ..outcome })
}

async fn start_job(environment: &Environment, request: &CommandRequest, run: &CallControl) -> Result<Outcome, String> {
    environment.jobs.check_room(&request.session)?;
    match environment.backend.start(request, run).await? {
        Started::Open(running) | Started::Enclosed(running) => {
            let id = environment.jobs.adopt(&request.session, &request.line, running)?;
            Ok(Outcome { unrecorded: Some(Unrecorded::Job), ..Outcome::completed(format!("[started as job {id}]")) })
        }
        Started::Ended(output, ending, _) => Ok(outcome(output, Some(ending))),
    }
}

fn outcome(CommandOutput { text, printed_bytes, lines, whole }: CommandOutput, ending: Option<CommandEnd>) -> Outcome {
    let exit_code = if let Some(CommandEnd::Exited(code)) = ending { Some(code) } else { None };
    let detail = Detail::Command {
        exit_code,
        timed_out: ending == Some(CommandEnd::TimedOut),
        truncated: whole.is_some(),
        lines,
        stdout: 0..printed_bytes,
        stderr: printed_bytes..printed_bytes,
        blob: None,
    };
    Outcome { detail: Some(detail), whole, ..Outcome::completed(text) }
}

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct JobArguments {
    #[schemars(extend("aliases" = ["job_id", "bash_id", "shell_id", "task_id"]))]
    id: u32,
    #[schemars(extend("aliases" = ["timeout", "timeout_ms"]))]
    wait: Option<u64>,
    stop: Option<bool>,
}

fn prepare_job(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let JobArguments { id, wait, stop } = parse_arguments(arguments.clone())?;
    let is_capped = wait.is_some_and(|ms| ms > TIMEOUT_MAX_MS);
    let wait = Duration::from_millis(wait.unwrap_or(0).min(TIMEOUT_MAX_MS));
    let look = if stop == Some(true) { JobPoll::Stop } else { JobPoll::Wait(wait) };
    let jobs = environment.jobs.clone();
    let session = context.session.clone();
    let job = Job::until_cancelled(format!("job {id}"), async move {
        let (output, ending) = jobs.look(&session, id, look).await?;
        let mut outcome = outcome(output, ending);
        match ending {
            None if is_capped => {
                add_note(&mut outcome.output, format_args!("still running after the longest wait, {TIMEOUT_MAX_MS} ms"))
            }
            None => add_note(&mut outcome.output, "still running"),
            Some(CommandEnd::Exited(code)) => {
                add_note(&mut outcome.output, format_args!("ended with exit code {code}"))
            }
            Some(CommandEnd::TimedOut | CommandEnd::Cancelled) => add_note(&mut outcome.output, "stopped"),
        }
        Ok(outcome)
    });
    // Its command was allowed when it started, and only its own session can reach it.
    let intent = Intent { tool: JOB.name.into(), needs: Vec::new(), preview: Preview::Arguments { arguments } };
    Ok(Prepared { intent, job })
}
