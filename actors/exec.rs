//! The back end that a project's config selects for its commands.

use std::path::Path;
use std::sync::Arc;

use tidecode_config::Paths;
use tidecode_core::session::SessionId;
use tidecode_exec::backend::{self, Backend, BackendSettings, Remotes, Sandboxes};
use tidecode_extension::Project;

use crate::{Engine, Providers, blocking};

/// The name of E2B's key in the key store.
pub const E2B_KEY: &str = "exec/e2b";

pub struct Backends {
    pub paths: Paths,
    pub providers: Providers,
    pub remotes: Remotes,
    pub sandboxes: Sandboxes,
}

impl Backends {
    pub fn of(&self, project: &Project) -> Arc<dyn Backend> {
        backend::backend(self.settings(project), &self.remotes, self.providers.key_lookup(E2B_KEY.into()))
    }

    /// The sandbox that mode `auto` chooses by itself, unless config has chosen for it.
    pub fn for_auto(&self, project: &Project) -> Option<Arc<dyn Backend>> {
        project.config.exec.has_auto_sandbox().then(|| backend::sandbox(self.settings(project)))
    }

    /// Whether mode `auto` can confine the project's commands. An error says why it asks about them instead.
    pub async fn confine(&self, project: &Project) -> Result<(), String> {
        let exec = &project.config.exec;
        if !exec.provider.encloses() && !exec.has_auto_sandbox() {
            return Err("exec.auto_sandbox is off".into());
        }
        if exec.network {
            return Err("exec.network is on; list hosts in exec.allow_hosts instead".into());
        }
        self.for_auto(project).unwrap_or_else(|| self.of(project)).confines().await
    }

    fn settings(&self, project: &Project) -> BackendSettings {
        BackendSettings {
            config: project.config.exec.clone(),
            root: project.root.clone(),
            paths: self.paths.clone(),
            private_hosts: project.config.webfetch.private_hosts.clone(),
            sandboxes: self.sandboxes.clone(),
        }
    }
}

impl Engine {
    pub fn backend(&self, project: &Project) -> Arc<dyn Backend> {
        self.backends.of(project)
    }

    /// Whether mode `auto` can confine the project's commands. An error says why it asks about them instead.
    pub async fn check_confinement(&self, project: &Project) -> Result<(), String> {
        self.backends.confine(project).await
    }

    /// Frees what back ends keep for a session that is being deleted.
    pub(crate) async fn end_commands(&self, session: &SessionId, directory: &Path) {
        self.jobs.end_session(session);
        self.backends.remotes.end_session(session).await;
        let (data, id) = (self.paths.data.clone(), session.clone());
        let _ = blocking(move || backend::remove_session_files(&data, &id)).await;
        if let Some(jail) = self.paths.jail(directory) {
            let id = session.clone();
            if let Ok(Err(error)) = blocking(move || jail.remove_tmp(&id)).await {
                tracing::warn!("cannot remove the /tmp of session {session}: {error}");
            }
        }
    }
}
