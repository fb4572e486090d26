//! Token sets in the key store, refreshed by one task of one process at a time.
//!
//! Many servers accept a refresh token once, and end the sign-in if it comes again. So whoever finds a token due takes
//! a lock and reads it again: by then another may have refreshed it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use secrecy::{ExposeSecret, SecretString};
use tidecode_core::key::KeyPlace;
use tidecode_sys::sync::lock;
use tokio::time::timeout;

use crate::tokens::TOKEN_TIMEOUT;
use crate::{KeyError, KeyStore, TokenError, TokenSet};

/// How long a process that is ending waits for the refreshes that it has started.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(10);

/// The tasks of this process wait for each other here, so that only one of them holds a thread for the lock.
/// It has the last refresh that failed, whose error goes to all who were waiting for it.
type RefreshQueue = Arc<tokio::sync::Mutex<Option<(Instant, TokenError)>>>;

/// A token set has a name as a key does, such as `sign-in/openai`. No method blocks.
#[derive(Clone)]
pub struct TokenStore {
    keys: Arc<KeyStore>,
    queues: Arc<Mutex<HashMap<String, RefreshQueue>>>,
}

impl TokenStore {
    pub fn new(keys: Arc<KeyStore>) -> Self {
        Self { keys, queues: Arc::default() }
    }

    /// As it is stored, even if it has expired.
    pub async fn get(&self, name: &str) -> Result<Option<TokenSet>, KeyError> {
        self.blocking(name, |keys, name| {
            let parse = |json: SecretString| {
                // The parser's own message could quote a token.
                serde_json::from_str(json.expose_secret())
                    .map_err(|_| KeyError::Damaged(format!("the stored sign-in {name} is damaged")))
            };
            keys.get(name)?.map(parse).transpose()
        })
        .await
    }

    /// Waits for a refresh that is under way, which would otherwise bring the old sign-in back.
    pub async fn set(&self, name: &str, tokens: TokenSet) -> Result<KeyPlace, KeyError> {
        self.blocking(name, move |keys, name| {
            let _lock = keys.lock(name)?;
            write(keys, name, &tokens)
        })
        .await
    }

    /// Returns whether there was one.
    pub async fn remove(&self, name: &str) -> Result<bool, KeyError> {
        self.blocking(name, |keys, name| {
            let _lock = keys.lock(name)?;
            keys.remove(name)
        })
        .await
    }

    /// The stored set, if there is one. It is refreshed first if it is about to expire, or if its access token is the
    /// one that a server has just `refused`. What `refresh` leaves out of the new set is kept from the old.
    pub async fn fresh<F>(
        &self,
        name: &str,
        refused: Option<&SecretString>,
        refresh: impl FnOnce(TokenSet) -> F + Send + 'static,
    ) -> Result<Option<TokenSet>, TokenError>
    where
        F: Future<Output = Result<TokenSet, TokenError>> + Send + 'static,
    {
        let asked_at = Instant::now();
        // An error is tried again under the lock: another process may be replacing the keychain's entry.
        if let Ok(stored) = self.get(name).await
            && stored.as_ref().is_none_or(|tokens| !tokens.is_due() && !is_refused(tokens, refused))
        {
            return Ok(stored);
        }
        let store = self.clone();
        let name = name.to_owned();
        let refused = refused.cloned();
        // A task of its own, so that a cancelled caller cannot lose the only copy of a new refresh token.
        let task = tokio::spawn(async move { store.refresh(&name, refused.as_ref(), asked_at, refresh).await });
        task.await.unwrap_or_else(|_| Err(TokenError::Unavailable("the refresh was interrupted".into())))
    }

    /// Lets refreshes that are under way store their result, since the server has already retired the old token.
    pub async fn shutdown(&self) {
        let queues: Vec<_> = lock(&self.queues).values().cloned().collect();
        let _ = timeout(SHUTDOWN_WAIT, futures::future::join_all(queues.iter().map(|queue| queue.lock()))).await;
    }

    async fn refresh<F: Future<Output = Result<TokenSet, TokenError>>>(
        &self,
        name: &str,
        refused: Option<&SecretString>,
        asked_at: Instant,
        refresh: impl FnOnce(TokenSet) -> F,
    ) -> Result<Option<TokenSet>, TokenError> {
        let queue = Arc::clone(lock(&self.queues).entry(name.to_owned()).or_default());
        let mut last_failure = queue.lock().await;
        let held = self.blocking(name, |keys, name| keys.lock(name)).await?;
        let result = async {
            let Some(old) = self.get(name).await? else { return Ok(None) };
            if !old.is_due() && !is_refused(&old, refused) {
                return Ok(Some(old));
            }
            let refreshed = match &*last_failure {
                Some((failed_at, error)) if *failed_at > asked_at => Err(error.clone()),
                _ => timeout(TOKEN_TIMEOUT, refresh(old.clone()))
                    .await
                    .unwrap_or_else(|_| Err(TokenError::Unavailable(format!("no answer in {TOKEN_TIMEOUT:?}"))))
                    .inspect_err(|error| *last_failure = Some((Instant::now(), error.clone()))),
            };
            match refreshed {
                Ok(new) => {
                    let new = new.succeeding(old);
                    Ok(self.blocking(name, move |keys, name| write(keys, name, &new).map(|_| Some(new))).await?)
                }
                Err(_) if !old.is_expired() && !is_refused(&old, refused) => Ok(Some(old)),
                Err(error) => Err(error),
            }
        }
        .await;
        // Releasing a lease writes to the database.
        let _ = tokio::task::spawn_blocking(|| drop(held)).await;
        result
    }

    async fn blocking<T: Send + 'static>(
        &self,
        name: &str,
        work: impl FnOnce(&KeyStore, &str) -> Result<T, KeyError> + Send + 'static,
    ) -> Result<T, KeyError> {
        let keys = Arc::clone(&self.keys);
        let name = name.to_owned();
        let done = tokio::task::spawn_blocking(move || work(&keys, &name)).await;
        done.unwrap_or_else(|error| Err(KeyError::Storage(format!("the key store failed: {error}"))))
    }
}

fn is_refused(tokens: &TokenSet, refused: Option<&SecretString>) -> bool {
    refused.is_some_and(|refused| refused.expose_secret() == tokens.access.expose_secret())
}

fn write(keys: &KeyStore, name: &str, tokens: &TokenSet) -> Result<KeyPlace, KeyError> {
    keys.put(name, &serde_json::to_string(tokens).expect("a token set is plain data"))
}
