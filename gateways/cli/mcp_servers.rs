//! `tidecode mcp-server`: the MCP servers whose tools the agent may use.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use secrecy::ExposeSecret;
use tidecode_api::mcp::{
    McpLoginCode, McpLoginFinished, McpLoginRequest, McpLoginSettings, McpLoginStarted, McpLogout, ServerList,
    ServerRow,
};
use tidecode_client::{Client, escape};
use tidecode_config::McpDefinition;
use tidecode_core::key::KeyPlace;
use tidecode_core::tool::server::Health;

use super::browser::LoopbackCallback;
use super::output::{OutputArgs, columns, notify};
use super::{Global, connect, waiting};

const ROUTE: &str = "/setup/mcp-servers";

/// List, add, remove and sign in to MCP servers
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode mcp-server list")]
pub struct McpServer {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Connect to every server, and show how each stands
    #[command(after_help = "Example:\n  tidecode mcp-server list --output-format json")]
    List,

    /// Connect to a server and, if that works, save it
    #[command(after_help = "Example:\n  tidecode mcp-server add docs --command npx --arg -y --arg @acme/docs-mcp")]
    Add(Box<Add>),

    /// Remove a server that `add` saved
    #[command(after_help = "Example:\n  tidecode mcp-server remove docs")]
    Remove {
        /// A name from `tidecode mcp-server list`
        name: String,
    },

    /// Sign in to a server in a browser, by OAuth
    #[command(after_help = "Example:\n  tidecode mcp-server login issues")]
    Login {
        /// A name from `tidecode mcp-server list`
        name: String,

        /// Ask for this scope too; repeat for more
        #[arg(long = "scope", value_name = "SCOPE")]
        scopes: Vec<String>,
    },

    /// Forget the sign-in to a server
    #[command(after_help = "Example:\n  tidecode mcp-server logout issues")]
    Logout {
        /// A name from `tidecode mcp-server list`
        name: String,
    },
}

#[derive(Args)]
#[command(group = ArgGroup::new("transport").required(true))]
#[command(group = ArgGroup::new("remote"))]
struct Add {
    /// Its tools are called mcp__NAME__TOOL
    name: String,

    /// The program to start, which speaks MCP on stdio
    #[arg(long, group = "transport", value_name = "PROGRAM")]
    command: Option<String>,

    /// An argument of the program; repeat for more
    #[arg(long = "arg", allow_hyphen_values = true, conflicts_with = "remote", value_name = "ARG")]
    args: Vec<String>,

    /// Forward this variable to the program; repeat for more
    #[arg(long, conflicts_with = "remote", value_name = "VAR")]
    env_from: Vec<String>,

    /// The directory to start the program in, instead of each project's root
    #[arg(long, conflicts_with = "remote", value_name = "DIR")]
    cwd: Option<PathBuf>,

    /// The address of a streamable HTTP server
    #[arg(long, groups = ["transport", "remote"])]
    url: Option<String>,

    /// An endpoint of the gateway that the config key `gateway` names
    #[arg(long, groups = ["transport", "remote"], value_name = "SLUG")]
    gateway_endpoint: Option<String>,

    /// Send the token in this variable to the server
    #[arg(long, conflicts_with = "command", value_name = "VAR")]
    bearer_token_env: Option<String>,

    /// How long one request may take [default: 60000]
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,

    /// Save it without starting or using it
    #[arg(long)]
    disabled: bool,
}

