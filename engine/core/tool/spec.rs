//! A tool as the model and the turn machine know it.

use serde_json::Value;

use super::{Label, Parameters};
use crate::permission::Permission;

/// All that a tool declares of itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub name: String,
    /// Other names that models call it by.
    pub aliases: &'static [&'static str],
    pub description: String,
    /// The tool is not offered where the rules deny all use of this.
    pub permission: Permission,
    /// Without one, its calls are shown by its name.
    pub label: Option<Label>,
    /// A JSON Schema of an object.
    pub parameters: Value,
    /// All that a built-in tool accepts. A server's or a plugin's tool checks its own arguments.
    pub accepts: Option<Parameters>,
    /// The arguments whose names providers refuse, each with the name that the model knows.
    pub renamed: Vec<(String, String)>,
}

/// How a tool's calls may be scheduled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Changes nothing: runs in parallel, and need not wait for the journal.
    ReadOnly,
    /// Runs a child session, in parallel.
    Delegate,
    /// Runs alone, and only once the journal says that it started.
    Effect,
    /// Like `Effect`, but waits for a background command. So files may change meanwhile, and repeating it is no loop.
    Wait,
}

/// What the turn machine knows of a tool.
#[derive(Clone, Debug)]
pub struct Traits {
    pub class: Class,
    pub label: Option<Label>,
}

impl Spec {
    pub fn new(
        name: &str,
        description: impl Into<String>,
        accepts: Parameters,
        permission: Permission,
        label: Label,
    ) -> Self {
        Self {
            name: name.to_owned(),
            aliases: &[],
            description: description.into(),
            permission,
            label: Some(label),
            parameters: accepts.schema(),
            accepts: Some(accepts),
            renamed: Vec::new(),
        }
    }
}
