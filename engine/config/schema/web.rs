//! Config of the tools that reach the web.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct WebFetchConfig {
    /// Each is a `HOST` or `HOST:PORT` that may be fetched although it is not public.
    pub private_hosts: Vec<String>,
}

/// Each provider has an address key of its own, so that choosing another never sends a key to the wrong place.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct WebSearchConfig {
    pub provider: SearchChoice,
    pub max_results: usize,
    pub timeout_ms: u64,
    pub exa_base_url: String,
    pub tavily_base_url: String,
    pub brave_base_url: String,
    pub searxng_base_url: Option<String>,
}

impl Default for WebSearchConfig {
    fn default() -> Self {
        Self {
            provider: SearchChoice(None),
            max_results: 5,
            timeout_ms: 20_000,
            exa_base_url: "https://api.exa.ai".into(),
            tavily_base_url: "https://api.tavily.com".into(),
            brave_base_url: "https://api.search.brave.com".into(),
            searxng_base_url: None,
        }
    }
}

impl WebSearchConfig {
    pub fn base_url(&self, provider: SearchProvider) -> Option<&str> {
        match provider {
            SearchProvider::Exa => Some(&self.exa_base_url),
            SearchProvider::Tavily => Some(&self.tavily_base_url),
            SearchProvider::Brave => Some(&self.brave_base_url),
            SearchProvider::Searxng => self.searxng_base_url.as_deref(),
        }
    }
}

/// A provider, or `off`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct SearchChoice(pub Option<SearchProvider>);

impl TryFrom<String> for SearchChoice {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match SearchProvider::ALL.into_iter().find(|provider| provider.name().eq_ignore_ascii_case(&name)) {
            None if !name.eq_ignore_ascii_case("off") => {
                Err(format!("{name:?} is not a search provider; use exa, tavily, brave, searxng or off"))
            }
            provider => Ok(Self(provider)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SearchProvider {
    Exa,
    Tavily,
    Brave,
    Searxng,
}

impl SearchProvider {
    pub const ALL: [Self; 4] = [Self::Exa, Self::Tavily, Self::Brave, Self::Searxng];

    pub fn name(self) -> &'static str {
        match self {
            Self::Exa => "exa",
            Self::Tavily => "tavily",
            Self::Brave => "brave",
            Self::Searxng => "searxng",
        }
    }

    pub fn needs_key(self) -> bool {
        self != Self::Searxng
    }
}
