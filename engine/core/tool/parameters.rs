//! The arguments that a tool takes: its schema, and the other spellings that it accepts.
//!
//! Models are trained on other agents' tools, and write those agents' arguments. Each is either understood or named
//! in an error, since a call that runs without one gives a false answer.

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// What a tool accepts, derived from its argument type.
///
/// A field's doc comment goes to the model, and so does a limit from `#[schemars(length(max = …))]` or `range(max = …)`,
/// which the tool itself must check. These keys of `#[schemars(extend(…))]` say more:
///
/// | On | Key | Meaning |
/// |-|-|-|
/// | a field | `"aliases" = […]` | Other names with the same meaning and unit. `camelCase` needs none. |
/// | a field | `"unlisted" = true` | It works, but is not in the model's schema, and so costs no tokens. |
/// | a string | `"enum" = […]` | Its only values. |
/// | a string | `"command_line" = true` | A list of words is taken too. |
/// | the type | `"remarks" = […]` | Arguments that only describe the call to people, and are ignored. |
#[derive(Clone, Debug, PartialEq)]
pub struct Parameters(Arc<[Parameter]>);

#[derive(Clone, Debug, PartialEq)]
struct Parameter {
    name: String,
    kind: ParameterKind,
    visibility: Visibility,
    aliases: Vec<String>,
    /// Those of [`ANNOTATIONS`] that it has.
    annotations: Map<String, Value>,
}

/// The keywords that pass from a field's schema to the model's.
const ANNOTATIONS: [&str; 4] = ["description", "maximum", "maxItems", "maxLength"];

#[derive(Clone, Debug, PartialEq)]
enum ParameterKind {
    Text,
    CommandLine,
    /// Zero or more.
    Integer,
    Flag,
    Texts,
    Choice(Vec<String>),
    Objects(Parameters),
    /// Any other schema. The argument type alone checks it.
    Other(Value),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Visibility {
    Required,
    Optional,
    Unlisted,
    Remark,
}

impl Parameters {
    /// `T` is a struct with named fields.
    pub fn of<T: JsonSchema + 'static>() -> Self {
        static CACHE: Mutex<BTreeMap<TypeId, Parameters>> = Mutex::new(BTreeMap::new());
        let derive = || {
            let generator =
                SchemaSettings::default().with(|settings| settings.inline_subschemas = true).into_generator();
            Self::from_schema(generator.into_root_schema_for::<T>().as_value())
        };
        CACHE.lock().unwrap_or_else(PoisonError::into_inner).entry(TypeId::of::<T>()).or_insert_with(derive).clone()
    }

    fn from_schema(object: &Value) -> Self {
        let required = strings(&object["required"]);
        let fields = object["properties"].as_object().into_iter().flatten().map(|(name, schema)| Parameter {
            name: name.clone(),
            kind: ParameterKind::of(schema),
            visibility: match (schema["unlisted"] == true, required.contains(name)) {
                (true, _) => Visibility::Unlisted,
                (false, true) => Visibility::Required,
                (false, false) => Visibility::Optional,
            },
            aliases: strings(&schema["aliases"]),
            annotations: ANNOTATIONS.iter().filter_map(|&key| Some((key.into(), schema.get(key)?.clone()))).collect(),
        });
        let remark = |name| Parameter {
            name,
            kind: ParameterKind::Text,
            visibility: Visibility::Remark,
            aliases: Vec::new(),
            annotations: Map::new(),
        };
        Self(fields.chain(strings(&object["remarks"]).into_iter().map(remark)).collect())
    }

    /// The same, with one more that the model is not told of.
    pub fn unlisting(&self, name: &str) -> Self {
        let mut parameters = self.0.to_vec();
        if let Some(parameter) = parameters.iter_mut().find(|parameter| parameter.name == name) {
            parameter.visibility = Visibility::Unlisted;
        }
        Self(parameters.into())
    }

    /// The JSON Schema that the model is given.
    pub fn schema(&self) -> Value {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for Parameter { name, kind, visibility, annotations, .. } in &*self.0 {
            if matches!(visibility, Visibility::Required | Visibility::Optional) {
                let mut schema = kind.schema();
                for (key, value) in annotations {
                    schema[key] = value.clone();
                }
                properties.insert(name.clone(), schema);
            }
            if *visibility == Visibility::Required {
                required.push(name);
            }
        }
        let mut schema = json!({ "type": "object", "properties": properties });
        if !required.is_empty() {
            schema["required"] = json!(required);
        }
        schema
    }
}

fn strings(list: &Value) -> Vec<String> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str).map(str::to_owned).collect()
}

impl Parameter {
    fn is_named(&self, key: &str) -> bool {
        fn letters(name: &str) -> impl Iterator<Item = u8> {
            name.bytes().filter(|&byte| byte != b'_').map(|byte| byte.to_ascii_lowercase())
        }
        // In an option such as `-C`, letter case is the meaning.
        let is_same = |name: &String| if key.starts_with('-') { name == key } else { letters(name).eq(letters(key)) };
        is_same(&self.name) || self.aliases.iter().any(is_same)
    }
}

/// A tool's typed arguments, or an error for the model.
pub fn parse_arguments<T: DeserializeOwned + JsonSchema + 'static>(arguments: Value) -> Result<T, String> {
    let parameters = Parameters::of::<T>();
    let mut arguments = canonical(&parameters, arguments).map_err(invalid)?;
    remove_remarks(&parameters, &mut arguments);
    serde_json::from_value(arguments).map_err(invalid)
}

pub fn invalid(cause: impl std::fmt::Display) -> String {
    format!("Invalid arguments: {cause}.")
}

