//! One source of config, and how several become one.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tidecode_sys::SetupError;
use tidecode_sys::env::var;

use crate::document::join;
use crate::substitution::{each_string, fill};
use crate::{Config, Document, ExecProvider, mcp_servers};

/// Lists in which order or position has a meaning, so that a later layer's stands alone.
const REPLACED_LISTS: [&str; 4] = ["plugins", "fallback_models", "command", "args"];

#[derive(Debug)]
pub struct Layer {
    /// With each `{env:X}` as it was written.
    pub written: Document,
    /// With each `{env:X}` replaced.
    pub value: Value,
    pub config: Config,
    /// Unknown keys and unset variables.
    pub warnings: Vec<String>,
    /// Where the path of a `{file:PATH}` starts. `None` if the layer may read no file.
    pub dir: Option<PathBuf>,
}

pub type MakeLayer = fn(Document) -> Result<Layer, SetupError>;

impl Layer {
    pub fn new(mut written: Document) -> Result<Self, SetupError> {
        let mut warnings = Vec::new();
        let mut blank_rule = None;
        mcp_servers::read_disabled(&mut written.value);
        let mut filled = written.clone();
        mcp_servers::normalize(&mut filled.value);
        fill(&mut filled.value, "", &mut |key, name| {
            Some(env::var(name).unwrap_or_else(|_| {
                // Without it, `edit {env:X}` would be a rule for every file.
                if is_in_rules(key) {
                    blank_rule = Some(written.about(key, format!("{name} is not set, and this rule needs it")));
                }
                warnings.push(written.about(key, format!("{name} is not set, so {{env:{name}}} is empty")).0);
                String::new()
            }))
        });
        drop_nulls(&mut filled.value);
        if let Some(error) = blank_rule {
            return Err(error);
        }
        let (mut config, unknown) = filled.read::<Config>()?;
        config.fold_tool_lists();
        for key in unknown.iter().filter(|key| *key != "$schema") {
            // Going on without it would drop the rules that it was meant to hold.
            if is_misspelt_permission(key.rsplit('.').next().unwrap_or(key)) {
                return Err(written.about(key, format!("unknown key `{key}`: the key for rules is `permission`")));
            }
            // Or it would run commands outside the sandbox that the key was meant to choose.
            if key.starts_with("exec.") || key.eq_ignore_ascii_case("exec") {
                let fix = "the keys are exec.provider, exec.network and the others in docs/sandbox.md";
                return Err(written.about(key, format!("unknown key `{key}`: {fix}")));
            }
            warnings.push(written.about(key, format!("unknown key `{key}` is ignored")).0);
        }
        for value in [&mut written.value, &mut filled.value] {
            use_one_spelling(value);
        }
        Ok(Self { written, value: filled.value, config, warnings, dir: None })
    }

    pub fn saved(saved: &Value) -> Result<Self, SetupError> {
        let value = if saved.is_null() { json!({}) } else { saved.clone() };
        Self::new(Document::new("saved settings", value))
    }

    /// `chosen` is the exec back end that the user's and the project's config name.
    pub fn environment(chosen: Option<ExecProvider>) -> Result<Self, SetupError> {
        let bad_port = |port| SetupError(format!("TIDECODE_PORT is `{port}`; set it to a number from 0 to 65535"));
        let port = var("PORT").map(|port| port.parse::<u16>().map_err(|_| bad_port(port))).transpose()?;
        let is_on =
            |value: &String| !["", "0", "false", "no", "off"].iter().any(|off| value.trim().eq_ignore_ascii_case(off));
        // The variable enables containers, so it does not overrule the choice of another sandbox, or of `off`.
        let is_open = chosen.is_none_or(|provider| provider == ExecProvider::Local);
        let provider = var("CONTAINER_EXECUTION_ENABLED").filter(|value| is_open && is_on(value)).map(|_| "docker");
        let exec = json!({ "provider": provider, "container_image": var("CONTAINER_IMAGE") });
        let mut value = json!({ "model": var("MODEL"), "server": { "host": var("HOST"), "port": port }, "exec": exec });
        drop_nulls(&mut value);
        if let Some(groups) = value.as_object_mut() {
            groups.retain(|_, group| *group != json!({}));
        }
        Self::new(Document::new(
            "environment (TIDECODE_MODEL, TIDECODE_HOST, TIDECODE_PORT, TIDECODE_CONTAINER_*)",
            value,
        ))
    }

