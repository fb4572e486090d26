//! A server's tool, as the model sees and calls it.

use std::sync::Arc;

use actix::WeakAddr;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ContentBlock, RequestId,
    ResourceContents, ServerResult,
};
use rmcp::service::PeerRequestOptions;
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Map, Value};
use tidecode_core::image::IMAGE_BYTES_MAX;
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::session::Content;
use tidecode_core::tool::server::Health;
use tidecode_core::tool::{Class, Outcome, Spec, Status};
use tidecode_exec::OutputLimits;
use tidecode_tools::{Context, Job, Prepared, Tool, Toolbox};

use super::connection::Nudge;
use super::launch::McpLaunch;
use super::listing::ToolListing;
use super::pool::{McpLink, OpenConnection, Pool};
use super::wire::explain;

const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Instructions are in every request, so a server gets only this much room.
const INSTRUCTIONS_MAX: OutputLimits = OutputLimits { lines: 200, bytes: 8 * 1024 };

pub struct ServerTools {
    server: String,
    instructions: Option<String>,
    pub tools: Vec<McpTool>,
}

impl ServerTools {
    pub fn new(listing: ToolListing, launch: &Arc<McpLaunch>, pool: &WeakAddr<Pool>) -> Self {
        Self {
            server: launch.name.clone(),
            instructions: listing.instructions.filter(|text| !text.trim().is_empty()),
            tools: listing.tools.into_iter().map(|tool| McpTool::new(tool, launch, pool)).collect(),
        }
    }

    pub fn instructions(&self, toolbox: &Toolbox) -> Option<String> {
        let is_offered = self.tools.iter().any(|tool| toolbox.get(&tool.0.spec.name).is_some());
        let text = self.instructions.as_deref().filter(|_| is_offered)?;
        let limits = OutputLimits {
            bytes: INSTRUCTIONS_MAX.bytes.min(toolbox.environment().limits().bytes / 4),
            ..INSTRUCTIONS_MAX
        };
        Some(format!("\n\nThe MCP server {} says of its tools:\n{}", self.server, limits.clip(text.trim())))
    }
}

pub struct McpTool(Arc<Inner>);

struct Inner {
    spec: Spec,
    /// The name that the server knows it by.
    own_name: String,
    launch: Arc<McpLaunch>,
    pool: WeakAddr<Pool>,
}

impl McpTool {
    fn new(tool: rmcp::model::Tool, launch: &Arc<McpLaunch>, pool: &WeakAddr<Pool>) -> Self {
        let description = tool.description.map(String::from).unwrap_or_default();
        let spec = Spec::foreign(
            Permission::Mcp,
            [&launch.name, &tool.name],
            description,
            Arc::unwrap_or_clone(tool.input_schema),
        );
        Self(Arc::new(Inner { spec, own_name: tool.name.into(), launch: Arc::clone(launch), pool: pool.clone() }))
    }

    pub fn offer(&self, limits: OutputLimits) -> Arc<dyn Tool> {
        Arc::new(Offered { tool: Arc::clone(&self.0), limits })
    }
}

struct Offered {
    tool: Arc<Inner>,
    limits: OutputLimits,
}

impl Tool for Offered {
    fn spec(&self) -> &Spec {
        &self.tool.spec
    }

    /// A server's claim that a tool is read-only is only a hint.
    fn class(&self) -> Class {
        Class::Effect
    }

    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let tool = Arc::clone(&self.tool);
        let limits = self.limits;
        let name = &self.tool.spec.name;
        let object = tool.spec.original_arguments(&arguments)?;
        let job = Job::until_cancelled(format!("{}: {}", tool.launch.name, tool.own_name), async move {
            let wait = tool.launch.timeout;
            let result = tokio::time::timeout(wait, tool.call(object)).await;
            match result.unwrap_or_else(|_| Err(format!("it did not answer within {} ms", wait.as_millis()))) {
                Ok(result) => Ok(outcome(result, limits)),
                Err(cause) => {
                    Err(limits.clip(&format!("MCP server {}: {}", tool.launch.name, tool.launch.redact(&cause))))
                }
            }
        });
        Ok(Prepared { intent: Intent::of_use(name, Permission::Mcp, name.clone(), arguments), job })
    }
}

