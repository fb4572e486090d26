//! Putting a call to its project's broker, and choosing where a command runs.

use std::path::Path;
use std::sync::Arc;

use actix::Addr;
use tidecode_core::permission::{Approval, Intent, Mode, Need, Permission, ProjectRules, Rights, Verdict};
use tidecode_exec::Placement;
use tidecode_extension::Project;
use tidecode_permission::{GitUse, git_use};

use crate::broker::{Decide, PermissionBroker};
use crate::exec::Backends;
use crate::{Error, blocking};

const REASON_CHARS_MAX: usize = 300;

pub struct Judge<'a> {
    pub project: &'a Project,
    pub broker: &'a Addr<PermissionBroker>,
    pub backends: &'a Backends,
    pub directory: &'a Path,
    pub rights: Arc<Rights>,
}

/// Whether somebody has said yes to the call, so that only a deny can stop it.
#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    None,
    Given,
    /// To running it outside the sandbox.
    Unconfined,
}

impl Consent {
    pub fn to(approval: &Approval) -> Self {
        if approval.is_unconfined { Self::Unconfined } else { Self::Given }
    }
}

/// Whether the session's commands are to be confined, if they can be.
pub fn wants_confinement(rights: &Rights) -> bool {
    let mut lineage = std::iter::successors(Some(rights), |rights| rights.parent.as_deref());
    !rights.skip_asks && lineage.any(|rights| rights.mode == Mode::Auto)
}

impl Judge<'_> {
    pub async fn decide(&self, intent: Intent, consent: Consent) -> Result<(Verdict, Placement), Error> {
        let (line, outside) = match &intent.needs[..] {
            [Need::Command { line, outside, .. }] if wants_confinement(&self.rights) => (line.clone(), outside.clone()),
            _ => return self.as_selected(intent, consent, None).await,
        };
        if let Err(cause) = self.backends.confine(self.project).await {
            let note = format!("Mode auto asks, since commands cannot be confined: {cause}.");
            return self.as_selected(intent, consent, Some(note)).await;
        }
        let confined = &self.project.confined_rules;
        if !self.project.config.exec.has_auto_sandbox() {
            return Ok((self.ask_broker(confined, intent, consent).await?, Placement::Selected));
        }

        let git = blocking(move || git_use(&line)).await?;
        let reason = match outside {
            Some(reason) => {
                Some(format!("The model says: {}", reason.chars().take(REASON_CHARS_MAX).collect::<String>()))
            }
            None => (git == GitUse::Writes).then(|| "Git needs to write to .git.".to_owned()),
        };
        if reason.is_some() || consent == Consent::Unconfined {
            return self.outside(intent, consent, &reason.unwrap_or_default()).await;
        }
        // In the sandbox, git would take the files that are hidden there for changed.
        if git == GitUse::Reads
            && let reading @ (_, Placement::ReadOnly) = self.as_selected(intent.clone(), Consent::None, None).await?
        {
            return Ok(reading);
        }
        match self.ask_broker(confined, intent.clone(), consent).await? {
            // A yes would be of no use in there.
            Verdict::Ask(approval) if is_beyond_sandbox(&approval) => {
                self.outside(intent, consent, "It names a secret, or a path outside the project.").await
            }
            verdict => Ok((verdict, Placement::AutoSandbox)),
        }
    }

    /// With all the user's rights, so it is judged as in mode `ask`.
    async fn outside(&self, intent: Intent, consent: Consent, why: &str) -> Result<(Verdict, Placement), Error> {
        let mut judged = self.as_selected(intent, consent, Some(format!("It runs outside the sandbox. {why}"))).await?;
        if let Verdict::Ask(approval) = &mut judged.0 {
            approval.is_unconfined = true;
        }
        Ok((judged.0, if judged.1 == Placement::ReadOnly { judged.1 } else { Placement::Outside }))
    }

    async fn as_selected(
        &self,
        intent: Intent,
        consent: Consent,
        note: Option<String>,
    ) -> Result<(Verdict, Placement), Error> {
        let mut verdict = self.ask_broker(&self.project.rules, intent, consent).await?;
        let mut placement = Placement::Selected;
        match &mut verdict {
            Verdict::Allow(clearance) if clearance.only_reads => placement = Placement::ReadOnly,
            Verdict::Ask(approval) => approval.note = note,
            Verdict::Allow(_) | Verdict::Deny(_) => {}
        }
        Ok((verdict, placement))
    }

    async fn ask_broker(&self, rules: &Arc<ProjectRules>, intent: Intent, consent: Consent) -> Result<Verdict, Error> {
        let decide = Decide {
            project: Arc::clone(rules),
            directory: self.directory.to_owned(),
            rights: Arc::clone(&self.rights),
            intent,
            approved: consent != Consent::None,
        };
        self.broker.send(decide).await.map_err(Error::lost)
    }
}

fn is_beyond_sandbox(approval: &Approval) -> bool {
    let beyond = [Permission::ExternalDirectory, Permission::SecretRead, Permission::SecretShell];
    beyond.iter().any(|permission| approval.permission == *permission)
}
