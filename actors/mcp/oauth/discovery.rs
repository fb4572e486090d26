//! Finding a server's authorization server (RFC 9728) and its endpoints (RFC 8414, OpenID Connect Discovery).

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::header::ACCEPT;
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidecode_provider::{client_for, is_loopback, read_some, root_cause};

use super::challenge::BearerChallenge;
use crate::mcp::http::within_origin;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
pub const DOCUMENT_BYTES_MAX: usize = 256 << 10;

#[derive(Deserialize)]
pub struct ResourceMetadata {
    pub resource: String,
    pub authorization_servers: Option<Vec<String>>,
    pub scopes_supported: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
pub struct IssuerMetadata {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// An address that `server` has named. Secrets go there, and a remote server must not aim requests at this machine.
pub fn checked_url(address: &str, server: &Url) -> Result<Url, String> {
    let url = Url::parse(address).map_err(|_| format!("it names {address:?}, which is no address"))?;
    let origin = url.origin().ascii_serialization();
    match url.scheme() {
        _ if is_loopback(&url) && !is_loopback(server) => Err(format!("it names {origin}, which is this machine")),
        "https" => Ok(url),
        "http" if is_loopback(&url) => Ok(url),
        _ => Err(format!("a sign-in needs https, and {origin} does not have it")),
    }
}

/// How the server refuses a ping that has no token, if it does.
pub async fn ask_challenge(
    server: &Url,
    headers: &BTreeMap<String, String>,
) -> Result<Option<BearerChallenge>, String> {
    let client = client_for(Some(server), |builder| builder.redirect(Policy::custom(within_origin)));
    let mut request = client.post(server.clone()).header(ACCEPT, "application/json, text/event-stream");
    for (name, value) in headers {
        request = request.header(name.as_str(), value.as_str());
    }
    let ping = serde_json::json!({"jsonrpc": "2.0", "id": 0, "method": "ping"});
    let sent = request.json(&ping).timeout(REQUEST_TIMEOUT).send().await;
    let host = server.host_str().unwrap_or_default();
    let response = sent.map_err(|error| format!("cannot reach {host}: {}", root_cause(error)))?;
    Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| BearerChallenge::of(response.headers())))
}

/// The first of the documents that is there.
async fn first_document<T: DeserializeOwned>(addresses: &[Url]) -> Result<Option<T>, String> {
    let client = client_for(addresses.first(), |builder| builder.redirect(Policy::custom(within_origin)));
    for url in addresses {
        let host = url.host_str().unwrap_or_default();
        let response =
            match client.get(url.clone()).header(ACCEPT, "application/json").timeout(REQUEST_TIMEOUT).send().await {
                Ok(response) => response,
                // Some sites send every unknown path to their sign-in page.
                Err(error) if error.is_redirect() => continue,
                Err(error) => return Err(format!("cannot reach {host}: {}", root_cause(error))),
            };
        if response.status().is_server_error() {
            return Err(format!("{host} answered {}; try again later", response.status()));
        }
        if response.status().is_success()
            && let Ok(document) = serde_json::from_slice(&read_some(response, DOCUMENT_BYTES_MAX).await)
        {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn with_path(url: &Url, path: &str) -> Url {
    let mut url = url.clone();
    url.set_path(path);
    url.set_query(None);
    url.set_fragment(None);
    url
}

impl ResourceMetadata {
    /// `announced` is the address in the server's challenge. A server of revision 2025-03-26 has no such document.
    pub async fn find(server: &Url, announced: Option<&str>) -> Result<Option<Self>, String> {
        const WELL_KNOWN: &str = "/.well-known/oauth-protected-resource";
        let path = server.path().trim_end_matches('/');
        let mut addresses = match announced {
            Some(address) => vec![checked_url(address, server)?],
            None => vec![with_path(server, &format!("{WELL_KNOWN}{path}")), with_path(server, WELL_KNOWN)],
        };
        addresses.dedup();
        let Some(metadata) = first_document::<Self>(&addresses).await? else { return Ok(None) };
        // Or else a server could have the user get a token for another, and hand it over.
        let covers = |resource: Url| {
            let prefix = format!("{}/", resource.path().trim_end_matches('/'));
            resource.origin() == server.origin() && format!("{path}/").starts_with(&prefix)
        };
        if !Url::parse(&metadata.resource).is_ok_and(covers) {
            return Err(format!("it wants a token for {:?}, which is not its own address", metadata.resource));
        }
        Ok(Some(metadata))
    }
}

impl IssuerMetadata {
    /// Of the authorization server that the resource's metadata names.
    pub async fn of_issuer(issuer: &str, server: &Url) -> Result<Self, String> {
        let metadata = Self::find(&checked_url(issuer, server)?).await?;
        let metadata = metadata.ok_or_else(|| format!("its authorization server {issuer:?} publishes no metadata"))?;
        if metadata.issuer.trim_end_matches('/') != issuer.trim_end_matches('/') {
            return Err(format!("its authorization server {issuer:?} claims to be {:?}", metadata.issuer));
        }
        Ok(metadata)
    }

    /// In revision 2025-03-26, the server is its own authorization server.
    pub async fn of_server(server: &Url) -> Result<Option<Self>, String> {
        Self::find(&with_path(server, "/")).await
    }

    /// That revision's endpoints for a server without any metadata.
    pub fn assumed(server: &Url) -> Self {
        let origin = server.origin().ascii_serialization();
        Self {
            authorization_endpoint: format!("{origin}/authorize"),
            token_endpoint: format!("{origin}/token"),
            registration_endpoint: Some(format!("{origin}/register")),
            // That revision requires PKCE.
            code_challenge_methods_supported: Some(vec!["S256".into()]),
            issuer: origin,
            ..Self::default()
        }
    }

    async fn find(issuer: &Url) -> Result<Option<Self>, String> {
        let path = issuer.path().trim_end_matches('/');
        let mut addresses = vec![
            with_path(issuer, &format!("/.well-known/oauth-authorization-server{path}")),
            with_path(issuer, &format!("/.well-known/openid-configuration{path}")),
            with_path(issuer, &format!("{path}/.well-known/openid-configuration")),
        ];
        addresses.dedup();
        first_document(&addresses).await
    }
}
