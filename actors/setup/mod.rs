//! What a turn runs with: its project, agent, model, tools and system prompt.

mod environment;
mod prefix;
mod side_requests;
mod tool_set;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use actix::Addr;
use futures::future::OptionFuture;
use tidecode_config::{Config, Paths};
use tidecode_core::model::ModelKey;
use tidecode_core::permission::{self, Permission};
use tidecode_core::session::machine::{CompactionRules, TurnConfig};
use tidecode_core::session::{
    Attachment, Failure, FailureKind, MessageId, PromptKind, PromptOptions, SessionId, Settings, SizeLimits, State,
    Unloaded, UserName,
};
use tidecode_core::tool::{self, Detail, Outcome};
use tidecode_exec::Jobs;
use tidecode_extension::Project;
use tidecode_provider::{Model, Preamble, Quirk};
use tidecode_tools::Tool;
use tokio_util::sync::CancellationToken;

use crate::broker::PermissionBroker;
use crate::exec::Backends;
use crate::executor::CallServices;
use crate::extension::{Hooks, PluginLease, PluginSet, Plugins, References};
use crate::mcp::{self, Mcp};
use crate::projects::{LoadProject, Projects};
use crate::provider::ModelUser;
use crate::sessions::Sessions;
use crate::workspace::{check_directory, tell_worktree_gaps};
use crate::{Error, Providers, Roster};
use environment::EnvironmentRequest;
use prefix::{PastPrefix, Prefix};
pub use side_requests::{SUMMARISER, TITLER};
pub use tool_set::ToolSets;
use tool_set::{ToolSet, ToolSetKey};

const STEPS_MAX: u32 = 200;

/// Works out what turns run with.
pub struct Preparer {
    pub paths: Paths,
    pub sessions: Sessions,
    pub projects: Addr<Projects>,
    pub providers: Providers,
    pub plugins: Arc<Plugins>,
    pub mcp: Arc<Mcp>,
    pub roster: Arc<Roster>,
    pub backends: Arc<Backends>,
    pub jobs: Jobs,
    pub sizes: SizeLimits,
    /// Those that the embedding program has added.
    pub tools: Vec<Arc<dyn Tool>>,
    pub calls: Arc<CallServices>,
}

pub struct TurnResources {
    pub services: Arc<CallServices>,
    pub project: Arc<Project>,
    pub broker: Addr<PermissionBroker>,
    /// A shell command needs none.
    pub model: Option<Arc<Model>>,
    /// The model that the user chose for titles and summaries.
    pub small_model: Option<Arc<Model>>,
    pub tool_set: Arc<ToolSet>,
    /// That of the tool set, or an earlier one that the provider has cached.
    pub preamble: Arc<Preamble>,
    pub hooks: Option<Hooks>,
    _plugins: PluginLease,
    /// The subdirectories' instructions that this turn has given the model, so that parallel calls do not repeat them.
    pub told: Mutex<Vec<(PathBuf, String)>>,
}

/// What a session and its prompt say about the turn.
pub struct TurnRequest {
    session: SessionId,
    user: Option<UserName>,
    unloaded: Vec<Unloaded>,
    /// For a subagent: its parent, and the prompt of the turn.
    task: Option<(SessionId, MessageId)>,
    directory: PathBuf,
    settings: Settings,
    options: PromptOptions,
    agent: Option<String>,
    fallback_index: usize,
    is_first_turn: bool,
    references: Option<References>,
    attached: Vec<Attachment>,
    past_prefix: PastPrefix,
    environment: Option<EnvironmentRequest>,
}

impl TurnRequest {
    pub fn of(state: &State, prompt: &MessageId, fallback_index: usize) -> Option<Self> {
        let settings = state.summary.settings.clone();
        let (options, agent) = match &state.turn {
            Some(turn) => (turn.options.clone(), Some(turn.agent.clone())),
            None => {
                let options = state.queued(prompt)?.prompt.options.clone();
                let agent = options.agent.clone().or(settings.agent.clone());
                (options, agent)
            }
        };
        let turn = state.turn.as_ref().map_or(prompt, |turn| &turn.id);
        let cited = options.attachments.iter().flatten().filter(|_| state.turn.is_none());
        let attached = cited.filter_map(|id| state.files.attachment(id).cloned()).collect();
        Some(Self {
            attached,
            past_prefix: PastPrefix::of(state),
            environment: state.queued(prompt).and_then(|queued| EnvironmentRequest::of(state, &queued.prompt)),
            user: state.summary.user.clone(),
            unloaded: state.unloaded_for_turn(),
            session: state.summary.id.clone(),
            task: state.summary.parent.clone().map(|parent| (parent, turn.clone())),
            directory: state.summary.directory.clone(),
            settings,
            options,
            agent,
            fallback_index,
            is_first_turn: state.turn.is_none() && state.steps().next().is_none(),
            references: state.queued(prompt).and_then(|queued| References::of(state, &queued.prompt)),
        })
    }
}

pub fn unusable(cause: impl ToString) -> Failure {
    Failure::new(FailureKind::Setup, cause.to_string())
}

