//! One connection to a server on rmcp, from its start to its end.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::SubscriptionFilter;
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::{Peer, RoleClient, ServiceError};
use tidecode_exec::{Companion, OutputLimits};
use tidecode_sys::process::ProcessCommand;
use tokio::time::{Duration, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::handshake::handshake;
use super::http::HttpClient;
use super::inbound::{Inbound, McpClient};
use super::launch::{McpLaunch, Transport};
use super::lenient;
use super::listing::ToolListing;
use super::oauth::{Authorizer, SignInNeeded};

/// How long closing may take. Over HTTP it is a request.
const CLOSE_MAX: Duration = Duration::from_millis(500);
/// A server's error may be a whole web page.
const REASON_MAX: OutputLimits = OutputLimits { lines: 10, bytes: 1000 };
/// The pause before a subscription that has ended is made again.
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(5);
/// The pause doubles up to this while subscribing fails.
const RESUBSCRIBE_PAUSE_MAX: Duration = Duration::from_secs(5 * 60);

/// Why a connection ended, or a request on it failed.
pub struct ConnectionFault {
    pub reason: String,
    pub refusal: Option<SignInNeeded>,
}

impl<T: Into<String>> From<T> for ConnectionFault {
    fn from(reason: T) -> Self {
        Self { reason: reason.into(), refusal: None }
    }
}

impl ConnectionFault {
    /// From the innermost cause: the outer ones name rmcp's types.
    pub fn of(error: &(dyn Error + 'static)) -> Self {
        // Some of rmcp's errors hold a cause without giving it as their source.
        let cause: Option<&(dyn Error + 'static)> =
            match (error.downcast_ref(), error.downcast_ref(), error.downcast_ref()) {
                (Some(ClientInitializeError::TransportError { error, .. }), ..) => Some(error),
                (_, Some(ServiceError::TransportSend(error)), _) => Some(error),
                (.., Some(StreamableHttpError::<reqwest::Error>::Client(error))) => Some(error),
                _ => error.source(),
            };
        let refusal = || error.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref().cloned();
        cause.map_or_else(|| Self { reason: error.to_string(), refusal: refusal() }, Self::of)
    }
}

/// Connects, and calls `listed` with what the server offers: at first, and after each relisting. Returns why it ended.
pub async fn run_connection(
    launch: &McpLaunch,
    inbound: Arc<Inbound>,
    authorizer: Option<Authorizer>,
    stop: CancellationToken,
    listed: impl Fn(&Peer<RoleClient>, ToolListing),
) -> ConnectionFault {
    inbound.forget_withdrawn();
    let client = McpClient(Arc::clone(&inbound));
    let exchange = Exchange {
        server: &launch.name,
        timeout: launch.timeout,
        inbound,
        stop,
        listed,
        is_initialized: Cell::new(false),
    };
    let fault = match &launch.transport {
        Transport::Stdio { argv, cwd, env, hidden_env } => {
            let command = ProcessCommand::new(argv, cwd.clone(), hidden_env).with_env(env);
            let (mut process, stdout, stdin) = match Companion::start(&command) {
                Ok(started) => started,
                Err(error) => return error.to_string().into(),
            };
            let pipes = AsyncRwTransport::new_client(lenient::stdout(stdout), stdin);
            let mut reason = tokio::select! {
                fault = exchange.run(handshake(client, pipes, |same| same)) => fault.reason,
                // What it wrote just before it exited is still to be read.
                () = async { process.wait().await; sleep(CLOSE_MAX).await } => String::new(),
            };
            // One that is still starting has no work to finish, and must not hold up tidecode's exit.
            if exchange.stop.is_cancelled() && !exchange.is_initialized.get() {
                return reason.into();
            }
            let (code, stderr) = process.stop().await;
            if let Some(code) = code.filter(|&code| code != 0 || reason.is_empty()) {
                reason = format!("it exited with code {code}");
            }
            if stderr.is_empty() { reason } else { format!("{reason}; its stderr ends with: {stderr}") }.into()
        }
        Transport::Http { url, headers, .. } => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            for (name, value) in headers {
                let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                    return format!("the header {name:?} has characters that HTTP does not allow").into();
                };
                value.set_sensitive(true);
                config.custom_headers.insert(name, value);
            }
            let http = HttpClient::new(url, authorizer);
            let transport = || StreamableHttpClientTransport::with_client(http.clone(), config.clone());
            exchange.run(handshake(client, transport(), |_| transport())).await
        }
    };
    ConnectionFault { reason: REASON_MAX.clip(&launch.redact(&fault.reason)), ..fault }
}

struct Exchange<'a, F> {
    server: &'a str,
    timeout: Duration,
    inbound: Arc<Inbound>,
    stop: CancellationToken,
    listed: F,
    is_initialized: Cell<bool>,
}

