//! An HTTP proxy for sandboxed commands. Each connection to it leads to one host, so a redirect is judged afresh.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use tidecode_core::permission::Destination;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, copy, copy_bidirectional};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::address::is_public;
use super::gate::Gate;

const HEAD_BYTES_MAX: usize = 64 * 1024;
const HEADERS_MAX: usize = 128;
/// Of one sandbox. Further ones wait.
const CONNECTIONS_MAX: usize = 256;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Out of descriptors, accepting again at once would spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const REPLACED_HEADERS: [&str; 5] = ["connection", "host", "keep-alive", "proxy-authorization", "proxy-connection"];

/// The proxy that this process was told to use.
static UPSTREAM: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// What points programs at the proxy. `direct` are the hosts that they reach without it.
pub fn variables(port: u16, direct: &str) -> Vec<(String, String)> {
    let url = format!("http://127.0.0.1:{port}");
    let named = [("http_proxy", &*url), ("https_proxy", &url), ("all_proxy", &url), ("no_proxy", direct)];
    let both_cases =
        named.iter().flat_map(|(name, value)| [name.to_lowercase(), name.to_uppercase()].map(|it| (it, value)));
    let mut variables: Vec<_> = both_cases.map(|(name, value)| (name, (*value).to_owned())).collect();
    variables.push(("NODE_USE_ENV_PROXY".into(), "1".into()));
    // A look for a newer version would ask the user about a host that the work does not need.
    variables.push(("npm_config_update_notifier".into(), "false".into()));
    variables.push(("PIP_DISABLE_PIP_VERSION_CHECK".into(), "1".into()));
    // Java reads no such variable.
    let properties =
        ["http", "https"].map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
    let properties = format!("{} -Daether.connector.http.useSystemProperties=true", properties.join(" "));
    for name in ["GRADLE_OPTS", "MAVEN_OPTS"] {
        variables.push((name.into(), format!("{} {properties}", std::env::var(name).unwrap_or_default())));
    }
    variables
}

