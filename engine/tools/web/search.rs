//! The `websearch` tool, and each search provider's request and reply.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode, Url};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_config::{SearchProvider, WebSearchConfig};
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::tool::{Class, Label, Outcome, Parameters, Spec, ToolKind, parse_arguments};
use tidecode_exec::OutputLimits;
use tidecode_provider::{KeyLookup, root_cause};

use super::{blocking, body, client};
use crate::{Context, Job, Prepared, Tool};

const RESULTS_MAX: usize = 10;
const SNIPPET_CHARS_MAX: usize = 1500;

pub struct WebSearch {
    spec: Spec,
    searcher: Arc<Searcher>,
}

struct Searcher {
    provider: SearchProvider,
    config: WebSearchConfig,
    key: KeyLookup,
    limits: OutputLimits,
}

const LABEL: Label =
    Label::new(ToolKind::WebSearch, "Search the web for", ["Search the web for", "Searched the web for"], "query");

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    query: String,
    #[serde(default)]
    #[schemars(extend("aliases" = ["allowed_domains"]))]
    domains: Vec<String>,
    #[serde(default)]
    #[schemars(extend("unlisted" = true))]
    blocked_domains: Vec<String>,
    #[schemars(extend("unlisted" = true, "aliases" = ["num_results", "count", "limit"]))]
    max_results: Option<usize>,
}

impl WebSearch {
    pub fn new(provider: SearchProvider, config: WebSearchConfig, key: KeyLookup, limits: OutputLimits) -> Self {
        let description = "Search the web. domains keeps the results to those sites.";
        let spec = Spec::new("websearch", description, Parameters::of::<Arguments>(), Permission::WebSearch, LABEL);
        Self { spec, searcher: Arc::new(Searcher { provider, config, key, limits }) }
    }
}

impl Tool for WebSearch {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::ReadOnly
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let mut wanted: Arguments = parse_arguments(arguments.clone())?;
        let query = wanted.query.clone();
        if query.trim().is_empty() {
            return Err("The query is empty.".into());
        }
        for domain in wanted.domains.iter_mut().chain(&mut wanted.blocked_domains) {
            *domain = host(domain)?;
        }
        let intent = Intent::of_use("websearch", Permission::WebSearch, query.clone(), arguments);
        let searcher = Arc::clone(&self.searcher);
        let job = Job::until_cancelled(query, async move {
            let ms = searcher.config.timeout_ms;
            let found = tokio::time::timeout(Duration::from_millis(ms), searcher.search(&wanted)).await;
            let found = found.unwrap_or_else(|_| Err(format!("no answer within {ms} ms")));
            found.map_err(|cause| format!("The search with {} failed: {cause}", searcher.provider.name()))
        });
        Ok(Prepared { intent, job })
    }
}

/// The host of a domain or a URL.
fn host(text: &str) -> Result<String, String> {
    let url = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("https://{text}")) };
    let host = url.ok().and_then(|url| Some(url.host_str()?.trim_start_matches("*.").to_owned()));
    host.ok_or_else(|| format!("{text:?} is not a domain."))
}

/// Brave nests its results under `web`, and leaves that out when there are none.
#[derive(Deserialize)]
struct SearchResponse {
    results: Option<Vec<WebHit>>,
    web: Option<Box<SearchResponse>>,
}

#[derive(Deserialize)]
struct WebHit {
    url: Option<String>,
    title: Option<String>,
    text: Option<String>,
    content: Option<String>,
    description: Option<String>,
}

