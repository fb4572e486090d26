//! Config as it may be shown: with no secret in it, and with the source of each value.

use std::env;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_config::layer::{self, Layer};
use tidecode_config::{join, substitution, trust};
use tidecode_sys::env::is_secret_variable;

use crate::Project;

const REDACTED: &str = "[redacted]";
/// In a command a colon ends the name of a header. Elsewhere it is prose, or part of a model's name.
const IN_COMMANDS: &[char] = &['=', ':'];

const TOKEN_CHARS_MIN: usize = 16;
const TOKEN_STARTS: [&str; 8] = ["sk-", "sk_", "ghp_", "github_pat_", "glpat-", "xox", "AIza", "figd_"];

/// One value in force, and the file or other source that set it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub key: String,
    pub value: Value,
    pub source: String,
}

impl Project {
    /// The merged layers, without defaults. `permission` is a list where several layers have rules.
    pub fn shown_config(&self) -> Value {
        let mut merged = json!({});
        for layer in &self.layers {
            layer::merge(&mut merged, "", &shown(layer, self.jail.is_some()));
        }
        merged
    }

    /// A list or a set of rules that several layers add to has an entry for each of them.
    pub fn origins(&self) -> Vec<Origin> {
        let mut origins = Vec::new();
        let untrusted = self.untrusted.iter().map(|layer| (layer, "not trusted"));
        for (layer, why) in untrusted.chain(self.tinycode.iter().map(|layer| (layer, "tinycode's"))) {
            let agents = layer.config.agents.iter();
            let agents = agents.map(|(name, agent)| (format!("agents.{name}.permission"), &agent.permission));
            for (key, sets) in [("permission".to_owned(), &layer.config.permission)].into_iter().chain(agents) {
                let source = format!("{} ({why}: deny rules only)", layer.written.origin);
                let sets = trust::denies(sets).into_iter();
                origins.extend(sets.map(|set| Origin { key: key.clone(), value: json!(set), source: source.clone() }));
            }
        }
        for layer in &self.layers {
            trace(&mut origins, "", shown(layer, self.jail.is_some()), &layer.written.origin);
        }
        origins.sort_by(|a, b| a.key.cmp(&b.key));
        origins
    }
}

fn trace(origins: &mut Vec<Origin>, key: &str, value: Value, source: &str) {
    let rules = layer::holds_rules(key);
    match value {
        Value::Object(map) if !rules => {
            origins.retain(|earlier| earlier.key != key);
            for (name, value) in map {
                trace(origins, &join(key, name), value, source);
            }
        }
        value => {
            let adds = rules || (value.is_array() && layer::joins(key.rsplit('.').next().unwrap_or(key)));
            origins.retain(|earlier| adds || earlier.key != key);
            origins.push(Origin { key: key.to_owned(), value, source: source.to_owned() });
        }
    }
}

/// On a shared server the variables are the operator's, and none is filled in.
fn shown(layer: &Layer, is_shared: bool) -> Value {
    let mut value = layer.written.value.clone();
    layer::drop_nulls(&mut value);
    substitution::fill(&mut value, "", &mut |key, name| {
        let is_plain = |value: &String| !sounds_secret(name) && !is_secret_variable(name.as_ref(), value.as_ref());
        // What is kept out of a command in config is nearly always a secret, whatever its name.
        env::var(name).ok().filter(|value| !is_shared && is_plain(value) && !holds_commands(key))
    });
    redact("", &mut value, false);
    value
}

fn holds_commands(key: &str) -> bool {
    key.starts_with("mcp.") || key.starts_with("hooks.")
}

/// Whether the text holds what looks drawn at random, or starts as the keys of well-known services do.
fn holds_a_token(text: &str) -> bool {
    let is_random = |run: &str| {
        let kinds = [char::is_ascii_digit, char::is_ascii_lowercase, char::is_ascii_uppercase];
        let [digits, lower, upper] = kinds.map(|kind| run.chars().filter(kind).count());
        run.len() >= TOKEN_CHARS_MIN && (digits >= 2 || upper * 4 >= lower)
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(|run| {
        let is_uuid = run.len() >= 2 * TOKEN_CHARS_MIN && run.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        let is_branded = run.len() >= TOKEN_CHARS_MIN && TOKEN_STARTS.iter().any(|start| run.starts_with(start));
        is_uuid || is_branded || run.split(['-', '_']).any(is_random)
    })
}

fn sounds_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    ["key", "token", "secret", "passw", "auth", "credential", "cookie"].iter().any(|word| name.contains(word))
        && !name.ends_with("_env")
}

