//! Google's Application Default Credentials.

use std::error::Error;

use google_cloud_auth::credentials::{Builder, CacheableResource, Credentials};
use reqwest::header::AUTHORIZATION;
use tidecode_core::session::Millis;
use tidecode_sys::now;

use super::{CloudCredential, Issued, explain};
use crate::{TokenError, http_builder};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
/// The crate does not say when a token ends, but replaces it four minutes before. It is asked again within this time.
const TOKEN_AGE_MAX_MS: Millis = 60_000;

/// Kept while they work, since they refresh themselves.
#[derive(Default)]
pub(super) struct DefaultCredentials {
    found: Option<Credentials>,
    has_worked: bool,
}

impl DefaultCredentials {
    pub fn forget(&mut self) {
        self.found = None;
    }

    pub async fn look_up(&mut self) -> Result<Issued, TokenError> {
        let credentials = match self.found.take() {
            Some(credentials) => credentials,
            None => find().await?,
        };
        let headers = credentials.headers(http::Extensions::new()).await.map_err(|error| {
            // The outer errors only repeat whether to try again.
            let causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let message = format!("neither a login nor the machine's service account gave a token ({cause})");
            // On a machine with no credentials at all, the absent metadata service counts as transient too.
            let is_passing = error.is_transient() && self.has_worked;
            if is_passing { TokenError::Unavailable(message) } else { TokenError::Refused(message) }
        })?;
        let CacheableResource::New { data: headers, .. } = headers else {
            return Err(TokenError::Refused("Google's library gave no token".into()));
        };
        self.found = Some(credentials);
        self.has_worked = true;
        let token = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.rsplit(' ').next());
        let issued_at = now();
        Ok(Issued {
            token: token.unwrap_or_default().into(),
            issued_at,
            expires_at: issued_at + TOKEN_AGE_MAX_MS,
            credential: CloudCredential::Headers(headers),
        })
    }
}

async fn find() -> Result<Credentials, TokenError> {
    // The crate makes clients of its own, which need the cryptography that this installs.
    drop(http_builder());
    match tokio::task::spawn_blocking(|| Builder::default().with_scopes([SCOPE]).build()).await {
        Ok(built) => built.map_err(|error| TokenError::Refused(explain(&error))),
        Err(error) => Err(TokenError::Refused(format!("Google's library failed: {error}"))),
    }
}
