//! What a server sends unasked, and the way of each such message to the request that it concerns.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationCapability, Implementation,
    ProgressNotificationParam, ProgressToken, ProtocolVersion, RequestId,
};
use rmcp::service::{InboundStreamOrigin, NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use serde_json::{Value, json};
use tidecode_core::reveal;
use tidecode_core::session::SessionId;
use tidecode_sys::sync::lock;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::timeout;

/// How long a question that may belong to any of several requests waits for the others to end.
const AMBIGUITY_WAIT: Duration = Duration::from_secs(10);
const QUESTIONS_QUEUED_MAX: usize = 8;
const PROGRESS_CHARS_MAX: usize = 200;

/// An elicitation's parameters, and where its result goes.
pub type Elicitation = (Value, oneshot::Sender<Value>);

#[derive(Default)]
pub struct Inbound {
    /// Has the server's lists fetched again.
    pub relist: Notify,
    pub has_resources: AtomicBool,
    requests: watch::Sender<Vec<Arc<OpenRequest>>>,
    /// Sessions with a request that was cancelled or timed out. The server never says when it has stopped working on
    /// one, so it may ask for them as long as the connection lasts. Two are enough to rule out every session.
    withdrawn_by: Mutex<Vec<Option<SessionId>>>,
}

pub struct OpenRequest {
    /// Known once it is sent.
    ids: OnceLock<(RequestId, ProgressToken)>,
    session: Option<SessionId>,
    /// The server has ended it. One that is cancelled or times out instead may leave a question behind.
    pub is_answered: AtomicBool,
    progress: watch::Sender<String>,
    elicitations: mpsc::Sender<Elicitation>,
}

/// One request's end of it all. The request counts as open until this is dropped.
pub struct RequestInbox {
    inbound: Arc<Inbound>,
    pub request: Arc<OpenRequest>,
    pub progress: watch::Receiver<String>,
    pub elicitations: mpsc::Receiver<Elicitation>,
}

impl RequestInbox {
    pub fn mark_sent(&self, id: RequestId, progress_token: ProgressToken) {
        let _ = self.request.ids.set((id, progress_token));
        // A question may be waiting for this id.
        self.inbound.requests.send_modify(|_| {});
    }
}

impl Drop for RequestInbox {
    fn drop(&mut self) {
        if self.request.ids.get().is_some() && !self.request.is_answered.load(Ordering::Relaxed) {
            let mut sessions = lock(&self.inbound.withdrawn_by);
            if sessions.len() < 2 && !sessions.contains(&self.request.session) {
                sessions.push(self.request.session.clone());
            }
        }
        self.inbound.requests.send_modify(|open| open.retain(|other| !Arc::ptr_eq(other, &self.request)));
    }
}

impl Inbound {
    pub fn open(self: &Arc<Self>, session: Option<SessionId>) -> RequestInbox {
        let (report, progress) = watch::channel(String::new());
        let (ask, elicitations) = mpsc::channel(QUESTIONS_QUEUED_MAX);
        let request = Arc::new(OpenRequest {
            ids: OnceLock::new(),
            session,
            is_answered: AtomicBool::new(false),
            progress: report,
            elicitations: ask,
        });
        self.requests.send_modify(|open| open.push(Arc::clone(&request)));
        RequestInbox { inbound: Arc::clone(self), request, progress, elicitations }
    }

    /// A new connection carries no question for the requests of an earlier one.
    pub fn forget_withdrawn(&self) {
        lock(&self.withdrawn_by).clear();
    }

    /// The request that a question belongs to. Only HTTP says which. Sessions share the connection, so it is never
    /// guessed: the question would reach the wrong one.
    async fn owner(&self, origin: Option<&InboundStreamOrigin>) -> Option<Arc<OpenRequest>> {
        match origin {
            Some(InboundStreamOrigin::OutboundRequest(id)) => self.request_with_id(id).await,
            _ => self.only_possible_owner().await,
        }
    }

    async fn request_with_id(&self, id: &RequestId) -> Option<Arc<OpenRequest>> {
        let has_id = |request: &Arc<OpenRequest>| request.ids.get().is_some_and(|(own, _)| own == id);
        let mut open = self.requests.subscribe();
        let known = open.wait_for(|open| open.iter().any(has_id) || open.iter().all(|it| it.ids.get().is_some()));
        timeout(AMBIGUITY_WAIT, known).await.ok()?.ok()?;
        self.requests.borrow().iter().find(|&request| has_id(request)).cloned()
    }

    /// A request that the server ends while the question is open did not cause it.
    async fn only_possible_owner(&self) -> Option<Arc<OpenRequest>> {
        let mut candidates = self.requests.borrow().clone();
        let mut open = self.requests.subscribe();
        let mut is_any_withdrawn = false;
        let narrowed = open.wait_for(|open| {
            candidates.retain(|candidate| {
                let is_open = open.iter().any(|request| Arc::ptr_eq(request, candidate));
                is_any_withdrawn |= !is_open && !candidate.is_answered.load(Ordering::Relaxed);
                is_open
            });
            is_any_withdrawn || candidates.len() <= 1
        });
        timeout(AMBIGUITY_WAIT, narrowed).await.ok()?.ok()?;
        let owner = candidates.pop().filter(|_| !is_any_withdrawn)?;
        let is_certain = lock(&self.withdrawn_by).iter().all(|session| *session == owner.session);
        is_certain.then_some(owner)
    }

    async fn elicit(&self, params: Value, origin: Option<&InboundStreamOrigin>) -> Option<Value> {
        let (reply, result) = oneshot::channel();
        self.owner(origin).await?.elicitations.try_send((params, reply)).ok()?;
        result.await.ok()
    }
}

#[derive(Clone)]
pub struct McpClient(pub Arc<Inbound>);

impl ClientHandler for McpClient {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = ClientCapabilities::default();
        capabilities.elicitation =
            Some(ElicitationCapability::new().with_form(Default::default()).with_url(Default::default()));
        ClientConfig::new(capabilities, Implementation::new("tidecode", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        params: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let asking = self.0.elicit(json!(params), context.extensions.get());
        let result = context.ct.run_until_cancelled(asking).await.flatten().unwrap_or(json!({ "action": "cancel" }));
        serde_json::from_value(result).map_err(|error| ErrorData::internal_error(error.to_string(), None))
    }

    async fn on_progress(&self, progress: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        let open = self.0.requests.borrow();
        let is_its =
            |request: &&Arc<OpenRequest>| request.ids.get().is_some_and(|ids| ids.1 == progress.progress_token);
        if let Some(request) = open.iter().find(is_its) {
            request.progress.send_replace(describe(&progress));
        }
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.relist.notify_one();
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.0.relist.notify_one();
    }

    /// Resources are listed when the model asks, so only the first one is news.
    async fn on_resource_list_changed(&self, _: NotificationContext<RoleClient>) {
        if !self.0.has_resources.load(Ordering::Relaxed) {
            self.0.relist.notify_one();
        }
    }
}

fn describe(progress: &ProgressNotificationParam) -> String {
    let total = progress.total.map(|total| format!("/{total}")).unwrap_or_default();
    let line = format!("{}{total} {}", progress.progress, progress.message.as_deref().unwrap_or_default());
    reveal::line(&line.trim_end().chars().take(PROGRESS_CHARS_MAX).collect::<String>())
}
