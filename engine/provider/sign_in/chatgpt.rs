//! "Sign in with ChatGPT" for open-source apps, which lets a user's plan pay for requests to OpenAI's public API.
//!
//! The first sign-in registers a client for that user under tidecode's own name. Later ones use that client again.

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use futures::future::BoxFuture;
use reqwest::Url;
use reqwest::header::CONTENT_TYPE;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{challenge, origin, page, sign_in_name, unguessable};
use crate::authorizer::{Authorizer, CredentialSource, SignedHeaders, UnsignedRequest};
use crate::tokens::{TOKEN_TIMEOUT, ask_issuer};
use crate::{Provider, TokenError, TokenSet, TokenStore, http_client};

pub const PROVIDER: &str = "openai";
/// Only the port may differ.
pub const CALLBACK_PORT: u16 = 1455;
pub const CALLBACK_PATH: &str = "/auth/callback";
pub(crate) const ADVICE: &str = "Sign in again: run `tidecode provider login openai` in a terminal on the machine that \
    runs tidecode, then send the prompt again. Or store a key with `tidecode provider set-key openai`";

const ISSUER: &str = "https://auth.openai.com";
const API: &str = "https://api.openai.com";
const RESOURCE: &str = "https://api.openai.com/v1";
const NEW_CLIENT: &str = "dynamic_agent_client";
const PLAN_SCOPE: &str = "chatgpt.tokens.use.direct";
const OTHER_SCOPES: &str = "openid profile email offline_access resource.invoke";

/// Whether a plan's token may go to this provider: it is for OpenAI's own API, and no gateway gets it.
pub fn serves(provider: &Provider) -> bool {
    provider.id == PROVIDER && provider.base().is_ok_and(|base| base.origin().ascii_serialization() == origin(API))
}

