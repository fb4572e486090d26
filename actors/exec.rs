//! The back end that a project's config selects for its commands.

use std::path::Path;
use std::sync::Arc;

use tidecode_config::Paths;
use tidecode_core::session::SessionId;
use tidecode_exec::backend::{self, Backend, BackendSettings, Remotes};
use tidecode_extension::Project;

use crate::{Engine, Providers, blocking};

/// The name of E2B's key in the key store.
pub const E2B_KEY: &str = "exec/e2b";

pub struct Backends {
    pub paths: Paths,
    pub providers: Providers,
    pub remotes: Remotes,
}

impl Backends {
    pub fn of(&self, project: &Project) -> Arc<dyn Backend> {
        let site = BackendSettings {
            config: project.config.exec.clone(),
            root: project.root.clone(),
            paths: self.paths.clone(),
        };
        backend::backend(site, &self.remotes, self.providers.key_lookup(E2B_KEY.into()))
    }
}

impl Engine {
    pub fn backend(&self, project: &Project) -> Arc<dyn Backend> {
        self.backends.of(project)
    }

    /// Frees what back ends keep for a session that is being deleted.
    pub(crate) async fn end_commands(&self, session: &SessionId, directory: &Path) {
        self.jobs.end_session(session);
        self.backends.remotes.end_session(session).await;
        let _ = tokio::fs::remove_dir_all(backend::temporary_dir(&self.paths.data, session)).await;
        if let Some(jail) = self.paths.jail(directory) {
            let id = session.clone();
            if let Ok(Err(error)) = blocking(move || jail.remove_tmp(&id)).await {
                tracing::warn!("cannot remove the /tmp of session {session}: {error}");
            }
        }
    }
}