impl McpServer {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let client = connect(global).await?;
        let (list, notice): (ServerList, _) = match self.action {
            Action::List => {
                // They say why a server is missing from the list, or is not started.
                for notice in client.trust(false).await?.notices {
                    notify(&notice);
                }
                (waiting("connecting to the MCP servers", client.get(ROUTE)).await?, String::new())
            }
            Action::Add(add) => {
                let notice = format!("Added {}.\n", add.name);
                let definition = add.definition(client.directory().is_some())?;
                (waiting("connecting to the MCP server", client.post(ROUTE, &definition)).await?, notice)
            }
            Action::Remove { name } => {
                (client.delete(&format!("{ROUTE}/{}", escape(&name))).await?, format!("Removed {name}.\n"))
            }
            Action::Login { name, scopes } => {
                let finished = login(&client, &name, scopes).await?;
                let signed_in = || format!("Signed in to {name}.\n{}", columns([cells(&finished.server)]));
                let code = self.output.print(&finished, signed_in)?;
                return Ok(if finished.server.health == Health::Degraded { ExitCode::FAILURE } else { code });
            }
            Action::Logout { name } => {
                let logout: McpLogout = client.delete(&login_route(&name)).await?;
                let done = if logout.was_signed_in { "Signed out of" } else { "There was no sign-in to" };
                return self.output.print(&logout, || format!("{done} {name}.\n"));
            }
        };
        if list.servers.is_empty() && notice.is_empty() {
            notify("there is no MCP server; `tidecode mcp-server add` adds one");
        }
        self.output.print(&list, || notice + &columns(list.servers.iter().map(cells)))
    }
}

fn login_route(name: &str) -> String {
    format!("{ROUTE}/{}/login", escape(name))
}

/// The browser's part runs here, and the rest where the engine is, so this also signs an attached server in.
async fn login(client: &Client, name: &str, scopes: Vec<String>) -> Result<McpLoginFinished> {
    let route = login_route(name);
    let McpLoginSettings { callback_port } = client.get(&route).await?;
    let callback = LoopbackCallback::bind(callback_port.unwrap_or(0), "/callback").await?;
    if let Some(port) =
        callback_port.filter(|port| *port != 0 && callback.redirect_uri().port_or_known_default() != Some(*port))
    {
        bail!("port {port}, the oauth.callback_port of {name}, is taken; end the program that has it");
    }
    let request = McpLoginRequest { redirect_uri: callback.redirect_uri().to_string(), scopes };
    let McpLoginStarted { url, state } = waiting("connecting to the MCP server", client.post(&route, &request)).await?;
    let mut returned = callback.authorize(&url.parse()?, Some(&state)).await?;
    let code =
        McpLoginCode { code: returned.code.expose_secret().into(), state, iss: returned.parameters.remove("iss") };
    let finished: McpLoginFinished = waiting("signing in", client.put(&route, &code)).await?;
    if let KeyPlace::File { path } = &finished.stored {
        notify(&format!("there is no keychain, so the tokens are in {}, which only you can read", path.display()));
    }
    Ok(finished)
}

impl Add {
    /// A saved server is started from any project, so paths on this machine are made absolute.
    fn definition(mut self, is_local: bool) -> Result<McpDefinition> {
        if is_local {
            self.cwd = self.cwd.map(path::absolute).transpose()?;
            if let Some(program) = self.command.as_mut().filter(|program| program.contains('/') && self.cwd.is_none()) {
                *program = path::absolute(&*program)?.to_string_lossy().into_owned();
            }
        }
        Ok(McpDefinition {
            name: self.name,
            command: self.command,
            args: self.args,
            cwd: self.cwd,
            env_from: self.env_from,
            url: self.url,
            bearer_token_env: self.bearer_token_env,
            gateway_endpoint: self.gateway_endpoint,
            request_timeout_ms: self.timeout_ms,
            enabled: self.disabled.then_some(false),
            ..McpDefinition::default()
        })
    }
}

fn cells(row: &ServerRow) -> [String; 4] {
    let endpoint = row.gateway_endpoint.as_ref().map(|slug| format!("gateway:{slug}"));
    let plugin = row.plugin.as_ref().map(|plugin| format!("(from plugin {plugin}, not editable)"));
    let diagnostic = row.diagnostic.as_ref().map(|diagnostic| format!("({diagnostic})"));
    let words = row.command.iter().chain(&row.args).chain(&row.url).chain(&endpoint).chain(&plugin).chain(&diagnostic);
    let words: Vec<_> = words.map(String::as_str).collect();
    [row.name.clone(), row.health.name().into(), format!("{} tools", row.tool_count), words.join(" ")]
}