/// The one value of a setting that two arguments can give.
pub fn agreed<T: PartialEq>(names: [&str; 2], first: Option<T>, second: Option<T>) -> Result<Option<T>, String> {
    match (first, second) {
        (Some(first), Some(second)) if first != second => Err(invalid(disagreement(names))),
        (first, second) => Ok(first.or(second)),
    }
}

fn disagreement([first, second]: [&str; 2]) -> String {
    format!("`{first}` and `{second}` disagree; give only one")
}

/// The arguments under their own names and in their own types, without nulls.
pub(super) fn canonical(Parameters(parameters): &Parameters, arguments: Value) -> Result<Value, String> {
    let Value::Object(given) = arguments else { return Err("expected a JSON object".into()) };
    let mut found: Vec<(&str, String, Value)> = Vec::new();
    for (key, value) in given {
        let Some(parameter) = parameters.iter().find(|parameter| parameter.is_named(&key)) else {
            let known: Vec<&str> = parameters.iter().map(|parameter| &*parameter.name).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(format!("`{key}` is unknown, so nothing was done. Known arguments: {known}"));
        };
        if value.is_null() {
            continue;
        }
        let value = match parameter.visibility {
            Visibility::Remark => value,
            _ => parameter.kind.convert(value).map_err(|cause| format!("`{key}` {cause}"))?,
        };
        match found.iter().find(|(name, ..)| *name == parameter.name) {
            Some((_, earlier, known)) if *known != value => return Err(disagreement([earlier, &key])),
            Some(_) => {}
            None => found.push((&parameter.name, key, value)),
        }
    }
    Ok(found.into_iter().map(|(name, _, value)| (name, value)).collect())
}

fn remove_remarks(Parameters(parameters): &Parameters, arguments: &mut Value) {
    let Value::Object(fields) = arguments else { return };
    for parameter in &**parameters {
        if parameter.visibility == Visibility::Remark {
            fields.shift_remove(&parameter.name);
        } else if let (ParameterKind::Objects(inner), Some(Value::Array(items))) =
            (&parameter.kind, fields.get_mut(&parameter.name))
        {
            for item in items {
                remove_remarks(inner, item);
            }
        }
    }
}

impl ParameterKind {
    fn of(schema: &Value) -> Self {
        // An `Option` has a list of its own type and null.
        fn type_of(schema: &Value) -> Option<&str> {
            schema["type"].as_str().or(schema["type"][0].as_str())
        }
        match (type_of(schema), type_of(&schema["items"])) {
            (Some("string"), _) if schema["command_line"] == true => Self::CommandLine,
            (Some("string"), _) if schema["enum"].is_array() => Self::Choice(strings(&schema["enum"])),
            (Some("string"), _) => Self::Text,
            (Some("integer"), _) if schema["minimum"] == 0 => Self::Integer,
            (Some("boolean"), _) => Self::Flag,
            (Some("array"), Some("string")) if schema["items"]["enum"].is_null() => Self::Texts,
            (Some("array"), Some("object")) if schema["items"]["properties"].is_object() => {
                Self::Objects(Parameters::from_schema(&schema["items"]))
            }
            _ => Self::Other(if schema.is_object() { schema.clone() } else { json!({}) }),
        }
    }

    fn schema(&self) -> Value {
        match self {
            Self::Text | Self::CommandLine => json!({ "type": "string" }),
            Self::Integer => json!({ "type": "integer" }),
            Self::Flag => json!({ "type": "boolean" }),
            Self::Texts => json!({ "type": "array", "items": { "type": "string" } }),
            Self::Choice(values) => json!({ "type": "string", "enum": values }),
            Self::Objects(parameters) => json!({ "type": "array", "items": parameters.schema() }),
            Self::Other(schema) => schema.clone(),
        }
    }

    /// The caller puts the argument's name before an error.
    fn convert(&self, value: Value) -> Result<Value, String> {
        // Small models put numbers, flags and lists in quotes.
        let value = match (self, value) {
            (Self::Integer | Self::Flag | Self::Texts | Self::Objects(_), Value::String(text)) => {
                text.parse().unwrap_or(Value::String(text))
            }
            (_, value) => value,
        };
        match (self, value) {
            (Self::Text | Self::CommandLine, text @ Value::String(_)) => Ok(text),
            (Self::CommandLine, Value::Array(words)) if words.iter().all(Value::is_string) => {
                let line = shlex::try_join(words.iter().filter_map(Value::as_str));
                line.map(Value::String).map_err(|error| format!("is no command: {error}"))
            }
            (Self::Text | Self::CommandLine, _) => Err("must be a string".into()),
            (Self::Integer, value) if value.is_u64() => Ok(value),
            (Self::Integer, value) => {
                let whole = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
                whole.map(|number| (number as u64).into()).ok_or("must be a whole number, 0 or more".into())
            }
            (Self::Flag, flag @ Value::Bool(_)) => Ok(flag),
            (Self::Flag, _) => Err("must be true or false".into()),
            (Self::Texts, Value::Array(items)) if items.iter().all(Value::is_string) => Ok(items.into()),
            (Self::Texts, _) => Err("must be a list of strings".into()),
            (Self::Choice(values), Value::String(text)) if values.contains(&text) => Ok(text.into()),
            (Self::Choice(values), _) => Err(format!("must be one of {}", values.join(", "))),
            (Self::Objects(parameters), Value::Array(items)) => {
                let item =
                    |(number, item)| canonical(parameters, item).map_err(|cause| format!("item {number}: {cause}"));
                (1..).zip(items).map(item).collect()
            }
            (Self::Objects(_), only @ Value::Object(_)) => self.convert(json!([only])),
            (Self::Objects(_), _) => Err("must be a list of objects".into()),
            (Self::Other(_), value) => Ok(value),
        }
    }
}
