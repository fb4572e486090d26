//! The note that tells the model the date, the shell, the sandbox and the state of the checkout. It joins a prompt and
//! not the system prompt, which sessions share.

use std::fmt::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tidecode_config::ExecProvider;
use tidecode_core::path::label;
use tidecode_core::permission::{Intent, Mode, Need, ReadFilter, Rights, Verdict};
use tidecode_core::session::machine::EnvironmentNote;
use tidecode_core::session::{Prompt, PromptKind, State};
use tidecode_core::tool::{self, Preview};
use tidecode_exec::backend::Backend;
use tidecode_workspace::{ChangeKind, ChangedPath, Checkout, Dir, Head};

use super::TurnResources;
use crate::blocking;
use crate::broker::Decide;
use crate::executor::SessionRights;
use crate::judge::wants_confinement;

/// How long a turn waits for a slow disk.
const CHECKOUT_WAIT: Duration = Duration::from_millis(500);
const NAMES_MAX: usize = 20;
const NAMES_BYTES_MAX: usize = 1000;
const BRANCH_BYTES_MAX: usize = 200;
const LEAVING_THE_SANDBOX: &str = "The user is asked about other hosts, and cannot reach its servers. If a command \
    needs more, give bash the reason as `outside`.";
const NOT_COUNTED: &str = " Changed files were not counted.";

pub struct EnvironmentRequest {
    /// The hash of the note that the model sees.
    known: Option<String>,
    directory: PathBuf,
    session_rights: SessionRights,
}

impl EnvironmentRequest {
    /// `None` unless the prompt starts a turn that calls the model.
    pub fn of(state: &State, prompt: &Prompt) -> Option<Self> {
        let calls_model = matches!(prompt.options.kind, PromptKind::Turn | PromptKind::Steer);
        (calls_model && state.turn.is_none()).then(|| Self {
            known: state.known_environment().map(str::to_owned),
            directory: state.summary.directory.clone(),
            session_rights: SessionRights::of_prompt(state, prompt),
        })
    }

    /// `None` while the note that the model has still holds. It hears of its own changes to the checkout as it goes.
    pub async fn note(self, setup: &TurnResources) -> Option<EnvironmentNote> {
        let date = tidecode_sys::today().map(|date| format!(" Today is {date}.")).unwrap_or_default();
        let lasting = format!("{date} {}{}", self.commands(setup).await, self.inherited_plan_mode(setup).await);
        let hash = tool::hash(format!("{lasting}{}", self.directory.display()).as_bytes());
        if self.known.as_ref() == Some(&hash) {
            return None;
        }
        let checkout = self.checkout(setup).await;
        Some(EnvironmentNote { text: format!("[Environment:{lasting}{checkout}]"), hash })
    }

    async fn commands(&self, setup: &TurnResources) -> String {
        let environment = setup.tool_set.toolbox.environment();
        let exec = &setup.project.config.exec;
        let network = if exec.network { "with" } else { "without" };
        match exec.provider {
            ExecProvider::Local => match self.auto_sandbox(setup).await {
                Some(sandbox) => format!("Shell: {}.{} {LEAVING_THE_SANDBOX}", environment.shell, sandbox.advice()),
                None => format!("Shell: {}, with no sandbox.", environment.shell),
            },
            ExecProvider::Sandbox => format!("Shell: {}, in a sandbox {network} network.", environment.shell),
            ExecProvider::Docker => format!("Shell: bash or else sh, in a container {network} network."),
            ExecProvider::E2b => format!("Shell: bash, in a remote sandbox {network} network."),
            ExecProvider::Off => "Commands are turned off.".into(),
        }
    }

