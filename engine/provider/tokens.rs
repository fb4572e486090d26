//! An OAuth token set, and the request that gets one (RFC 6749, sections 5 and 6).

use std::collections::BTreeMap;
use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use tidecode_core::session::Millis;
use tidecode_sys::now;

use crate::{KeyError, read_some, root_cause};

/// How long getting a token may take.
pub(crate) const TOKEN_TIMEOUT: Duration = Duration::from_secs(30);
const ANSWER_BYTES_MAX: usize = 64 << 10;
const CAUSE_CHARS_MAX: usize = 300;
/// A token is refreshed this long before its end, or halfway through a shorter life.
const REFRESH_MARGIN_MS: Millis = 120_000;
/// The fields of a token request that a server's error must not bring into a message.
const SECRET_FIELDS: [&str; 7] =
    ["assertion", "client_assertion", "client_secret", "code", "code_verifier", "refresh_token", "subject_token"];

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenSet {
    #[serde(serialize_with = "expose", deserialize_with = "conceal")]
    pub access: SecretString,
    #[serde(default, serialize_with = "expose_some", deserialize_with = "conceal_some")]
    pub refresh: Option<SecretString>,
    #[serde(default)]
    pub issued_at: Millis,
    /// Without it, the token is used until it is refused.
    #[serde(default)]
    pub expires_at: Option<Millis>,
    /// The scopes that were granted, if the server said.
    #[serde(default)]
    pub scope: Option<String>,
    /// Whatever else a refresh needs, such as the client's id. It is kept as secret as the tokens.
    #[serde(default)]
    pub details: BTreeMap<String, String>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum TokenError {
    /// Only a new sign-in, or other credentials, can help.
    #[error("{0}")]
    Refused(String),
    /// It may work later.
    #[error("{0}")]
    Unavailable(String),
    /// The key store failed. The message says what to do.
    #[error("{0}")]
    Storage(String),
}

impl From<KeyError> for TokenError {
    fn from(error: KeyError) -> Self {
        match error {
            KeyError::Damaged(message) => Self::Refused(message),
            KeyError::Invalid(message) | KeyError::Storage(message) => Self::Storage(message),
        }
    }
}

impl TokenSet {
    /// An access token that was issued just now.
    pub fn new(access: SecretString, lifetime: Option<Duration>) -> Self {
        let issued_at = now();
        let expires_at = lifetime.map(|lifetime| issued_at.saturating_add(lifetime.as_secs().saturating_mul(1000)));
        Self { access, refresh: None, issued_at, expires_at, scope: None, details: BTreeMap::new() }
    }

    /// Sends `form` to a token endpoint. `post` has its address, and any header that authenticates the client.
    pub async fn request(post: RequestBuilder, form: &[(&str, &str)]) -> Result<Self, TokenError> {
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let secrets: Vec<_> = form.iter().filter(|(name, _)| SECRET_FIELDS.contains(name)).map(|pair| pair.1).collect();
        let post = post.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(body);
        Self::from_answer(&ask_issuer(post, &secrets).await?)
    }

    pub(crate) fn from_answer(answer: &Value) -> Result<Self, TokenError> {
        let text = |name: &str| answer[name].as_str().filter(|text| !text.is_empty());
        let access = text("access_token").filter(|token| token.bytes().all(|byte| byte.is_ascii_graphic()));
        let access = access.ok_or_else(|| TokenError::Refused("the answer has no access token".into()))?;
        // Some servers write the number as a string.
        let seconds = answer["expires_in"].as_f64().or_else(|| text("expires_in")?.parse().ok());
        Ok(Self {
            refresh: text("refresh_token").map(SecretString::from),
            scope: text("scope").map(str::to_owned),
            ..Self::new(access.into(), seconds.map(|seconds| Duration::from_secs(seconds as u64)))
        })
    }

    pub fn is_expired(&self) -> bool {
        self.expires_at.is_some_and(|end| now() >= end)
    }

    pub(crate) fn is_due(&self) -> bool {
        self.expires_at.is_some_and(|end| is_due(self.issued_at, end))
    }

    /// A refresh may leave out whatever has not changed.
    pub(crate) fn succeeding(mut self, mut old: Self) -> Self {
        old.details.append(&mut self.details);
        Self { refresh: self.refresh.or(old.refresh), scope: self.scope.or(old.scope), details: old.details, ..self }
    }
}

/// Whether it is time to replace a credential that lasts from `start` to `end`.
pub(crate) fn is_due(start: Millis, end: Millis) -> bool {
    now() >= end - REFRESH_MARGIN_MS.min(end.saturating_sub(start) / 2)
}

/// The JSON that an issuer of credentials answers. Its errors are given without the `secrets` of the request.
pub(crate) async fn ask_issuer(request: RequestBuilder, secrets: &[&str]) -> Result<Value, TokenError> {
    let sent = request.header(ACCEPT, "application/json").timeout(TOKEN_TIMEOUT).send().await;
    let response = sent.map_err(|error| {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the server").to_owned();
        TokenError::Unavailable(format!("cannot reach {host}: {}", root_cause(error)))
    })?;
    let status = response.status();
    let host = response.url().host_str().unwrap_or_default().to_owned();
    let answer = serde_json::from_slice::<Value>(&read_some(response, ANSWER_BYTES_MAX).await);
    if status.is_success() && answer.as_ref().is_ok_and(|answer| answer["error"].is_null()) {
        return Ok(answer.unwrap_or_default());
    }
    let answer = answer.unwrap_or_default();
    let error = &answer["error"];
    let parts = [error, &error["code"], &error["message"], &answer["error_description"]];
    let mut cause = parts.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": ");
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        cause = cause.replace(secret, "[hidden]");
    }
    let cause: String = cause.replace(char::is_control, " ").chars().take(CAUSE_CHARS_MAX).collect();
    let cause = if cause.is_empty() { "with nothing that can be read" } else { &cause };
    let message = format!("{host} answered {} ({cause})", status.as_u16());
    match status.as_u16() {
        408 | 429 | 500.. => Err(TokenError::Unavailable(message)),
        _ => Err(TokenError::Refused(message)),
    }
}

fn expose<S: Serializer>(secret: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    secret.expose_secret().serialize(serializer)
}

fn expose_some<S: Serializer>(secret: &Option<SecretString>, serializer: S) -> Result<S::Ok, S::Error> {
    secret.as_ref().map(ExposeSecret::expose_secret).serialize(serializer)
}

fn conceal<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<SecretString, D::Error> {
    String::deserialize(deserializer).map(SecretString::from)
}

fn conceal_some<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<SecretString>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(SecretString::from))
}
