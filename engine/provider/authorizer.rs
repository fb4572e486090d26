//! Credentials that expire, and so are fetched for each request instead of standing in an endpoint's headers.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use secrecy::{ExposeSecret, SecretString};
use tidecode_core::session::FailureKind;
use tidecode_sys::sync::lock;

use crate::{Endpoint, Fault, RequestBody, TokenError};

/// How many of the latest tokens are hidden when an error quotes them.
const TOKENS_REMEMBERED: usize = 4;

/// A `POST`, before it has credentials.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "clouds"), expect(dead_code, reason = "only a signature depends on the request"))]
pub(crate) struct UnsignedRequest<'a> {
    pub url: &'a Url,
    pub headers: &'a HeaderMap,
    pub body: &'a RequestBody,
}

/// The headers of one request.
pub struct SignedHeaders {
    pub headers: HeaderMap,
    /// Tells one credential from the next. A fixed key has none.
    pub(crate) token: Option<SecretString>,
}

impl SignedHeaders {
    pub(crate) fn bearer(token: SecretString) -> Result<Self, TokenError> {
        let mut value = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))
            .map_err(|_| TokenError::Refused("the token is not one line of text".into()))?;
        value.set_sensitive(true);
        Ok(Self { headers: HeaderMap::from_iter([(AUTHORIZATION, value)]), token: Some(token) })
    }

    fn token(&self) -> Option<&str> {
        self.token.as_ref().map(ExposeSecret::expose_secret)
    }
}

pub(crate) trait CredentialSource: Send + Sync {
    /// Only the headers that carry the credential. It is not the `refused` one, if another can be had.
    fn sign<'a>(
        &'a self,
        request: UnsignedRequest<'a>,
        refused: Option<&'a SecretString>,
    ) -> BoxFuture<'a, Result<SignedHeaders, TokenError>>;

    /// Whether this status is how the host refuses a credential that has ended.
    fn is_refusal(&self, status: u16) -> bool {
        status == 401
    }
}

pub struct Authorizer {
    source: Arc<dyn CredentialSource>,
    tokens: Mutex<VecDeque<SecretString>>,
}

impl std::fmt::Debug for Authorizer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authorizer").finish_non_exhaustive()
    }
}

impl Authorizer {
    pub(crate) fn new(source: Arc<dyn CredentialSource>) -> Arc<Self> {
        Arc::new(Self { source, tokens: Mutex::default() })
    }

    pub(crate) fn tokens(&self) -> Vec<SecretString> {
        lock(&self.tokens).iter().cloned().collect()
    }

    async fn sign(&self, request: UnsignedRequest<'_>, refused: Option<&SecretString>) -> Result<SignedHeaders, Fault> {
        let mut signed = self.source.sign(request, refused).await.map_err(fault)?;
        let mut tokens = lock(&self.tokens);
        if tokens.front().map(ExposeSecret::expose_secret) != signed.token() {
            tokens.truncate(TOKENS_REMEMBERED - 1);
            tokens.push_front(signed.token.clone().unwrap_or_default());
        }
        let credential = std::mem::replace(&mut signed.headers, request.headers.clone());
        signed.headers.extend(credential);
        Ok(signed)
    }
}

impl Endpoint {
    pub async fn sign(&self, url: &Url, body: &RequestBody) -> Result<SignedHeaders, Fault> {
        match &self.authorizer {
            Some(authorizer) => authorizer.sign(UnsignedRequest { url, headers: &self.headers, body }, None).await,
            None => Ok(SignedHeaders { headers: self.headers.clone(), token: None }),
        }
    }

    /// Headers with a newer credential, if `status` says that the one `sent` has ended before its time.
    pub async fn sign_again(
        &self,
        url: &Url,
        body: &RequestBody,
        sent: &SignedHeaders,
        status: u16,
    ) -> Result<Option<SignedHeaders>, Fault> {
        let Some(authorizer) = self.authorizer.as_ref().filter(|it| it.source.is_refusal(status)) else {
            return Ok(None);
        };
        let signed =
            authorizer.sign(UnsignedRequest { url, headers: &self.headers, body }, sent.token.as_ref()).await?;
        Ok(Some(signed).filter(|signed| signed.token() != sent.token()))
    }
}

fn fault(error: TokenError) -> Fault {
    let what = format!("has no valid credentials: {error}");
    if matches!(error, TokenError::Unavailable(_)) {
        return Fault::broken(what);
    }
    let mut fault = Fault::refused(what);
    fault.kind = FailureKind::Auth;
    fault
}
