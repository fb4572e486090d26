//! What a model server on the user's own machine says of its models, in routes of its own.

mod ollama;
mod on_demand;

use std::time::Duration;

use reqwest::Url;

use crate::Endpoint;
pub(crate) use ollama::list_ollama;
pub use ollama::{OllamaModel, describe_ollama};
pub use on_demand::load_on_demand;

/// The context that tidecode asks for where it has the choice. More would not fit beside the weights on many machines.
pub const AGENT_CONTEXT: u64 = 32_768;
/// With less, the prompt and a few files fill the context, and most steps need a summary.
pub const WORKABLE_CONTEXT: u64 = 16_000;
pub const LOAD_TIMEOUT: Duration = Duration::from_secs(600);

impl Endpoint {
    /// A server's own routes lie beside `/v1`, not under it.
    pub(crate) fn beside(&self, path: &str) -> Url {
        let base = self.base.path().trim_end_matches('/');
        let own_prefix = path.starts_with("api/").then(|| base.strip_suffix("/api")).flatten();
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", base.strip_suffix("/v1").or(own_prefix).unwrap_or(base)));
        url
    }
}
