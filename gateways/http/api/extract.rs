//! A handler's inputs. Each refuses bad input with an [`ApiError`] that says what is wrong.

use std::borrow::Cow;
use std::future::{Ready, ready};
use std::io;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use actix_web::body::{BodyStream, to_bytes_limited};
use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::{FromRequest, HttpMessage, HttpRequest, web};
use futures::future::LocalBoxFuture;
use percent_encoding::percent_decode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidecode_actors::Engine;
use tidecode_core::session::{Millis, SessionId};
use tidecode_store::SessionQuery;
use tidecode_sys::fs::real_path;
use tidecode_workspace::Dir;
use tokio::sync::{Notify, watch};

use super::{ApiError, Describe, Operation};
use crate::ServerOptions;
use crate::traffic::Traffic;
use crate::users::TokenTable;

/// Room for a 16 MiB attachment in base64.
const BODY_BYTES_MAX: usize = 32 << 20;

/// What all the workers of one server have in common.
pub struct ServerState {
    /// Under the `self_host` profile.
    pub users: Option<Arc<TokenTable>>,
    pub options: ServerOptions,
    pub is_loopback: bool,
    pub started: Millis,
    pub traffic: Arc<Traffic>,
    /// A client has asked the server to shut down.
    pub disposed: Notify,
    /// True once connections are about to be closed. Each request that waits for a turn holds a receiver.
    pub stopping: watch::Sender<bool>,
}

#[derive(Clone)]
pub struct Api {
    /// On a shared server, a handler gets an engine that is limited to the request's user.
    pub engine: Engine,
    pub shared: Arc<ServerState>,
}

impl Api {
    /// The server's state, not limited to any user. Handlers use [`Self::of_caller`].
    pub fn of(request: &HttpRequest) -> &Self {
        request.app_data().expect("the server registers its state")
    }

    pub fn of_caller(request: &HttpRequest) -> Result<Self, ApiError> {
        let app = Self::of(request);
        if app.users.is_none() {
            return Ok(app.clone());
        }
        let engine = request.extensions().get::<Engine>().cloned();
        let engine = engine.ok_or_else(|| ApiError::internal("the request has no user"))?;
        Ok(Self { engine, shared: Arc::clone(&app.shared) })
    }

    /// The directory of a request that names none.
    pub fn directory(&self) -> &Path {
        self.engine.user().map_or(&self.options.directory, |user| &user.dir)
    }

    /// Works on the files of a directory, away from the event loop.
    pub async fn in_dir<T: Send + 'static>(
        &self,
        directory: PathBuf,
        work: impl FnOnce(&Dir) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let paths = self.engine.paths().clone();
        blocking(move || Ok(work(&Dir::new(directory, &paths))?)).await
    }
}

impl Deref for Api {
    type Target = ServerState;

    fn deref(&self) -> &ServerState {
        &self.shared
    }
}

impl FromRequest for Api {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::of_caller(request))
    }
}

impl Describe for Api {}

/// The `{id}` of the route's path.
pub struct SessionPath(pub SessionId);

impl FromRequest for SessionPath {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self(request.match_info().query("id").into())))
    }
}

impl Describe for SessionPath {}

/// The directory that the request is about, with symlinks resolved.
pub struct RequestDirectory(pub PathBuf);

#[derive(Deserialize, JsonSchema)]
struct DirectoryQuery {
    /// Else the percent-encoded header `x-opencode-directory`, else the server's own or the user's directory.
    directory: Option<String>,
}

impl FromRequest for RequestDirectory {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let Query(DirectoryQuery { directory }) = Query::parse(&request)?;
            let header = request.headers().get("x-opencode-directory");
            let header = header.map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
            let app = Api::of_caller(&request)?;
            let own = app.directory().to_owned();
            let named = own.join(&*directory.map(Cow::from).or(header).unwrap_or_default());
            if named == own {
                return Ok(Self(own));
            }
            // The CLI sends its working directory by default. If that is outside the user's, theirs is used instead.
            let is_implied = request.headers().contains_key("x-tidecode-directory-implied");
            match Self::resolve(&app, named).await? {
                Resolved::Directory(real) => Ok(Self(real)),
                Resolved::Outside(_) if is_implied => Ok(Self(own)),
                Resolved::Outside(refusal) => Err(refusal),
                // A directory that was deleted or renamed still has its sessions listed.
                Resolved::Unusable(real, refusal) => {
                    let directory = Some(real.clone());
                    let any = SessionQuery { directory, archived: true, limit: Some(1), ..SessionQuery::default() };
                    if app.engine.sessions(any).await?.is_empty() { Err(refusal) } else { Ok(Self(real)) }
                }
            }
        })
    }
}

