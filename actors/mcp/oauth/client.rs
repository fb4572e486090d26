//! tidecode as a client of one authorization server: who it is there, and its requests for tokens.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tidecode_config::McpOAuthConfig;
use tidecode_provider::{TokenError, TokenSet, http_client, read_some, root_cause};

use super::challenge::BearerChallenge;
use super::discovery::{DOCUMENT_BYTES_MAX, IssuerMetadata, REQUEST_TIMEOUT, checked_url};
use crate::mcp::launch::hide;

const PUBLIC: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";
const FORM_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'*');
/// Its key in a token set's details.
const DETAIL: &str = "client";
const CAUSE_CHARS_MAX: usize = 300;

/// All that is stored beside the tokens. It has no `Debug`, because it holds a secret.
#[derive(Serialize, Deserialize)]
pub struct OAuthClient {
    pub identity: ClientIdentity,
    pub token_endpoint: String,
    pub resource: String,
    pub resource_metadata: Option<String>,
    /// Those that the user was asked for.
    pub scopes: Vec<String>,
    pub redirect_uri: String,
    pub issuer: String,
    pub issuer_names_itself: bool,
}

#[derive(Serialize, Deserialize)]
pub struct ClientIdentity {
    pub id: String,
    secret: Option<String>,
    /// How it authenticates at the token endpoint.
    method: String,
}

impl ClientIdentity {
    /// The one in config, or else a new registration (RFC 7591).
    pub async fn obtain(
        config: &McpOAuthConfig,
        issuer: &IssuerMetadata,
        server: &Url,
        redirect_uri: &str,
        scope: &str,
    ) -> Result<Self, String> {
        let takes = |method: &&str| {
            issuer.token_endpoint_auth_methods_supported.as_ref().is_none_or(|all| all.iter().any(|it| it == method))
        };
        let with_secret = [BASIC, POST].into_iter().find(takes).unwrap_or(POST);
        if let Some(id) = config.client_id.clone() {
            let secret = config.client_secret.clone().filter(|secret| !secret.is_empty());
            return Ok(Self { id, secret, method: with_secret.into() });
        }
        if let (Some(id), Some(true)) = (&config.client_metadata_url, issuer.client_id_metadata_document_supported) {
            return Ok(Self { id: id.clone(), secret: None, method: PUBLIC.into() });
        }
        let by_hand = "register tidecode with its owner, and set the server's oauth.client_id in config";
        let endpoint = issuer.registration_endpoint.as_ref().ok_or(format!("it takes no new clients: {by_hand}"))?;
        let preferred = [PUBLIC, BASIC, POST].into_iter().find(takes).unwrap_or(PUBLIC);
        let mut application = json!({
            "client_name": "tidecode",
            "application_type": "native",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "response_types": ["code"],
            "token_endpoint_auth_method": preferred,
        });
        if !scope.is_empty() {
            application["scope"] = scope.into();
        }
        let answer = register(checked_url(endpoint, server)?, &application).await?;
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        let Some(id) = text("client_id") else {
            let cause = text("error_description").or(text("error")).unwrap_or("no reason given".into());
            let cause: String = cause.chars().take(CAUSE_CHARS_MAX).collect();
            return Err(format!("it did not register tidecode ({cause:?}): {by_hand}"));
        };
        let method = text("token_endpoint_auth_method").unwrap_or(with_secret.into());
        Ok(Self { id, secret: text("client_secret"), method })
    }
}

async fn register(endpoint: Url, application: &Value) -> Result<Value, String> {
    let request = http_client(&endpoint).post(endpoint.clone()).json(application).timeout(REQUEST_TIMEOUT);
    let host = endpoint.host_str().unwrap_or_default();
    let response = request.send().await.map_err(|error| format!("cannot reach {host}: {}", root_cause(error)))?;
    let status = response.status().to_string();
    Ok(serde_json::from_slice(&read_some(response, DOCUMENT_BYTES_MAX).await).unwrap_or(json!({ "error": status })))
}

impl OAuthClient {
    pub fn of(tokens: &TokenSet) -> Option<Self> {
        serde_json::from_str(tokens.details.get(DETAIL)?).ok()
    }

    /// What a new sign-in starts from, when the server has sent no challenge.
    pub fn challenge(&self) -> BearerChallenge {
        let resource_metadata = self.resource_metadata.clone();
        BearerChallenge { scope: Some(self.scopes.join(" ")), resource_metadata, error: None }
    }

    pub fn store_in(&self, tokens: &mut TokenSet) {
        tokens.details.insert(DETAIL.into(), json!(self).to_string());
    }

    pub async fn request_tokens(&self, grant: &[(&str, &str)]) -> Result<TokenSet, TokenError> {
        let ClientIdentity { id, secret, method } = &self.identity;
        let mut post = http_client(&self.token_endpoint).post(&self.token_endpoint);
        let mut form = [grant, &[("resource", &self.resource)]].concat();
        match (secret, method.as_str()) {
            (Some(secret), BASIC) => {
                let encoded = |text| utf8_percent_encode(text, FORM_ENCODED);
                post = post.basic_auth(encoded(id), Some(encoded(secret)));
            }
            (Some(secret), POST) => form.extend([("client_id", id.as_str()), ("client_secret", secret)]),
            _ => form.push(("client_id", id)),
        }
        TokenSet::request(post, &form).await.map_err(|error| match error {
            TokenError::Refused(cause) => TokenError::Refused(hide(&cause, secret.as_deref())),
            other => other,
        })
    }
}

pub async fn refresh(old: TokenSet) -> Result<TokenSet, TokenError> {
    let (Some(client), Some(token)) = (OAuthClient::of(&old), &old.refresh) else {
        return Err(TokenError::Refused("it cannot be refreshed".into()));
    };
    client.request_tokens(&[("grant_type", "refresh_token"), ("refresh_token", token.expose_secret())]).await
}
