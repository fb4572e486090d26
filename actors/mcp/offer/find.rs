//! `mcp_find`, which gives the definitions of MCP tools.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::tool::{Class, Label, Outcome, Parameters, Preview, Spec, ToolKind, add_note, parse_arguments};
use tidecode_exec::OutputLimits;
use tidecode_tools::{Context, Job, Prepared, Tool};

use super::OfferedServer;
use super::ranking::{Document, rank, words};
use crate::mcp::tool::McpTool;

pub const MCP_FIND: &str = "mcp_find";
/// A turn keeps the tools that it began with.
pub const ADDED_LATER: &str = "Tools that a server adds come with the next prompt.";
const DESCRIPTION: &str = "Get MCP tools' schemas, by words or names. A server's name lists its tools.";
const LABEL: Label = Label::new(ToolKind::Search, "Find MCP tools:", ["Find MCP tools", "Found MCP tools"], "query");

/// For a search by words, whose later matches are seldom wanted.
const MATCHES_MAX: usize = 5;
const NAMES_MAX: usize = 200;
/// A page's first tool is given whole, even if that is more.
const PAGE_BYTES_MAX: usize = 12 * 1024;
/// Every search repeats a server's instructions, so longer ones come only with its list of tools.
const INSTRUCTIONS_BYTES_MAX: usize = 1_024;

#[derive(Deserialize, JsonSchema)]
struct FindArguments {
    #[schemars(extend("aliases" = ["name", "server"]))]
    query: Option<String>,
    offset: Option<usize>,
}

pub struct FindTool {
    spec: Spec,
    finder: Finder,
}

impl FindTool {
    pub fn new(servers: Arc<[OfferedServer]>, limits: OutputLimits) -> Self {
        let spec = Spec::new(MCP_FIND, DESCRIPTION, Parameters::of::<FindArguments>(), Permission::Mcp, LABEL);
        Self { spec, finder: Finder { servers, limits } }
    }
}

impl Tool for FindTool {
    fn spec(&self) -> &Spec {
        &self.spec
    }

    fn class(&self) -> Class {
        Class::ReadOnly
    }

    /// It needs no permission: it asks no server, and shows only what a request could have declared.
    fn prepare(&self, arguments: Value, _: &Context) -> Result<Prepared, String> {
        let FindArguments { query, offset } = parse_arguments(arguments.clone())?;
        let query = query.unwrap_or_default();
        let finder = self.finder.clone();
        let job = Job::blocking(move |_| {
            let found = finder.find(query.trim(), offset.unwrap_or(0));
            Outcome { title: query, ..found.map_or_else(Outcome::failed, Outcome::completed) }
        });
        let intent = Intent { tool: MCP_FIND.into(), needs: Vec::new(), preview: Preview::Arguments { arguments } };
        Ok(Prepared { intent, job })
    }
}

#[derive(Clone)]
struct Finder {
    servers: Arc<[OfferedServer]>,
    limits: OutputLimits,
}

type Entry<'a> = (&'a OfferedServer, &'a McpTool);

fn entries(servers: &[OfferedServer]) -> Vec<Entry<'_>> {
    servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool))).collect()
}

impl Finder {
    fn find(&self, query: &str, offset: usize) -> Result<String, String> {
        let all = entries(&self.servers);
        if matches!(query, "" | "*") {
            return self.names(&all, offset);
        }
        let server_name = query.strip_prefix("mcp__").unwrap_or(query).trim_end_matches(['_', '*']);
        if let Some(server) = self.servers.iter().find(|it| it.listing.name().eq_ignore_ascii_case(server_name)) {
            let names = self.names(&entries(std::slice::from_ref(server)), offset)?;
            let instructions = server.listing.instructions(self.limits).filter(|_| offset == 0);
            return Ok(instructions.into_iter().chain([names]).collect::<Vec<_>>().join("\n\n"));
        }
        if let Some(named) = named(&all, query) {
            return self.definitions(&named, offset, named.len());
        }
        let documents: Vec<Document> = all.iter().map(document).collect();
        let matches: Vec<Entry> = rank(&documents, query).into_iter().map(|at| all[at]).collect();
        if matches.is_empty() {
            return Ok(format!(
                "No MCP tool matches. Try other words, or an empty query, which lists them all. {ADDED_LATER}"
            ));
        }
        self.definitions(&matches, offset, MATCHES_MAX)
    }

