//! The tools of MCP servers and plugins, with names and schemas that providers accept.
//!
//! A provider refuses the whole request over one schema. Every change here keeps or widens what a schema allows, and
//! the tool still checks what it is given.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::{Spec, hash};
use crate::permission::Permission;

type Schema = Map<String, Value>;

/// The longest name of a tool or an argument that every provider accepts.
const NAME_BYTES_MAX: usize = 64;
const TYPES: [&str; 7] = ["object", "array", "string", "integer", "number", "boolean", "null"];
const ONE_SCHEMA: [&str; 8] =
    ["items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else"];
const LISTED_SCHEMAS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];

/// `KIND__OWNER__TOOL`. Where that is not valid, or could be another pair's name, a hash of the pair ends it.
pub fn foreign_name([kind, owner, tool]: [&str; 3]) -> String {
    let name = format!("{kind}__{owner}__{tool}");
    let is_ambiguous = owner.contains("__") || owner.ends_with('_');
    if is_valid_name(&name) && !is_ambiguous { name } else { made_valid(&name, &format!("{owner}\0{tool}")) }
}

impl Spec {
    /// A tool of an MCP server or a plugin, which is its owner.
    pub fn foreign(permission: Permission, [owner, tool]: [&str; 2], description: String, mut schema: Schema) -> Self {
        let name = foreign_name([permission.name(), owner, tool]);
        let whole = Value::Object(schema.clone());
        if let Some(Value::Object(named)) = schema.shift_remove("$ref").and_then(|name| resolve(&whole, &name)) {
            schema.extend(named.clone());
        }
        mend(&mut schema, &whole);
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert(json!({}));
        flatten(&mut schema);
        let renamed = rename_arguments(&mut schema);
        Self {
            name,
            aliases: &[],
            description,
            permission,
            label: None,
            parameters: schema.into(),
            accepts: None,
            renamed,
        }
    }

    /// The arguments under the names that the tool's owner gave them.
    pub fn original_arguments(&self, arguments: &Value) -> Result<Map<String, Value>, String> {
        let original =
            |name: &String| self.renamed.iter().find(|(_, new)| new == name).map_or(name, |pair| &pair.0).clone();
        let arguments = arguments.as_object().ok_or("The arguments must be a JSON object.")?;
        Ok(arguments.iter().map(|(name, value)| (original(name), value.clone())).collect())
    }
}

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Whether every provider accepts this name for a tool or an argument.
pub fn is_valid_name(name: &str) -> bool {
    (1..=NAME_BYTES_MAX).contains(&name.len()) && name.chars().all(is_allowed)
}

fn made_valid(name: &str, identity: &str) -> String {
    let mut name = name.replace(|c| !is_allowed(c), "_");
    name.truncate(NAME_BYTES_MAX - 9);
    format!("{name}_{}", &hash(identity.as_bytes())[..8])
}

fn resolve<'a>(whole: &'a Value, reference: &Value) -> Option<&'a Value> {
    whole.pointer(reference.as_str()?.strip_prefix('#')?)
}

/// Brings a schema, and those inside it, to draft 2020-12.
fn mend(schema: &mut Schema, whole: &Value) {
    schema.retain(|keyword, value| match &**keyword {
        "default" | "const" => true,
        "$schema" => false,
        "$ref" => resolve(whole, value).is_some(),
        // OpenAI's regular expressions have no Unicode properties.
        "pattern" => value.as_str().is_some_and(|pattern| !pattern.contains("\\p{") && !pattern.contains("\\P{")),
        "enum" | "examples" => value.as_array().is_some_and(|values| !values.is_empty()),
        keyword if LISTED_SCHEMAS.contains(&keyword) => value.as_array().is_some_and(|list| !list.is_empty()),
        keyword if NAMED_SCHEMAS.contains(&keyword) => value.is_object(),
        _ => !value.is_null(),
    });
    mend_type(schema);
    mend_required(schema);
    // In draft 4 these are flags on the bound.
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if schema.get(flag).is_some_and(Value::is_boolean)
            && schema.shift_remove(flag) == Some(Value::Bool(true))
            && let Some(number) = schema.shift_remove(bound)
        {
            schema.insert(flag.into(), number);
        }
    }
    for (keyword, value) in schema {
        let inner: Vec<&mut Value> = match value {
            Value::Array(list) if LISTED_SCHEMAS.contains(&&**keyword) => list.iter_mut().collect(),
            _ if NAMED_SCHEMAS.contains(&&**keyword) => {
                value.as_object_mut().into_iter().flat_map(Map::values_mut).collect()
            }
            _ if ONE_SCHEMA.contains(&&**keyword) => vec![value],
            _ => continue,
        };
        for inner in inner {
            match inner {
                Value::Object(_) | Value::Bool(false) => {}
                Value::String(name) => *inner = json!({ "type": name }),
                _ => *inner = json!({}),
            }
            if let Value::Object(inner) = inner {
                mend(inner, whole);
            }
        }
    }
}

