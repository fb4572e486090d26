//! HTTP clients, made on first use.

use std::cell::RefCell;
use std::error::Error;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response, Url};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// A client sends all its requests to an HTTP/2 server over one connection, where they wait for one of the streams
/// that the server allows. RFC 9113 recommends allowing at least 100.
const STREAMS_PER_CLIENT: usize = 96;

/// This thread's client for `url`. It follows no redirect, so that a key goes nowhere else.
pub fn http_client(url: impl AsRef<str>) -> Client {
    Client::clone(&streaming_client(url.as_ref()))
}

/// The same for a request that lasts long. Holding it keeps one of the client's streams for the request.
pub fn streaming_client(url: &str) -> Rc<Client> {
    thread_local! {
        static CLIENTS: RefCell<[Vec<Rc<Client>>; 4]> = const { RefCell::new([const { Vec::new() }; 4]) };
    }
    let url = Url::parse(url).ok();
    let is_tls = url.as_ref().is_some_and(|url| url.scheme() == "https");
    CLIENTS.with_borrow_mut(|kinds| {
        let clients = &mut kinds[usize::from(is_tls) * 2 + usize::from(url.as_ref().is_some_and(is_loopback))];
        let free = clients.iter().find(|client| !is_tls || Rc::strong_count(client) <= STREAMS_PER_CLIENT).cloned();
        free.unwrap_or_else(|| {
            let (client, has_roots) = build(url.as_ref(), |builder| builder);
            let client = Rc::new(client);
            // Not cached without certificates: reading them may work later, once descriptors are free.
            if has_roots || !is_tls {
                clients.push(Rc::clone(&client));
            }
            client
        })
    })
}

pub fn client_for(url: Option<&Url>, adjust: fn(ClientBuilder) -> ClientBuilder) -> Client {
    build(url, adjust).0
}

/// A client, and whether it has the system's certificates.
fn build(url: Option<&Url>, adjust: fn(ClientBuilder) -> ClientBuilder) -> (Client, bool) {
    let builder = || adjust(if url.is_some_and(is_loopback) { http_builder().no_proxy() } else { http_builder() });
    // Loading the system's certificates takes longer than a whole short run. On a system that has none,
    // each https request fails with a certificate error.
    let trusting = url.filter(|url| url.scheme() == "https").and_then(|_| builder().build().ok());
    let rootless = || builder().tls_certs_only([]).build().expect("a client with no roots needs nothing");
    trusting.map_or_else(|| (rootless(), false), |client| (client, true))
}

/// The start of any client of the engine's.
pub fn http_builder() -> ClientBuilder {
    tidecode_tls::client_builder().connect_timeout(CONNECT_TIMEOUT)
}

/// Whether a request to `url` stays on this machine.
pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback() || address.is_unspecified())
}

/// The innermost cause, which is the one that says what happened. It never holds the URL.
pub fn root_cause(error: reqwest::Error) -> String {
    causes(&error.without_url()).last().unwrap_or_default()
}

pub(crate) fn causes(error: &reqwest::Error) -> impl Iterator<Item = String> {
    std::iter::successors(Some(error as &dyn Error), |&error| error.source()).map(ToString::to_string)
}

/// As much of a body as arrives, up to about `bytes_max`.
pub async fn read_some(mut response: Response, bytes_max: usize) -> Vec<u8> {
    let mut body = Vec::new();
    while body.len() < bytes_max
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    body
}
