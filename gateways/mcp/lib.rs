//! An MCP server on stdio, with two read-only file tools that are confined to one directory.

mod gate;
mod workspace;

use std::borrow::Cow;
use std::io;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_core::tool::Parameters;

pub use workspace::Workspace;

const VERSIONS: [ProtocolVersion; 3] =
    [ProtocolVersion::V_2024_11_05, ProtocolVersion::V_2025_03_26, ProtocolVersion::V_2025_06_18];

/// Serves until stdin ends.
pub async fn serve(workspace: Workspace) -> io::Result<()> {
    let transport = gate::HandshakeGate::new(AsyncRwTransport::new_server(tokio::io::stdin(), tokio::io::stdout()));
    match FileServer(Arc::new(workspace)).serve(transport).await {
        Ok(service) => service.waiting().await.map(drop).map_err(io::Error::other),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(io::Error::other(error)),
    }
}

struct FileServer(Arc<Workspace>);

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case", deny_unknown_fields)]
enum FileToolCall {
    ReadFile(ReadFile),
    ListDir(ListDir),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListDir {
    path: Option<String>,
}

impl ServerHandler for FileServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("tidecode", env!("CARGO_PKG_VERSION")))
            .with_protocol_version(ProtocolVersion::V_2025_06_18)
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        VERSIONS.to_vec().into()
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = [
            (
                "read_file",
                "Read a UTF-8 file of up to 64 KiB. The path is relative to the workspace.",
                Parameters::of::<ReadFile>(),
            ),
            (
                "list_dir",
                "List a directory of the workspace, by default its root. Directories end in `/`.",
                Parameters::of::<ListDir>(),
            ),
        ];
        let tools = tools.map(|(name, description, parameters)| {
            let mut schema = parameters.schema().as_object().cloned().unwrap_or_default();
            schema.insert("additionalProperties".into(), false.into());
            Tool::new(name, description, schema).with_annotations(ToolAnnotations::new().read_only(true))
        });
        Ok(ListToolsResult::with_all_items(tools.into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = json!({ "name": request.name, "arguments": Value::Object(request.arguments.unwrap_or_default()) });
        let call = serde_json::from_value(call).map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        let workspace = Arc::clone(&self.0);
        let answer = tokio::task::spawn_blocking(move || match call {
            FileToolCall::ReadFile(ReadFile { path }) => workspace.read_file(&path),
            FileToolCall::ListDir(ListDir { path }) => workspace.list_dir(path.as_deref().unwrap_or(".")),
        });
        Ok(match answer.await.map_err(|error| ErrorData::internal_error(error.to_string(), None))? {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]).into(),
            Err(reason) => CallToolResult::error(vec![ContentBlock::text(reason)]).into(),
        })
    }
}