/// Never returns. Dropping the future ends every connection.
pub(super) async fn accept_each<F: Future<Output: Send> + Send + 'static>(
    listener: TcpListener,
    serve: impl Fn(TcpStream) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                Ok((client, _)) => drop(connections.spawn(serve(client))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

pub(super) async fn relay(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

pub async fn serve(listener: TcpListener, gate: Arc<Gate>) {
    accept_each(listener, |client| serve_client(client, Arc::clone(&gate))).await;
}

struct ProxyRequest {
    destination: Destination,
    /// What the host is sent in place of the request's head. A tunnel has none.
    head: Option<Vec<u8>>,
}

async fn serve_client(mut client: TcpStream, gate: Arc<Gate>) -> io::Result<()> {
    let (head, rest) = timeout(HEAD_TIMEOUT, read_head(&mut client, Vec::new())).await??;
    let Some(ProxyRequest { destination, head }) = parse(&head) else {
        return refuse(client, "400 Bad Request", "this proxy takes CONNECT, and requests for http:// addresses").await;
    };
    let addresses = match gate.admit(&destination).await {
        Ok(addresses) => addresses,
        Err(reason) => return refuse(client, "403 Forbidden", &format!("{destination}: {reason}")).await,
    };
    let connected = timeout(CONNECT_TIMEOUT, connect(&destination, &addresses)).await;
    let mut server = match connected.map_err(io::Error::from).flatten() {
        Ok(server) => server,
        Err(error) => return refuse(client, "502 Bad Gateway", &format!("{destination}: {error}")).await,
    };
    let Some(head) = head else {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        server.write_all(&rest).await?;
        return relay(client, server).await;
    };
    server.write_all(&[head, rest].concat()).await?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let send_body = async {
        let _ = copy(&mut from_client, &mut to_server).await;
        let _ = to_server.shutdown().await;
        std::future::pending().await
    };
    tokio::select! {
        relayed = relay_response(&mut from_server, &mut to_client) => relayed,
        never = send_body => never,
    }
}

/// Tells the client that the connection ends here, whatever the server says. Its next request may be for another host.
async fn relay_response(server: &mut ReadHalf<'_>, client: &mut WriteHalf<'_>) -> io::Result<()> {
    let mut unsent = Vec::new();
    loop {
        let head;
        (head, unsent) = read_head(server, unsent).await?;
        let mut lines = head.split_inclusive(|&byte| byte == b'\n');
        let status = lines.next().unwrap_or_default();
        let is_kept = |line: &&[u8]| !line.get(..11).is_some_and(|name| name.eq_ignore_ascii_case(b"connection:"));
        let is_interim = status.get(9) == Some(&b'1');
        let closing: &[u8] = if is_interim { b"" } else { b"Connection: close\r\n" };
        client
            .write_all(&[status, closing].into_iter().chain(lines.filter(is_kept)).collect::<Vec<_>>().concat())
            .await?;
        if !is_interim {
            client.write_all(&unsent).await?;
            return copy(server, client).await.map(drop);
        }
    }
}

/// The head of a message that starts with `bytes`, and what has come after it.
async fn read_head(stream: &mut (impl AsyncRead + Unpin), mut bytes: Vec<u8>) -> io::Result<(Vec<u8>, Vec<u8>)> {
    const END: &[u8] = b"\r\n\r\n";
    let mut searched = 0;
    loop {
        if let Some(at) = memchr::memmem::find(&bytes[searched..], END) {
            let rest = bytes.split_off(searched + at + END.len());
            return Ok((bytes, rest));
        }
        searched = bytes.len().saturating_sub(END.len());
        bytes.reserve(1024);
        if bytes.len() > HEAD_BYTES_MAX || stream.read_buf(&mut bytes).await? == 0 {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
}

fn parse(head: &[u8]) -> Option<ProxyRequest> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(head).ok()?;
    let (method, target) = request.method.zip(request.path)?;
    if method == "CONNECT" {
        return Some(ProxyRequest { destination: Destination::parse(target, 443)?, head: None });
    }
    let address = target.strip_prefix("http://")?;
    let (authority, path) = address.split_at(address.find(['/', '?']).unwrap_or(address.len()));
    let slash = if path.starts_with('/') { "" } else { "/" };
    let mut head =
        format!("{method} {slash}{path} HTTP/1.{}\r\nHost: {authority}\r\nConnection: close\r\n", request.version?)
            .into_bytes();
    let is_kept = |header: &&httparse::Header| !REPLACED_HEADERS.iter().any(|it| it.eq_ignore_ascii_case(header.name));
    for header in request.headers.iter().filter(is_kept) {
        head.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
    }
    head.extend(b"\r\n");
    Some(ProxyRequest { destination: Destination::parse(authority, 80)?, head: Some(head) })
}

/// Only to the `addresses` that were checked, unless this process must itself use a proxy. That gets a tunnel too, so
/// that no later request on the connection can name another host.
async fn connect(destination: &Destination, addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let is_remote = addresses.iter().all(|address| is_public(address.ip()));
    let url = format!("https://{destination}/").parse().map_err(io::Error::other)?;
    let Some(upstream) = UPSTREAM.intercept(&url).filter(|_| is_remote) else {
        return TcpStream::connect(addresses).await;
    };
    let (Some("http"), Some(host)) = (upstream.uri().scheme_str(), upstream.uri().host()) else {
        return Err(io::Error::other("the sandbox can use only an http:// proxy, and HTTPS_PROXY names another kind"));
    };
    let mut server =
        TcpStream::connect((host.trim_matches(['[', ']']), upstream.uri().port_u16().unwrap_or(80))).await?;
    let login = upstream.basic_auth().and_then(|value| value.to_str().ok());
    let login = login.map(|value| format!("Proxy-Authorization: {value}\r\n")).unwrap_or_default();
    server
        .write_all(format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{login}\r\n").as_bytes())
        .await?;
    // A byte at a time, since what follows the head belongs to the client.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < HEAD_BYTES_MAX {
        head.push(server.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split(' ').nth(1) {
        Some("200") => Ok(server),
        status => Err(io::Error::other(format!("the proxy in HTTPS_PROXY answered {}", status.unwrap_or_default()))),
    }
}

async fn refuse(mut client: TcpStream, status: &str, reason: &str) -> io::Result<()> {
    let body = format!("tidecode's sandbox: {reason}\n");
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\nContent-Length: {}", body.len());
    client.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await?;
    client.shutdown().await
}