impl Searcher {
    async fn search(&self, wanted: &Arguments) -> Result<Outcome, String> {
        let name = self.provider.name();
        let set_key = format!("The user can run `tidecode settings web-search set-key {name}`.");
        let base =
            self.config.base_url(self.provider).ok_or("the config key web_search.searxng_base_url is not set.")?;
        let base = Url::parse(base).map_err(|error| format!("web_search.{name}_base_url is not a URL: {error}"))?;
        let builder = client(&base);
        let lookup = Arc::clone(&self.key);
        let needs_key = self.provider.needs_key();
        let (client, key) = blocking(move || {
            let client = builder.build().map_err(root_cause)?;
            let key = if needs_key { lookup()? } else { Some(SecretString::default()) };
            Ok((client, key))
        })
        .await?;
        let key = key.ok_or_else(|| format!("there is no key. {set_key}"))?;
        let request = self.request(&client, base.as_str().trim_end_matches('/'), key.expose_secret(), wanted);
        let response = request.send().await.map_err(root_cause)?;
        // The body of a refusal is left out, as it may repeat the key.
        match response.status() {
            status if status.is_success() => {}
            StatusCode::FORBIDDEN if !needs_key => {
                return Err("HTTP 403. Its settings.yml must list `json` under search.formats.".into());
            }
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) if needs_key => {
                return Err(format!("HTTP {status}. {set_key}"));
            }
            status => return Err(format!("HTTP {status}.")),
        }
        let reply = serde_json::from_slice(&body(response).await?);
        let reply: SearchResponse = reply.map_err(|error| format!("its answer is not the expected JSON: {error}"))?;
        let hits = reply.web.map_or(reply.results, |web| web.results).unwrap_or_default();
        let hits: Vec<_> = hits.into_iter().filter_map(|hit| hit.show(wanted)).take(self.count(wanted)).collect();
        Ok(self.limits.outcome(if hits.is_empty() { "[no results]".into() } else { hits.join("\n\n") }))
    }

    fn count(&self, wanted: &Arguments) -> usize {
        wanted.max_results.unwrap_or(self.config.max_results).clamp(1, RESULTS_MAX)
    }

    fn request(&self, client: &Client, base: &str, key: &str, wanted: &Arguments) -> RequestBuilder {
        let Arguments { query, domains, .. } = wanted;
        let post = |mut body: Value, domains_field: &str| {
            if !domains.is_empty() {
                body[domains_field] = domains.clone().into();
            }
            client.post(format!("{base}/search")).json(&body)
        };
        let sites: Vec<_> = domains.iter().map(|domain| format!(" site:{domain}")).collect();
        let q = format!("{query}{}", sites.join(" OR"));
        let count = self.count(wanted);
        match self.provider {
            SearchProvider::Exa => {
                let contents = json!({ "text": { "maxCharacters": SNIPPET_CHARS_MAX } });
                post(json!({ "query": query, "numResults": count, "contents": contents }), "includeDomains")
                    .header("x-api-key", key)
            }
            SearchProvider::Tavily => {
                post(json!({ "query": query, "max_results": count }), "include_domains").bearer_auth(key)
            }
            SearchProvider::Brave => client
                .get(format!("{base}/res/v1/web/search"))
                .query(&[("q", q.as_str()), ("count", &count.to_string()), ("text_decorations", "false")])
                .header("accept", "application/json")
                .header("x-subscription-token", key),
            SearchProvider::Searxng => client.get(format!("{base}/search")).query(&[("q", &*q), ("format", "json")]),
        }
    }
}

impl WebHit {
    /// `None` if its site is not wanted: not every engine obeys `site:`.
    fn show(self, wanted: &Arguments) -> Option<String> {
        let url = self.url?;
        let dotted = format!(".{}", host(&url).ok()?);
        let is_in = |domains: &[String]| domains.iter().any(|domain| dotted.ends_with(&format!(".{domain}")));
        if is_in(&wanted.blocked_domains) || !wanted.domains.is_empty() && !is_in(&wanted.domains) {
            return None;
        }
        let snippet = self.text.or(self.content).or(self.description).unwrap_or_default();
        let snippet: String = snippet.split_whitespace().flat_map(|word| [word, " "]).collect();
        let snippet: String = snippet.chars().take(SNIPPET_CHARS_MAX).collect();
        Some(format!("{}\n{url}\n{snippet}", self.title.unwrap_or_default()).trim().to_owned())
    }
}
