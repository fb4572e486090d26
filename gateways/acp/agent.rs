//! The editor's requests, and the sessions that it has open.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{self as acp, ClientRequest};
use agent_client_protocol::{Error, ErrorCode, RequestCancellation, Result};
use futures::future::{FutureExt, LocalBoxFuture, Shared};
use serde::Serialize;
use serde_json::Value;
use tidecode_actors::mcp::Servers;
use tidecode_actors::{Engine, NewSession};
use tidecode_core::model::ModelKey;
use tidecode_core::session::{SessionId, Settings, State, Summary};
use tidecode_store::SessionQuery;
use tokio_util::sync::CancellationToken;

use crate::client::EditorClient;
use crate::dialect::wire_id;
use crate::error::{internal, invalid, refused};
use crate::files::EditorFiles;
use crate::follow::Follower;
use crate::options::{self, Menu};
use crate::session::{AcpSession, Prompts};
use crate::stdio::StdoutQueue;
use crate::{Link, mcp};

const PAGE_SESSIONS: usize = 100;
const AUTH_METHOD: &str = "provider-key";
/// An editor may show this in place of the error when a key or a sign-in is refused.
const NO_MODEL: &str = "tidecode needs a model. In a terminal on the machine that runs it, run \
    `tidecode provider set-key PROVIDER`, or sign in with `tidecode provider login PROVIDER` or your cloud's own tool; \
    or start Ollama, llama.cpp, LM Studio or vLLM. Then try again.";

pub struct AcpAgent {
    engine: Shared<LocalBoxFuture<'static, Result<Engine, String>>>,
    model: Option<ModelKey>,
    output: StdoutQueue,
    capabilities: RefCell<acp::ClientCapabilities>,
    editor_name: RefCell<Option<String>>,
    sessions: RefCell<HashMap<SessionId, Rc<AcpSession>>>,
    leaving: CancellationToken,
}

/// What the editor gives a session as it opens it.
struct Workspace {
    /// Each directory by its real path and as the editor spells it. The session's own is first.
    roots: Vec<(PathBuf, PathBuf)>,
    servers: Servers,
}

/// A response, and the session to follow once it is given.
struct Reply(Value, Option<Follower>);

fn reply(response: impl Serialize, follower: Option<Follower>) -> Result<Reply> {
    Ok(Reply(serde_json::to_value(response).map_err(Error::into_internal_error)?, follower))
}

fn session_id(id: &acp::SessionId) -> SessionId {
    SessionId::from(&*id.0)
}

async fn real_dir(dir: &Path) -> Result<PathBuf> {
    if !dir.is_absolute() {
        return Err(invalid(format!("{}: a directory's path must be absolute", dir.display())));
    }
    tokio::fs::canonicalize(dir.join(".")).await.map_err(|error| invalid(format!("{}: {error}", dir.display())))
}

impl Workspace {
    async fn new(cwd: PathBuf, more: Vec<PathBuf>, servers: Vec<acp::McpServer>) -> Result<Self> {
        let mut roots = Vec::new();
        for dir in [cwd].into_iter().chain(more) {
            roots.push((real_dir(&dir).await?, dir));
        }
        Ok(Self { roots, servers: mcp::servers(servers)? })
    }
}

impl AcpAgent {
    pub fn new(
        engine: LocalBoxFuture<'static, Result<Engine, String>>,
        model: Option<ModelKey>,
        output: StdoutQueue,
    ) -> Self {
        Self {
            engine: engine.shared(),
            model,
            output,
            capabilities: RefCell::default(),
            editor_name: RefCell::default(),
            sessions: RefCell::default(),
            leaving: CancellationToken::new(),
        }
    }

    pub async fn answer(self: Rc<Self>, (request, responder, link): (ClientRequest, Responder, Link)) {
        let (result, follower) = match self.handle(request, link, responder.cancellation()).await {
            Ok(Reply(response, follower)) => (Ok(response), follower),
            Err(error) => (Err(error), None),
        };
        // This fails only on a connection that has ended.
        let _ = responder.respond_with_result(result);
        if let Some(follower) = follower {
            follower.start();
        }
    }

    pub async fn cancel(self: Rc<Self>, cancel: acp::CancelNotification) {
        if let Ok(session) = self.session(&cancel.session_id) {
            session.cancel().await;
        }
    }

    /// Cancels all of the editor's prompts.
    pub fn end_turns(&self) {
        self.leaving.cancel();
    }

    pub async fn shutdown(&self) {
        if let Some(Ok(engine)) = self.engine.peek() {
            engine.shutdown(Duration::ZERO).await;
        }
    }

