//! The agent, the model and the permission mode.

use tidecode_core::agent::AgentMode;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::Mode;
use tidecode_core::session::{BUILD_AGENT, Settings};

use super::facts::{AgentInfo, DefaultModel, ModelFacts};
use super::picker::List;
use super::{App, Read, Write, cycle};

pub const MODES: [(Mode, &str, &str); 4] = [
    (Mode::Ask, "ask", "Ask before edits and commands"),
    (Mode::Auto, "auto", "Edit, and run commands in a sandbox, without asking"),
    (Mode::Plan, "plan", "Read and plan, and change nothing"),
    (Mode::Allow, "allow", "Ask nothing; only deny rules hold"),
];

impl App {
    pub fn agent(&self) -> &str {
        self.settings.agent.as_deref().or(self.config.default_agent.as_deref()).unwrap_or(BUILD_AGENT)
    }

    pub(super) fn primary_agents(&self) -> impl Iterator<Item = &AgentInfo> {
        self.agents.iter().filter(|agent| !agent.hidden && agent.mode != AgentMode::Subagent)
    }

    pub(super) fn use_agent(&mut self, name: String) {
        self.change(Settings { agent: Some(name), ..Settings::default() });
    }

    pub(super) fn cycle_agent(&mut self, by: isize) {
        let names: Vec<_> = self.primary_agents().map(|agent| &agent.name).collect();
        let at = names.iter().position(|name| *name == self.agent()).map_or(0, |at| cycle(at, by, names.len()));
        if let Some(name) = names.get(at) {
            self.use_agent((*name).clone());
        }
    }

    pub fn mode(&self) -> Mode {
        self.settings.mode.or(self.open.is_none().then_some(self.starting_mode)).unwrap_or_default()
    }

    pub(super) fn use_mode(&mut self, mode: Mode) {
        self.change(Settings { mode: Some(mode), ..Settings::default() });
    }

    /// Leaves out `allow`: a running turn would use it while the user cycles past.
    pub(super) fn cycle_mode(&mut self) {
        self.use_mode(match self.mode() {
            Mode::Ask => Mode::Auto,
            Mode::Auto => Mode::Plan,
            Mode::Plan | Mode::Allow => Mode::Ask,
        });
    }

    /// The model that the next prompt goes to.
    pub fn model(&self) -> Option<ModelKey> {
        let agents = self.agents.iter().find(|agent| agent.name == self.agent()).and_then(|agent| agent.model.as_ref());
        let agents = agents.map(|key| ModelKey { provider: key.provider.clone(), model: key.model.clone() });
        self.settings.model.clone().or(agents).or_else(|| self.default_model.as_ref()?.key.clone())
    }

    pub fn lacks_model(&self) -> bool {
        self.default_model.is_some() && self.model().is_none()
    }

    pub fn model_facts(&self) -> Option<&ModelFacts> {
        let key = self.model()?;
        self.provider_facts.get(&key.provider)?.as_ref()?.models.get(&key.model)
    }

    pub(super) fn sync_model(&mut self) {
        let unknown = |key: &ModelKey| !self.is_starting() && !self.provider_facts.contains_key(&key.provider);
        if let Some(key) = self.model().filter(unknown) {
            self.provider_facts.insert(key.provider.clone(), None);
            self.read(Read::ProviderFacts(key.provider));
        }
    }

    pub(super) fn learn_default(&mut self, model: DefaultModel) {
        // Someone who has chosen nothing yet is shown what there is.
        if !model.chosen {
            self.read(Read::Catalog);
        }
        self.default_model = Some(model);
    }

    /// The first model that somebody picks becomes their default.
    pub(super) fn choose_model(&mut self, key: ModelKey) {
        if self.default_model.as_ref().is_some_and(|model| !model.chosen || model.key.is_none()) {
            self.write(Write::SaveDefaultModel(key.clone()));
        }
        let used: Vec<_> = self.model().into_iter().chain([key.clone()]).collect();
        self.remember(move |memory| {
            for key in &used {
                memory.add_model(key.clone());
            }
        });
        self.use_model(key);
    }

    fn use_model(&mut self, key: ModelKey) {
        self.provider_facts.remove(&key.provider);
        self.change(Settings { model: Some(key), ..Settings::default() });
    }

    pub(super) fn cycle_model(&mut self, by: isize) {
        let recent = &self.memory.recent_models;
        let current = self.model();
        let at =
            recent.iter().position(|key| Some(key) == current.as_ref()).map_or(0, |at| cycle(at, by, recent.len()));
        match recent.get(at).filter(|key| Some(*key) != current.as_ref()) {
            Some(key) => self.use_model(key.clone()),
            None => self.tell("There is no other recent model; pick one with /model"),
        }
    }

    pub(super) fn key_stored(&mut self, provider: String, place: &str) {
        self.tell(format!("The key is in {place}"));
        self.catalog = None;
        self.read(Read::Catalog);
        self.pick(List::Models(provider));
    }
}
