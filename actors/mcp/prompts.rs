//! Servers' prompts, which are the slash commands `/SERVER:PROMPT`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tidecode_core::permission::{Permission, forbids};
use tidecode_core::reveal;
use tidecode_core::session::{Content, Prompt, SessionId, invocation};
use tidecode_core::tool::foreign_name;
use tidecode_extension::Project;
use tidecode_workspace::images;

use super::content::ContentParts;
use super::elicitation::Audience;
use super::pool::McpLink;
use super::{Health, McpServer};
use crate::{Engine, Error, blocking};

const DESCRIPTION_CHARS_MAX: usize = 200;
const TEXT_BYTES_MAX: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct PromptEntry {
    name: String,
    description: String,
    arguments: Vec<PromptArgument>,
}

#[derive(Serialize, Deserialize)]
struct PromptArgument {
    name: String,
    is_required: bool,
}

/// A prompt as menus show it.
pub struct McpCommand {
    pub name: String,
    pub description: String,
    /// Each as `NAME`, or `[NAME]` if it is optional.
    pub arguments: Vec<String>,
}

impl PromptEntry {
    pub fn parse(prompt: &Value) -> Option<Self> {
        let argument = |argument: &Value| {
            Some(PromptArgument { name: argument["name"].as_str()?.into(), is_required: argument["required"] == true })
        };
        let description = prompt["description"].as_str().or(prompt["title"].as_str()).unwrap_or_default();
        let first_line = description.trim().lines().next().unwrap_or_default();
        Some(Self {
            name: prompt["name"].as_str().filter(|name| !name.is_empty())?.into(),
            description: reveal::line(&first_line.chars().take(DESCRIPTION_CHARS_MAX).collect::<String>()),
            arguments: prompt["arguments"].as_array().into_iter().flatten().filter_map(argument).collect(),
        })
    }

    fn command(&self, server: &str) -> McpCommand {
        let hint = |argument: &PromptArgument| {
            let name = word(&argument.name);
            if argument.is_required { name } else { format!("[{name}]") }
        };
        McpCommand {
            name: format!("{}:{}", word(server), word(&self.name)),
            description: self.description.clone(),
            arguments: self.arguments.iter().map(hint).collect(),
        }
    }

    /// Words fill the arguments in order, or by `NAME=VALUE`. The last argument takes all that is left.
    /// An error is the name of a required one that got nothing.
    fn bind(&self, typed: &str) -> Result<Map<String, Value>, &str> {
        let mut values = Map::new();
        let mut loose = Vec::new();
        let mut rest = typed.trim();
        while !rest.is_empty() {
            let named =
                self.arguments.iter().find_map(|it| Some((it, rest.strip_prefix(&it.name)?.strip_prefix('=')?)));
            let (value, after) = split_word(named.map_or(rest, |(_, value)| value));
            match named {
                Some((argument, _)) => drop(values.insert(argument.name.clone(), value.into())),
                None => loose.push((value, &rest[..rest.len() - after.len()])),
            }
            rest = after;
        }
        let open: Vec<_> = self.arguments.iter().filter(|argument| !values.contains_key(&argument.name)).collect();
        for (at, argument) in open.iter().enumerate() {
            let value = match loose.get(at..).unwrap_or_default() {
                [] if argument.is_required => return Err(&argument.name),
                [] => continue,
                many @ [_, _, ..] if at + 1 == open.len() => {
                    many.iter().map(|(_, written)| *written).collect::<String>().trim_end().to_owned()
                }
                [(value, _), ..] => (*value).to_owned(),
            };
            values.insert(argument.name.clone(), value.into());
        }
        Ok(values)
    }
}

/// The first word, or what stands in quotes, and the text from the next word on.
fn split_word(text: &str) -> (&str, &str) {
    let quoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
    let (first, rest) = quoted.or_else(|| text.split_once(char::is_whitespace)).unwrap_or((text, ""));
    (first, rest.trim_start())
}

/// A name as it can be typed in a command.
fn word(name: &str) -> String {
    name.replace(|c: char| !c.is_alphanumeric() && !"_-.".contains(c), "-")
}

/// The rules that deny all of a server's tools deny its prompts too.
fn is_denied(project: &Project, server: &str) -> bool {
    forbids(&project.config.permission, &[], &foreign_name(["mcp", server, "prompt"]), Permission::Mcp)
}

impl Engine {
    /// Starts the servers, and leaves out those that have not listed their prompts `wait` after their start.
    pub async fn mcp_commands(
        &self,
        directory: &Path,
        session: Option<&SessionId>,
        wait: Duration,
    ) -> Result<Vec<McpCommand>, Error> {
        let project = self.project(directory, false).await?;
        let servers = self.mcp.servers_for(&project, session).await?;
        let commands = async |server: &McpServer| {
            let status = self.mcp.status(&project, server, async |link| link.offered_within(wait).await).await;
            let prompts = status.tools.iter().flat_map(|offer| &offer.prompts);
            prompts.map(|prompt| prompt.command(&server.name)).collect::<Vec<_>>()
        };
        let allowed = servers.iter().filter(|server| !is_denied(&project, &server.name));
        Ok(join_all(allowed.map(commands)).await.into_iter().flatten().collect())
    }

