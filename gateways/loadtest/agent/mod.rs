//! The ways to drive an agent.

mod api;
mod direct;
mod nodes;
mod turns;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Method, RequestBuilder, Response};

pub use api::Api;
pub(crate) use api::{Overloaded, id_of, prompt_body, send};
pub(crate) use direct::Direct;
pub use nodes::Nodes;
pub(crate) use nodes::SILENCE_MAX;
pub use turns::Turns;
pub(crate) use turns::stamp;

/// Makes a request for a path, with the token and the project's directory.
pub type Requests = Arc<dyn Fn(Method, &str) -> RequestBuilder + Send + Sync>;

/// A driver starts turns, and tells [`Turns`] what the agent says about them.
pub trait AgentUnderTest {
    fn turns(&self) -> &Turns;

    /// Gives the new session's id.
    fn create_session(&self) -> impl Future<Output = Result<String>>;

    /// Returns once the agent has accepted the prompt.
    fn prompt(&self, session: &str, text: &str) -> impl Future<Output = Result<()>>;

    fn approve(&self, _ask: &str) -> impl Future<Output = Result<()>> {
        async { bail!("this driver answers no asks") }
    }

    /// For an agent that serves the HTTP API.
    fn requests(&self) -> Option<Requests> {
        None
    }
}

/// reqwest builds no client without this, even for plain HTTP.
pub fn install_cryptography() {
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, and these connections use no TLS")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// For plain HTTP on this machine.
pub(crate) fn loopback_client() -> reqwest::Result<Client> {
    install_cryptography();
    Client::builder().tls_certs_only([]).no_proxy().pool_idle_timeout(Duration::from_secs(2)).build()
}

/// Calls `each` with the name and the value of every field of an SSE stream, until it ends.
pub(crate) async fn read_fields(mut response: Response, mut each: impl FnMut(&[u8], &[u8])) -> reqwest::Result<()> {
    let mut buffer = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        let mut start = 0;
        let searched = buffer.len();
        buffer.extend_from_slice(&chunk);
        for end in memchr::memchr_iter(b'\n', &chunk).map(|end| searched + end) {
            let line = &buffer[start..end];
            if let Some(colon) = memchr::memchr(b':', line) {
                each(&line[..colon], line[colon + 1..].trim_ascii());
            }
            start = end + 1;
        }
        buffer.drain(..start);
    }
    Ok(())
}