    async fn auto_sandbox<'a>(&self, setup: &'a TurnResources) -> Option<&'a Arc<dyn Backend>> {
        let sandbox = setup.tool_set.toolbox.environment().auto_sandbox.as_ref()?;
        let is_used = wants_confinement(&self.rights(setup).await?)
            && setup.services.backends.confine(&setup.project).await.is_ok();
        is_used.then_some(sandbox)
    }

    /// A session's own plan mode has a note of its own.
    async fn inherited_plan_mode(&self, setup: &TurnResources) -> &'static str {
        if self.session_rights.parent.is_none() {
            return "";
        }
        let above = self.rights(setup).await.and_then(|rights| rights.parent);
        let mut above = std::iter::successors(above.as_deref(), |rights| rights.parent.as_deref());
        if above.any(|rights| rights.mode == Mode::Plan) {
            " Plan mode is on: you can read and search, but no edit runs, and few commands do."
        } else {
            " Plan mode is off."
        }
    }

    async fn rights(&self, setup: &TurnResources) -> Option<Rights> {
        self.session_rights.rights(&setup.services.sessions, &setup.services.paths, &setup.project).await.ok()
    }

    async fn checkout(&self, setup: &TurnResources) -> String {
        let paths = setup.services.paths.clone();
        let directory = self.directory.clone();
        let deadline = Instant::now() + CHECKOUT_WAIT;
        let look = blocking(move || Dir::new(directory, &paths).checkout(deadline));
        // The reader stops at the deadline by itself, unless the disk holds it up.
        let Ok(Ok(checkout)) = tokio::time::timeout(2 * CHECKOUT_WAIT, look).await else { return NOT_COUNTED.into() };
        let Some(Checkout { head, changes, has_staged, is_top }) = checkout else { return String::new() };
        let mut text = match head {
            Head::Branch(branch) if !branch.as_bstr().starts_with(b"refs/heads/") => String::new(),
            Head::Branch(branch) => {
                let name = branch.shorten().to_string();
                format!(" Git branch: {:?}.", &name[..name.floor_char_boundary(BRANCH_BYTES_MAX)])
            }
            Head::Detached(commit) => format!(" Git's HEAD is detached at {}.", commit.to_hex_with_len(8)),
            Head::Unknown => String::new(),
        };
        let Some(changes) = changes else { return text + NOT_COUNTED };
        let place = if is_top { "" } else { " in this directory" };
        if changes.is_empty() {
            let _ = write!(text, " No changed files{place}.");
        } else {
            text += &self.list(&changes, place, self.readable(setup).await);
        }
        if has_staged { text } else { text + " Staged changes were not counted." }
    }

    /// What `glob` would list without asking.
    async fn readable(&self, setup: &TurnResources) -> Option<ReadFilter> {
        let rights = Arc::new(self.rights(setup).await?);
        let directory = self.directory.clone();
        let preview = Preview::Path { path: directory.clone() };
        let intent = Intent { tool: "glob".into(), needs: vec![Need::Read(directory.clone())], preview };
        let project = Arc::clone(&setup.project.rules);
        match setup.broker.send(Decide { project, directory, rights, intent, approved: false }).await.ok()? {
            Verdict::Allow(clearance) => Some(clearance.readable),
            Verdict::Ask(_) | Verdict::Deny(_) => None,
        }
    }

    /// Each name is quoted and escaped, so that none can pass for a part of the note.
    fn list(&self, changes: &[ChangedPath], place: &str, readable: Option<ReadFilter>) -> String {
        let may_name = |change: &&ChangedPath| {
            readable.as_ref().is_some_and(|it| (it.allows)(&change.path) && (it.allows)(change.file()))
        };
        let mut text = format!(" Changed files{place}: {}", changes.len());
        let mut last_kind = None;
        let mut named = 0;
        for change in changes.iter().filter(may_name).take(NAMES_MAX) {
            let slash = if change.first_file.is_some() { "/" } else { "" };
            let name = format!("{:?}", label(&change.path, &self.directory) + slash);
            if text.len() + name.len() > NAMES_BYTES_MAX {
                break;
            }
            text += match change.kind {
                kind if last_kind == Some(kind) => ", ",
                ChangeKind::Conflicted => "; in conflict ",
                ChangeKind::Modified => "; modified ",
                ChangeKind::Deleted => "; deleted ",
                ChangeKind::New => "; new ",
            };
            text += &name;
            last_kind = Some(change.kind);
            named += 1;
        }
        if named < changes.len() {
            let _ = write!(text, "; {} not listed", changes.len() - named);
        }
        text + "."
    }
}
