//! One request to a server, with all that happens before its result: progress, questions and timeouts.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::WeakAddr;
use rmcp::model::{CancelledNotificationParam, ClientRequest, CustomRequest, ErrorData, RequestId, ServerResult};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value, json};
use tidecode_core::tool::server::Health;
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::Nudge;
use super::elicitation::Audience;
use super::launch::McpLaunch;
use super::pool::{McpLink, OpenConnection, Pool};
use super::wire::ConnectionFault;

/// However much progress it reports, a request ends after this, or after its server's timeout if that is longer.
const TOTAL_MAX: Duration = Duration::from_secs(60 * 60);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
/// How often a server may answer one request by asking for more input.
const ROUNDS_MAX: usize = 10;

/// The way to one server, which is started when it is needed.
#[derive(Clone)]
pub struct ServerHandle {
    pub launch: Arc<McpLaunch>,
    pub pool: WeakAddr<Pool>,
}

impl ServerHandle {
    /// Never repeats a request that failed: it may have had its effect. An error names the server.
    pub async fn request(&self, method: &str, params: Value, audience: &mut Audience) -> Result<Value, String> {
        let result = self.rounds(method, params, audience).await;
        result.map_err(|cause| format!("MCP server {}: {}", self.launch.name, self.launch.redact(&cause)))
    }

    /// From revision 2026-07-28, a server asks its questions in a result, and gets the request again with the answers.
    async fn rounds(&self, method: &str, params: Value, audience: &mut Audience) -> Result<Value, String> {
        let pool = self.pool.upgrade().ok_or("tidecode is shutting down")?;
        let link = pool.send(OpenConnection(Arc::clone(&self.launch))).await.map_err(|error| error.to_string())??;
        let mut round = params.clone();
        for _ in 0..ROUNDS_MAX {
            let peer = timeout(self.launch.timeout, connected(&link)).await.map_err(|_| self.silence())??;
            let request = ClientRequest::CustomRequest(CustomRequest::new(method, Some(round)));
            let result = match self.send(&link, peer, request, audience).await? {
                Ok(result) => json!(result),
                Err(error) => {
                    // Also after an orderly error: that is how some servers say that they have forgotten the session.
                    let _ = link.connection.send(Nudge::CallFailed).await;
                    return Err(describe(error));
                }
            };
            if result["resultType"] != "input_required" {
                return Ok(result);
            }
            round = params.clone();
            if let Some(state) = result.get("requestState") {
                round["requestState"] = state.clone();
            }
            match result["inputRequests"].as_object() {
                Some(requests) => round["inputResponses"] = self.respond(requests, audience).await?.into(),
                // It is busy, and only wants to be asked again.
                None => tokio::time::sleep(PROGRESS_INTERVAL).await,
            }
        }
        Err(format!("it still wanted more input after {ROUNDS_MAX} rounds"))
    }

    async fn respond(
        &self,
        requests: &Map<String, Value>,
        audience: &mut Audience,
    ) -> Result<Map<String, Value>, String> {
        let mut responses = Map::new();
        for (key, request) in requests {
            if request["method"] != "elicitation/create" {
                return Err(format!("it needs {}, which tidecode does not offer", request["method"]));
            }
            if audience.has_refused() {
                return Err("it cannot go on without an answer from the user".into());
            }
            responses.insert(key.clone(), audience.elicit(&self.launch.name, &request["params"]).await);
        }
        Ok(responses)
    }

    /// The outer error is a timeout. The clocks stand still while the user is asked.
    async fn send(
        &self,
        link: &McpLink,
        peer: Peer<RoleClient>,
        request: ClientRequest,
        audience: &mut Audience,
    ) -> Result<Result<ServerResult, ServiceError>, String> {
        let wait = self.launch.timeout;
        let mut inbox = link.inbound.open(audience.session.clone());
        let sending = peer.send_cancellable_request(request, PeerRequestOptions::no_options());
        let sent = match timeout(wait, sending).await.map_err(|_| self.silence())? {
            Ok(sent) => sent,
            Err(error) => return Ok(Err(error)),
        };
        inbox.mark_sent(sent.id.clone(), sent.progress_token.clone());
        let mut pending = CancelOnDrop { peer, id: Some(sent.id.clone()) };
        let mut response = pin!(sent.await_response());
        let total = TOTAL_MAX.max(wait);
        let mut end = Instant::now() + total;
        let mut next_report = Instant::now();
        let answer = loop {
            let progress = async {
                sleep_until(next_report).await;
                inbox.progress.changed().await
            };
            tokio::select! {
                biased;
                answer = &mut response => break answer,
                Some((params, mut reply)) = inbox.elicitations.recv() => {
                    let asked = Instant::now();
                    let result = tokio::select! {
                        answer = &mut response => break answer,
                        () = reply.closed() => None,
                        result = audience.elicit(&self.launch.name, &params) => Some(result),
                    };
                    end += asked.elapsed();
                    if let Some(result) = result {
                        let _ = reply.send(result);
                    }
                }
                () = tokio::time::sleep(wait) => return Err(self.silence()),
                () = sleep_until(end) => return Err(format!("it did not finish within {} s", total.as_secs())),
                Ok(()) = progress => {
                    audience.show_progress(inbox.progress.borrow_and_update().clone());
                    next_report = Instant::now() + PROGRESS_INTERVAL.min(wait / 2);
                }
            }
        };
        pending.id = None;
        inbox.request.is_answered.store(true, Ordering::Relaxed);
        Ok(answer)
    }

    fn silence(&self) -> String {
        format!("it did not answer within {} ms", self.launch.timeout.as_millis())
    }
}

fn describe(error: ServiceError) -> String {
    match error {
        ServiceError::McpError(error) => with_pages_to_visit(error),
        _ => match ConnectionFault::of(&error) {
            ConnectionFault { reason, refusal: Some(_) } => reason,
            ConnectionFault { reason, .. } => {
                format!("the connection broke during the call, which may have had its effect ({reason})")
            }
        },
    }
}

/// In revision 2025-11-25, an error can name pages that the user must visit before the request can succeed.
fn with_pages_to_visit(error: ErrorData) -> String {
    let mut text = String::from(error.message);
    let data = error.data.unwrap_or_default();
    for page in data["elicitations"].as_array().into_iter().flatten() {
        if let (Some(url), Some(message)) = (page["url"].as_str(), page["message"].as_str()) {
            text += &format!("\nIt wants the user to open {url} first: {message}");
        }
    }
    text
}

async fn connected(link: &McpLink) -> Result<Peer<RoleClient>, String> {
    let mut status = link.status.clone();
    let mut waited = false;
    loop {
        let now = status.borrow_and_update().clone();
        match now.peer.filter(|peer| !peer.is_transport_closed()) {
            Some(peer) => return Ok(peer),
            None if waited && now.health == Health::Degraded => return Err(now.diagnostic.unwrap_or_default()),
            None => link.connection.do_send(Nudge::CallWaits),
        }
        status.changed().await.map_err(|_| "it was stopped")?;
        waited = true;
    }
}

/// Tells the server when nobody waits for a request any more.
struct CancelOnDrop {
    peer: Peer<RoleClient>,
    id: Option<RequestId>,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        if let (Some(id), Ok(runtime)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.peer.clone();
            runtime.spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
        }
    }
}
