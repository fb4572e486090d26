//! Everything that talks to model providers, and the handle to it.

mod batch;
mod credentials;
mod failures;
mod launcher;
mod limiter;
mod live_test;
mod local;
mod offers;
mod refresh;
mod resolve;
mod stream;
mod whole_reply;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use actix::{Actor, Addr, Recipient};
use tidecode_config::Paths;
use tidecode_core::session::machine::Ticket;
use tidecode_core::session::{Summary, UserName};
use tidecode_provider::{Endpoint, KeyError, KeyLookup, KeyStore, Model, RequestBody, TokenStore, Vault};
use tidecode_sys::sync::lock;

pub use failures::forget_failures;
use launcher::{Launcher, StopAll};
use limiter::Limiter;
pub use offers::{Offer, OfferedModel, Trouble};
pub use resolve::ModelUser;
use stream::LimiterQueue;
pub use stream::{StreamGuard, Streamed};

#[derive(Clone)]
pub struct Providers(Arc<Shared>);

struct Shared {
    paths: Paths,
    keys: Arc<KeyStore>,
    tokens: TokenStore,
    launcher: OnceLock<Addr<Launcher>>,
    clouds: tidecode_provider::CloudAccess,
    limiters: PerEndpoint<Addr<Limiter>, Option<UserName>>,
    lists: PerEndpoint<Arc<tokio::sync::Mutex<resolve::ModelListCache>>>,
    contexts: PerEndpoint<local::LearntContext, String>,
    failures: Arc<failures::FailureLog>,
    retry_now: Arc<tokio::sync::Notify>,
}

impl Providers {
    /// Opens nothing: each part starts when it is first needed.
    pub fn start(paths: &Paths, vault: Option<Vault>) -> Self {
        let keys = Arc::new(KeyStore::new(&paths.data, vault));
        tidecode_provider::use_refreshed_catalog(&paths.data);
        Self(Arc::new(Shared {
            paths: paths.clone(),
            tokens: TokenStore::new(Arc::clone(&keys)),
            keys,
            launcher: OnceLock::new(),
            clouds: Default::default(),
            limiters: PerEndpoint::new(),
            lists: PerEndpoint::new(),
            contexts: PerEndpoint::new(),
            failures: Arc::new(failures::FailureLog::new(&paths.data)),
            retry_now: Arc::default(),
        }))
    }

    /// Starts a request on the current arbiter. Its updates go to `recipient`, until the guard is dropped.
    pub fn stream(
        &self,
        session: &Summary,
        (model, body): (Arc<Model>, RequestBody),
        recipient: Recipient<Streamed>,
        ticket: Ticket,
    ) -> StreamGuard {
        let queue = |user: Option<&UserName>, sender: &str| LimiterQueue {
            limiter: self.0.limiters.get(&model.endpoint, user.cloned(), || Limiter::default().start()),
            sender: sender.into(),
        };
        // A user's sessions share a limiter of their own, and count as one sender in that of all users.
        let queues = match &session.user {
            Some(user) => vec![queue(Some(user), session.id.as_str()), queue(None, user.as_str())],
            None => vec![queue(None, session.id.as_str())],
        };
        let failures = Arc::clone(&self.0.failures);
        stream::ModelRequest {
            model,
            body,
            recipient,
            ticket,
            queues,
            failures,
            retry_now: Arc::clone(&self.0.retry_now),
        }
        .start()
    }

    /// Ends the pause of every request that waits to be sent again, unless its provider asked for the pause with a 429.
    pub fn retry_now(&self) {
        self.0.retry_now.notify_waiters();
    }

    /// Far cheaper than an offer, which reads all of the provider's models from the catalog.
    pub async fn has_key(&self, provider: tidecode_provider::Provider<'_>) -> Result<bool, crate::Error> {
        let origin = self.key_origin(provider).await.map_err(|failure| crate::Error::Unavailable(failure.message))?;
        Ok(origin.is_some())
    }

    pub(crate) fn key_lookup(&self, name: String) -> KeyLookup {
        let shared = Arc::clone(&self.0);
        Arc::new(move || shared.keys.get(&name).map_err(|error| error.to_string()))
    }

    /// The OAuth tokens in the key store.
    pub fn tokens(&self) -> &TokenStore {
        &self.0.tokens
    }

    /// Uses the key store, off the arbiter.
    pub async fn keys<T: Send + 'static>(
        &self,
        work: impl FnOnce(&KeyStore) -> Result<T, KeyError> + Send + 'static,
    ) -> Result<T, KeyError> {
        let shared = Arc::clone(&self.0);
        let done = tokio::task::spawn_blocking(move || work(&shared.keys)).await;
        done.unwrap_or_else(|error| Err(KeyError::Storage(format!("the key store failed: {error}"))))
    }

    /// Stops the model servers that were started here, once no token is being refreshed.
    pub async fn shutdown(&self) {
        self.0.tokens.shutdown().await;
        if let Some(launcher) = self.0.launcher.get() {
            // An actor that is gone has taken its servers with it.
            let _ = launcher.send(StopAll).await;
        }
    }
}

/// One value for each provider at each address: projects may give the same name to different servers.
struct PerEndpoint<T, K = ()>(Mutex<HashMap<(String, reqwest::Url, K), T>>);

impl<T: Clone, K: Eq + Hash> PerEndpoint<T, K> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    fn has(&self, provider: &str) -> bool {
        lock(&self.0).keys().any(|(own, ..)| own == provider)
    }

    fn get(&self, endpoint: &Endpoint, key: K, make: impl FnOnce() -> T) -> T {
        let mut values = lock(&self.0);
        values.entry((endpoint.provider.clone(), endpoint.base.clone(), key)).or_insert_with(make).clone()
    }
}
