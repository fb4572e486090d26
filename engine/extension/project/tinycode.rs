//! tinycode's config. Its deny rules count, since they only take rights away. The rest gets a notice.

use std::env;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use tidecode_config::layer::{Layer, MakeLayer};
use tidecode_config::substitution::replace_braced;
use tidecode_config::{Config, ConfigReader, Document, Paths};
use tidecode_core::permission::spelling;
use tidecode_sys::{self as sys, SetupError};

use crate::Catalog;

const FILE_NAMES: [&str; 2] = ["tinycode.json", "tinycode.jsonc"];

#[derive(Default)]
pub(super) struct Tinycode {
    /// Only their deny rules may be used.
    pub layers: Vec<Layer>,
    /// Each file, with the keys that were passed over.
    unread: Vec<(PathBuf, Vec<String>)>,
    /// Its agents' files and its skills' directories.
    extensions: Vec<PathBuf>,
}

impl Tinycode {
    pub fn scan_user(&mut self, reader: &mut ConfigReader, paths: &Paths) -> Result<(), SetupError> {
        let mut dirs = user_dirs(&paths.home);
        dirs.retain(|dir| *dir != paths.config && reader.is_dir(dir));
        for dir in dirs {
            self.read(reader, &dir.join("config.json"), Layer::new)?;
            self.scan_own_dir(reader, &dir, Layer::new)?;
        }
        // `TINYCODE_CONFIG_DIR` gives both programs one directory.
        self.read_both(reader, &paths.config, Layer::new)
    }

    pub fn scan_project(&mut self, reader: &mut ConfigReader, dir: &Path, make: MakeLayer) -> Result<(), SetupError> {
        self.read_both(reader, dir, make)?;
        let own = dir.join(".tinycode");
        if reader.is_dir(&own) { self.scan_own_dir(reader, &own, make) } else { Ok(()) }
    }

    fn scan_own_dir(&mut self, reader: &mut ConfigReader, dir: &Path, make: MakeLayer) -> Result<(), SetupError> {
        for name in ["agent", "agents", "skills"] {
            self.extensions.extend(reader.list(&dir.join(name)));
        }
        self.read_both(reader, dir, make)
    }

    fn read_both(&mut self, reader: &mut ConfigReader, dir: &Path, make: MakeLayer) -> Result<(), SetupError> {
        FILE_NAMES.iter().try_for_each(|name| self.read(reader, &dir.join(name), make))
    }

    fn read(&mut self, reader: &mut ConfigReader, file: &Path, make: MakeLayer) -> Result<(), SetupError> {
        let Some(text) = reader.text(file)? else { return Ok(()) };
        // tinycode fills in variables before it parses, so `"port": {env:PORT}` is valid there.
        let without_variables = || replace_braced(&text, "{env:", &mut |_| Some("null".into()));
        let mut document = Document::jsonc(file.display(), &text).or_else(|error| {
            let parsed = Document::jsonc(file.display(), &without_variables()).ok();
            parsed.filter(|it| !rules_of(&it.value).to_string().contains("null")).ok_or(error)
        })?;
        self.unread.push((file.to_owned(), unread_keys(&document.value)));
        let mut rules = rules_of(&document.value);
        let mut unknown = keep_known_denies(&mut rules["permission"]);
        for agent in rules["agents"].as_object_mut().into_iter().flat_map(Map::values_mut) {
            unknown.extend(keep_known_denies(&mut agent["permission"]));
        }
        for name in unknown {
            reader.notices.push(
                SetupError::file(file, format!("its rules for `{name}` are left out: no tool here has that name")).0,
            );
        }
        document.value = rules;
        self.layers.push(make(document)?);
        Ok(())
    }