enum Resolved {
    Directory(PathBuf),
    /// Not in the user's directory.
    Outside(ApiError),
    /// Missing, or no directory.
    Unusable(PathBuf, ApiError),
}

impl RequestDirectory {
    /// The real path of a directory that exists, and that the request's user may work in.
    pub async fn existing(app: &Api, named: PathBuf) -> Result<PathBuf, ApiError> {
        match Self::resolve(app, named).await? {
            Resolved::Directory(real) => Ok(real),
            Resolved::Outside(refusal) | Resolved::Unusable(_, refusal) => Err(refusal),
        }
    }

    async fn resolve(app: &Api, named: PathBuf) -> Result<Resolved, ApiError> {
        let jail = app.engine.paths().jail(app.directory());
        blocking(move || {
            let real = match jail.map(|jail| jail.resolve(&named)) {
                None => real_path(&named).map_err(|error| cannot_open(&named, &error))?,
                Some(Ok(real)) => real,
                Some(Err(error)) => {
                    return Ok(Resolved::Outside(ApiError::forbidden(format!("{} {error}", named.display()))));
                }
            };
            let refusal = match real.metadata() {
                Ok(found) if found.is_dir() => return Ok(Resolved::Directory(real)),
                Ok(_) => ApiError::bad_request(format!("{} is not a directory", real.display())),
                // Such as a NUL in the name, which the database could not be asked about.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => return Err(cannot_open(&real, &error)),
                Err(error) => cannot_open(&real, &error),
            };
            Ok(Resolved::Unusable(real, refusal))
        })
        .await
    }
}

fn cannot_open(directory: &Path, error: &io::Error) -> ApiError {
    ApiError::bad_request(format!(
        "the server cannot open {}: {error}; name a directory on its machine (commands take --server-dir)",
        directory.display()
    ))
}

impl Describe for RequestDirectory {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<DirectoryQuery>();
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> Query<T> {
    pub fn parse(request: &HttpRequest) -> Result<Self, ApiError> {
        match actix_web_lab::extract::Query::<T>::from_query(request.query_string()) {
            Ok(query) => Ok(Self(query.into_inner())),
            Err(error) if error.path().to_string() == "." => {
                Err(ApiError::bad_request(format!("bad query: {}", error.source())))
            }
            Err(error) => {
                Err(ApiError::bad_request(format!("bad `{}` in the query: {}", error.path(), error.source())))
            }
        }
    }
}

impl<T: DeserializeOwned> FromRequest for Query<T> {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Self::parse(request))
    }
}

impl<T: JsonSchema> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.query::<T>();
    }
}

/// A JSON body, whatever its content type says. No body is `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned + 'static> FromRequest for Body<T> {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, payload: &mut Payload) -> Self::Future {
        let bytes = read(request, payload);
        Box::pin(async move {
            let bytes = bytes.await?;
            let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            let parsed = serde_json::from_slice(if json.is_empty() { b"{}" } else { json });
            parsed.map(Self).map_err(|error| ApiError::bad_request(format!("bad JSON body: {error}")))
        })
    }
}

impl<T: JsonSchema> Describe for Body<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.body::<T>("application/json");
    }
}

fn read(request: &HttpRequest, payload: &mut Payload) -> LocalBoxFuture<'static, Result<web::Bytes, ApiError>> {
    let length = request.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let body = BodyStream::new(payload.take());
    let too_large = || ApiError::too_large(format!("a request's body may have at most {} MiB", BODY_BYTES_MAX >> 20));
    Box::pin(async move {
        if length.is_some_and(|length: usize| length > BODY_BYTES_MAX) {
            return Err(too_large());
        }
        let bytes = to_bytes_limited(body, BODY_BYTES_MAX).await.map_err(|_| too_large())?;
        bytes.map_err(|error| ApiError::bad_request(format!("cannot read the body: {error}")))
    })
}

/// Runs work that may block away from the worker's event loop.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    web::block(work).await.map_err(ApiError::internal)?
}