/// Hides keys, headers, variables' values, plugin options and what a URL or a command line carries of them.
fn redact(key: &str, value: &mut Value, secret: bool) {
    let separators = if holds_commands(key) { IN_COMMANDS } else { &['='] };
    match value {
        _ if layer::holds_rules(key) => {}
        Value::String(_) | Value::Number(_) if secret => *value = REDACTED.into(),
        Value::String(text) => redact_line(text, separators),
        Value::Array(items) => {
            for item in items.iter_mut() {
                // The object in `[name, options]`.
                redact(key, item, secret || (key == "plugins" && item.is_object()));
            }
            let texts =
                items.iter_mut().filter_map(|item| if let Value::String(text) = item { Some(text) } else { None });
            redact_words(texts, separators);
        }
        Value::Object(map) => {
            for (name, item) in map {
                let holds_secrets = match item {
                    Value::Object(_) => ["headers", "env", "environment"].contains(&name.as_str()),
                    _ => item.is_string() && sounds_secret(name),
                };
                redact(&join(key, name), item, secret || holds_secrets);
            }
        }
        _ => {}
    }
}

/// Hides the secrets among a program's arguments, each of which may be a command line itself.
pub fn redact_arguments(arguments: &mut [String]) {
    for argument in arguments.iter_mut() {
        redact_line(argument, IN_COMMANDS);
    }
    redact_words(arguments.iter_mut(), IN_COMMANDS);
}

fn redact_line(line: &mut String, separators: &[char]) {
    let mut words: Vec<String> = line.split(' ').map(str::to_owned).collect();
    redact_words(words.iter_mut(), separators);
    *line = words.join(" ");
}

/// One of `separators` stands between a name and its value.
fn redact_words<'a>(words: impl Iterator<Item = &'a mut String>, separators: &[char]) {
    let mut announced = false;
    let mut previous = String::new();
    for word in words.filter(|word| !word.is_empty()) {
        let bare = word.trim_matches(['"', '\'']);
        let is_name = bare.ends_with(separators) && bare.ends_with(':');
        let is_flag = bare.starts_with('-') && !bare.contains(separators);
        let is_scheme = ["bearer", "basic", "token"].iter().any(|scheme| bare.eq_ignore_ascii_case(scheme));
        let announces =
            ((is_name || is_flag) && sounds_secret(bare)) || (announced && is_scheme) || bare.ends_with("Bearer");
        let is_login = ["-u", "--user"].contains(&previous.as_str()) && bare.contains(':');
        previous = bare.to_owned();
        let hides = |text: &str| separators == IN_COMMANDS && holds_a_token(text);
        let before_url = word.split("://").next().unwrap_or_default();
        let name_end = before_url.match_indices(separators).map(|(at, _)| at).find(|&at| sounds_secret(&word[..at]));
        if announced || is_login {
            *word = REDACTED.into();
        } else if let Some(at) = name_end.filter(|at| at + 1 < word.len()) {
            word.replace_range(at + 1.., REDACTED);
        } else if let Some((scheme, rest)) = word.split_once("://") {
            let (place, query) =
                rest.split_once('?').map_or((rest, String::new()), |(p, _)| (p, format!("?{REDACTED}")));
            let (host, path) = place.split_at(place.find('/').unwrap_or(place.len()));
            let host = host.rfind('@').map_or(host.to_owned(), |at| format!("{REDACTED}{}", &host[at..]));
            let path = if hides(path) { format!("/{REDACTED}") } else { path.to_owned() };
            *word = format!("{scheme}://{host}{path}{query}");
        } else if !word.contains(' ') && !word.starts_with(['/', '.', '~', '{']) && hides(word) {
            let value = word.find('=').filter(|&at| !hides(&word[..at])).map_or(0, |at| at + 1);
            word.replace_range(value.., REDACTED);
        }
        announced = announces;
    }
}

/// The first key whose value holds the mark of a hidden secret.
pub fn redacted_key(value: &Value) -> Option<String> {
    fn find(key: &str, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => text.contains(REDACTED).then(|| key.to_owned()),
            Value::Array(items) => items.iter().find_map(|item| find(key, item)),
            Value::Object(map) => map.iter().find_map(|(name, item)| find(&join(key, name), item)),
            _ => None,
        }
    }
    find("", value)
}
