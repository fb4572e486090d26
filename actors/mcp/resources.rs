//! The one tool that lists and reads a server's resources. A server without resources gets none.

use rmcp::model::Tool;
use serde_json::{Map, Value, json};
use tidecode_core::tool::{Outcome, add_note};
use tidecode_exec::OutputLimits;

use super::content::ContentParts;
use super::elicitation::Audience;
use super::listing::{next_cursor, page_params};
use super::request::ServerHandle;

/// The methods that list resources, each with the key of its entries.
pub const LISTS: [(&str, &str); 2] =
    [("resources/templates/list", "resourceTemplates"), ("resources/list", "resources")];
const PAGES_MAX: usize = 20;
const DESCRIPTION_CHARS_MAX: usize = 200;

/// Under a name that none of the server's `own` tools has.
pub fn definition(own: &[Tool]) -> Tool {
    let mut name = "read_resource".to_owned();
    while own.iter().any(|tool| tool.name == name) {
        name.push('_');
    }
    let properties = json!({ "uri": { "type": "string" }, "offset": { "type": "integer" } });
    let schema = Map::from_iter([("properties".to_owned(), properties)]);
    Tool::new(name, "Reads a resource of this server. Without uri, lists its resources and URI templates.", schema)
}

pub async fn call(
    server: &ServerHandle,
    arguments: Map<String, Value>,
    limits: OutputLimits,
    audience: &mut Audience,
) -> Result<Outcome, String> {
    if let Some(unknown) = arguments.keys().find(|name| !["uri", "offset"].contains(&name.as_str())) {
        return Err(format!("There is no argument `{unknown}`. The arguments are uri and offset."));
    }
    let arguments = Value::Object(arguments);
    let offset = match &arguments["offset"] {
        Value::Null => 0,
        offset => offset.as_u64().ok_or("offset must be a count of bytes.")? as usize,
    };
    let mut parts = ContentParts::default();
    let text = match arguments["uri"].as_str().filter(|uri| !uri.is_empty()) {
        Some(uri) => read(server, uri, &mut parts, audience).await?,
        None => list(server, audience).await?,
    };
    Ok(Outcome { images: parts.images, ..Outcome::completed(piece(&text, offset, limits)?) })
}

async fn read(
    server: &ServerHandle,
    uri: &str,
    parts: &mut ContentParts,
    audience: &mut Audience,
) -> Result<String, String> {
    let result = server.request("resources/read", json!({ "uri": uri }), audience).await?;
    let mut texts = Vec::new();
    for resource in result["contents"].as_array().into_iter().flatten() {
        let other = resource["uri"].as_str().filter(|own| *own != uri);
        texts.extend(other.map(|other| format!("[resource {other}]")));
        texts.push(parts.of_resource(resource));
    }
    Ok(texts.join("\n"))
}

/// Many servers have only one of the two lists.
async fn list(server: &ServerHandle, audience: &mut Audience) -> Result<String, String> {
    let mut lines = Vec::new();
    let mut failure = None;
    for (method, key) in LISTS {
        let mut cursor = None;
        for count in 1..=PAGES_MAX {
            let page = match server.request(method, page_params(cursor.as_deref()), audience).await {
                Ok(page) => page,
                Err(error) => {
                    lines.extend(cursor.map(|_| format!("[the rest is not listed: {error}]")));
                    failure = Some(error);
                    break;
                }
            };
            lines.extend(page[key].as_array().into_iter().flatten().filter_map(line));
            match next_cursor(&page).filter(|next| Some(*next) != cursor.as_deref()) {
                Some(_) if count == PAGES_MAX => lines.push(format!("[only the first {PAGES_MAX} pages are listed]")),
                Some(next) => cursor = Some(next.to_owned()),
                None => break,
            }
        }
    }
    failure.filter(|_| lines.is_empty()).map_or_else(|| Ok(lines.join("\n")), Err)
}

fn line(entry: &Value) -> Option<String> {
    let uri = entry["uri"].as_str().or(entry["uriTemplate"].as_str())?;
    let about = [&entry["name"], &entry["description"]].map(Value::as_str);
    let about = about.into_iter().flatten().filter(|text| !text.is_empty()).collect::<Vec<_>>().join(": ");
    let about: String = about.chars().take(DESCRIPTION_CHARS_MAX).collect();
    Some(format!("{uri} {about}").trim_end().replace('\n', " "))
}

/// As much of the text from `offset` as the limits allow, and how to go on.
fn piece(text: &str, offset: usize, limits: OutputLimits) -> Result<String, String> {
    if text.is_empty() {
        return Ok("[empty]".into());
    }
    if offset >= text.len() {
        return Err(format!("offset is past the end: there are {} bytes.", text.len()));
    }
    let start = text.floor_char_boundary(offset);
    let lines: usize = text[start..].split_inclusive('\n').take(limits.lines).map(str::len).sum();
    let end = text.floor_char_boundary(start + lines.min(limits.bytes));
    let mut output = text[start..end].to_owned();
    if end < text.len() {
        add_note(&mut output, format_args!("{} more bytes; go on with offset {end}", text.len() - end));
    }
    Ok(output)
}
