//! Settling the approvals that a change of mode or rules has come to cover.

use std::path::PathBuf;
use std::sync::Arc;

use tidecode_core::permission::{Approval, Destination, HostRuling, Permission, Policy, Verdict};
use tidecode_core::session::{Answer, Ask, AskId, Command, Refuser, Scope, SessionId, State, Subject, Summary};
use tidecode_store::{self as store, SessionQuery};
use tokio::sync::oneshot;

use super::Engine;
use crate::Error;
use crate::broker::SavedRules;
use crate::executor::SessionRights;
use crate::judge::{Consent, Judge};
use crate::projects::LoadProject;

impl Engine {
    /// Those of the session's whole tree, since one person answers them all.
    pub(crate) async fn settle_covered(&self, session: &SessionId) {
        let engine = self.clone();
        let session = session.clone();
        let (done, is_done) = oneshot::channel::<()>();
        // A probe of the back end must not move between threads, as the caller may.
        self.arbiter.spawn_fn(move || {
            actix::spawn(async move {
                engine.settle_tree(&session).await;
                drop(done);
            });
        });
        let _ = is_done.await;
    }

    async fn settle_tree(&self, session: &SessionId) {
        let mut next = Some(session.clone());
        let mut root = None;
        while let Some(id) = next {
            root = self.sessions.summary(&id).await.ok();
            next = root.as_ref().and_then(|summary| summary.parent.clone());
        }
        if let Some(root) = root {
            self.settle_asks_of(root).await;
        }
    }

    /// Those of every session, or of those in a directory. That may be thousands, so nobody waits for it.
    pub(crate) fn settle_all_covered(&self, within: Option<PathBuf>) {
        let engine = self.clone();
        let query = SessionQuery { within, waiting: true, roots: true, ..SessionQuery::default() };
        self.arbiter.spawn_fn(move || {
            actix::spawn(async move {
                let waiting = engine.store(move |connection| store::sessions::list(connection, &query)).await;
                for summary in waiting.unwrap_or_default() {
                    engine.settle_asks_of(summary).await;
                }
            });
        });
    }

    /// An ask that cannot be judged again just goes on waiting.
    async fn settle_asks_of(&self, summary: Summary) {
        for (_, Ask { id, subject, .. }) in summary.asks {
            if let (Subject::Approval(approval), Some(owner)) = (subject, id.session())
                && let Ok(Some(answer)) = self.answer_of_rules(&owner, &id, &approval).await
            {
                let _ = self.sessions.command(&owner, Command::Answer(id, answer)).await;
            }
        }
    }

    async fn answer_of_rules(
        &self,
        owner: &SessionId,
        id: &AskId,
        approval: &Approval,
    ) -> Result<Option<Answer>, Error> {
        let id = id.clone();
        let look =
            move |state: &State| state.ask(&id).map(|_| (state.summary.directory.clone(), SessionRights::of(state)));
        let Some((directory, session_rights)) = self.sessions.read(owner, look).await? else { return Ok(None) };
        let load = LoadProject { directory: directory.clone(), trust: session_rights.options.trust };
        let (loaded, broker) = self.projects.send(load).await.map_err(Error::lost)??;
        let project = &loaded.project;
        let rights =
            Arc::new(session_rights.rights(&self.sessions, &self.paths, project).await.map_err(Error::Invalid)?);
        let covered = Answer::Approve { scope: Scope::Covered };

        if approval.permission == Permission::Network {
            let always = broker.send(SavedRules).await.map_err(Error::lost)?;
            let policy = Policy { project: Arc::clone(&project.rules), rights, always };
            let destination = approval.patterns.first().and_then(|authority| Destination::parse(authority, 0));
            return Ok(destination.filter(|it| policy.on_host(it) == HostRuling::Allow).map(|_| covered));
        }
        let Some(intent) = approval.shown_intent() else { return Ok(None) };
        let judge = Judge { project, broker: &broker, backends: &self.backends, directory: &directory, rights };
        Ok(match judge.decide(intent, Consent::None).await?.0 {
            Verdict::Allow(_) => Some(covered),
            Verdict::Ask(_) => None,
            Verdict::Deny(reason) => Some(Answer::Reject { reason: Some(reason), by: Refuser::Rules }),
        })
    }
}
