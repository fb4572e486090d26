//! The users of a shared server: who holds which token, as the tokens file has it now.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, PoisonError, RwLock};
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::body::{BodySize, BoxBody, MessageBody};
use bytes::Bytes;
use futures::future::LocalBoxFuture;
use tidecode_actors::{Engine, User, UserRole};
use tidecode_config::{TokenHash, TokensFile};
use tidecode_sys::SetupError;
use tidecode_sys::jail::Workspaces;
use tokio::sync::watch;

/// The file is polled, not watched: that also follows a replaced symlink, and works on shared storage.
const READ_EVERY: Duration = Duration::from_millis(500);

pub struct TokenTable {
    file: PathBuf,
    engine: Engine,
    workspaces: Arc<Workspaces>,
    tokens: RwLock<HashMap<TokenHash, TokenEntry>>,
}

struct TokenEntry {
    engine: Engine,
    /// Sends nothing. Dropping it ends the token's open requests and streams.
    valid: watch::Sender<()>,
}

/// The authenticated sender of a request.
pub struct Caller {
    /// It acts for their user alone.
    pub engine: Engine,
    valid: watch::Receiver<()>,
}

impl TokenTable {
    /// `None` under the `desktop` profile.
    pub fn start(engine: &Engine) -> Result<Option<Arc<Self>>, SetupError> {
        let Some(profile) = engine.self_host() else { return Ok(None) };
        let workspaces = engine.paths().workspaces.clone().expect("the profile has workspaces");
        let file = profile.tokens_file.clone();
        let engine = engine.clone();
        let users = Arc::new(Self { file, engine, workspaces, tokens: RwLock::default() });
        let text = TokensFile::read(&users.file)?;
        users.admit(&text)?;
        let followed = Arc::clone(&users);
        let thread = std::thread::Builder::new().name("tokens".into()).spawn(move || followed.follow(text));
        thread.map_err(|error| SetupError(format!("cannot follow the tokens file: {error}")))?;
        Ok(Some(users))
    }

    pub fn find(&self, token: &[u8]) -> Option<Caller> {
        let tokens = self.tokens.read().unwrap_or_else(PoisonError::into_inner);
        let TokenEntry { engine, valid } = tokens.get(&TokenHash::of(token))?;
        Some(Caller { engine: engine.clone(), valid: valid.subscribe() })
    }

    /// A change is applied once two reads in a row agree. A half-written file could lack the only admin's line.
    fn follow(&self, first: TokensFile) {
        let mut applied = Ok(first);
        let mut last = applied.clone();
        loop {
            std::thread::sleep(READ_EVERY);
            let now = TokensFile::read(&self.file).map_err(|error| error.0);
            if now == last && now != applied {
                match &now {
                    Ok(text) => self.reload(text),
                    Err(error) => {
                        self.engine.roster().mark_unknown();
                        tracing::error!("{error}; the tokens that were read last stay valid");
                    }
                }
                applied.clone_from(&now);
            }
            last = now;
        }
    }

    fn reload(&self, text: &TokensFile) {
        match self.admit(text) {
            Ok(count) => tracing::info!(tokens = count, "read the tokens file again"),
            Err(error) => {
                self.engine.roster().mark_unknown();
                // A mistake in one line must not keep valid a token whose line was removed.
                let written: HashSet<_> = text.words().collect();
                self.tokens.write().unwrap_or_else(PoisonError::into_inner).retain(|token, _| written.contains(token));
                tracing::error!("{error}; tokens that have left the file are revoked, and nothing else changes");
            }
        }
    }

    /// Returns how many tokens there are. One whose user or role has changed is revoked and admitted anew.
    fn admit(&self, text: &TokensFile) -> Result<usize, SetupError> {
        let accounts = text.accounts(&self.file)?;
        let others =
            if accounts.values().any(|account| account.is_admin) { UserRole::Member } else { UserRole::Steward };
        let mut users = HashMap::new();
        for (token, account) in accounts {
            let dir = self.workspaces.dir_of(&account.name)?;
            let rank = if account.is_admin { UserRole::Admin } else { others };
            users.insert(token, User::new(account.name, dir, rank));
        }
        self.engine.roster().set(users.values().map(|user| user.name.clone()).collect());
        let mut tokens = self.tokens.write().unwrap_or_else(PoisonError::into_inner);
        tokens.retain(|token, entry| {
            let pair = users.get(token).zip(entry.engine.user());
            pair.is_some_and(|(new, old)| new.name == old.name && new.role == old.role)
        });
        for (token, user) in users {
            let entry = || TokenEntry { engine: self.engine.for_user(Some(user)), valid: watch::Sender::new(()) };
            tokens.entry(token).or_insert_with(entry);
        }
        Ok(tokens.len())
    }
}

impl Caller {
    pub async fn revoked(&mut self) {
        let _ = self.valid.changed().await;
    }

    /// A stream ends, with `goodbye`, when the token is revoked.
    pub fn limit(mut self, body: BoxBody, goodbye: Option<Bytes>) -> BoxBody {
        match body.size() {
            BodySize::Stream => {
                Revocable { body, goodbye, revoked: Some(Box::pin(async move { self.revoked().await })) }.boxed()
            }
            BodySize::None | BodySize::Sized(_) => body,
        }
    }
}

struct Revocable {
    body: BoxBody,
    goodbye: Option<Bytes>,
    /// `None` once the token has been revoked.
    revoked: Option<LocalBoxFuture<'static, ()>>,
}

impl MessageBody for Revocable {
    type Error = <BoxBody as MessageBody>::Error;

    fn size(&self) -> BodySize {
        BodySize::Stream
    }

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Bytes, Self::Error>>> {
        self.revoked.take_if(|revoked| revoked.as_mut().poll(cx).is_ready());
        if self.revoked.is_some() {
            Pin::new(&mut self.body).poll_next(cx)
        } else {
            Poll::Ready(self.goodbye.take().map(Ok))
        }
    }
}