    fn names(&self, found: &[Entry], offset: usize) -> Result<String, String> {
        let page = self.page(found, offset, NAMES_MAX, |tool| tool.spec().name.clone())?;
        Ok(with_rest(page.join("\n"), found.len(), offset + page.len()))
    }

    fn definitions(&self, found: &[Entry], offset: usize, count_max: usize) -> Result<String, String> {
        let page = self.page(found, offset, count_max, |tool| self.definition(tool.spec()))?;
        let end = offset + page.len();
        let is_among = |entries: &[Entry], server| entries.iter().any(|(own, _)| std::ptr::eq(*own, server));
        let is_new = |server| is_among(&found[offset..end], server) && !is_among(&found[..offset], server);
        let instructions = self.servers.iter().filter(|server| is_new(*server)).filter_map(|it| self.instructions(it));
        Ok(with_rest(instructions.chain(page).collect::<Vec<_>>().join("\n\n"), found.len(), end))
    }

    /// The texts of as many tools from `offset` as fit, and of one at least.
    fn page(
        &self,
        found: &[Entry],
        offset: usize,
        count_max: usize,
        text_of: impl Fn(&McpTool) -> String,
    ) -> Result<Vec<String>, String> {
        if offset >= found.len() {
            return Err(format!("offset is past the end: there are {} tools.", found.len()));
        }
        let mut page = Vec::new();
        let mut bytes = 0;
        for (_, tool) in found[offset..].iter().take(count_max) {
            let text = text_of(tool);
            bytes += text.len() + 1;
            if !page.is_empty() && bytes > self.limits.bytes.min(PAGE_BYTES_MAX) {
                break;
            }
            page.push(text);
        }
        Ok(page)
    }

    /// The two parts are bounded apart, so that a long description costs nothing of the schema.
    fn definition(&self, spec: &Spec) -> String {
        let description = self.limits.clip(spec.description.trim());
        let schema = self.limits.clip(&spec.parameters.to_string());
        format!("{}: {description}\nSchema: {schema}", spec.name)
    }

    fn instructions(&self, server: &OfferedServer) -> Option<String> {
        let mut text = server.listing.instructions(self.limits)?;
        if text.len() > INSTRUCTIONS_BYTES_MAX {
            text.truncate(text.floor_char_boundary(INSTRUCTIONS_BYTES_MAX));
            add_note(&mut text, format_args!("cut; the query `{}` gives all of it", server.listing.name()));
        }
        Some(text)
    }
}

/// The tools that the query names, if it holds nothing else.
fn named<'a>(all: &[Entry<'a>], query: &str) -> Option<Vec<Entry<'a>>> {
    let names: Vec<&str> = query.split(|c: char| c == ',' || c.is_whitespace()).filter(|it| !it.is_empty()).collect();
    let is_named = |tool: &McpTool, name: &str| {
        // One plain word, such as `search`, is a search even if some tool is called that.
        tool.spec().name.eq_ignore_ascii_case(name) || tool.own_name() == name && words(name).len() > 1
    };
    let are_names = !names.is_empty() && names.iter().all(|name| all.iter().any(|(_, tool)| is_named(tool, name)));
    are_names.then(|| all.iter().copied().filter(|(_, tool)| names.iter().any(|name| is_named(tool, name))).collect())
}

fn document((server, tool): &Entry) -> Document {
    let spec = tool.spec();
    let mut rest = spec.description.clone();
    for argument in spec.parameters["properties"].as_object().into_iter().flat_map(|properties| properties.keys()) {
        rest.extend([" ", argument]);
    }
    Document::new(server.listing.name(), tool.own_name(), &rest)
}

fn with_rest(mut output: String, count: usize, end: usize) -> String {
    if end < count {
        add_note(&mut output, format_args!("{} more; go on with offset {end}", count - end));
    }
    output
}
