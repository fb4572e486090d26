//! Listing, adding, removing and restarting servers.

use std::path::Path;
use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;
use tidecode_config::McpDefinition;
use tidecode_extension::Project;

use super::pool::McpLink;
use super::{Health, McpServer, Source};
use crate::{Engine, Error};

/// A server and its health.
pub struct ServerStatus {
    pub server: McpServer,
    pub health: Health,
    pub tool_count: usize,
    pub diagnostic: Option<String>,
}

impl Engine {
    /// The directory's servers. Those that are not running are started, and given a few seconds.
    pub async fn mcp_statuses(&self, directory: &Path) -> Result<Vec<ServerStatus>, Error> {
        let project = self.project(directory, false).await?;
        let servers = self.mcp.servers(&project).await?;
        Ok(join_all(servers.into_iter().map(|server| self.describe_mcp_server(&project, server))).await)
    }

    /// The same for one server.
    pub async fn mcp_status(&self, directory: &Path, name: &str) -> Result<ServerStatus, Error> {
        let project = self.project(directory, false).await?;
        Ok(self.describe_mcp_server(&project, self.mcp_server(&project, name).await?).await)
    }

    async fn describe_mcp_server(&self, project: &Project, server: McpServer) -> ServerStatus {
        let status = self.mcp.status(project, &server, McpLink::settled).await;
        let tool_count = status.tools.map_or(0, |server| server.tools.len());
        ServerStatus { server, health: status.health, tool_count, diagnostic: status.diagnostic }
    }

    /// Saves the server, if it connects or only lacks a sign-in. A disabled one is not tried, nor an endpoint while
    /// there is no gateway.
    pub async fn add_mcp_server(&self, directory: &Path, definition: McpDefinition) -> Result<(), Error> {
        let (config, value) = definition.to_config().map_err(Error::Invalid)?;
        let project = self.project(directory, false).await?;
        let name = definition.name;
        if self.mcp_server(&project, &name).await.is_ok() {
            return Err(Error::Invalid(format!("there is an MCP server called {name} already; remove it first")));
        }
        let server = McpServer { name: name.clone(), config, source: Source::Config };
        if server.config.gateway_endpoint.is_none() || project.config.gateway.is_some() {
            let status = self.mcp.status(&project, &server, McpLink::started).await;
            if let Some(reason) = status.diagnostic.filter(|_| status.refusal.is_none()) {
                self.stop_mcp_server(&project, &server).await;
                return Err(Error::Invalid(format!(
                    "MCP server {name} was not saved: {reason}. Check its command or address, or save it untried with --disabled"
                )));
            }
        }
        self.save_config(json!({ "mcp": { name: value } })).await
    }

    pub async fn remove_mcp_server(&self, directory: &Path, name: &str) -> Result<(), Error> {
        if self.mcp.saved_names().await?.iter().any(|saved| saved == name) {
            if let Err(error) = self.forget_mcp_login(directory, name).await {
                tracing::warn!("the sign-in of MCP server {name}, if it has one, stays stored: {error}");
            }
            self.save_config(json!({ "mcp": { name: null } })).await?;
            let name = name.to_owned();
            self.mcp.close(move |launch| launch.name == name && launch.owner.is_none()).await;
            return Ok(());
        }
        let project = self.project(directory, false).await?;
        Err(Error::Invalid(match self.mcp_server(&project, name).await?.source {
            Source::Plugin(plugin) => format!("{name} comes with the plugin {plugin}; turn that off to remove it"),
            Source::File => format!("{name} is defined in the file that MCP_CONFIG names; remove it there"),
            Source::Config | Source::Session(_) => format!("{name} is defined in a config file; remove it there"),
        }))
    }

    /// Returns once the server has connected again, or failed to.
    pub async fn reconnect_mcp_server(&self, directory: &Path, name: &str) -> Result<(), Error> {
        let project = self.project(directory, false).await?;
        let server = self.mcp_server(&project, name).await?;
        self.stop_mcp_server(&project, &server).await;
        self.mcp.status(&project, &server, McpLink::started).await;
        Ok(())
    }

    pub(super) async fn mcp_server(&self, project: &Arc<Project>, name: &str) -> Result<McpServer, Error> {
        let server = self.mcp.servers(project).await?.into_iter().find(|server| server.name == name);
        server.ok_or_else(|| {
            Error::NotFound(format!("there is no MCP server {name}; `tidecode mcp-server list` names them"))
        })
    }

    async fn stop_mcp_server(&self, project: &Project, server: &McpServer) {
        if let Ok(own) = server.launch(project) {
            self.mcp.close(move |launch| *launch == own).await;
        }
    }
}