    /// Makes the paths that this layer lists absolute.
    pub fn anchor(mut self, resolve: impl Fn(&Path) -> PathBuf) -> Self {
        for pointer in ["/instructions", "/skills/paths"] {
            if let Some(paths) = self.value.pointer_mut(pointer) {
                each_string(paths, "", &mut |_, path| *path = resolve(Path::new(path)).to_string_lossy().into_owned());
            }
        }
        self
    }
}

/// Whether an unknown key was meant to be `permission`. `permissionMode` is another program's.
pub fn is_misspelt_permission(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("permis") && !key.ends_with("mode") || key == "deny"
}

/// Whether the value at `key` is a rule, or a part of one.
pub(crate) fn is_in_rules(key: &str) -> bool {
    key.starts_with("permission.") || key.contains(".permission.")
}

/// Whether `saved` would load as the saved settings. Returns its warnings.
pub fn check_saved(saved: &Value) -> Result<Vec<String>, SetupError> {
    Layer::saved(saved).map(|layer| layer.warnings)
}

/// Layers merge by key, so a key's other spelling must not survive beside it.
fn use_one_spelling(config: &mut Value) {
    fn rename(object: &mut Value, from: &str, to: &str) {
        if let Some(map) = object.as_object_mut()
            && let Some(value) = map.shift_remove(from)
        {
            map.insert(to.to_owned(), value);
        }
    }
    rename(config, "agent", "agents");
    let Some(sections) = config.as_object_mut() else { return };
    for (name, section) in sections {
        if name == "server" {
            rename(section, "hostname", "host");
        }
        for entry in section.as_object_mut().into_iter().flat_map(Map::values_mut) {
            let entry_is_text = entry.is_string();
            match (name.as_str(), entry.get_mut("options")) {
                ("provider", Some(options)) => rename(options, "baseUrl", "baseURL"),
                ("agents", _) => rename(entry, "maxSteps", "steps"),
                ("hooks", _) if entry_is_text => *entry = json!([entry.take()]),
                ("mcp", _) => rename(entry, "environment", "env"),
                _ => {}
            }
        }
    }
}

/// At any depth short of an array. In config `null` says nothing, and so cannot erase what an earlier layer said.
pub fn drop_nulls(value: &mut Value) {
    if let Value::Object(map) = value {
        map.retain(|_, value| !value.is_null());
        for value in map.values_mut() {
            drop_nulls(value);
        }
    }
}

/// Whether the list under this name joins the earlier layers' lists.
pub fn joins(name: &str) -> bool {
    !REPLACED_LISTS.contains(&name)
}

/// Whether `key` holds permission rules, and is not merely a server or a command of that name.
pub fn holds_rules(key: &str) -> bool {
    key == "permission" || (key.starts_with("agents.") && key["agents.".len()..].ends_with(".permission"))
}

/// Lays `later` over `merged`, which stands at `key`.
pub fn merge(merged: &mut Value, key: &str, later: &Value) {
    let name = key.rsplit('.').next().unwrap_or(key);
    match (merged, later) {
        (earlier, _) if holds_rules(key) && !earlier.is_null() => *earlier = json!([earlier.take(), later]),
        (Value::Object(earlier), Value::Object(later)) => {
            for (name, value) in later {
                merge(earlier.entry(name).or_insert(Value::Null), &join(key, name), value);
            }
        }
        (Value::Array(earlier), Value::Array(later)) if joins(name) => {
            for item in later {
                if !earlier.contains(item) {
                    earlier.push(item.clone());
                }
            }
        }
        (earlier, _) => later.clone_into(earlier),
    }
}
