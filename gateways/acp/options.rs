//! What an editor's pickers offer: modes, models, efforts, agents and commands.

use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::Result;
use agent_client_protocol::v1::schema::{
    AvailableCommand, AvailableCommandInput, SessionConfigOption, SessionConfigOptionCategory as Category,
    SessionConfigSelectOption, SessionConfigValueId, SessionMode, SessionModeId, SessionModeState,
    UnstructuredCommandInput,
};
use futures::future::join_all;
use tidecode_actors::Engine;
use tidecode_actors::mcp::McpCommand;
use tidecode_config::Config;
use tidecode_core::agent::AgentMode;
use tidecode_core::model::{Effort, ModelKey};
use tidecode_core::permission::Mode;
use tidecode_core::session::Settings;
use tidecode_extension::Project;
use tidecode_provider::Provider;
use tokio::time::timeout;

use crate::error::invalid;

pub const MODE: &str = "mode";
pub const COMPACT: &str = "compact";
/// The effort of a session for which none was chosen.
const UNSET: &str = "default";
/// A provider that takes longer to list its models is offered with those that are known anyway.
const LISTING_TIME_MAX: Duration = Duration::from_secs(2);

pub const MODES: [(Mode, &str, &str, &str); 4] = [
    (Mode::Ask, "ask", "Ask", "Asks before edits and commands"),
    (Mode::Auto, "auto", "Auto", "Edits the project's files, and runs commands in a sandbox"),
    (Mode::Allow, "allow", "Allow", "Does all that no rule denies, without asking"),
    (Mode::Plan, "plan", "Plan", "Only reads, until a plan is accepted"),
];

const EFFORTS: [(Effort, &str, &str); 7] = [
    (Effort::None, "none", "None"),
    (Effort::Minimal, "minimal", "Minimal"),
    (Effort::Low, "low", "Low"),
    (Effort::Medium, "medium", "Medium"),
    (Effort::High, "high", "High"),
    (Effort::XHigh, "xhigh", "Extra high"),
    (Effort::Max, "max", "Max"),
];

/// The choices that a project had when the editor opened a session in it.
pub struct Menu {
    pub project: Arc<Project>,
    default_model: Option<ModelKey>,
    models: Vec<(ModelKey, String)>,
}

fn choice(value: &str, name: &str) -> SessionConfigSelectOption {
    SessionConfigSelectOption::new(SessionConfigValueId::new(value), name)
}

pub fn mode_id(settings: &Settings) -> SessionModeId {
    let current = MODES.iter().find(|mode| mode.0 == settings.mode.unwrap_or_default());
    SessionModeId::new(current.unwrap_or(&MODES[0]).1)
}

pub fn modes(settings: &Settings) -> SessionModeState {
    let modes = MODES.map(|(_, id, name, about)| SessionMode::new(id, name).description(about));
    SessionModeState::new(mode_id(settings), modes.into())
}

impl Menu {
    pub async fn new(engine: &Engine, project: Arc<Project>) -> Self {
        let providers = engine.providers();
        let config = &project.config;
        let offer = async |provider| match timeout(LISTING_TIME_MAX, providers.offer(provider)).await {
            Ok(offer) => offer,
            Err(_) => providers.known_offer(provider).await,
        };
        let mut usable = Vec::new();
        for provider in Provider::all(config) {
            if !provider.needs_key() || providers.has_key(provider).await.unwrap_or(false) {
                usable.push(provider);
            }
        }
        let offers = join_all(usable.into_iter().map(offer)).await;
        let mut models = Vec::new();
        for offer in offers.iter().flatten().filter(|offer| offer.obstacle.is_none()) {
            models.extend(offer.models.iter().map(|model| {
                let key = ModelKey { provider: offer.id.clone(), model: model.facts.id.clone() };
                (key, format!("{} ({})", model.name(), offer.name))
            }));
        }
        let default_model = providers.would_use(config, None).await;
        Self { default_model, models, project }
    }

    pub fn has_models(&self) -> bool {
        self.default_model.is_some() || !self.models.is_empty()
    }

    pub fn options(&self, settings: &Settings) -> Vec<SessionConfigOption> {
        let select = |id: &'static str, name: &str, current: &str, mut choices: Vec<SessionConfigSelectOption>| {
            // Another process may have chosen something that is not on offer here.
            if choices.iter().all(|choice| &*choice.value.0 != current) {
                choices.insert(0, choice(current, current));
            }
            SessionConfigOption::select(id, name, SessionConfigValueId::new(current), choices)
        };
        let config = &self.project.config;
        let agent = self.project.agent(settings.agent.as_deref(), false).ok();
        let model = settings.model.as_ref().or(agent.and_then(|agent| agent.model.as_ref()));
        let model = model.or(self.default_model.as_ref()).or(config.model.as_ref());
        let agent = settings.agent.as_deref().or(agent.map(|agent| agent.name.as_str()));
        let effort = EFFORTS.iter().find(|effort| Some(effort.0) == settings.effort);

