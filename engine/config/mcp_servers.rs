//! MCP servers as other programs write them, in config and in a project's `.mcp.json`.

use std::env;
use std::path::Path;

use serde_json::{Map, Value, json};
use tidecode_sys::SetupError;

use crate::document::join;
use crate::layer::{self, Layer};
use crate::lenient::switch;
use crate::substitution::{each_string, replace_braced};
use crate::{Config, Document};

/// The keys of a server that say what is started, or where it is.
const LAUNCH_KEYS: [&str; 4] = ["command", "args", "cwd", "url"];

/// What `.mcp.json` can refer to, besides variables.
#[derive(Clone, Copy)]
pub struct Dirs<'a> {
    pub project: &'a Path,
    pub home: &'a Path,
}

impl Layer {
    /// A server that cannot be read is left out, with a warning.
    pub fn mcp_json(file: &Path, text: &str, dirs: Dirs) -> Result<Self, SetupError> {
        let mut document = Document::jsonc(file.display(), text)?;
        let mut servers = match document.value.get_mut("mcpServers").map(Value::take) {
            Some(Value::Object(servers)) => servers,
            Some(Value::Null) => Map::new(),
            None if document.value == json!({}) => Map::new(),
            _ => return Err(SetupError::file(file, "no server is taken from it: they must stand under `mcpServers`")),
        };
        let mut warnings = Vec::new();
        servers.retain(|name, server| {
            each_string(server, "", &mut |_, text| *text = expand(text, dirs));
            let alone = Document::new(format!("server `{name}` is left out"), json!({ "mcp": { name: server } }));
            let fault = Self::new(alone).err();
            warnings.extend(fault.iter().map(|fault| document.about(&join("mcpServers", name), fault).0));
            fault.is_none()
        });
        let mut layer = Self::new(Document::new(file.display(), json!({ "mcp": servers })))?;
        layer.warnings.append(&mut warnings);
        layer.dir = file.parent().map(Path::to_owned);
        Ok(layer)
    }
}

/// A variable becomes `{env:X}`, so that its value is never shown with the config.
fn expand(text: &str, dirs: Dirs) -> String {
    replace_braced(text, "${", &mut |inside| {
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, or)| (name, Some(or)));
        let name = name.strip_prefix("env:").unwrap_or(name);
        Some(match (name, default) {
            ("workspaceFolder" | "workspaceRoot" | "CLAUDE_PROJECT_DIR", _) => dirs.project.display().to_string(),
            ("workspaceFolderBasename", _) => dirs.project.file_name().unwrap_or_default().display().to_string(),
            ("userHome", _) => dirs.home.display().to_string(),
            ("pathSeparator" | "/", _) => "/".to_owned(),
            (_, Some(default)) if env::var_os(name).is_none_or(|value| value.is_empty()) => expand(default, dirs),
            _ => format!("{{env:{name}}}"),
        })
    })
}

fn servers(config: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let servers = config.get_mut("mcp").and_then(Value::as_object_mut);
    servers.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut)
}

/// Other programs turn a server off with `"disabled": true`.
pub(crate) fn read_disabled(config: &mut Value) {
    for server in servers(config) {
        let disabled = server.shift_remove("disabled").filter(|disabled| !disabled.is_null());
        if disabled.is_some_and(|disabled| switch(&disabled) != Some(false)) {
            server.insert("enabled".into(), false.into());
        }
    }
}

/// Reads `transport` as `type`, and the 5432 of `"PORT": 5432` as text.
pub(crate) fn normalize(config: &mut Value) {
    for server in servers(config) {
        if let Some(transport) = server.shift_remove("transport") {
            server.entry("type").or_insert(transport);
        }
        for key in ["command", "args", "env", "environment", "headers"] {
            let items: Vec<&mut Value> = match server.get_mut(key) {
                Some(Value::Array(items)) => items.iter_mut().collect(),
                Some(Value::Object(map)) => map.values_mut().collect(),
                _ => continue,
            };
            for item in items.into_iter().filter(|item| item.is_number() || item.is_boolean()) {
                *item = item.to_string().into();
            }
        }
    }
}

/// Turns off each server that lacks a part of its command or of a path: `{env:DATA}/db` must not become `/db`.
/// Returns a notice for each.
pub fn disable_incomplete(config: &mut Config, layers: &[Layer]) -> Vec<String> {
    let mut notices = Vec::new();
    for (name, server) in config.mcp.iter_mut().filter(|(_, server)| server.enabled != Some(false)) {
        let mut written = json!({});
        for layer in layers {
            let mut part = layer.written.value["mcp"][name].clone();
            layer::drop_nulls(&mut part);
            if part.is_object() {
                layer::merge(&mut written, &join("mcp", name), &part);
            }
        }
        if let Some((key, variable)) = missing_variable(written) {
            server.enabled = Some(false);
            notices
                .push(format!("MCP server `{name}` is not started: its `{key}` needs {variable}, which has no value"));
        }
    }
    notices
}

/// The key that needs it, and its name.
fn missing_variable(mut server: Value) -> Option<(String, String)> {
    let mut missing = None;
    each_string(&mut server, "", &mut |key, text| {
        let launches = LAUNCH_KEYS.contains(&key.split('.').next().unwrap_or(key));
        replace_braced(text, "{env:", &mut |name| {
            let is_in_path =
                || text.contains(&format!("{{env:{name}}}/")) || text.contains(&format!("/{{env:{name}}}"));
            let is_missing = match env::var(name) {
                Ok(value) => value.is_empty() && is_in_path(),
                Err(_) => launches || is_in_path(),
            };
            if is_missing {
                missing.get_or_insert_with(|| (key.to_owned(), name.to_owned()));
            }
            None
        });
    });
    missing
}
