//! The set of tools that a model is offered.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{self, Class, Label, Parameters, Spec};
use tidecode_exec::backend::Backend;
use tidecode_exec::{Jobs, OutputLimits};
use tidecode_sys::fs;
use tidecode_sys::jail::{Jail, within};

use crate::{Context, Job, Prepared, Tool, bash, edit, patch, read, search, write};

/// The most output that one call may add to a small context.
const SMALL_CONTEXT_BYTES: usize = 8 * 1024;
const BUILT_IN: &[Definition] =
    &[read::READ, write::WRITE, edit::EDIT, patch::PATCH, bash::BASH, bash::JOB, search::GREP, search::GLOB];

/// What the built-in tools take from config and from the model.
#[derive(Clone)]
pub struct Environment {
    pub shell: String,
    pub max_lines: usize,
    pub max_bytes: usize,
    /// Variables that no command inherits.
    pub hidden_env: Vec<String>,
    /// The data directory, which no file tool opens.
    pub secret_dir: PathBuf,
    /// No file tool leaves it.
    pub jail: Option<Jail>,
    /// Shortens descriptions and output.
    pub small_context: bool,
    pub jobs: Jobs,
    pub backend: Arc<dyn Backend>,
    /// Where mode `auto` puts commands instead, if it does.
    pub auto_sandbox: Option<Arc<dyn Backend>>,
}

impl Environment {
    pub fn limits(&self) -> OutputLimits {
        let most = if self.small_context { SMALL_CONTEXT_BYTES } else { usize::MAX };
        OutputLimits { lines: self.max_lines, bytes: self.max_bytes.min(most) }
    }
}

#[derive(Clone)]
pub struct Toolbox {
    tools: Vec<Arc<dyn Tool>>,
    /// The index in `tools` of each name.
    indices: HashMap<String, usize>,
    /// The tools that run if they are called, but that the model is not told of.
    undeclared: HashSet<String>,
    environment: Arc<Environment>,
}

impl Toolbox {
    /// The file, search and shell tools.
    pub fn new(mut environment: Environment) -> Self {
        environment.secret_dir = fs::real_path(&environment.secret_dir).unwrap_or(environment.secret_dir);
        let mut toolbox = Self {
            tools: Vec::new(),
            indices: HashMap::new(),
            undeclared: HashSet::new(),
            environment: Arc::new(environment),
        };
        for definition in BUILT_IN {
            toolbox.define(definition);
        }
        toolbox
    }

    /// Declares only the edit tools that the model was trained on, and those that are switched on. A model that knows
    /// the `*** Begin Patch` form gets `apply_patch`, unless that is switched off.
    pub fn choose_edit_tools(&mut self, begin_patch: bool, switches: &BTreeMap<String, bool>, in_config: &[String]) {
        if begin_patch {
            self.define(&patch::BEGIN_PATCH);
        }
        let patches = begin_patch && switches.get(patch::PATCH.name) != Some(&false);
        let others: &[&str] = if patches { &[edit::EDIT.name, write::WRITE.name] } else { &[patch::PATCH.name] };
        for &name in others {
            if switches.get(name) != Some(&true) && !in_config.iter().any(|on| on.eq_ignore_ascii_case(name)) {
                self.undeclare(name);
            }
        }
    }

    /// Leaves a tool out of [`Self::declared`]. A call of it still runs.
    pub fn undeclare(&mut self, name: &str) {
        self.undeclared.insert(name.to_owned());
    }

    fn define(&mut self, definition: &Definition) {
        let Definition { name, summary, advice, aliases, permission, ref label, parameters, class, prepare } =
            *definition;
        let mut description: String =
            if self.environment.small_context { summary.into() } else { format!("{summary} {advice}") };
        if name == bash::BASH.name {
            description += &self.environment.backend.advice();
        }
        let spec = Spec { aliases, ..Spec::new(name, description, parameters(), permission, label.clone()) };
        self.add(Arc::new(BuiltIn { spec, class, prepare, environment: Arc::clone(&self.environment) }));
    }

    /// Adds `tool`, in place of any of the same name.
    pub fn add(&mut self, tool: Arc<dyn Tool>) {
        let index = *self.indices.entry(tool.spec().name.clone()).or_insert(self.tools.len());
        match self.tools.get_mut(index) {
            Some(known) => *known = tool,
            None => self.tools.push(tool),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&Spec) -> bool) {
        self.indices.clear();
        for tool in std::mem::take(&mut self.tools) {
            if keep(tool.spec()) {
                self.add(tool);
            }
        }
    }

    pub fn tools(&self) -> impl Iterator<Item = &Arc<dyn Tool>> {
        self.tools.iter()
    }

    /// Every tool that can be called.
    pub fn specs(&self) -> Vec<Spec> {
        self.tools.iter().map(|tool| tool.spec().clone()).collect()
    }

    /// The tools that the model is told of.
    pub fn declared(&self) -> impl Iterator<Item = &Spec> {
        self.tools.iter().map(|tool| tool.spec()).filter(|spec| self.is_declared(&spec.name))
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.indices.contains_key(name) && !self.undeclared.contains(name)
    }

    /// The tool that a model means by `name`: its own name, the same in other letter case, or an alias.
    pub fn get(&self, name: &str) -> Option<&Arc<dyn Tool>> {
        let index = self.indices.get(name).copied();
        index.or_else(|| tool::find(self.tools.iter().map(|tool| tool.spec()), name)).map(|index| &self.tools[index])
    }

    pub fn environment(&self) -> &Arc<Environment> {
        &self.environment
    }
}

type Prepare = fn(&Arc<Environment>, Value, &Context) -> Result<Prepared, String>;

pub(crate) struct Definition {
    pub name: &'static str,
    pub summary: &'static str,
    /// Left out for a small context.
    pub advice: &'static str,
    pub aliases: &'static [&'static str],
    pub permission: Permission,
    pub label: Label,
    pub parameters: fn() -> Parameters,
    pub class: Class,
    pub prepare: Prepare,
}

struct BuiltIn {
    spec: Spec,
    class: Class,
    prepare: Prepare,
    environment: Arc<Environment>,
}

impl Tool for BuiltIn {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        self.class
    }

    fn prepare(&self, arguments: Value, context: &Context) -> Result<Prepared, String> {
        let not_run = |error| format!("Not run: {error}.");
        let jail = self.environment.jail.as_ref();
        let Prepared { intent, job } =
            within(jail, || (self.prepare)(&self.environment, arguments, context)).map_err(not_run)??;
        let job = match (job, jail.filter(|_| !intent.needs.is_empty()).cloned()) {
            (Job::Blocking(job), Some(jail)) => Job::blocking(move |run| {
                within(Some(&jail), || job(run)).unwrap_or_else(|error| tool::Outcome::failed(not_run(error)))
            }),
            (job, _) => job,
        };
        Ok(Prepared { intent, job })
    }
}
