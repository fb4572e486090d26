//! The tools that reach the web.

mod fetch;
mod page;
mod search;

use reqwest::{ClientBuilder, Response, Url};
use tidecode_provider::{http_builder, root_cause};

pub use fetch::WebFetch;
pub use search::WebSearch;

const BODY_BYTES_MAX: usize = 5 * 1024 * 1024;

async fn body(mut response: Response) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    let declared = response.content_length().unwrap_or(0);
    while declared.max(body.len() as u64) <= BODY_BYTES_MAX as u64 {
        match response.chunk().await.map_err(root_cause)? {
            Some(chunk) => body.extend_from_slice(&chunk),
            None => return Ok(body),
        }
    }
    Err(format!("the answer is larger than the limit of {BODY_BYTES_MAX} bytes"))
}

/// Runs on the blocking pool.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, String> + Send + 'static) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?
}

/// A client for one address, which follows no redirect. Building one loads certificates, and so blocks.
fn client(url: &Url) -> ClientBuilder {
    let builder = http_builder();
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}
