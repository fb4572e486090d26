//! The health of a tool server, such as an MCP server.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Initializing,
    Healthy,
    Reconnecting,
    /// It failed, and is tried again only when it is next needed.
    Degraded,
    Disabled,
}

impl Health {
    pub fn name(self) -> &'static str {
        match self {
            Self::Initializing => "initializing",
            Self::Healthy => "healthy",
            Self::Reconnecting => "reconnecting",
            Self::Degraded => "degraded",
            Self::Disabled => "disabled",
        }
    }
}
