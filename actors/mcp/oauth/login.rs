//! Signing in with an authorization code and PKCE, in two steps around the user's visit to a browser.
//!
//! What the second step needs waits in the key store, since another node may get that request.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use secrecy::{ExposeSecret, SecretString};
use tidecode_config::{McpOAuthConfig, McpOAuthSetting};
use tidecode_core::key::KeyPlace;
use tidecode_provider::{KeyError, TokenSet};

use super::challenge::BearerChallenge;
use super::client::{ClientIdentity, OAuthClient};
use super::discovery::{IssuerMetadata, ResourceMetadata, ask_challenge, checked_url};
use crate::mcp::launch::{McpLaunch, Transport, is_token_of};
use crate::mcp::pool::McpLink;
use crate::mcp::{Health, McpServer};
use crate::{Engine, Error};

const PENDING_MAX: Duration = Duration::from_secs(15 * 60);
const PENDING_SUFFIX: &str = "/pending";
/// The scope that asks for a refresh token.
const OFFLINE: &str = "offline_access";
const STATE: &str = "state";

/// Where the user signs in, and the `state` that the browser must come back with.
pub struct McpLoginPage {
    pub url: String,
    pub state: String,
}

/// What the browser came back with.
pub struct McpAuthorization {
    pub code: SecretString,
    pub state: String,
    pub issuer: Option<String>,
}

/// A server that can be signed in to.
struct LoginTarget {
    url: Url,
    headers: BTreeMap<String, String>,
    token_name: String,
    config: McpOAuthConfig,
}

impl LoginTarget {
    fn of(server: &McpServer, launch: Result<McpLaunch, String>) -> Result<Self, Error> {
        let launch = launch.map_err(|cause| failed(&server.name, cause))?;
        let config = match &server.config.oauth {
            Some(McpOAuthSetting::Client(config)) => config.clone(),
            _ => McpOAuthConfig::default(),
        };
        let problem = match (launch.token_name(), launch.transport) {
            (Some(token_name), Transport::Http { url, headers, .. }) => {
                return Ok(Self { url, headers, token_name, config });
            }
            (_, Transport::Stdio { .. }) => "is a program, which takes its keys from `env_from`",
            (None, _) => "has a token of its own in config, or `\"oauth\": false`",
        };
        Err(Error::Invalid(format!("MCP server {} has no sign-in: it {problem}", server.name)))
    }

    fn pending_name(&self) -> String {
        format!("{}{PENDING_SUFFIX}", self.token_name)
    }

    /// `challenge` is `None` if the server answers without a token.
    async fn prepare(
        &self,
        challenge: Option<BearerChallenge>,
        redirect_uri: &str,
        more_scopes: Vec<String>,
    ) -> Result<(OAuthClient, Url), String> {
        let server = &self.url;
        checked_url(server.as_str(), server)?;
        let is_challenged = challenge.is_some();
        let BearerChallenge { scope, resource_metadata, .. } = challenge.unwrap_or_default();
        let resource = ResourceMetadata::find(server, resource_metadata.as_deref()).await?;
        let issuer = match resource.as_ref().and_then(|resource| resource.authorization_servers.as_ref()?.first()) {
            Some(issuer) => IssuerMetadata::of_issuer(issuer, server).await?,
            None => match IssuerMetadata::of_server(server).await? {
                Some(issuer) => issuer,
                None if is_challenged => IssuerMetadata::assumed(server),
                None => return Err("it offers no sign-in, and works without one".into()),
            },
        };
        // By MCP's specification, metadata that names no method means no PKCE.
        if !issuer.code_challenge_methods_supported.iter().flatten().any(|method| method == "S256") {
            return Err("its authorization server lacks PKCE with S256, which keeps a sign-in safe".into());
        }
        let page = checked_url(&issuer.authorization_endpoint, server)?;
        let token_endpoint = checked_url(&issuer.token_endpoint, server)?.into();

        let supported = resource.as_ref().and_then(|resource| Some(resource.scopes_supported.as_ref()?.join(" ")));
        let wanted = self.config.scope.clone().or(scope.filter(|scope| !scope.is_empty())).or(supported);
        let mut scopes: Vec<String> = Vec::new();
        for scope in wanted.iter().chain(&more_scopes).flat_map(|scopes| scopes.split_whitespace()) {
            if !scopes.iter().any(|known| known == scope) {
                scopes.push(scope.into());
            }
        }
        let has_offline = |scopes: &Vec<String>| scopes.iter().any(|scope| scope == OFFLINE);
        // Alone, it would take the place of the scopes that the server grants by default.
        if !scopes.is_empty() && !has_offline(&scopes) && issuer.scopes_supported.as_ref().is_some_and(has_offline) {
            scopes.push(OFFLINE.into());
        }
        let own_address = || server.origin().ascii_serialization() + server.path().trim_end_matches('/');
        let client = OAuthClient {
            identity: ClientIdentity::obtain(&self.config, &issuer, server, redirect_uri, &scopes.join(" ")).await?,
            token_endpoint,
            resource: resource.map_or_else(own_address, |resource| resource.resource),
            resource_metadata,
            scopes,
            redirect_uri: redirect_uri.into(),
            issuer_names_itself: issuer.authorization_response_iss_parameter_supported == Some(true),
            issuer: issuer.issuer,
        };
        Ok((client, page))
    }
}

fn failed(server: &str, cause: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot sign in to MCP server {server}: {cause}"))
}

fn storage(error: KeyError) -> Error {
    Error::Invalid(error.to_string())
}