        let modes = MODES.map(|(_, id, name, about)| choice(id, name).description(about));
        let models = self.models.iter().map(|(key, name)| choice(&key.to_string(), name));
        let efforts = [choice(UNSET, "Default")].into_iter().chain(EFFORTS.map(|(_, id, name)| choice(id, name)));
        let agents = self.project.agents(false).filter(|agent| !agent.hidden && agent.mode != AgentMode::Subagent);
        let agents = agents.map(|agent| choice(&agent.name, &agent.name).description(agent.description.clone()));
        vec![
            select(MODE, "Mode", &mode_id(settings).0, modes.into()).category(Category::Mode),
            select("model", "Model", &model.map_or(UNSET.into(), ModelKey::to_string), models.collect())
                .category(Category::Model),
            select("effort", "Effort", effort.map_or(UNSET, |effort| effort.1), efforts.collect())
                .category(Category::ThoughtLevel),
            select("agent", "Agent", agent.unwrap_or(UNSET), agents.collect()),
        ]
    }

    /// The change that gives `option` this value, in a session that is set up as `now`.
    pub fn choose(&self, option: &str, value: &str, now: &Settings) -> Result<Settings> {
        let unknown = |values: &[&str]| invalid(format!("`{value}` is no {option}: use {}", values.join(", ")));
        let mut change = Settings::default();
        match option {
            MODE => {
                let mode = MODES.iter().find(|mode| mode.1 == value);
                change.mode = Some(mode.ok_or_else(|| unknown(&MODES.map(|mode| mode.1)))?.0);
            }
            "effort" if value == UNSET => change.reset_effort = true,
            "effort" => {
                let effort = EFFORTS.iter().find(|effort| effort.1 == value);
                change.effort = Some(effort.ok_or_else(|| unknown(&EFFORTS.map(|effort| effort.1)))?.0);
            }
            "model" if value == UNSET && now.model.is_none() => {}
            // Many providers serve models that they do not list, so only the provider is checked.
            "model" => {
                let key: ModelKey = value.parse().map_err(invalid)?;
                Provider::find(&self.project.config, &key.provider).map_err(|failure| invalid(failure.message))?;
                change.model = Some(key);
            }
            "agent" => match self.project.agent(Some(value), false).map_err(invalid)? {
                agent if agent.hidden || agent.mode == AgentMode::Subagent => {
                    return Err(invalid(format!("agent `{value}` cannot lead a session")));
                }
                agent => change.agent = Some(agent.name.clone()),
            },
            _ => return Err(invalid(format!("there is no option `{option}`: use mode, model, effort or agent"))),
        }
        Ok(change)
    }

    pub fn commands(&self, prompts: Vec<McpCommand>) -> Vec<AvailableCommand> {
        let commands = self.project.commands().map(|it| (&it.name, it.options.description.clone().unwrap_or_default()));
        let skills = self.project.skills().map(|skill| (&skill.name, skill.description.clone()));
        let what_to_keep = AvailableCommandInput::Unstructured(UnstructuredCommandInput::new("what to keep"));
        let mut offered =
            vec![AvailableCommand::new(COMPACT, "Summarise the conversation, to make room").input(what_to_keep)];
        for (name, description) in commands.chain(skills) {
            if offered.iter().all(|command| command.name != *name) {
                let input = AvailableCommandInput::Unstructured(UnstructuredCommandInput::new("arguments"));
                offered.push(AvailableCommand::new(name, description).input(input));
            }
        }
        for McpCommand { name, description, arguments } in prompts {
            if offered.iter().all(|command| command.name != name) {
                let input = AvailableCommandInput::Unstructured(UnstructuredCommandInput::new(arguments.join(" ")));
                offered.push(AvailableCommand::new(name, description).input((!arguments.is_empty()).then_some(input)));
            }
        }
        offered
    }
}

/// How many tokens the model's context holds. Starts no local model: the turn may be another process's.
pub async fn context_size(engine: &Engine, config: &Config, key: &ModelKey) -> Option<u64> {
    let provider = Provider::find(config, &key.provider).ok()?;
    let facts = provider.facts(&key.model, &[]);
    if facts.context.is_none()
        && let Ok(Ok(offer)) = timeout(LISTING_TIME_MAX, engine.providers().offer(provider)).await
        && let Some(listed) = offer.models.iter().find(|listed| listed.facts.id == facts.id)
    {
        return Some(listed.limits.context);
    }
    Some(provider.limits(&facts).context)
}
