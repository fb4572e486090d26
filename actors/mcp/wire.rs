//! One connection to a server on rmcp, from its start to its end.

use std::cell::Cell;
use std::error::Error;
use std::sync::Arc;

use reqwest::header::{HeaderName, HeaderValue};
use rmcp::model::{ClientCapabilities, ClientConfig, Implementation, ProtocolVersion};
use rmcp::service::{ClientInitializeError, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use rmcp::{ClientHandler, Peer, RoleClient, ServiceExt};
use tidecode_exec::{Companion, OutputLimits};
use tidecode_provider::http_client;
use tidecode_sys::process::ProcessCommand;
use tokio::sync::Notify;
use tokio::time::{Duration, timeout};
use tokio_util::sync::CancellationToken;

use super::launch::{McpLaunch, Transport};
use super::lenient;
use super::listing::ToolListing;

/// How long closing may take. Over HTTP it is a request.
const CLOSE_MAX: Duration = Duration::from_millis(500);
/// A server's error may be a whole web page.
const REASON_MAX: OutputLimits = OutputLimits { lines: 10, bytes: 1000 };

/// Connects, and calls `listed` with the server's tools: at first, and after each `relist`. Returns why it ended.
pub async fn run_connection(
    launch: &McpLaunch,
    relist: Arc<Notify>,
    stop: CancellationToken,
    listed: impl Fn(&Peer<RoleClient>, ToolListing),
) -> String {
    let client = McpClient { relist: Arc::clone(&relist) };
    let exchange = Exchange {
        server: &launch.name,
        timeout: launch.timeout,
        relist,
        stop,
        listed,
        is_initialized: Cell::new(false),
    };
    let reason = match &launch.transport {
        Transport::Stdio { argv, cwd, env, hidden_env } => {
            let command = ProcessCommand::new(argv, cwd.clone(), hidden_env).with_env(env);
            let (mut process, stdout, stdin) = match Companion::start(&command) {
                Ok(started) => started,
                Err(error) => return error.to_string(),
            };
            let mut reason = tokio::select! {
                reason = exchange.run(client.serve((lenient::stdout(stdout), stdin))) => reason,
                // What it wrote just before it exited is still to be read.
                () = async { process.wait().await; tokio::time::sleep(CLOSE_MAX).await } => String::new(),
            };
            // One that is still starting has no work to finish, and must not hold up tidecode's exit.
            if exchange.stop.is_cancelled() && !exchange.is_initialized.get() {
                return reason;
            }
            let (code, stderr) = process.stop().await;
            if let Some(code) = code.filter(|&code| code != 0 || reason.is_empty()) {
                reason = format!("it exited with code {code}");
            }
            if stderr.is_empty() { reason } else { format!("{reason}; its stderr ends with: {stderr}") }
        }
        Transport::Http { url, headers } => {
            let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
            for (name, value) in headers {
                let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
                    return format!("the header {name:?} has characters that HTTP does not allow");
                };
                value.set_sensitive(true);
                config.custom_headers.insert(name, value);
            }
            let http = lenient::HttpClient(http_client(url.as_str()));
            exchange.run(client.serve(StreamableHttpClientTransport::with_client(http, config))).await
        }
    };
    REASON_MAX.clip(&launch.redact(&reason))
}

struct Exchange<'a, F> {
    server: &'a str,
    timeout: Duration,
    relist: Arc<Notify>,
    stop: CancellationToken,
    listed: F,
    is_initialized: Cell<bool>,
}

impl<F: Fn(&Peer<RoleClient>, ToolListing)> Exchange<'_, F> {
    async fn run<E: Error + 'static>(
        &self,
        handshake: impl Future<Output = Result<RunningService<RoleClient, McpClient>, E>>,
    ) -> String {
        let service = match self.stop.run_until_cancelled(self.in_time(handshake)).await {
            Some(Ok(service)) => service,
            Some(Err(reason)) => return reason,
            None => return "it was stopped".into(),
        };
        self.is_initialized.set(true);
        let peer = service.peer().clone();
        let closer = service.cancellation_token();
        let mut ended = std::pin::pin!(service.waiting());
        let reason = tokio::select! {
            _ = &mut ended => return "it closed the connection".into(),
            reason = self.keep_listing(&peer) => reason,
            () = self.stop.cancelled() => "it was stopped".into(),
        };
        closer.cancel();
        let _ = timeout(CLOSE_MAX, ended).await;
        reason
    }

    async fn keep_listing(&self, peer: &Peer<RoleClient>) -> String {
        let has_tools = peer.peer_info().is_some_and(|info| info.capabilities.tools.is_some());
        loop {
            match self.in_time(ToolListing::fetch(peer, self.server)).await {
                Ok(listing) => (self.listed)(peer, listing),
                Err(reason) if has_tools => return reason,
                Err(_) => (self.listed)(peer, ToolListing::default()),
            }
            self.relist.notified().await;
        }
    }

    async fn in_time<T, E: Error + 'static>(&self, request: impl Future<Output = Result<T, E>>) -> Result<T, String> {
        match timeout(self.timeout, request).await {
            Ok(answer) => answer.map_err(|error| explain(&error)),
            Err(_) => Err(format!("it did not answer within {} ms", self.timeout.as_millis())),
        }
    }
}

/// The innermost cause: the outer ones name rmcp's types.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    // Two of rmcp's errors hold a cause without giving it as their source.
    let cause: Option<&(dyn Error + 'static)> = match (error.downcast_ref(), error.downcast_ref()) {
        (Some(ClientInitializeError::TransportError { error, .. }), _) => Some(error),
        (_, Some(StreamableHttpError::<reqwest::Error>::Client(error))) => Some(error),
        _ => error.source(),
    };
    cause.map_or_else(|| error.to_string(), explain)
}

struct McpClient {
    relist: Arc<Notify>,
}

impl ClientHandler for McpClient {
    fn get_info(&self) -> ClientConfig {
        ClientConfig::new(ClientCapabilities::default(), Implementation::new("tidecode", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.relist.notify_one();
    }
}
