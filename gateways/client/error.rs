//! Why a call failed.

use serde::Deserialize;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a server's address: write it as http://HOST:PORT")]
    Address(String),
    #[error("cannot reach the server at {url}: {cause}. Is `tidecode serve` running there?")]
    Unreachable { url: String, cause: String },
    /// The server answered, with an error.
    #[error("{message}")]
    Refused { status: u16, message: String },
    /// The server cannot read what it has stored of a session.
    #[error("{0}")]
    Damaged(String),
    /// The server ended a stream, because its store failed.
    #[error("{0}")]
    Failed(String),
    #[error("the server's answer cannot be read; check that it is a tidecode server of this version")]
    Malformed(#[from] serde_json::Error),
}

#[derive(Deserialize)]
struct ErrorResponse {
    #[serde(default)]
    name: String,
    message: String,
}

impl Error {
    /// From the data of a stream's `error` event.
    pub(crate) fn in_stream(data: &str) -> Self {
        serde_json::from_str(data).map_or_else(Self::Malformed, |body: ErrorResponse| Self::Failed(body.message))
    }

    /// The HTTP status, if the server answered.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            Self::Damaged(_) => Some(500),
            Self::Address(_) | Self::Unreachable { .. } | Self::Failed(_) | Self::Malformed(_) => None,
        }
    }

    pub(crate) fn unreachable(url: &str, error: impl std::error::Error) -> Self {
        let mut cause: &dyn std::error::Error = &error;
        while let Some(source) = cause.source() {
            cause = source;
        }
        Self::Unreachable { url: url.to_owned(), cause: cause.to_string() }
    }

    pub(crate) async fn refused(response: reqwest::Response) -> Self {
        let status = response.status();
        let message = match response.json::<ErrorResponse>().await {
            Ok(body) if body.name == "DamagedError" => return Self::Damaged(body.message),
            Ok(body) => body.message,
            Err(_) => format!("the server answered {status}; check that the address is a tidecode server's"),
        };
        Self::Refused { status: status.as_u16(), message }
    }
}