impl Inner {
    /// Never repeats a call: the first may have had its effect.
    async fn call(&self, arguments: Map<String, Value>) -> Result<CallToolResult, String> {
        let pool = self.pool.upgrade().ok_or("tidecode is shutting down")?;
        let link = pool.send(OpenConnection(Arc::clone(&self.launch))).await.map_err(|error| error.to_string())??;
        let peer = connected(&link).await?;
        let request = CallToolRequest::new(CallToolRequestParams::new(self.own_name.clone()).with_arguments(arguments));
        let answer = async {
            let sent = peer.send_cancellable_request(request.into(), PeerRequestOptions::no_options()).await?;
            let mut pending = CancelOnDrop { peer, id: Some(sent.id.clone()) };
            let answer = sent.await_response().await;
            pending.id = None;
            answer
        };
        match answer.await {
            Ok(ServerResult::CallToolResult(result)) => Ok(result),
            Ok(_) => Err("its answer is not a tool's result".into()),
            Err(error) => {
                // Also after an orderly error: that is how some servers say that they have forgotten the session.
                let _ = link.connection.send(Nudge::CallFailed).await;
                Err(match error {
                    ServiceError::McpError(error) => error.message.into(),
                    _ => format!(
                        "the connection broke during the call, which may have had its effect ({})",
                        explain(&error)
                    ),
                })
            }
        }
    }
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

/// Whether the texts already say all that the structured content does, as servers are advised to have them do.
fn is_repeated(structured: &Value, texts: &[String]) -> bool {
    let says = |value: &Value, text: &String| value == text || text.parse().is_ok_and(|json: Value| json == *value);
    // Python's SDK wraps a value that is no object in `result`, and gives each item of a list a text of its own.
    let bare = structured.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    let is_itemised = |items: &Vec<Value>| {
        !items.is_empty() && items.len() == texts.len() && items.iter().zip(texts).all(|(item, text)| says(item, text))
    };
    texts.iter().any(|text| says(structured, text) || bare.is_some_and(|bare| says(bare, text)))
        || bare.and_then(Value::as_array).is_some_and(is_itemised)
}

fn outcome(result: CallToolResult, limits: OutputLimits) -> Outcome {
    let mut texts = Vec::new();
    let mut images = Vec::new();
    for block in result.content {
        texts.push(match block {
            ContentBlock::Text(text) => text.text,
            ContentBlock::Image(image)
                if IMAGE_TYPES.contains(&&*image.mime_type) && image.data.len() as u64 / 4 * 3 <= IMAGE_BYTES_MAX =>
            {
                let note = format!("[{}]", image.mime_type);
                images.push(Content::Image { mime: image.mime_type, data: image.data, filename: None });
                note
            }
            ContentBlock::ResourceLink(link) => format!("[resource {}: {}]", link.name, link.uri),
            ContentBlock::Resource(embedded) => match embedded.resource {
                ResourceContents::TextResourceContents { uri, text, .. } => format!("[resource {uri}]\n{text}"),
                _ => "[a binary resource, which cannot be shown]".into(),
            },
            _ => "[audio, or an image that cannot be shown]".into(),
        });
    }
    let structured = result.structured_content.filter(|value| !is_repeated(value, &texts));
    texts.extend(structured.map(|value| value.to_string()));
    let output = if texts.is_empty() { "[no output]".into() } else { limits.clip(&texts.join("\n")) };
    let status = if result.is_error == Some(true) { Status::Failed } else { Status::Completed };
    Outcome { status, images, ..Outcome::completed(output) }
}
