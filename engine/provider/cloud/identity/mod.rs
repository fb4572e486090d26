//! The credentials that a cloud's own tools have set up, found by its maker's crate. They stay in memory.

mod aws;
mod entra;
mod google;

use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use reqwest::{Client, Url};
use secrecy::{ExposeSecret, SecretString};
use tidecode_core::session::Millis;
use tidecode_sys::now;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::Account;
use crate::authorizer::{CredentialSource, SignedHeaders, UnsignedRequest};
use crate::http::client_for;
use crate::tokens::is_due;
use crate::{TokenError, http_client};
pub(super) use aws::profile_region;

/// A credential helper may wait for the user.
const LOOK_UP_TIMEOUT: Duration = Duration::from_secs(90);
/// Outside its cloud, a metadata address never answers.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const ANSWER_BYTES_MAX: usize = 1 << 20;

#[derive(Clone)]
enum CloudCredential {
    Aws(aws::AwsSigner),
    /// The same for every request.
    Headers(reqwest::header::HeaderMap),
}

#[derive(Clone)]
struct Issued {
    credential: CloudCredential,
    token: SecretString,
    issued_at: Millis,
    expires_at: Millis,
}

#[derive(Default)]
struct IdentityCache {
    issued: Option<Issued>,
    /// Its error goes to all who were waiting for that look-up.
    last_failure: Option<(Instant, TokenError)>,
    google: google::DefaultCredentials,
}

pub(super) struct CloudIdentity {
    account: Account,
    /// Held during a look-up, so that there is one for all sessions.
    cache: Mutex<IdentityCache>,
}

impl CloudIdentity {
    pub fn new(account: Account) -> Self {
        Self { account, cache: Mutex::default() }
    }

    async fn current(&self, refused: Option<&SecretString>) -> Result<Issued, TokenError> {
        let asked_at = Instant::now();
        let mut cache = self.cache.lock().await;
        let is_refused =
            |issued: &mut Issued| refused.is_some_and(|it| it.expose_secret() == issued.token.expose_secret());
        if cache.issued.take_if(is_refused).is_some() {
            cache.google.forget();
        }
        if let Some(issued) = cache.issued.as_ref().filter(|issued| !is_due(issued.issued_at, issued.expires_at)) {
            return Ok(issued.clone());
        }
        let found = match &cache.last_failure {
            Some((failed_at, error)) if *failed_at > asked_at => Err(error.clone()),
            _ => timeout(LOOK_UP_TIMEOUT, self.look_up(&mut cache.google))
                .await
                .unwrap_or_else(|_| Err(TokenError::Refused(format!("none were found in {LOOK_UP_TIMEOUT:?}"))))
                .inspect_err(|error| cache.last_failure = Some((Instant::now(), error.clone()))),
        };
        match found {
            Ok(issued) => Ok(cache.issued.insert(issued).clone()),
            Err(error) => cache.issued.clone().filter(|old| now() < old.expires_at).ok_or(error),
        }
    }

    /// Reads the cloud's files afresh, so that a new login counts without a restart.
    async fn look_up(&self, google: &mut google::DefaultCredentials) -> Result<Issued, TokenError> {
        match &self.account {
            Account::Aws { profile, region, service } => aws::look_up(profile.as_deref(), region, service).await,
            Account::Google => google.look_up().await,
            Account::Entra { scope } => entra::look_up(scope).await,
        }
    }
}

impl CredentialSource for CloudIdentity {
    fn sign<'a>(
        &'a self,
        request: UnsignedRequest<'a>,
        refused: Option<&'a SecretString>,
    ) -> BoxFuture<'a, Result<SignedHeaders, TokenError>> {
        Box::pin(async move {
            let Issued { credential, token, .. } = self.current(refused).await?;
            let headers = match credential {
                CloudCredential::Aws(signer) => signer.sign(request)?,
                CloudCredential::Headers(headers) => headers,
            };
            Ok(SignedHeaders { headers, token: Some(token) })
        })
    }

    fn is_refusal(&self, status: u16) -> bool {
        status == 401 || status == 403 && matches!(self.account, Account::Aws { .. })
    }
}

/// Only a metadata service hands out credentials without TLS, and no proxy can reach one.
fn issuer_client(url: &Url) -> Client {
    if url.scheme() == "https" {
        return http_client(url);
    }
    client_for(Some(url), |builder| builder.no_proxy().connect_timeout(METADATA_CONNECT_TIMEOUT))
}

/// An error and its causes on one line, leaving out those that an outer one repeats.
fn explain(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{}: {cause}", text.trim_end_matches('.'));
        }
    }
    text
}
