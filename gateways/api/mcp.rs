//! MCP servers.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::key::KeyPlace;
use tidecode_core::tool::server::Health;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerList {
    pub servers: Vec<ServerRow>,
}

/// Holds the names of variables, and never their values.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ServerRow {
    pub name: String,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    pub env: Vec<String>,
    pub env_from: Vec<String>,
    /// Without its query, user and password.
    pub url: Option<String>,
    pub bearer_token_env: Option<String>,
    pub gateway_endpoint: Option<String>,
    pub request_timeout_ms: u64,
    pub enabled: bool,
    pub health: Health,
    pub tool_count: usize,
    pub diagnostic: Option<String>,
    /// The plugin that brings it. Such a server cannot be edited.
    pub plugin: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLoginSettings {
    /// The port on 127.0.0.1 that the browser must come back to. Without one, any will do.
    pub callback_port: Option<u16>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLoginRequest {
    pub redirect_uri: String,
    /// Besides those that the server asks for.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLoginStarted {
    /// The page where the user signs in.
    pub url: String,
    pub state: String,
}

/// The parameters that the browser came back with.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLoginCode {
    pub code: String,
    pub state: String,
    pub iss: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLoginFinished {
    pub stored: KeyPlace,
    pub server: ServerRow,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct McpLogout {
    pub was_signed_in: bool,
}
