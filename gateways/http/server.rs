//! Binds, starts and stops a server.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use actix_http::HttpService;
use actix_server::ServerHandle;
use actix_service::{ServiceFactoryExt, fn_service, map_config};
use actix_web::dev::AppConfig;
use actix_web::middleware::from_fn;
use actix_web_lab::middleware::CatchPanic;
use secrecy::SecretString;
use tidecode_actors::Engine;
use tidecode_core::model::ModelKey;
use tidecode_sys::{now, threads};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::{Notify, watch};

use crate::api::{Api, ServerState, no_route};
use crate::traffic::Socket;
use crate::users::TokenTable;
use crate::{WebApp, guard, routes, web};

/// Clients that may connect at the same moment.
const BACKLOG: u32 = 4096;

/// Longer than clients keep an idle connection, so that it is they who close it.
const KEEP_ALIVE: Duration = Duration::from_secs(120);

/// For a new connection to send the head of its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// How long the body of a refused request is read and dropped. Closed at once, the connection would break under a
/// client that is still sending, before it has read why.
const LINGER: Duration = Duration::from_secs(10);

/// How long a server that stops waits for its last answers to be written.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub struct ServerOptions {
    /// `None` lets everybody in. The `self_host` profile uses the tokens file instead.
    pub token: Option<SecretString>,
    /// For requests that name none. Absolute, with symlinks resolved.
    pub directory: PathBuf,
    /// For new sessions that name none.
    pub model: Option<ModelKey>,
    pub version: &'static str,
    pub workers: usize,
    pub web: Option<WebApp>,
}

pub struct HttpServer {
    address: SocketAddr,
    app: Api,
    handle: ServerHandle,
}

pub fn random_token() -> SecretString {
    let random = || getrandom::u64().expect("the operating system gives random numbers");
    format!("{:016x}{:016x}{:016x}", random(), random(), random()).into()
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)?.into_std()
}

impl HttpServer {
    /// Serves on threads of its own, but needs the caller's event loop to start and stop them.
    pub fn start(engine: Engine, listener: TcpListener, options: ServerOptions) -> io::Result<Self> {
        let address = listener.local_addr()?;
        let builder = actix_server::Server::build().workers(options.workers).disable_signals();
        let shared = Arc::new(ServerState {
            users: TokenTable::start(&engine).map_err(io::Error::other)?,
            options,
            is_loopback: address.ip().is_loopback(),
            started: now(),
            traffic: Arc::default(),
            disposed: Notify::new(),
            stopping: watch::Sender::new(false),
        });
        let app = Api { engine, shared };
        let state = app.clone();
        let server = builder.listen("http", listener, move || {
            if state.engine.self_host().is_some() {
                actix_web::rt::spawn(threads::keep_one_for_blocking());
            }
            let router = actix_web::App::new()
                .app_data(state.clone())
                .configure(|config| match state.options.web {
                    Some(_) => web::mount(config),
                    None => routes::table().mount(config, actix_web::web::to(no_route)),
                })
                .wrap(from_fn(guard::guard))
                .wrap(CatchPanic::default());
            let http = HttpService::build()
                .keep_alive(KEEP_ALIVE)
                .client_request_timeout(FIRST_REQUEST_TIMEOUT)
                .client_disconnect_timeout(LINGER)
                // A client that hangs up frees its watcher at once, not at the next write.
                .h1_allow_half_closed(false)
                .h1(map_config(router, move |()| AppConfig::new(address)));
            let traffic = Arc::clone(&state.traffic);
            fn_service(move |stream: TcpStream| {
                std::future::ready(Ok((Socket::new(stream, Arc::clone(&traffic)), None)))
            })
            .and_then(http)
        })?;
        let server = server.run();
        let handle = server.handle();
        actix_web::rt::spawn(server);
        Ok(Self { address, app, handle })
    }

    /// An address at which this machine reaches the server.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }

    /// Returns when a client has asked the server to shut down.
    pub async fn disposed(&self) {
        self.app.disposed.notified().await;
    }

    /// Answers the requests that still wait for a turn, and closes every connection.
    pub async fn stop(self) {
        self.app.stopping.send_replace(true);
        let _ = tokio::time::timeout(LAST_ANSWERS, self.app.stopping.closed()).await;
        self.handle.stop(false).await;
    }
}
