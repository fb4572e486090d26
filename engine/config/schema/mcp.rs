//! The `mcp` and `gateway` keys.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

/// An MCP server: a `command` to start, or a `url` to call.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct McpConfig {
    /// Other programs' name for the transport, which `command` or `url` already tells.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub command: Option<CommandLine>,
    pub args: Vec<String>,
    #[serde(alias = "environment")]
    pub env: BTreeMap<String, String>,
    /// Variables to forward from tidecode's environment.
    pub env_from: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub url: Option<String>,
    /// Stands for `url`: an endpoint of the `gateway`.
    pub gateway_endpoint: Option<String>,
    pub bearer_token_env: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub enabled: Option<bool>,
    /// For one request, in milliseconds.
    pub timeout: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
pub enum CommandLine {
    Text(String),
    Words(Vec<String>),
}

/// Where `--gateway-endpoint` MCP servers are found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GatewayConfig {
    pub url: String,
    pub token_env: Option<String>,
}