    async fn handle(&self, request: ClientRequest, link: Link, cancellation: RequestCancellation) -> Result<Reply> {
        match request {
            ClientRequest::InitializeRequest(request) => {
                self.capabilities.replace(request.client_capabilities);
                self.editor_name.replace(request.client_info.map(|info| info.name));
                reply(introduction(), None)
            }
            ClientRequest::AuthenticateRequest(request) => reply(self.authenticate(&request).await?, None),
            ClientRequest::NewSessionRequest(request) => self.create(request, link).await,
            ClientRequest::LoadSessionRequest(request) => {
                let workspace = Workspace::new(request.cwd, request.additional_directories, request.mcp_servers);
                let (mut follower, state, options) = self.reopen(&request.session_id, workspace.await?, link).await?;
                follower.replay(&state).await;
                let modes = options::modes(&state.summary.settings);
                reply(acp::LoadSessionResponse::new().modes(modes).config_options(options), Some(follower))
            }
            ClientRequest::ResumeSessionRequest(request) => {
                let workspace = Workspace::new(request.cwd, request.additional_directories, request.mcp_servers);
                let (follower, state, options) = self.reopen(&request.session_id, workspace.await?, link).await?;
                let modes = options::modes(&state.summary.settings);
                reply(acp::ResumeSessionResponse::new().modes(modes).config_options(options), Some(follower))
            }
            ClientRequest::ListSessionsRequest(request) => reply(self.list(request).await?, None),
            ClientRequest::CloseSessionRequest(request) => {
                self.close(&self.session(&request.session_id)?.id).await;
                reply(acp::CloseSessionResponse::new(), None)
            }
            ClientRequest::DeleteSessionRequest(request) => {
                let id = session_id(&request.session_id);
                self.close(&id).await;
                match self.engine().await?.delete(&id).await {
                    Ok(notices) => {
                        // The protocol has no place for them, but editors show an agent's stderr in their logs.
                        for notice in notices {
                            let _ = writeln!(std::io::stderr(), "tidecode: {notice}");
                        }
                        reply(acp::DeleteSessionResponse::new(), None)
                    }
                    Err(tidecode_actors::Error::NotFound(_)) => reply(acp::DeleteSessionResponse::new(), None),
                    Err(error) => Err(refused(error)),
                }
            }
            ClientRequest::PromptRequest(request) => {
                let reason = self.session(&request.session_id)?.prompt(request.prompt, cancellation).await?;
                reply(acp::PromptResponse::new(reason), None)
            }
            ClientRequest::SetSessionModeRequest(request) => {
                self.session(&request.session_id)?.set_option(options::MODE, &request.mode_id.0).await?;
                reply(acp::SetSessionModeResponse::new(), None)
            }
            ClientRequest::SetSessionConfigOptionRequest(request) => {
                let session = self.session(&request.session_id)?;
                let value = request.value.as_value_id().ok_or_else(|| invalid("no option takes a boolean"))?;
                let settings = session.set_option(&request.config_id.0, &value.0).await?;
                reply(acp::SetSessionConfigOptionResponse::new(session.menu.options(&settings)), None)
            }
            other => Err(Error::method_not_found().data(Value::from(other.method()))),
        }
    }

    async fn engine(&self) -> Result<Engine> {
        self.engine.clone().await.map_err(internal)
    }

    fn session(&self, id: &acp::SessionId) -> Result<Rc<AcpSession>> {
        let missing = || format!("no session {id} is open here; create, load or resume it first");
        let session = self.sessions.borrow().get(&session_id(id)).cloned();
        session.ok_or_else(|| Error::new(ErrorCode::RESOURCE_NOT_FOUND, missing()))
    }

    async fn menu(&self, directory: &Path) -> Result<Menu> {
        let engine = self.engine().await?;
        Ok(Menu::new(&engine, engine.project(directory, false).await.map_err(refused)?).await)
    }

    fn require_model(&self, menu: &Menu) -> Result<()> {
        let available = self.model.is_some() || menu.has_models();
        if available { Ok(()) } else { Err(Error::new(ErrorCode::AUTH_REQUIRED, NO_MODEL)) }
    }

    /// Keys never pass through the editor: this checks that the user has set one up.
    async fn authenticate(&self, request: &acp::AuthenticateRequest) -> Result<acp::AuthenticateResponse> {
        if &*request.method_id.0 != AUTH_METHOD {
            return Err(invalid(format!("`{}` is no way to authenticate: use {AUTH_METHOD}", request.method_id)));
        }
        let home = self.engine().await?.paths().home.clone();
        self.require_model(&self.menu(&std::env::current_dir().unwrap_or(home)).await?)?;
        Ok(acp::AuthenticateResponse::new())
    }

    async fn create(&self, request: acp::NewSessionRequest, link: Link) -> Result<Reply> {
        let workspace = Workspace::new(request.cwd, request.additional_directories, request.mcp_servers).await?;
        let directory = workspace.roots[0].0.clone();
        let menu = self.menu(&directory).await?;
        self.require_model(&menu)?;
        let settings = Settings { model: self.model.clone(), ..Settings::default() };
        let new = NewSession { directory, parent: None, settings };
        let id = self.engine().await?.create_session(new).await.map_err(refused)?.id;
        let (follower, state, options) = self.open(&id, menu, workspace, link).await?;
        let response = acp::NewSessionResponse::new(wire_id(&id)).modes(options::modes(&state.summary.settings));
        reply(response.config_options(options), Some(follower))
    }

