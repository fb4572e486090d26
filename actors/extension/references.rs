//! Puts the files that a prompt names with `@` beside it, as far as the session may read them without an ask.

use std::sync::Arc;

use serde_json::json;
use tidecode_core::permission::{Need, Verdict, is_secret_path};
use tidecode_core::session::machine::TurnConfig;
use tidecode_core::session::{Content, Prompt, PromptKind, Reference, State};
use tidecode_core::tool::{Outcome, Status};
use tidecode_exec::CallControl;
use tidecode_tools::{Context, Job, Prepared};
use tokio::task::spawn_blocking;

use crate::broker::Decide;
use crate::executor::SessionRights;
use crate::setup::TurnResources;

const FILES_MAX: usize = 32;
/// The files may fill about half of the context, at four bytes a token.
const BYTES_PER_CONTEXT_TOKEN: u64 = 2;

pub struct References {
    candidates: Vec<Reference>,
    context: Context,
    session_rights: SessionRights,
}

impl References {
    /// `None` if there are none. A model has the read tool for this, which hooks can watch and refuse.
    pub fn of(state: &State, prompt: &Prompt) -> Option<Self> {
        let typed = !prompt.options.from_model && prompt.options.kind != PromptKind::Shell;
        let candidates = typed.then(|| Reference::all(&prompt.content)).filter(|all| !all.is_empty())?;
        let session = state.id().clone();
        let directory = state.summary.directory.clone();
        let context = Context { session, directory, seen: Arc::default(), editor: None, documents: None };
        Some(Self { candidates, context, session_rights: SessionRights::of_prompt(state, prompt) })
    }

    /// Each file becomes a note, or a warning that says why not.
    pub async fn attach(mut self, setup: &TurnResources, turn_config: &mut TurnConfig) {
        let mut candidates = std::mem::take(&mut self.candidates);
        let paths = setup.services.paths.clone();
        let directory = self.context.directory.clone();
        let existing = spawn_blocking(move || {
            let jail = paths.jail(&directory);
            candidates.retain(|reference| {
                let path = paths.resolve(&directory, reference.path.as_ref());
                // A warning would tell what exists in another user's directory.
                jail.as_ref().is_none_or(|jail| jail.resolve(&path).is_ok()) && path.exists()
            });
            candidates
        });
        let context = turn_config.model.as_ref().map_or(0, |model| model.context);
        let mut room = context.saturating_mul(BYTES_PER_CONTEXT_TOKEN);
        for (count, reference) in existing.await.unwrap_or_default().iter().enumerate() {
            let read = match count {
                ..FILES_MAX => self.read(setup, reference).await,
                _ => Err(format!("a prompt takes {FILES_MAX} files at most")),
            };
            let path = &reference.path;
            match read {
                Ok(Outcome { output, images, .. }) if output.len() as u64 <= room => {
                    room -= output.len() as u64;
                    turn_config.notes.push(Content::Note { text: format!("The content of @{path}:\n{output}") });
                    turn_config.notes.extend(images);
                }
                Ok(_) => turn_config.warnings.push(format!("@{path} is not attached: the context has no room for it")),
                Err(reason) => turn_config.warnings.push(format!("@{path} is not attached: {reason}")),
            }
        }
    }

    async fn read(&self, setup: &TurnResources, reference: &Reference) -> Result<Outcome, String> {
        const DENIED: &str = "the rules do not allow reading it";
        let tool = Arc::clone(setup.tool_set.toolbox.get("read").ok_or(DENIED)?);
        let context = self.context.clone();
        let (offset, limit) = reference.lines.map(|(first, last)| (first, last - first + 1)).unzip();
        let arguments = json!({ "file_path": reference.path, "offset": offset, "limit": limit });
        let Prepared { intent, job } =
            spawn_blocking(move || tool.prepare(arguments, &context)).await.map_err(|error| error.to_string())??;
        let is_secret =
            |need: &Need| matches!(need, Need::Read(path) | Need::Symlink { path, .. } if is_secret_path(path));
        if intent.needs.iter().any(is_secret) {
            return Err("it may hold secrets".into());
        }
        let rights = Arc::new(
            self.session_rights.rights(&setup.services.sessions, &setup.services.paths, &setup.project).await?,
        );
        let directory = self.context.directory.clone();
        let verdict = setup
            .broker
            .send(Decide { project: Arc::clone(&setup.project.rules), directory, rights, intent, approved: false })
            .await;
        let (readable, job) = match (verdict.map_err(|error| error.to_string())?, job) {
            (Verdict::Allow(clearance), Job::Blocking(job)) => (clearance.readable, job),
            (Verdict::Ask(_), _) => return Err("reading it needs approval".into()),
            _ => return Err(DENIED.into()),
        };
        let run = CallControl::unwatched(readable);
        let outcome = spawn_blocking(|| job(run)).await.map_err(|error| error.to_string())?;
        if outcome.status == Status::Failed { Err(outcome.output) } else { Ok(outcome) }
    }
}