/// The lasting name by which OpenAI tells this installation from the user's others. It is made on first use.
pub fn host_id(data: &Path) -> io::Result<String> {
    let path = data.join("sign-in-host");
    if let Ok(id) = std::fs::read_to_string(&path)
        && id.starts_with("urn:uuid:")
    {
        return Ok(id.trim().to_owned());
    }
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
    // The version and the variant of a random UUID.
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let id = format!("urn:uuid:{}", [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-"));
    std::fs::write(path, &id)?;
    Ok(id)
}

pub struct ChatGptSignIn {
    /// Where the user goes.
    pub page: Url,
    pub state: String,
    issuer: String,
    client: Option<String>,
    callback: Url,
    verifier: String,
    nonce: String,
}

impl ChatGptSignIn {
    pub fn start(callback: &Url, host_id: &str, earlier: Option<&TokenSet>) -> Result<Self, TokenError> {
        let issuer = origin(ISSUER);
        let client = earlier.and_then(|earlier| earlier.details.get("client_id")).cloned();
        let state = unguessable();
        let verifier = unguessable();
        let nonce = unguessable();
        let query = [
            ("client_id", client.as_deref().unwrap_or(NEW_CLIENT)),
            ("ext_agent_host_id", host_id),
            ("response_type", "code"),
            ("redirect_uri", callback.as_str()),
            ("resource", RESOURCE),
            ("scope", &format!("{OTHER_SCOPES} {PLAN_SCOPE}")),
            ("state", &state),
            ("nonce", &nonce),
            ("code_challenge", &challenge(&verifier)),
            ("code_challenge_method", "S256"),
        ];
        let mut page = page(&format!("{issuer}/api/accounts/authorize"), &query)?;
        if client.is_none() {
            page.query_pairs_mut().append_pair("agent_name_hint", "tidecode");
        }
        Ok(Self { page, state, issuer, client, callback: callback.clone(), verifier, nonce })
    }

    /// `issued_client` is the redirect's `client_id`. Returns the tokens, and the account's email address.
    pub async fn finish(
        self,
        code: &SecretString,
        issued_client: Option<&str>,
    ) -> Result<(TokenSet, Option<String>), TokenError> {
        let refused = |cause: &str| TokenError::Refused(cause.to_owned());
        let client = self.client.as_deref().or(issued_client);
        let client =
            client.ok_or_else(|| refused("a first sign-in needs the page's whole address, not only its code"))?;
        let form = [
            ("grant_type", "authorization_code"),
            ("client_id", client),
            ("code", code.expose_secret()),
            ("code_verifier", &self.verifier),
            ("redirect_uri", self.callback.as_str()),
            ("resource", RESOURCE),
        ];
        let secrets = [code.expose_secret(), &self.verifier];
        let answer = ask_issuer(post_form(&token_url(&self.issuer), &form), &secrets).await?;
        let claims = self.identity(&answer, client).ok_or_else(|| refused("the ID token is not from this sign-in"))?;
        let mut tokens = TokenSet::from_answer(&answer)?;
        if tokens.scope.as_ref().is_some_and(|granted| !granted.split(' ').any(|scope| scope == PLAN_SCOPE)) {
            return Err(refused("the account did not let tidecode use its ChatGPT plan"));
        }
        tokens.details.insert("client_id".into(), client.to_owned());
        tokens.details.insert("issuer".into(), self.issuer);
        Ok((tokens, claims["email"].as_str().map(str::to_owned)))
    }

    /// The ID token came straight from the issuer over TLS, which stands in for its signature (OpenID Connect Core,
    /// 3.1.3.7).
    fn identity(&self, answer: &Value, client: &str) -> Option<Value> {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(answer["id_token"].as_str()?.split('.').nth(1)?).ok()?;
        let claims: Value = serde_json::from_slice(&claims).ok()?;
        let audience = &claims["aud"];
        let is_ours = audience == client || audience.as_array().is_some_and(|all| all.iter().any(|one| one == client));
        let is_current = claims["exp"].as_f64()? * 1000.0 > tidecode_sys::now() as f64;
        let is_from_issuer = claims["iss"].as_str()?.trim_end_matches('/') == self.issuer;
        (is_ours && is_current && is_from_issuer && claims["nonce"] == *self.nonce).then_some(claims)
    }
}

/// Asks OpenAI to end a sign-in. Says whether it did.
pub async fn revoke(tokens: &TokenSet) -> bool {
    let Some((issuer, client, token)) = grant(tokens) else { return false };
    let form = [("token", token), ("token_type_hint", "refresh_token"), ("client_id", client)];
    let sent = post_form(&format!("{issuer}/api/accounts/oauth/revoke"), &form).timeout(TOKEN_TIMEOUT).send().await;
    sent.is_ok_and(|response| response.status().is_success())
}

/// The issuer, the client and the refresh token.
fn grant(tokens: &TokenSet) -> Option<(&str, &str, &str)> {
    Some((tokens.details.get("issuer")?, tokens.details.get("client_id")?, tokens.refresh.as_ref()?.expose_secret()))
}

fn token_url(issuer: &str) -> String {
    format!("{issuer}/api/accounts/oauth/token")
}

fn post_form(url: &str, form: &[(&str, &str)]) -> reqwest::RequestBuilder {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
    http_client(url).post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body)
}

async fn refresh(old: TokenSet) -> Result<TokenSet, TokenError> {
    let (issuer, client, token) = grant(&old).ok_or_else(|| TokenError::Refused("the sign-in has expired".into()))?;
    let form =
        [("grant_type", "refresh_token"), ("client_id", client), ("refresh_token", token), ("resource", RESOURCE)];
    let url = token_url(issuer);
    TokenSet::request(http_client(&url).post(&url), &form).await
}

pub(crate) fn authorizer(tokens: &TokenStore) -> Arc<Authorizer> {
    Authorizer::new(Arc::new(StoredSignIn(tokens.clone())))
}

struct StoredSignIn(TokenStore);

impl CredentialSource for StoredSignIn {
    fn sign<'a>(
        &'a self,
        _: UnsignedRequest<'a>,
        refused: Option<&'a SecretString>,
    ) -> BoxFuture<'a, Result<SignedHeaders, TokenError>> {
        Box::pin(async move {
            let tokens = self.0.fresh(&sign_in_name(PROVIDER), refused, refresh).await?;
            SignedHeaders::bearer(tokens.ok_or_else(|| TokenError::Refused("you have signed out".into()))?.access)
        })
    }
}
