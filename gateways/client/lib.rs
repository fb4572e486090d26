//! The Rust client of the HTTP API. It speaks the engine's own types wherever the server has a route for them.

mod changes;
mod error;
mod journal;
mod sessions;
mod trust;
mod workspace;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, Url};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tidecode_core::json;

pub use error::Error;
pub use journal::{JournalFrame, JournalReader};
pub use sessions::ListFilter;
pub use workspace::RevertResult;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Shorter than the server's keep-alive, so that no request goes out on a connection that it is closing.
const POOL_IDLE_MAX: Duration = Duration::from_secs(30);

/// Cheap to clone.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    base_url: String,
    token: Option<SecretString>,
    directory: Option<PathBuf>,
    /// `directory` is just the command's working directory, so a shared server may use the user's instead.
    is_directory_implied: bool,
}

/// Text as one segment of a path, or as a value in a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    utf8_percent_encode(text, RESERVED)
}

impl Client {
    /// A server on this machine works in `directory`. Another machine has other directories, and works in its own.
    pub fn new(base_url: &str, token: Option<SecretString>, directory: PathBuf) -> Result<Self, Error> {
        let url = Url::parse(base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::Address(base_url.to_owned()))?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());

        let mut http = tidecode_tls::client_builder().connect_timeout(CONNECT_TIMEOUT).pool_idle_timeout(POOL_IDLE_MAX);
        if is_local {
            http = http.no_proxy();
        }
        if url.scheme() == "http" {
            // Loading the system's certificates takes longer than a whole command should.
            http = http.tls_certs_only([]);
        }
        let base_url = format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let http = http.build().map_err(|error| Error::unreachable(&base_url, error))?;
        Ok(Self { http, base_url, token, directory: is_local.then_some(directory), is_directory_implied: is_local })
    }

    /// The same server, for another project.
    pub fn in_directory(&self, directory: PathBuf) -> Self {
        Self { directory: Some(directory), is_directory_implied: false, ..self.clone() }
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    /// `None` means the server's default directory.
    pub fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(self.request(Method::GET, path)).await
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::POST, path).json(body)).await
    }

    pub async fn put<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::PUT, path).json(body)).await
    }

    pub async fn patch<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T, Error> {
        self.json(self.request(Method::PATCH, path).json(body)).await
    }

    pub async fn delete<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.json(self.request(Method::DELETE, path)).await
    }

    /// A request with the token and the directory, for bodies and answers that are not JSON. Give it to `send`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self.http.request(method, format!("{}{path}", self.base_url));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose_secret());
        }
        if let Some(directory) = &self.directory {
            request = request.header("x-opencode-directory", escape(&directory.to_string_lossy()).to_string());
        }
        if self.is_directory_implied {
            request = request.header("x-tidecode-directory-implied", "true");
        }
        request
    }

    /// Any status but a success is an error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let response = request.send().await.map_err(|error| Error::unreachable(&self.base_url, error))?;
        if response.status().is_success() { Ok(response) } else { Err(Error::refused(response).await) }
    }

    /// The answer of a route that gives a file.
    pub async fn download(&self, path: &str) -> Result<Vec<u8>, Error> {
        self.body(self.request(Method::GET, path)).await
    }

    async fn body(&self, request: RequestBuilder) -> Result<Vec<u8>, Error> {
        let body = self.send(request).await?.bytes().await;
        Ok(body.map_err(|error| Error::unreachable(&self.base_url, error))?.into())
    }

    /// An empty answer reads as `null`, so `()` fits it.
    async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let body = self.body(request).await?;
        Ok(json::parse(if body.is_empty() { b"null" } else { &body })?)
    }
}