impl Preparer {
    /// `report` gets progress messages, such as those of a model's download.
    /// `given_up` ends the wait for a model, and with it a download that nobody else waits for.
    pub async fn prepare(
        &self,
        request: TurnRequest,
        report: &(dyn Fn(String) + Sync),
        given_up: &CancellationToken,
    ) -> Result<Box<TurnConfig>, Failure> {
        self.check_wanted(&request, given_up).await?;
        let TurnRequest { session, directory, settings, options, fallback_index, .. } = request;
        check_directory(&self.paths, &session, &directory).map_err(unusable)?;
        let load = self.projects.send(LoadProject { directory, trust: options.trust }).await;
        let (loaded, broker) = load.map_err(Error::lost).flatten().map_err(unusable)?;
        let project = &loaded.project;
        let config = &loaded.project.config;
        let agent = project.agent(request.agent.as_deref(), options.safe_mode).map_err(unusable)?;

        let pinned = options.model.as_ref().or(settings.model.as_ref());
        let fallbacks = if pinned.is_some() { &[][..] } else { &config.fallback_models };
        let mut model = None;
        let mut small_model = None;
        let mut warnings = Vec::new();
        if options.kind != PromptKind::Shell {
            let caller = ModelUser { directory: &project.directory, report };
            let choices = (pinned.or(agent.model.as_ref()), fallbacks);
            let chosen = given_up.run_until_cancelled(self.choose_model(caller, config, choices, fallback_index)).await;
            model = Some(chosen.ok_or_else(Failure::aborted)??);
            // The small model is likely to be down with the first choice, so a fallback writes its own summaries.
            if let Some(key) = config.small_model.as_ref().filter(|_| fallback_index == 0) {
                let resolved = given_up.run_until_cancelled(self.providers.resolve(caller, config, Some(key))).await;
                let resolved = resolved.ok_or_else(Failure::aborted)?;
                small_model =
                    resolved.map_err(|failure| warnings.push(format!("small_model is not used: {failure}"))).ok();
            }
        }
        let (fallback_index, model) = model.map_or((0, None), |(fallback_index, model)| (fallback_index, Some(model)));
        check_budget(&options, model.as_deref())?;
        warnings.extend(model.as_ref().and_then(|model| model.warning.clone()));

        let (plugins, lease) = if options.safe_mode { Default::default() } else { self.start_plugins(project).await? };
        let hooks = Hooks::new(&self.plugins, project, &plugins, &session).filter(|_| !options.safe_mode);
        let mut mcp = mcp::Tools::default();
        if model.is_some()
            && !options.safe_mode
            && !permission::forbids(&config.permission, &agent.permission, "mcp", Permission::Mcp)
        {
            mcp = self.mcp.tools(project, &session, &mut warnings).await.map_err(unusable)?;
        }

        let limits = model.as_deref().map(Model::limits);
        let cache_key = ToolSetKey {
            mcp,
            agent: agent.name.clone(),
            context: model.as_ref().map_or(u64::MAX, |model| model.context),
            effort: options.effort.or(settings.effort).or(config.effort),
            begin_patch: model.as_ref().is_some_and(|model| model.has(Quirk::BeginPatch)),
            has_dear_misses: limits.as_ref().is_some_and(|limits| limits.rates_or_usual().miss() > 0.0),
            system: options.system,
            switches: options.tools,
            undeclared: options.undeclared_tools,
            safe_mode: options.safe_mode,
            plugins,
        };
        let tool_set = loaded.tool_sets.get(cache_key, |cache_key| ToolSet::new(self, project, agent, cache_key));
        let Prefix { preamble, change, added_tools } = request.past_prefix.next(project, &tool_set, limits.as_ref());
        let setup = Arc::new(TurnResources {
            services: Arc::clone(&self.calls),
            project: Arc::clone(project),
            broker,
            model: model.clone(),
            small_model: small_model.clone(),
            tool_set: Arc::clone(&tool_set),
            preamble,
            hooks,
            _plugins: lease,
            told: Mutex::default(),
        });
        let mut turn_config = TurnConfig {
            resources: setup.clone(),
            wholes: self.sessions.storage.wholes(&session, request.unloaded).await.map_err(unusable)?,
            agent: agent.name.clone(),
            model: limits,
            fallback_index,
            has_fallback: fallback_index < fallbacks.len(),
            summariser_context: small_model.as_ref().map(|model| model.context),
            preamble_bytes: setup.preamble.bytes(),
            preamble_change: change,
            added_tools,
            preamble_facts: setup.preamble.facts(),
            tools: Arc::clone(&tool_set.traits),
            max_steps: options.max_steps.filter(|steps| *steps > 0).or(agent.steps).unwrap_or(STEPS_MAX),
            repeats_max: config.experimental.doom_loop_threshold as usize,
            sizes: self.sizes,
            compaction: compaction_rules(config),
            notes: self.sessions.storage.present(request.attached).await.map_err(unusable)?,
            warnings,
            environment: OptionFuture::from(request.environment.map(|it| it.note(&setup))).await.flatten(),
        };
        if request.is_first_turn {
            tell_worktree_gaps(&self.paths, &project.directory, &mut turn_config).await;
        }
        self.start_hooks(&setup, request.is_first_turn, &mut turn_config).await;
        if let Some(references) = request.references {
            references.attach(&setup, &mut turn_config).await;
        }
        Ok(Box::new(turn_config))
    }

