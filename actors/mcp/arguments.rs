//! Catches guessed arguments. A model may call a tool whose schema it has not seen, and many servers ignore an
//! argument that they do not know.
//!
//! Only the top level is checked, and only for what the model can surely put right. A full validation would make a
//! tool with a faulty schema impossible to call.

use serde_json::Value;
use tidecode_core::tool::Spec;
use tidecode_exec::OutputLimits;

pub fn check(schema: &Value, arguments: &Value) -> Result<(), String> {
    let required = || schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let properties = &schema["properties"];
    let is_closed = properties.as_object().is_some_and(|properties| !properties.is_empty())
        && schema.get("additionalProperties").is_none_or(|others| others == false)
        && schema.get("patternProperties").is_none();
    for (name, value) in arguments.as_object().into_iter().flatten() {
        match properties.get(name) {
            None if is_closed && !required().any(|known| known == name) => return Err(format!("`{name}` is unknown")),
            // Models write null for an argument that they leave out.
            Some(property) if !value.is_null() && !has_type(value, &property["type"]) => {
                return Err(format!("`{name}` must be of type {}", property["type"]));
            }
            _ => {}
        }
    }
    required().find(|name| arguments.get(name).is_none()).map_or(Ok(()), |name| Err(format!("`{name}` is missing")))
}

fn has_type(value: &Value, wanted: &Value) -> bool {
    match wanted.as_str() {
        Some("string") => value.is_string(),
        Some("integer") => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        Some("number") => value.is_number(),
        Some("boolean") => value.is_boolean(),
        Some("array") => value.is_array(),
        Some("object") => value.is_object(),
        Some(_) => value.is_null(),
        None => wanted.as_array().is_none_or(|types| types.iter().any(|wanted| has_type(value, wanted))),
    }
}

pub fn with_schema(message: &str, spec: &Spec, limits: OutputLimits) -> String {
    format!("{message}\nThe schema of {}: {}", spec.name, limits.clip(&spec.parameters.to_string()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_is_surely_wrong_is_refused() {
        let properties = json!({ "id": { "type": "integer" }, "tag": { "type": ["string", "array"] }, "any": {} });
        let mut schema = json!({ "properties": properties, "required": ["id"] });
        for (arguments, expected) in [
            (json!({ "id": 1.0, "tag": [], "any": 2 }), None),
            (json!({ "id": 1, "tag": null }), None),
            (json!({}), Some("`id` is missing")),
            (json!({ "id": "1" }), Some("`id` must be of type \"integer\"")),
            (json!({ "id": 1, "tag": 2 }), Some("`tag` must be of type [\"string\",\"array\"]")),
            (json!({ "id": 1, "dry_run": true }), Some("`dry_run` is unknown")),
        ] {
            assert_eq!(check(&schema, &arguments).err().as_deref(), expected);
        }
        assert_eq!(check(&json!({ "properties": {} }), &json!({ "other": 1 })), Ok(()));
        assert_eq!(check(&json!({ "properties": properties, "required": ["other"] }), &json!({ "other": 1 })), Ok(()));
        schema["additionalProperties"] = json!({});
        assert_eq!(check(&schema, &json!({ "id": 1, "other": 1 })), Ok(()));
    }
}
