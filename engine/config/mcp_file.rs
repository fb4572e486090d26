//! An MCP server's definition as `mcp-server add` sends it and as the file in `MCP_CONFIG` holds it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_sys::SetupError;

use crate::{Document, McpConfig, read_text};

const NAME_BYTES_MAX: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct McpDefinition {
    pub name: String,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub cwd: Option<PathBuf>,
    /// Names of variables to set. One that `env_values` lacks is forwarded.
    pub env: Vec<String>,
    pub env_values: BTreeMap<String, String>,
    /// Names of variables to forward from tidecode's environment.
    pub env_from: Vec<String>,
    pub url: Option<String>,
    pub bearer_token_env: Option<String>,
    pub gateway_endpoint: Option<String>,
    pub request_timeout_ms: Option<u64>,
    pub enabled: Option<bool>,
}

impl McpDefinition {
    /// The value of its config key, `mcp.NAME`.
    pub fn to_config(&self) -> Result<(McpConfig, Value), String> {
        self.check()?;
        let unvalued = self.env.iter().filter(|name| !self.env_values.contains_key(*name));
        let mut value = json!({
            "command": self.command.as_ref().map(|program| [std::slice::from_ref(program), &self.args].concat()),
            "cwd": self.cwd.as_deref().map(Path::to_string_lossy),
            "env": self.env_values,
            "env_from": self.env_from.iter().chain(unvalued).collect::<Vec<_>>(),
            "url": self.url,
            "bearer_token_env": self.bearer_token_env,
            "gateway_endpoint": self.gateway_endpoint,
            "timeout": self.request_timeout_ms,
            "enabled": self.enabled,
        });
        if let Value::Object(fields) = &mut value {
            fields.retain(|_, value| ![Value::Null, json!([]), json!({})].contains(value));
        }
        Ok((McpConfig::deserialize(&value).map_err(|error| error.to_string())?, value))
    }

    fn check(&self) -> Result<(), String> {
        let is_word = |text: &str, also: &str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || also.contains(c))
        };
        let transports = [&self.command, &self.url, &self.gateway_endpoint].into_iter().flatten().count();
        let mut variables = self.env.iter().chain(self.env_values.keys()).chain(&self.env_from);
        let has_process = !self.args.is_empty() || self.cwd.is_some() || variables.clone().next().is_some();
        Err(if !is_word(&self.name, "_-") || self.name.len() > NAME_BYTES_MAX {
            format!("a server's name has 1 to {NAME_BYTES_MAX} letters, digits, `_` and `-`")
        } else if transports != 1 {
            "give exactly one of command, url and gateway_endpoint".into()
        } else if self.gateway_endpoint.as_deref().is_some_and(|slug| !is_word(slug, "_-")) {
            "a gateway endpoint has only letters, digits, `_` and `-`".into()
        } else if !variables.all(|name| is_word(name, "_")) || !self.bearer_token_env.iter().all(|n| is_word(n, "_")) {
            "give the name of a variable, not its value".into()
        } else if self.command.is_none() && has_process {
            "args, cwd and variables are only for a command".into()
        } else if self.command.is_some() && self.bearer_token_env.is_some() {
            "bearer_token_env is not for a command; use env_from".into()
        } else if self.request_timeout_ms == Some(0) {
            "the timeout must be at least 1 ms".into()
        } else {
            return Ok(());
        })
    }
}

/// The servers of the file that `MCP_CONFIG` names. Blocks.
pub fn read_mcp_file(path: &Path) -> Result<BTreeMap<String, McpConfig>, SetupError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct McpFile {
        servers: Vec<McpDefinition>,
    }
    let text = read_text(path).map_err(|error| SetupError::file(path, error))?;
    let (McpFile { servers: definitions }, _) = Document::jsonc(path.display(), &text)?.read()?;
    let mut servers = BTreeMap::new();
    for definition in definitions {
        let failed = |cause: &str| SetupError::file(path, format!("server {:?}: {cause}", definition.name));
        let (config, _) = definition.to_config().map_err(|cause| failed(&cause))?;
        if servers.insert(definition.name.clone(), config).is_some() {
            return Err(failed("the name is used twice"));
        }
    }
    Ok(servers)
}
