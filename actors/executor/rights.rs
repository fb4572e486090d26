//! A session's rights at this moment, within those of the sessions above it.

use std::sync::Arc;

use tidecode_config::Paths;
use tidecode_core::permission::{Mode, Rights, Rule, RuleSet, spelling};
use tidecode_core::session::{Prompt, PromptKind, PromptOptions, SessionId, Settings, State};
use tidecode_extension::Project;
use tidecode_permission::{follow_links, guards_a_path};

use crate::sessions::Sessions;

/// The part of a session's state that its rights, and its subagents, depend on.
#[derive(Clone)]
pub struct SessionRights {
    pub settings: Settings,
    pub options: PromptOptions,
    pub agent: Option<String>,
    grants: Vec<Rule>,
    pub parent: Option<SessionId>,
}

impl SessionRights {
    pub fn of(state: &State) -> Self {
        let settings = state.summary.settings.clone();
        let last_agent = state.turn.as_ref().map(|turn| &turn.agent).or(state.steps().next_back().map(|it| &it.agent));
        Self {
            agent: last_agent.filter(|agent| !agent.is_empty()).or(settings.agent.as_ref()).cloned(),
            options: state.turn.as_ref().map(|turn| turn.options.clone()).unwrap_or_default(),
            grants: state.grants.clone(),
            parent: state.summary.parent.clone(),
            settings,
        }
    }

    /// What it will be once the queued prompt has its turn, or has joined the running one.
    pub fn of_prompt(state: &State, prompt: &Prompt) -> Self {
        if state.turn.is_some() {
            return Self::of(state);
        }
        let agent = prompt.options.agent.clone().or(state.summary.settings.agent.clone());
        Self { agent, options: prompt.options.clone(), ..Self::of(state) }
    }

    /// The sessions above, nearest first.
    pub async fn ancestors(&self, sessions: &Sessions) -> Result<Vec<Self>, String> {
        let mut ancestors: Vec<Self> = Vec::new();
        while let Some(parent) = ancestors.last().unwrap_or(self).parent.clone() {
            let ancestor = sessions.read(&parent, Self::of).await;
            ancestors.push(ancestor.map_err(|error| format!("The parent session's rights cannot be read: {error}"))?);
        }
        Ok(ancestors)
    }

    pub async fn rights(&self, sessions: &Sessions, paths: &Paths, project: &Project) -> Result<Rights, String> {
        let ancestors = self.ancestors(sessions).await?;
        // One person answers the asks of a session and its subagents, so a grant in any of them holds in all.
        let grants: Vec<Rule> = ancestors.iter().chain([self]).flat_map(|it| it.grants.iter().cloned()).collect();
        let mut parent = None;
        for ancestor in ancestors.iter().rev() {
            parent = Some(Arc::new(ancestor.within(parent, grants.clone(), paths, project).await?));
        }
        self.within(parent, grants, paths, project).await
    }

    async fn within(
        &self,
        parent: Option<Arc<Rights>>,
        grants: Vec<Rule>,
        paths: &Paths,
        project: &Project,
    ) -> Result<Rights, String> {
        let agent = project.agent(self.agent.as_deref(), self.options.safe_mode)?;
        let mode = self.settings.mode.or(parent.as_ref().map(|parent| parent.mode)).unwrap_or_default();
        // A command that the user typed needs no approval and is no part of a plan. Denies still hold.
        let typed = self.options.kind == PromptKind::Shell;
        Ok(Rights {
            agent: agent.permission.clone(),
            session: self.rules(paths, project).await?,
            grants,
            mode: if typed {
                Mode::Allow
            } else if agent.plans {
                Mode::Plan
            } else {
                mode
            },
            skip_asks: self.options.skip_asks,
            extra_dirs: self.options.extra_dirs.clone(),
            parent,
        })
    }

    /// The session's own rules, with the symlinks that they name followed.
    async fn rules(&self, paths: &Paths, project: &Project) -> Result<Vec<Rule>, String> {
        let rules = spelling::spell_out(self.settings.rules.as_deref().unwrap_or_default())?;
        if !rules.iter().any(guards_a_path) {
            return Ok(rules);
        }
        let root = project.root.clone();
        let home = paths.home.clone();
        let follow = tokio::task::spawn_blocking(move || {
            let mut set = RuleSet(rules);
            follow_links(std::slice::from_mut(&mut set), &root, &home);
            set.0
        });
        follow.await.map_err(|error| format!("The session's rules could not be checked: {error}"))
    }
}