fn random_word() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn page_url(mut page: Url, client: &OAuthClient, verifier: &str, state: &str) -> String {
    let mut query = page.query_pairs_mut();
    query.extend_pairs([
        ("response_type", "code"),
        ("client_id", &client.identity.id),
        ("redirect_uri", &client.redirect_uri),
        ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))),
        ("code_challenge_method", "S256"),
        ("state", state),
        ("resource", &client.resource),
    ]);
    if !client.scopes.is_empty() {
        query.append_pair("scope", &client.scopes.join(" "));
    }
    // OpenID Connect ignores that scope without this.
    if client.scopes.iter().any(|scope| scope == OFFLINE) {
        query.append_pair("prompt", "consent");
    }
    query.finish().to_string()
}

impl Engine {
    async fn login_target(&self, directory: &Path, name: &str) -> Result<LoginTarget, Error> {
        let project = self.project(directory, false).await?;
        let server = self.mcp_server(&project, name).await?;
        LoginTarget::of(&server, server.launch(&project))
    }

    /// The port that the browser must come back to, if config names one.
    pub async fn mcp_callback_port(&self, directory: &Path, name: &str) -> Result<Option<u16>, Error> {
        Ok(self.login_target(directory, name).await?.config.callback_port)
    }

    /// An earlier sign-in goes on working, and the new one asks for its scopes too.
    pub async fn start_mcp_login(
        &self,
        directory: &Path,
        name: &str,
        redirect_uri: &str,
        mut scopes: Vec<String>,
    ) -> Result<McpLoginPage, Error> {
        let target = self.login_target(directory, name).await?;
        let project = self.project(directory, false).await?;
        let status = self.mcp.status(&project, &self.mcp_server(&project, name).await?, McpLink::started).await;
        let stored = self.mcp.tokens.get(&target.token_name).await;
        let is_absent = matches!(stored, Ok(None));
        let earlier = stored.ok().flatten().as_ref().and_then(OAuthClient::of);
        let challenge = match (status.refusal, &earlier) {
            // One that cannot be read is about to be replaced. Until then it keeps the connection from asking.
            (_, None) if !is_absent => {
                ask_challenge(&target.url, &target.headers).await.map_err(|cause| failed(name, cause))?
            }
            (Some(refusal), _) => Some(refusal.challenge),
            (None, Some(earlier)) => Some(earlier.challenge()),
            (None, None) if status.health == Health::Degraded => {
                return Err(failed(name, status.diagnostic.unwrap_or_default()));
            }
            (None, None) => None,
        };
        if target.config.scope.is_none() {
            scopes.extend(earlier.into_iter().flat_map(|earlier| earlier.scopes));
        }
        let (client, page) =
            target.prepare(challenge, redirect_uri, scopes).await.map_err(|cause| failed(name, cause))?;
        let verifier = random_word();
        let state = random_word();
        let url = page_url(page, &client, &verifier, &state);
        let mut pending = TokenSet::new(verifier.into(), Some(PENDING_MAX));
        pending.details.insert(STATE.into(), state.clone());
        client.store_in(&mut pending);
        self.mcp.tokens.set(&target.pending_name(), pending).await.map_err(storage)?;
        Ok(McpLoginPage { url, state })
    }

    /// Returns where the tokens are stored.
    pub async fn finish_mcp_login(
        &self,
        directory: &Path,
        name: &str,
        authorization: McpAuthorization,
    ) -> Result<KeyPlace, Error> {
        let target = self.login_target(directory, name).await?;
        let pending = self.mcp.tokens.get(&target.pending_name()).await.map_err(storage)?;
        let pending = pending.filter(|it| !it.is_expired() && it.details.get(STATE) == Some(&authorization.state));
        let Some((client, verifier)) = pending.and_then(|it| Some((OAuthClient::of(&it)?, it.access))) else {
            return Err(failed(name, "this sign-in is over, or a newer one has begun; start again"));
        };
        self.mcp.tokens.remove(&target.pending_name()).await.map_err(storage)?;
        // A code from another issuer must not go to this one's token endpoint (RFC 9207).
        match &authorization.issuer {
            Some(issuer) if *issuer != client.issuer => {
                return Err(failed(name, format!("the code comes from {issuer:?}, not from {:?}", client.issuer)));
            }
            None if client.issuer_names_itself => {
                return Err(failed(name, "the code came without its issuer; start again, and paste the whole address"));
            }
            _ => {}
        }
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", authorization.code.expose_secret()),
            ("code_verifier", verifier.expose_secret()),
            ("redirect_uri", &client.redirect_uri),
        ];
        let mut tokens = client.request_tokens(&grant).await.map_err(|cause| failed(name, cause))?;
        client.store_in(&mut tokens);
        let place = self.mcp.tokens.set(&target.token_name, tokens).await.map_err(storage)?;
        self.mcp.retire_signed_in(target.token_name).await;
        Ok(place)
    }

    /// Forgets the name's tokens for every address, since config may have changed. Returns whether there was a sign-in.
    pub async fn forget_mcp_login(&self, directory: &Path, name: &str) -> Result<bool, Error> {
        let mut names = self.providers().keys(|keys| keys.names()).await.map_err(storage)?;
        names.retain(|stored| is_token_of(stored, name));
        if names.is_empty() {
            // An unknown name is an error.
            let project = self.project(directory, false).await?;
            self.mcp_server(&project, name).await?;
        }
        let mut was_signed_in = false;
        for stored in names {
            self.mcp.tokens.remove(&stored).await.map_err(storage)?;
            if !stored.ends_with(PENDING_SUFFIX) {
                was_signed_in = true;
                self.mcp.retire_signed_in(stored).await;
            }
        }
        Ok(was_signed_in)
    }
}
