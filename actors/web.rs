//! The web tools that a project's config asks for, and the search providers' keys.

use std::sync::Arc;

use tidecode_config::{Config, SearchProvider};
use tidecode_exec::OutputLimits;
use tidecode_tools::Tool;
use tidecode_tools::web::{WebFetch, WebSearch};

use crate::Providers;

/// The name of a search provider's key in the key store.
pub fn search_key_name(provider: SearchProvider) -> String {
    format!("web-search/{}", provider.name())
}

pub fn tools(providers: &Providers, config: &Config, limits: OutputLimits) -> Vec<Arc<dyn Tool>> {
    let mut tools: Vec<Arc<dyn Tool>> = vec![Arc::new(WebFetch::new(config.webfetch.private_hosts.clone(), limits))];
    if let Some(provider) = config.web_search.provider.0 {
        let key = providers.key_lookup(search_key_name(provider));
        tools.push(Arc::new(WebSearch::new(provider, config.web_search.clone(), key, limits)));
    }
    tools
}
