//! What a live test of a provider found.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Usage;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ProviderTestReport {
    /// `provider/model`
    pub model: String,
    pub checks: Vec<ProviderCheck>,
    pub requests: usize,
    pub usage: Usage,
    /// In US dollars. Null if the model has no known price.
    pub cost: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProviderCheck {
    pub name: ProviderCheckName,
    pub result: ProviderCheckResult,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProviderCheckName {
    ToolCall,
    ToolResult,
    SecondPrompt,
    Reasoning,
    Cache,
    Image,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ProviderCheckResult {
    Passed,
    Failed,
    /// Nothing went wrong, but the model or its provider did not show this.
    NotSeen,
    /// An earlier failure left nothing to check.
    Skipped,
}
