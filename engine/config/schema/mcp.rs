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
    pub oauth: Option<McpOAuthSetting>,
    pub enabled: Option<bool>,
    /// Its tools are declared whatever `mcp_tool_budget` is.
    #[serde(alias = "alwaysLoad")]
    pub always_load: bool,
    /// For one request, in milliseconds.
    pub timeout: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected false, or an object with keys such as client_id and callback_port")]
pub enum McpOAuthSetting {
    Enabled(bool),
    Client(McpOAuthConfig),
}

/// For a server whose sign-in needs more than it announces. The aliases are other programs' spellings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct McpOAuthConfig {
    #[serde(alias = "clientId")]
    pub client_id: Option<String>,
    #[serde(alias = "clientSecret")]
    pub client_secret: Option<String>,
    /// The address of a client ID metadata document.
    pub client_metadata_url: Option<String>,
    pub scope: Option<String>,
    #[serde(alias = "callbackPort")]
    pub callback_port: Option<u16>,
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
