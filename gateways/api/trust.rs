//! Whether a project's config is trusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tidecode_core::permission::Mode;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TrustReport")]
pub struct Trust {
    pub trusted: bool,
    /// The project's files that count only with trust.
    pub files: Vec<String>,
    /// What the user should know of the config in force, such as unknown keys and ignored files.
    pub notices: Vec<String>,
    /// The one of them that asks for trust.
    pub trust_notice: Option<String>,
    /// Changes with what those files allow or launch.
    pub fingerprint: String,
    /// The mode in which a new session starts.
    #[serde(default)]
    pub permission_mode: Mode,
}