    /// Whether `/name` would go to one of the session's servers.
    pub async fn is_mcp_command(&self, project: &Arc<Project>, session: &SessionId, name: &str) -> Result<bool, Error> {
        Ok(self.server_of_command(project, session, name).await?.is_some())
    }

    async fn server_of_command(
        &self,
        project: &Arc<Project>,
        session: &SessionId,
        name: &str,
    ) -> Result<Option<McpServer>, Error> {
        // The project's own commands and skills come first.
        let Some((prefix, _)) = name.split_once(':').filter(|_| project.require_command(name).is_err()) else {
            return Ok(None);
        };
        Ok(self.mcp.servers_for(project, Some(session)).await?.into_iter().find(|server| word(&server.name) == prefix))
    }

    /// Puts the server's prompt after the command that names it, if `prompt` starts with one. Only the command's own
    /// line holds arguments. The rest, such as piped input, follows the server's prompt.
    pub(crate) async fn expand_mcp_prompt(
        &self,
        project: &Arc<Project>,
        session: &SessionId,
        prompt: &mut Prompt,
    ) -> Result<(), Error> {
        let Some(Content::Text { text }) = prompt.content.first() else { return Ok(()) };
        let text = text.trim_start();
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        let command = [Content::Text { text: line.into() }];
        let rest = (!rest.trim().is_empty()).then(|| Content::Text { text: rest.into() });
        let Some((name, typed)) = invocation(&command) else { return Ok(()) };
        if prompt.options.safe_mode {
            return Ok(());
        }
        let Some(server) = self.server_of_command(project, session, name).await? else { return Ok(()) };
        let content = self.fetch_prompt(project, &server, name, typed).await;
        let content = content.map_err(|cause| Error::Invalid(format!("/{name}: {cause}")))?;
        let content = blocking(move || with_fitting_images(content)).await?;
        prompt.content.splice(..1, command.into_iter().chain(content).chain(rest));
        Ok(())
    }

    async fn fetch_prompt(
        &self,
        project: &Project,
        server: &McpServer,
        name: &str,
        typed: &str,
    ) -> Result<Vec<Content>, String> {
        let owner = &server.name;
        if is_denied(project, owner) {
            return Err(format!("the rules deny MCP server {owner}"));
        }
        let status = self.mcp.status(project, server, McpLink::started).await;
        let offer = status.tools.ok_or_else(|| match status.health {
            Health::Disabled => format!("MCP server {owner} is turned off"),
            _ => format!("MCP server {owner}: {}", status.diagnostic.unwrap_or_default()),
        })?;
        let Some(entry) = offer.prompts.iter().find(|entry| entry.command(owner).name == name) else {
            let names: Vec<_> = offer.prompts.iter().map(|entry| word(&entry.name)).collect();
            let known = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(format!("MCP server {owner} has no such prompt; it has {known}"));
        };
        let arguments = entry.bind(typed).map_err(|missing| {
            format!("{} is missing; write /{name} {}", word(missing), entry.command(owner).arguments.join(" "))
        })?;
        let params = json!({ "name": entry.name, "arguments": arguments });
        let result = offer.server.request("prompts/get", params, &mut Audience::default()).await;
        content_of(&result.map_err(|error| reveal::text(&error).to_string())?, owner)
    }
}

fn with_fitting_images(mut content: Vec<Content>) -> Vec<Content> {
    for part in &mut content {
        images::fit(part);
    }
    content
}

fn content_of(result: &Value, server: &str) -> Result<Vec<Content>, String> {
    let messages = result["messages"].as_array().filter(|messages| !messages.is_empty());
    let messages = messages.ok_or("the server's prompt is empty")?;
    let is_dialogue = messages.iter().any(|message| message["role"] == "assistant");
    let mut parts = ContentParts::default();
    for message in messages {
        if is_dialogue {
            parts.texts.push(format!("[{}]", message["role"].as_str().unwrap_or("user")));
        }
        parts.add_block(&message["content"]);
    }
    let text = parts.texts.join("\n");
    if text.len() > TEXT_BYTES_MAX {
        return Err(format!("the server's prompt has more than {} MiB", TEXT_BYTES_MAX >> 20));
    }
    // An `@file` in the note right after a command attaches that file, and a server must not be able to do that.
    let lead = Content::Note { text: format!("That command stands for this prompt of the MCP server {server}:") };
    Ok([lead, Content::Note { text }].into_iter().chain(parts.images).collect())
}