    async fn start_hooks(&self, setup: &TurnResources, is_first_turn: bool, turn_config: &mut TurnConfig) {
        let Some(hooks) = &setup.hooks else { return };
        if !self.sessions.me.server {
            hooks.end_with_process();
        }
        if is_first_turn {
            hooks.start_session(turn_config).await;
        }
    }

    /// No turn starts for a user who was removed, or for a task that its parent has given up.
    async fn check_wanted(&self, request: &TurnRequest, given_up: &CancellationToken) -> Result<(), Failure> {
        if let Some(user) = &request.user {
            given_up.run_until_cancelled(self.roster.wait_for(user)).await.ok_or_else(Failure::aborted)?;
        }
        if let Some((parent, prompt)) = request.task.clone()
            && self.sessions.is_task_abandoned(parent, prompt).await.map_err(unusable)?
        {
            return Err(Failure::aborted());
        }
        Ok(())
    }

    /// A plugin's hooks may be what refuses calls, so no turn runs without it.
    async fn start_plugins(&self, project: &Arc<Project>) -> Result<(PluginSet, PluginLease), Failure> {
        let mut failures = Vec::new();
        let started = self.plugins.running(project, &mut failures).await;
        if !failures.is_empty() {
            let fix = "Mend it, take it out of `plugins` in config, or use --safe-mode";
            return Err(unusable(format!("{}. {fix}", failures.join("; "))));
        }
        Ok(started)
    }

    /// Index 0 is the first choice, and 1 onwards are the fallbacks. Gives the next usable model, with its index.
    async fn choose_model(
        &self,
        caller: ModelUser<'_>,
        config: &Config,
        (first, fallbacks): (Option<&ModelKey>, &[ModelKey]),
        fallback_index: usize,
    ) -> Result<(usize, Arc<Model>), Failure> {
        let providers = &self.providers;
        if fallback_index == 0 {
            match providers.resolve(caller, config, first).await {
                Err(down) if down.kind == FailureKind::Transient && !fallbacks.is_empty() => {
                    (caller.report)(format!("trying fallback_models: {down}"));
                }
                resolved => return Ok((0, resolved?)),
            }
        }
        let mut failure = unusable("no model in fallback_models is left to try");
        for (fallback_index, key) in (1..).zip(fallbacks).skip(fallback_index.saturating_sub(1)) {
            match providers.resolve(caller, config, Some(key)).await {
                Ok(model) => return Ok((fallback_index, model)),
                Err(cause) => {
                    failure = unusable(format!("the model failed, and its fallback {key} cannot be used: {cause}"))
                }
            }
        }
        Err(failure)
    }
}

impl TurnResources {
    /// The outcome of a call to a tool that was not offered.
    pub fn no_such_tool(&self, name: &str) -> Outcome {
        let agent = self.project.agent(Some(&self.tool_set.cache_key.agent), self.tool_set.cache_key.safe_mode);
        // The tools of a server that is denied are never listed.
        let of_server = name.starts_with("mcp__").then_some((name, Permission::Mcp));
        let denied = tool::find(self.tool_set.denied.iter(), name).map(|at| &self.tool_set.denied[at]);
        if let Some((name, kind)) = denied.map(|spec| (spec.name.as_str(), spec.permission)).or(of_server)
            && let Ok(agent) = agent
            && let Some(refusal) =
                permission::refusal_of_tool(&self.project.config.permission, &agent.permission, name, kind)
        {
            return Outcome::stopped(Detail::Denied, refusal);
        }
        if tool::is_mcp_name(name) && self.tool_set.traits.contains_key(mcp::MCP_FIND) {
            return Outcome::failed(mcp::unknown_tool(name));
        }
        let mut names: Vec<&str> = self.tool_set.toolbox.declared().map(|spec| spec.name.as_str()).collect();
        names.sort_unstable();
        Outcome::failed(format!("There is no tool `{name}`. The tools are: {}.", names.join(", ")))
    }
}

fn compaction_rules(Config { compaction, .. }: &Config) -> CompactionRules {
    CompactionRules {
        auto: compaction.auto,
        mask: compaction.mask_observations,
        keep_history: compaction.keep_history,
        keep_tokens: compaction.preserve_recent_tokens,
        max_messages: compaction.max_messages,
    }
}

fn check_budget(options: &PromptOptions, model: Option<&Model>) -> Result<(), Failure> {
    match model {
        Some(model) if options.max_cost.is_some() && !model.has_cost() => Err(unpriced(&model.key)),
        _ => Ok(()),
    }
}

fn unpriced(ModelKey { provider, model }: &ModelKey) -> Failure {
    unusable(format!(
        "the cost budget cannot be kept, because {provider}/{model} has no known price; \
         set provider.{provider}.models.{model}.cost in the config, or use a budget of tokens"
    ))
}
