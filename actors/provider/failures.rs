//! Which providers failed their last request, so that no list calls them ready.
//!
//! Each failure is a small file, so that `tidecode providers` knows what `tidecode run` has met. It holds nothing that
//! the provider said, since a shared server shows it to every user.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use secrecy::ExposeSecret;
use tidecode_core::session::FailureKind;
use tidecode_provider::{Endpoint, Platform};
use tidecode_sys::sync::lock;
use tokio::task::spawn_blocking;

use super::PerEndpoint;

const DIRECTORY: &str = "provider-failures";
/// For a refused key, spent credit or a failed test, which last until somebody acts.
const REFUSAL_AGE_MAX: Duration = Duration::from_secs(24 * 3600);
const OUTAGE_AGE_MAX: Duration = Duration::from_secs(600);
/// How often a provider that serves requests is checked for a failure that another process has recorded.
const CLEAR_EVERY: Duration = Duration::from_secs(5);

pub(super) struct FailureLog {
    directory: PathBuf,
    cleared: PerEndpoint<Arc<Mutex<Option<Instant>>>>,
}

impl FailureLog {
    pub fn new(data: &Path) -> Self {
        Self { directory: data.join(DIRECTORY), cleared: PerEndpoint::new() }
    }

    /// Keeps only what is the provider's state, and not the fault of one request.
    pub async fn record(&self, endpoint: &Endpoint, kind: FailureKind) {
        if matches!(kind, FailureKind::Auth | FailureKind::RateLimited | FailureKind::Transient) {
            self.record_any(endpoint, kind).await;
        }
    }

    /// For a request that every working provider takes.
    pub async fn record_any(&self, endpoint: &Endpoint, kind: FailureKind) {
        *lock(&self.cleared.get(endpoint, (), Arc::default)) = None;
        let directory = self.directory.clone();
        let file = self.file(endpoint);
        let written = spawn_blocking(move || {
            for old in files(&directory).filter(|file| age(file) > REFUSAL_AGE_MAX) {
                let _ = fs::remove_file(old);
            }
            fs::create_dir_all(&directory)?;
            fs::write(file, serde_json::to_vec(&kind)?)
        });
        if let Ok(Err(error)) = written.await {
            tracing::debug!("cannot record a provider's failure: {error}");
        }
    }

    pub async fn clear(&self, endpoint: &Endpoint) {
        {
            let cleared = self.cleared.get(endpoint, (), Arc::default);
            let mut cleared = lock(&cleared);
            if cleared.is_some_and(|time| time.elapsed() < CLEAR_EVERY) {
                return;
            }
            *cleared = Some(Instant::now());
        }
        let _ = tokio::fs::remove_file(self.file(endpoint)).await;
    }

    /// Whether the provider has one with any key. Needs no key to tell.
    pub async fn has_any(&self, provider: &str) -> bool {
        let directory = self.directory.clone();
        let stem = fingerprint(provider);
        let found = spawn_blocking(move || files(&directory).any(|file| file.file_stem() == Some(stem.as_ref())));
        found.await.unwrap_or(false)
    }

    pub async fn last(&self, endpoint: &Endpoint) -> Option<FailureKind> {
        let file = self.file(endpoint);
        let read = spawn_blocking(move || {
            let kind = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
            let age_max = if kind == FailureKind::Transient { OUTAGE_AGE_MAX } else { REFUSAL_AGE_MAX };
            (age(&file) <= age_max).then_some(kind)
        });
        read.await.ok()?
    }

    /// Another address or key has another file, and so starts with no failure.
    fn file(&self, endpoint: &Endpoint) -> PathBuf {
        let secrets: Vec<&str> = endpoint.secrets.iter().map(ExposeSecret::expose_secret).collect();
        // A cloud gives each model its own address, and its failure must be found without naming the model.
        let base = if endpoint.platform == Platform::Standard { &endpoint.base } else { &endpoint.unrouted_base };
        self.directory.join(format!("{}.{}", fingerprint(&endpoint.provider), fingerprint((base, secrets))))
    }
}

/// For after a sign-in, which changes no key that a failure is recorded under. Blocks.
pub fn forget_failures(data: &Path, provider: &str) {
    let stem = fingerprint(provider);
    for file in files(&data.join(DIRECTORY)).filter(|file| file.file_stem() == Some(stem.as_ref())) {
        let _ = fs::remove_file(file);
    }
}

/// 32 bits: enough to tell a few keys apart, and far too few to find one from.
fn fingerprint(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:08x}", hasher.finish() as u32)
}

fn files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn age(file: &Path) -> Duration {
    let modified = fs::metadata(file).and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
}
