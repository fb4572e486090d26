//! What config may say on a server that several users share.

use std::path::Path;

use serde_json::{Value, json};
use tidecode_sys::SetupError;

use crate::layer::Layer;
use crate::{Document, document, substitution};

/// They start a process outside the sandbox, or configure the whole server.
const NOT_FROM_PROJECTS: [&str; 9] =
    ["mcp", "gateway", "plugins", "hooks", "shell", "exec", "webfetch", "server", "logLevel"];

/// They start nothing, name no file and send no key anywhere. Any other key, one added later included, needs an admin.
const MEMBER_KEYS: [&str; 21] = [
    "model",
    "small_model",
    "fallback_models",
    "enabled_providers",
    "disabled_providers",
    "permission",
    "agent",
    "agents",
    "default_agent",
    "command",
    "theme",
    "keybinds",
    "compaction",
    "snapshot",
    "effort",
    "temperature",
    "top_p",
    "max_tokens",
    "web_search.provider",
    "web_search.max_results",
    "web_search.timeout_ms",
];

/// The first key of a patch to the saved settings that only an admin may set.
pub fn key_for_admins(patch: &Value) -> Option<String> {
    fn find(key: String, value: &Value) -> Option<String> {
        if key.is_empty() || key == "web_search" {
            let Some(fields) = value.as_object() else { return Some(key) };
            return fields.iter().find_map(|(name, value)| find(document::join(&key, name), value));
        }
        (!MEMBER_KEYS.contains(&key.as_str()) || value.to_string().contains("{env:")).then_some(key)
    }
    find(String::new(), patch)
}

impl Layer {
    /// The profile's own defaults, below every other layer.
    pub fn shared_defaults() -> Result<Self, SetupError> {
        Self::new(Document::new("the self_host profile", json!({ "exec": { "provider": "sandbox" } })))
    }

    /// A file in a user's directory. It gets none of the server's variables, and names no file outside.
    pub fn shared_project(mut written: Document) -> Result<Self, SetupError> {
        let mut ignored = Vec::new();
        for key in NOT_FROM_PROJECTS {
            let removed = written.value.as_object_mut().and_then(|keys| keys.shift_remove(key));
            ignored.extend(removed.map(|_| (key.to_owned(), format!("`{key}`"))));
        }
        substitution::fill(&mut written.value, "", &mut |key, name| {
            ignored.push((key.to_owned(), format!("the variable {name}")));
            // Not empty, or the text on both sides could join into another reference.
            Some("(unset)".into())
        });
        for (key, pointer) in [("instructions", "/instructions"), ("skills.paths", "/skills/paths")] {
            let Some(Value::Array(paths)) = written.value.pointer_mut(pointer) else { continue };
            let is_absolute = |path: &mut Value| path.as_str().map(Path::new).is_some_and(starts_elsewhere);
            ignored.extend(paths.extract_if(.., is_absolute).map(|path| (key.to_owned(), format!("the path {path}"))));
        }
        let mut layer = Self::new(written)?;
        for (key, what) in ignored {
            let cause = format!("{what} is ignored: on a shared server, only the operator's config may have it");
            layer.warnings.push(layer.written.about(&key, cause).0);
        }
        Ok(layer)
    }
}

fn starts_elsewhere(path: &Path) -> bool {
    path.is_absolute() || path.starts_with("~")
}
