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
use tidecode_exec::backend::{Backend, CommandRequest, Started};
use tidecode_exec::network::Gate;
use tidecode_exec::{CallControl, CommandEnd, CommandOutput, JobPoll, Placement, Running};
use tidecode_sys::process::ProcessCommand;

use crate::toolbox::Definition;
use crate::{Context, Environment, Job, Prepared};

pub const COMMAND_TIMEOUT_DEFAULT_MS: u64 = 120_000;
const TIMEOUT_MAX_MS: u64 = 600_000;
/// Git must not wait for an editor or a password, since nobody can type. Nor may its `status` lock out the user's git.
const UNATTENDED: [(&str, &str); 3] =
    [("GIT_EDITOR", "true"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_OPTIONAL_LOCKS", "0")];
/// How programs report what a sandbox refuses.
const SANDBOX_ERRORS: [&str; 12] = [
    "Read-only file system",
    "read-only file system",
    "EROFS",
    "Permission denied",
    "Operation not permitted",
    "resource busy",
    "Network is unreachable",
    "Connection refused",
    "ECONNREFUSED",
    "Failed to connect",
    "Could not resolve",
    "name resolution",
];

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
    // A note tells of this, in the sessions that have a sandbox to leave.
    outside: Option<String>,
}

fn prepare_command(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let CommandArguments { command: line, timeout, background, workdir, outside } = parse_arguments(arguments)?;
    let outside = outside.filter(|reason| !reason.trim().is_empty());
    let stays_inside =
        outside.is_some() && environment.auto_sandbox.is_none() && !environment.backend.advice().is_empty();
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
        needs: vec![Need::Command { line: line.clone(), cwd: cwd.clone(), outside }],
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
        if run.terms.placement == Placement::Outside {
            // It may have changed what lies under the sandbox's caches, or opened a socket that must be hidden.
            environment.jobs.sandboxes.retire(&request.session);
            add_note(&mut outcome.output, "it ran outside the sandbox");
        }
        if stays_inside {
            add_note(&mut outcome.output, "outside does not apply: the user's config decides where every command runs");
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

fn backend<'a>(environment: &'a Environment, run: &CallControl) -> &'a dyn Backend {
    let sandbox = environment.auto_sandbox.as_ref().filter(|_| run.terms.placement == Placement::AutoSandbox);
    &**sandbox.unwrap_or(&environment.backend)
}

/// Does the work while the user can be asked about the hosts that sandboxed commands want. Gives notes on those too.
async fn attended<T>(
    gate: Option<Arc<Gate>>,
    line: &str,
    run: &CallControl,
    work: impl Future<Output = T>,
) -> (T, Vec<String>) {
    match gate {
        Some(gate) => gate.attend(line, run, work).await,
        None => (work.await, Vec::new()),
    }
}

async fn foreground(
    environment: &Environment,
    request: &CommandRequest,
    timeout: Duration,
    run: &CallControl,
) -> Result<Outcome, String> {
    let finish = async |running: &mut Running| {
        let gate = running.gate.clone();
        let (ending, notes) = attended(gate, &request.line, run, running.finish(timeout, run)).await;
        Ok::<_, String>(((running.take_output(), ending.map_err(|error| error.to_string())?), notes))
    };
    let mut unrecorded = None;
    let ((output, ending), notes) = match backend(environment, run).start(request, run).await? {
        Started::Open(mut running) => {
            let (ended, mut notes) = finish(&mut running).await?;
            let note = running.child.group_lives().then(|| {
                match environment.jobs.adopt(&request.session, &request.line, running) {
                    Ok(id) => {
                        unrecorded = Some(Unrecorded::Job);
                        format!("what it left running is job {id}")
                    }
                    Err(reason) => format!("what it left running was killed: {reason}"),
                }
            });
            notes.extend(note);
            (ended, notes)
        }
        Started::Enclosed(mut running) => finish(&mut running).await?,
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
    let met_a_limit = ending != CommandEnd::Exited(0) && SANDBOX_ERRORS.iter().any(|it| outcome.output.contains(it));
    if met_a_limit && run.terms.placement == Placement::AutoSandbox {
        add_note(
            &mut outcome.output,
            "it ran in a sandbox; if that is in the way, repeat it with the reason as outside",
        );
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
    match backend(environment, run).start(request, run).await? {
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
    let look = async move |run: &CallControl| {
        let line = jobs.running(&session).into_iter().find(|job| job.0 == id).map(|job| job.1).unwrap_or_default();
        let looking = run.cancel.run_until_cancelled(jobs.look(&session, id, look));
        let (report, notes) = attended(jobs.sandboxes.gate(&session), &line, run, looking).await;
        let Some(report) = report else { return Ok(Outcome::stopped(Detail::Interrupted, "[interrupted]")) };
        let (output, ending) = report?;
        let mut outcome = outcome(output, ending);
        for note in notes {
            add_note(&mut outcome.output, note);
        }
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
        Ok::<_, String>(outcome)
    };
    let job = Job::future(async move |run| Outcome {
        title: format!("job {id}"),
        ..look(&run).await.unwrap_or_else(Outcome::failed)
    });
    // Its command was allowed when it started, and only its own session can reach it.
    let intent = Intent { tool: JOB.name.into(), needs: Vec::new(), preview: Preview::Arguments { arguments } };
    Ok(Prepared { intent, job })
}
