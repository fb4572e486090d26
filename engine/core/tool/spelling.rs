//! One spelling for each call, so that the journal, hooks and screens need know no other.

use std::sync::Arc;

use serde_json::Value;

use super::arguments::repair_arguments;
use super::parameters::canonical;
use super::{Parameters, Spec};
use crate::model::StreamEvent;

/// The index of the tool that a model means by `name`: its own name, the same in other letter case, or an alias.
pub fn find<'a>(mut specs: impl Iterator<Item = &'a Spec> + Clone, name: &str) -> Option<usize> {
    specs.clone().position(|spec| spec.name == name).or_else(|| {
        let is_meant = |known: &str| known.eq_ignore_ascii_case(name);
        specs.position(|spec| is_meant(&spec.name) || spec.aliases.iter().copied().any(is_meant))
    })
}

/// Gives the calls of one reply their canonical tool and argument names.
pub struct CallSpelling {
    tools: Arc<[Spec]>,
    /// What the tool of each call so far accepts.
    calls: Vec<Option<Parameters>>,
}

impl CallSpelling {
    pub fn new(tools: Arc<[Spec]>) -> Self {
        Self { tools, calls: Vec::new() }
    }

    /// A call that is wrong stays as the model wrote it, for its tool to refuse.
    pub fn correct(&mut self, event: &mut StreamEvent) {
        match event {
            StreamEvent::CallStarted { name, .. } => {
                let spec = find(self.tools.iter(), name).map(|place| &self.tools[place]);
                if let Some(spec) = spec {
                    name.clone_from(&spec.name);
                }
                self.calls.push(spec.and_then(|spec| spec.accepts.clone()));
            }
            StreamEvent::CallReady { index, arguments, .. } => {
                if let Some(Some(parameters)) = self.calls.get(*index)
                    && let Some(respelled) = respelled(parameters, arguments)
                {
                    *arguments = respelled;
                }
            }
            _ => {}
        }
    }
}

/// `None` leaves the model's own bytes, which a local server still has in its cache.
pub(super) fn respelled(parameters: &Parameters, text: &str) -> Option<String> {
    let given: Value = serde_json::from_str(&repair_arguments(text).ok()?).ok()?;
    let Value::Object(fields) = canonical(parameters, given.clone()).ok()? else { return None };
    // `path` is as much a part of the interface as `file_path`, and drivers expect it back as it was written.
    let keeps_path = given.get("path").is_some_and(Value::is_string);
    let name = |name: String| if keeps_path && name == "file_path" { "path".to_owned() } else { name };
    let respelled: Value = fields.into_iter().map(|(key, value)| (name(key), value)).collect();
    (respelled != given).then(|| respelled.to_string())
}