fn mend_type(schema: &mut Schema) {
    let names = match schema.get_mut("type") {
        Some(Value::Array(names)) => &mut names[..],
        Some(name) => std::slice::from_mut(name),
        None => &mut [],
    };
    let mut are_known = !names.is_empty();
    for name in &mut *names {
        match TYPES.iter().find(|known| name.as_str().is_some_and(|name| name.eq_ignore_ascii_case(known))) {
            Some(&known) => *name = known.into(),
            None => are_known = false,
        }
    }
    let is_array = names.iter().any(|name| name == "array");
    if !are_known {
        schema.shift_remove("type");
    }
    // Before draft 2020-12, a list of items was a tuple.
    if let Some(items) = schema.get_mut("items").filter(|items| items.is_array()) {
        let tuple = std::mem::replace(items, json!({}));
        if tuple != json!([]) {
            schema.insert("prefixItems".into(), tuple);
        }
    }
    if is_array {
        schema.entry("items").or_insert(json!({}));
    }
}

/// In draft 3, `required` is a flag on the property.
fn mend_required(schema: &mut Schema) {
    let mut names = schema.get("required").and_then(Value::as_array).cloned().unwrap_or_default();
    for (name, property) in schema.get("properties").and_then(Value::as_object).into_iter().flatten() {
        if property["required"] == true {
            names.push(name.as_str().into());
        }
    }
    let mut distinct = HashSet::new();
    names.retain(|name| name.as_str().is_some_and(|name| distinct.insert(name.to_owned())));
    if names.is_empty() {
        schema.shift_remove("required");
    } else {
        schema.insert("required".into(), names.into());
    }
}

/// Anthropic and OpenAI refuse `anyOf` and the like at the top, so each branch's properties become the schema's own.
fn flatten(schema: &mut Schema) {
    for keyword in ["allOf", "anyOf", "oneOf", "not", "enum"] {
        let Some(Value::Array(branches)) = schema.shift_remove(keyword) else { continue };
        let whole = Value::Object(schema.clone());
        let Some(Value::Object(own)) = schema.get_mut("properties") else { continue };
        for branch in &branches {
            let branch = resolve(&whole, &branch["$ref"]).unwrap_or(branch);
            for (name, property) in branch["properties"].as_object().into_iter().flatten() {
                let known = own.entry(name).or_insert_with(|| property.clone());
                if known != property && whole["properties"].get(name).is_none() {
                    add_alternative(known, property);
                }
            }
        }
    }
}

/// Keeps the alternatives in one list: an `anyOf` for each would nest deeper than parsers allow.
fn add_alternative(schema: &mut Value, alternative: &Value) {
    let has_one_keyword = schema.as_object().is_some_and(|keywords| keywords.len() == 1);
    if has_one_keyword && let Some(Value::Array(alternatives)) = schema.get_mut("anyOf") {
        if !alternatives.contains(alternative) {
            alternatives.push(alternative.clone());
        }
        return;
    }
    *schema = json!({ "anyOf": [schema.take(), alternative] });
}

/// Anthropic refuses an argument named like `$filter` or `ids[]`. Returns each such name with its new one.
fn rename_arguments(schema: &mut Schema) -> Vec<(String, String)> {
    let names = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    let refused = names.filter(|name| !is_valid_name(&name.replace('.', "_")));
    let renamed: Vec<_> = refused.map(|name| (name.clone(), made_valid(name, name))).collect();
    for (old, new) in &renamed {
        if let Some(Value::Object(properties)) = schema.get_mut("properties")
            && let Some(property) = properties.shift_remove(old)
        {
            properties.insert(new.clone(), property);
        }
        for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if name == old {
                *name = new.as_str().into();
            }
        }
    }
    renamed
}