impl<F: Fn(&Peer<RoleClient>, ToolListing)> Exchange<'_, F> {
    async fn run<E: Error + 'static>(
        &self,
        handshake: impl Future<Output = Result<RunningService<RoleClient, McpClient>, E>>,
    ) -> ConnectionFault {
        let service = match self.stop.run_until_cancelled(self.in_time(handshake)).await {
            Some(Ok(service)) => service,
            Some(Err(fault)) => return fault,
            None => return "it was stopped".into(),
        };
        self.is_initialized.set(true);
        let peer = service.peer().clone();
        let closer = service.cancellation_token();
        let mut ended = std::pin::pin!(service.waiting());
        let fault = tokio::select! {
            biased;
            _ = &mut ended => return "it closed the connection".into(),
            () = self.stop.cancelled() => "it was stopped".into(),
            never = async { self.keep_subscribed(&peer).await; std::future::pending().await } => never,
            fault = self.keep_listing(&peer) => fault,
        };
        closer.cancel();
        let _ = timeout(CLOSE_MAX, ended).await;
        fault
    }

    async fn keep_listing(&self, peer: &Peer<RoleClient>) -> ConnectionFault {
        loop {
            match self.in_time(ToolListing::fetch(peer, self.server)).await {
                Ok(listing) => {
                    self.inbound.has_resources.store(listing.has_resources, Ordering::Relaxed);
                    (self.listed)(peer, listing);
                }
                Err(fault) => return fault,
            }
            self.inbound.relist.notified().await;
        }
    }

    /// From revision 2026-07-28, a server announces changes only to those who subscribe.
    async fn keep_subscribed(&self, peer: &Peer<RoleClient>) {
        let Some(info) = peer.peer_info().filter(|info| !info.protocol_version.has_initialize()) else { return };
        let offered = &info.capabilities;
        let mut changes = SubscriptionFilter::default();
        changes.tools_list_changed = offered.tools.as_ref().and_then(|it| it.list_changed).filter(|on| *on);
        changes.prompts_list_changed = offered.prompts.as_ref().and_then(|it| it.list_changed).filter(|on| *on);
        changes.resources_list_changed = offered.resources.as_ref().and_then(|it| it.list_changed).filter(|on| *on);
        if changes == SubscriptionFilter::default() {
            return;
        }
        let mut pause = RESUBSCRIBE_PAUSE;
        loop {
            match self.in_time(peer.listen(changes.clone())).await {
                Ok(mut subscription) => {
                    pause = RESUBSCRIBE_PAUSE;
                    while let Ok(Some(_)) = subscription.next().await {
                        self.inbound.relist.notify_one();
                    }
                }
                // The cause is left out: it may quote a secret.
                Err(_) => tracing::warn!("MCP server {}: cannot subscribe to changes; trying again", self.server),
            }
            sleep(pause).await;
            pause = RESUBSCRIBE_PAUSE_MAX.min(pause * 2);
            // A change in the gap was not announced.
            self.inbound.relist.notify_one();
        }
    }

    async fn in_time<T, E: Error + 'static>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, ConnectionFault> {
        match timeout(self.timeout, request).await {
            Ok(answer) => answer.map_err(|error| ConnectionFault::of(&error)),
            Err(_) => Err(format!("it did not answer within {} ms", self.timeout.as_millis()).into()),
        }
    }
}
