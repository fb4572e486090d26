//! A handler's inputs. Each refuses bad input with an [`ApiError`] that says what is wrong.

use std::borrow::Cow;
use std::future::{Ready, ready};
use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use actix_web::dev::Payload;
use actix_web::http::header;
use actix_web::{FromRequest, HttpRequest, web};
use futures::future::LocalBoxFuture;
use percent_encoding::percent_decode;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidecode_actors::Engine;
use tidecode_engine::session::{Millis, SessionId};
use tidecode_engine::workspace::Folder;
use tokio::sync::{Notify, watch};

use super::{ApiError, Describe, Operation};
use crate::Options;
use crate::traffic::Traffic;

/// Room for a 16 MiB attachment in base64.
const BODY_BYTES_MAX: usize = 32 << 20;

/// What all the workers of one server have in common.
pub struct Shared {
    pub engine: Engine,
    pub options: Options,
    pub is_loopback: bool,
    pub started: Millis,
    pub traffic: Arc<Traffic>,
    /// A client has asked the server to shut down.
    pub disposed: Notify,
    /// True once connections are about to be closed. Each request that waits for a turn holds a receiver.
    pub stopping: watch::Sender<bool>,
}

#[derive(Clone)]
pub struct App(pub Arc<Shared>);

impl App {
    pub fn of(request: &HttpRequest) -> &Self {
        request.app_data().expect("the server registers its state")
    }

    /// Works on the files of a directory, away from the event loop.
    pub async fn in_folder<T: Send + 'static>(
        &self,
        directory: PathBuf,
        work: impl FnOnce(&Folder) -> io::Result<T> + Send + 'static,
    ) -> Result<T, ApiError> {
        let paths = self.engine.paths().clone();
        blocking(move || Ok(work(&Folder::new(directory, &paths))?)).await
    }
}

impl Deref for App {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl FromRequest for App {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self::of(request).clone()))
    }
}

impl Describe for App {}

/// The `{id}` of the route's path.
pub struct Session(pub SessionId);

impl FromRequest for Session {
    type Error = ApiError;
    type Future = Ready<Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self(request.match_info().query("id").into())))
    }
}

impl Describe for Session {}

/// The folder that the request is about, with links resolved.
pub struct Directory(pub PathBuf);

#[derive(Deserialize, JsonSchema)]
struct DirectoryQuery {
    /// Else the percent-encoded header `x-opencode-directory`, else the server's own.
    directory: Option<String>,
}

impl FromRequest for Directory {
    type Error = ApiError;
    type Future = LocalBoxFuture<'static, Result<Self, ApiError>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move {
            let Query(DirectoryQuery { directory }) = Query::parse(&request)?;
            let header = request.headers().get("x-opencode-directory");
            let header = header.map(|value| percent_decode(value.as_bytes()).decode_utf8_lossy());
            let own = &App::of(&request).options.directory;
            let named = own.join(&*directory.map(Cow::from).or(header).unwrap_or_default());
            if named == *own {
                return Ok(Self(own.clone()));
            }
            blocking(move || match named.canonicalize() {
                Ok(directory) if directory.is_dir() => Ok(Self(directory)),
                Ok(_) => Err(ApiError::bad_request(format!("{} is not a directory", named.display()))),
                Err(error) => Err(ApiError::bad_request(format!(
                    "the server cannot open {}: {error}; name a directory on its machine (commands take --server-dir)",
                    named.display()
                ))),
            })
            .await
        })
    }
}

impl Describe for Directory {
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
    let body = actix_web::body::BodyStream::new(payload.take());
    let too_large = || ApiError::too_large(format!("a request's body may have at most {} MiB", BODY_BYTES_MAX >> 20));
    Box::pin(async move {
        if length.is_some_and(|length: usize| length > BODY_BYTES_MAX) {
            return Err(too_large());
        }
        let bytes = actix_web::body::to_bytes_limited(body, BODY_BYTES_MAX).await.map_err(|_| too_large())?;
        bytes.map_err(|error| ApiError::bad_request(format!("cannot read the body: {error}")))
    })
}

/// Runs work that may block away from the worker's event loop.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    web::block(work).await.map_err(ApiError::internal)?
}