    /// Names what tidecode's `own` layers and its catalog have no counterpart of.
    pub fn notices(&self, own: &[&Layer], catalog: &Catalog) -> Vec<String> {
        let mut notices = Vec::new();
        for (file, keys) in &self.unread {
            let is_set = |key: &str| {
                let pointer = format!("/{}", key.replace('.', "/"));
                own.iter().any(|layer| layer.value.pointer(&pointer).is_some())
            };
            let missing: Vec<_> = keys.iter().filter(|key| !is_set(key)).map(|key| format!("`{key}`")).collect();
            if !missing.is_empty() {
                let keys = missing.join(", ");
                let cause = format!("only its deny rules are read; to use {keys}, copy that to tidecode's config");
                notices.push(SetupError::file(file, cause).0);
            }
        }
        let is_copied = |path: &&PathBuf| catalog.has(&path.file_stem().unwrap_or_default().to_string_lossy());
        let mut dirs: Vec<_> = self.extensions.iter().filter(|path| !is_copied(path)).map(|it| it.parent()).collect();
        dirs.dedup();
        for dir in dirs.into_iter().flatten() {
            notices
                .push(SetupError::file(dir, "is not read; copy it to .tidecode/ or to tidecode's config directory").0);
        }
        notices
    }
}

/// Where tinycode looks for the user's config.
fn user_dirs(home: &Path) -> Vec<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    match set("TINYCODE_CONFIG_DIR").or_else(|| Some(set("XDG_CONFIG_HOME")?.join("tinycode"))) {
        Some(dir) => vec![dir],
        None => sys::env::application_support(home)
            .into_iter()
            .chain([home.join(".config")])
            .map(|it| it.join("tinycode"))
            .collect(),
    }
}

/// The config's `permission` and each agent's, and nothing else.
fn rules_of(config: &Value) -> Value {
    let only_rules = |of: &Value| json!({ "permission": of.get("permission").unwrap_or(&json!({})) });
    let agents = ["agent", "agents"].into_iter().filter_map(|key| config[key].as_object()).flatten();
    let mut rules = only_rules(config);
    rules["agents"] = agents.map(|(name, agent)| (name.clone(), only_rules(agent))).collect();
    rules
}

/// Drops what allows or asks by list, and the rules for tools that tidecode lacks. Returns those tools' names.
fn keep_known_denies(permission: &mut Value) -> Vec<String> {
    let mut unknown = Vec::new();
    let mut is_known = |name: &str| {
        let is_known = spelling::permission(name).is_ok();
        if !is_known {
            unknown.push(name.to_owned());
        }
        is_known
    };
    let Some(keys) = permission.as_object_mut() else { return Vec::new() };
    keys.retain(|key, value| match (key.to_ascii_lowercase().as_str(), value) {
        ("allow" | "ask", _) => false,
        ("deny", Value::Array(rules)) => {
            rules.retain(|rule| rule.as_str().is_none_or(|it| it.split_whitespace().next().is_some_and(&mut is_known)));
            // To tinycode these are one permission.
            let twin = |rule: &Value| match rule.as_str()?.trim().split_at_checked(4)? {
                ("list", pattern) => Some(format!("glob{pattern}")),
                ("glob", pattern) => Some(format!("list{pattern}")),
                _ => None,
            };
            let twins: Vec<_> = rules.iter().filter_map(twin).map(Value::from).collect();
            rules.extend(twins);
            true
        }
        ("deny", _) => true,
        _ => is_known(key),
    });
    unknown
}

/// Those that would mean something in tidecode's own config.
fn unread_keys(config: &Value) -> Vec<String> {
    let keys = config.as_object().into_iter().flat_map(Map::keys);
    let keys = keys.filter(|key| *key != "permission" && Document::is_key_of::<Config>(key));
    let mut keys: Vec<_> = keys.map(|key| if key == "agent" { "agents".to_owned() } else { key.clone() }).collect();
    if config["permission"]["allow"].as_array().is_some_and(|rules| !rules.is_empty()) {
        keys.push("permission.allow".into());
    }
    keys
}
