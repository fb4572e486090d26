//! What a server offers: its tools and its instructions on how to use them, its prompts, and whether it has resources.

use std::collections::HashSet;

use rmcp::model::{ClientRequest, CustomRequest, Tool};
use rmcp::{Peer, RoleClient, ServiceError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Duration, timeout};

use super::prompts::PromptEntry;
use super::resources::LISTS;
use super::wire::ConnectionFault;

const PAGES_MAX: usize = 100;
/// How long a list that the server can do without may hold up its start.
const EXTRAS_WAIT: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolListing {
    pub instructions: Option<String>,
    pub tools: Vec<Tool>,
    pub prompts: Vec<PromptEntry>,
    pub has_resources: bool,
}

impl ToolListing {
    /// Keeps what is usable of a list that has a faulty entry, or whose pages never end.
    pub async fn fetch(peer: &Peer<RoleClient>, server: &str) -> Result<Self, ServiceError> {
        let info = peer.peer_info().ok_or(ServiceError::TransportClosed)?;
        let mut listing = Self { instructions: info.instructions.clone(), ..Self::default() };
        let tools = list(peer, "tools/list", "tools");
        let tools = match info.capabilities.tools {
            Some(_) => tools.await?,
            // Some servers forget to announce their tools.
            None => match timeout(EXTRAS_WAIT, tools).await {
                Ok(Ok(tools)) => tools,
                Ok(Err(error)) if ConnectionFault::of(&error).refusal.is_some() => return Err(error),
                _ => Vec::new(),
            },
        };
        let mut names = HashSet::new();
        for tool in tools {
            match parse_tool(tool) {
                Ok(tool) if names.insert(tool.name.clone()) => listing.tools.push(tool),
                Ok(_) => {}
                Err(error) => tracing::warn!("a tool of MCP server {server} is left out: {error}"),
            }
        }
        if info.capabilities.prompts.is_some() {
            match timeout(EXTRAS_WAIT, list(peer, "prompts/list", "prompts")).await {
                Ok(Ok(prompts)) => listing.prompts = prompts.iter().filter_map(PromptEntry::parse).collect(),
                _ => tracing::warn!("MCP server {server} did not list its prompts"),
            }
        }
        if info.capabilities.resources.is_some() {
            // One that is slow to list them has some.
            listing.has_resources = timeout(EXTRAS_WAIT, lists_a_resource(peer)).await.unwrap_or(true);
        }
        Ok(listing)
    }
}

/// Frameworks announce resources for servers that have none, and a tool to read them would cost tokens for nothing.
async fn lists_a_resource(peer: &Peer<RoleClient>) -> bool {
    for (method, key) in LISTS {
        let first = page(peer, method, None).await.unwrap_or_default();
        if !first[key][0].is_null() || next_cursor(&first).is_some() {
            return true;
        }
    }
    false
}

/// The entries under `key` of all pages.
async fn list(peer: &Peer<RoleClient>, method: &str, key: &str) -> Result<Vec<Value>, ServiceError> {
    let mut entries = Vec::new();
    let mut cursors = HashSet::new();
    let mut cursor: Option<String> = None;
    for _ in 0..PAGES_MAX {
        let mut page = match page(peer, method, cursor.as_deref()).await {
            Ok(page) => page,
            Err(ServiceError::McpError(error)) if cursor.is_some() => {
                tracing::warn!("an MCP server refused a later page of its {key}, with code {}", error.code.0);
                break;
            }
            Err(error) => return Err(error),
        };
        let Some(Value::Array(more)) = page.get_mut(key).map(Value::take) else {
            return Err(ServiceError::UnexpectedResponse);
        };
        entries.extend(more);
        match next_cursor(&page) {
            Some(next) if cursors.insert(next.to_owned()) => cursor = Some(next.to_owned()),
            _ => break,
        }
    }
    Ok(entries)
}

pub fn next_cursor(page: &Value) -> Option<&str> {
    page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty())
}

pub fn page_params(cursor: Option<&str>) -> Value {
    cursor.map_or(json!({}), |cursor| json!({ "cursor": cursor }))
}

/// As plain JSON, because rmcp's own types refuse a whole page over one entry.
async fn page(peer: &Peer<RoleClient>, method: &str, cursor: Option<&str>) -> Result<Value, ServiceError> {
    let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(page_params(cursor))));
    serde_json::to_value(peer.send_request(request).await?).map_err(|_| ServiceError::UnexpectedResponse)
}

/// Takes only the fields that are used, so that a slip in another costs nothing.
fn parse_tool(tool: Value) -> serde_json::Result<Tool> {
    serde_json::from_value(json!({
        "name": tool["name"],
        "description": tool["description"].as_str().or(tool["title"].as_str()),
        "inputSchema": tool["inputSchema"].as_object().cloned().unwrap_or_default(),
        "outputSchema": tool["outputSchema"].as_object(),
    }))
}