    /// A session keeps its directory, wherever the editor now is.
    async fn reopen(&self, id: &acp::SessionId, mut workspace: Workspace, link: Link) -> Result<Opened> {
        let Summary { id, directory, .. } = self.engine().await?.summary(&session_id(id)).await.map_err(refused)?;
        let menu = self.menu(&directory).await?;
        if workspace.roots[0].0 != directory {
            workspace.roots[0] = (directory.clone(), directory);
        }
        self.close(&id).await;
        self.open(&id, menu, workspace, link).await
    }

    async fn open(&self, id: &SessionId, menu: Menu, workspace: Workspace, link: Link) -> Result<Opened> {
        let Workspace { roots, servers } = workspace;
        let engine = self.engine().await?;
        let state = engine.whole_state(id).await.map_err(refused)?;
        let capabilities = self.capabilities.borrow().clone();
        let extra_dirs = roots[1..].iter().map(|(real, _)| real.clone()).collect();
        let files = Arc::new(EditorFiles {
            link: link.clone(),
            capabilities: capabilities.fs.clone(),
            session: wire_id(id),
            roots,
            interrupt: Default::default(),
            runtime: tokio::runtime::Handle::current(),
        });
        if capabilities.fs.read_text_file || capabilities.fs.write_text_file {
            engine.set_editor(id, Some(files.clone()));
        }
        engine.set_session_mcp_servers(id, servers).await;
        let options = menu.options(&state.summary.settings);
        let session = Rc::new(AcpSession {
            id: id.clone(),
            client: EditorClient {
                link,
                output: self.output.clone(),
                capabilities,
                name: self.editor_name.borrow().clone(),
            },
            leaving: self.leaving.child_token(),
            unfollowed: CancellationToken::new(),
            prompts: Prompts::default(),
            engine,
            menu,
            extra_dirs,
            files,
        });
        // Two loads may have crossed.
        if let Some(other) = self.sessions.borrow_mut().insert(id.clone(), Rc::clone(&session)) {
            other.unfollowed.cancel();
        }
        Ok((Follower::new(session, &state), state, options))
    }

    async fn close(&self, id: &SessionId) {
        let session = self.sessions.borrow_mut().remove(id);
        if let Some(session) = session {
            session.close().await;
        }
    }

    async fn list(&self, request: acp::ListSessionsRequest) -> Result<acp::ListSessionsResponse> {
        let offset: usize = match &request.cursor {
            Some(cursor) => cursor.parse::<u32>().map_err(|_| invalid("that cursor is not from a list"))? as usize,
            None => 0,
        };
        let directory = match &request.cwd {
            // A directory that is gone still has its sessions.
            Some(cwd) if cwd.is_absolute() => Some(real_dir(cwd).await.unwrap_or_else(|_| cwd.clone())),
            Some(cwd) => Some(real_dir(cwd).await?),
            None => None,
        };
        let query =
            SessionQuery { directory, roots: true, limit: Some(PAGE_SESSIONS + 1), offset, ..Default::default() };
        let found = self.engine().await?.sessions(query).await.map_err(refused)?;
        let next = (found.len() > PAGE_SESSIONS).then(|| (offset + PAGE_SESSIONS).to_string());
        let sessions = found.into_iter().take(PAGE_SESSIONS).map(|session| {
            let updated = jiff::Timestamp::from_millisecond(session.updated.cast_signed()).ok();
            acp::SessionInfo::new(wire_id(&session.id), request.cwd.clone().unwrap_or(session.directory))
                .title(session.settings.title)
                .updated_at(updated.map(|time| time.to_string()))
        });
        Ok(acp::ListSessionsResponse::new(sessions.collect()).next_cursor(next))
    }
}

/// A session that was just opened: its follower, the state to follow from, and its options.
type Opened = (Follower, State, Vec<acp::SessionConfigOption>);

fn introduction() -> acp::InitializeResponse {
    let sessions = acp::SessionCapabilities::new()
        .list(acp::SessionListCapabilities::new())
        .resume(acp::SessionResumeCapabilities::new())
        .close(acp::SessionCloseCapabilities::new())
        .delete(acp::SessionDeleteCapabilities::new())
        .additional_directories(acp::SessionAdditionalDirectoriesCapabilities::new());
    let capabilities = acp::AgentCapabilities::new()
        .load_session(true)
        .prompt_capabilities(acp::PromptCapabilities::new().image(true).embedded_context(true))
        .mcp_capabilities(acp::McpCapabilities::new().http(true))
        .session_capabilities(sessions);
    let method = acp::AuthMethodAgent::new(AUTH_METHOD, "A provider's key, or a local model").description(NO_MODEL);
    acp::InitializeResponse::new(ProtocolVersion::V1)
        .agent_capabilities(capabilities)
        .auth_methods(vec![acp::AuthMethod::Agent(method)])
        .agent_info(acp::Implementation::new("tidecode", env!("CARGO_PKG_VERSION")))
}
