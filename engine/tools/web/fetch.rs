//! The `webfetch` tool.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use reqwest::{Response, Url};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::tool::{Class, Label, Outcome, Parameters, Spec, ToolKind, add_note, parse_arguments};
use tidecode_exec::OutputLimits;
use tidecode_exec::network::{self, is_public};
use tidecode_provider::root_cause;

use super::page::{self, PageFormat};
use super::{blocking, body, client};
use crate::{Context, Job, Prepared, Tool};

const TIME_MAX: Duration = Duration::from_secs(30);
const REDIRECTS_MAX: usize = 10;
const ERROR_PAGE: OutputLimits = OutputLimits { lines: 20, bytes: 1000 };

pub struct WebFetch {
    spec: Spec,
    fetcher: Arc<Fetcher>,
}

struct Fetcher {
    /// Each is a `HOST` or `HOST:PORT` that may be fetched although it is not public.
    private_hosts: Vec<String>,
    limits: OutputLimits,
}

const LABEL: Label = Label::new(ToolKind::Fetch, "Fetch", ["Fetch", "Fetched"], "url");

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    url: String,
    #[schemars(with = "Option<String>", extend("unlisted" = true))]
    format: Option<PageFormat>,
    // In seconds.
    #[schemars(extend("unlisted" = true))]
    timeout: Option<u64>,
    // Other agents give it to a second model, which sums the page up.
    #[schemars(extend("unlisted" = true))]
    prompt: Option<String>,
}

impl WebFetch {
    pub fn new(private_hosts: Vec<String>, limits: OutputLimits) -> Self {
        let description = "Fetch a public web page.";
        let spec = Spec::new("webfetch", description, Parameters::of::<Arguments>(), Permission::WebFetch, LABEL);
        Self { spec, fetcher: Arc::new(Fetcher { private_hosts, limits }) }
    }
}

impl Tool for WebFetch {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::ReadOnly
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let Arguments { url, format, timeout, prompt } = parse_arguments(arguments.clone())?;
        let time = timeout.filter(|&seconds| seconds > 0).map_or(TIME_MAX, Duration::from_secs).min(TIME_MAX);
        let url = checked(Url::parse(url.trim())).map_err(|cause| format!("{url}: {cause}."))?;
        let intent = Intent::of_use("webfetch", Permission::WebFetch, url.to_string(), arguments);
        let fetcher = Arc::clone(&self.fetcher);
        let job = Job::until_cancelled(url.to_string(), async move {
            let fetched = tokio::time::timeout(time, fetcher.fetch(url.clone(), format.unwrap_or_default())).await;
            let fetched = fetched.unwrap_or_else(|_| Err(format!("not fetched within {} s", time.as_secs())));
            let mut outcome = fetched.map_err(|cause| format!("{url}: {cause}"))?;
            if prompt.is_some() {
                add_note(&mut outcome.output, "this is the page itself; prompt was not applied to it");
            }
            Ok(outcome)
        });
        Ok(Prepared { intent, job })
    }
}

/// The address in the one spelling that rules are matched against.
fn checked(url: Result<Url, impl ToString>) -> Result<Url, String> {
    let mut url = url.map_err(|error| format!("not a URL ({})", error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("only http and https addresses are fetched".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("an address with a user name or password is not fetched".into());
    }
    if let Some(host) = url.domain().and_then(|host| host.strip_suffix('.')).map(str::to_owned) {
        url.set_host(Some(host.trim_end_matches('.'))).map_err(|error| error.to_string())?;
    }
    url.set_fragment(None);
    Ok(url)
}

impl Fetcher {
    async fn fetch(&self, mut url: Url, format: PageFormat) -> Result<Outcome, String> {
        let mut addresses = self.resolve(&url).await?;
        for _ in 0..=REDIRECTS_MAX {
            let response = get(&url, addresses, format).await?;
            let location = response.headers().get(LOCATION).filter(|_| response.status().is_redirection());
            let Some(location) = location.map(|location| String::from_utf8_lossy(location.as_bytes())) else {
                return self.read(response, format).await;
            };
            let refuse = |cause| format!("it redirects to {location}: {cause}");
            let next = checked(url.join(&location)).map_err(refuse)?;
            addresses = self.resolve(&next).await.map_err(refuse)?;
            // Permission was given for one site. Another may be denied, so it takes a call of its own.
            if site(&next) != site(&url) {
                return Ok(Outcome::completed(format!("[redirects to another site; fetch {next} to go on]")));
            }
            url = next;
        }
        Err(format!("more than {REDIRECTS_MAX} redirects"))
    }

    async fn resolve(&self, url: &Url) -> Result<Vec<SocketAddr>, String> {
        let port = url.port_or_known_default().unwrap_or_default();
        network::resolve(url.host_str().unwrap_or_default(), port, &self.private_hosts).await
    }

    async fn read(&self, response: Response, format: PageFormat) -> Result<Outcome, String> {
        let status = response.status();
        let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or("of no stated type").to_ascii_lowercase();
        let body = body(response).await?;
        let text = blocking(move || page::render(&body, &content_type, format)).await;
        if !status.is_success() {
            return Err(format!("HTTP {status}\n{}", ERROR_PAGE.clip(&text.unwrap_or_default())));
        }
        text.map(|text| self.limits.outcome(if text.is_empty() { "[empty]".into() } else { text }))
    }
}

fn site(url: &Url) -> Option<&str> {
    url.host_str().map(|host| host.strip_prefix("www.").unwrap_or(host))
}

/// Connects only to the `addresses` that were checked: a second look-up of the name might give others.
async fn get(url: &Url, addresses: Vec<SocketAddr>, format: PageFormat) -> Result<Response, String> {
    let builder = client(url).resolve_to_addrs(url.host_str().unwrap_or_default(), &addresses);
    let builder = if addresses.iter().all(|address| is_public(address.ip())) { builder } else { builder.no_proxy() };
    let client = blocking(move || builder.build().map_err(root_cause)).await?;
    let accept = match format {
        PageFormat::Markdown => "text/markdown, text/html;q=0.9, */*;q=0.8",
        PageFormat::Text | PageFormat::Html => "text/html, */*;q=0.8",
    };
    client.get(url.clone()).header(ACCEPT, accept).send().await.map_err(root_cause)
}
