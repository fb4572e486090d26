//! How a turn's MCP tools reach the model: declared while they fit a budget, and otherwise on demand, through an
//! index in the system prompt and the tools `mcp_find` and `call_tool`.

mod call;
mod find;
mod index;
mod ranking;

use std::collections::HashSet;
use std::sync::Arc;

use tidecode_exec::OutputLimits;
use tidecode_tools::{Tool, Toolbox};

use super::tool::{McpTool, ServerTools};
pub use call::{CallTool, unknown_tool};
use find::FindTool;
pub use find::MCP_FIND;

const BUDGET_TOKENS: u64 = 2_000;
/// The default budget is at most this share of the context.
const CONTEXT_ONE_IN: u64 = 16;
/// Once the budget is exceeded, the smallest servers keep this share of it.
const SMALL_SERVERS_ONE_IN: usize = 4;
const BYTES_PER_TOKEN: u64 = 4;
/// What a protocol writes around one tool's name, description and schema.
const FRAMING_BYTES: usize = 80;

/// The tools of some servers. Two are equal for as long as no server has listed its tools again.
#[derive(Default, PartialEq)]
pub struct Tools(Vec<ListedServer>);

#[derive(Clone)]
struct ListedServer {
    listing: Arc<ServerTools>,
    always_load: bool,
}

impl PartialEq for ListedServer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.listing, &other.listing) && self.always_load == other.always_load
    }
}

/// A server, with those of its tools that are neither denied nor switched off. There is at least one.
struct OfferedServer {
    listing: Arc<ServerTools>,
    always_load: bool,
    tools: Vec<McpTool>,
}

impl Tools {
    pub(super) fn add(&mut self, listing: Arc<ServerTools>, always_load: bool) {
        self.0.push(ListedServer { listing, always_load });
    }

    pub fn within(&self, limits: OutputLimits) -> impl Iterator<Item = Arc<dyn Tool>> {
        self.0.iter().flat_map(|server| &server.listing.tools).map(move |tool| tool.declared(limits))
    }

    /// Leaves the tools beyond the budget undeclared. If `toolbox` has any MCP tool, adds the two that reach them all.
    pub fn fit_budget(&self, toolbox: &mut Toolbox, budget_tokens: Option<u64>, context_tokens: u64) {
        let servers: Arc<[OfferedServer]> = self.offered(toolbox).into();
        if servers.is_empty() {
            return;
        }
        let limits = toolbox.environment().limits();
        let budget_tokens = budget_tokens.unwrap_or(BUDGET_TOKENS.min(context_tokens / CONTEXT_ONE_IN));
        let budget_bytes = usize::try_from(budget_tokens.saturating_mul(BYTES_PER_TOKEN)).unwrap_or(usize::MAX);
        for tool in beyond_budget(&servers, budget_bytes, limits).into_iter().flat_map(|server| &server.tools) {
            toolbox.add(tool.on_demand(limits));
            toolbox.undeclare(&tool.spec().name);
        }
        toolbox.add(Arc::new(FindTool::new(Arc::clone(&servers), limits)));
        toolbox.add(Arc::new(CallTool::new(servers, limits)));
    }

    /// For the system prompt: what each declared server says of its tools, and an index of the other servers.
    pub fn instructions(&self, toolbox: &Toolbox) -> String {
        let is_declared = |tool: &McpTool| toolbox.is_declared(&tool.spec().name);
        let (declared, on_demand): (Vec<_>, Vec<_>) =
            self.offered(toolbox).into_iter().partition(|server| server.tools.iter().all(is_declared));
        let limits = toolbox.environment().limits();
        let instructions = declared.iter().filter_map(|server| server.listing.instructions(limits));
        instructions.chain(index::render(&on_demand)).map(|text| format!("\n\n{text}")).collect()
    }

    fn offered(&self, toolbox: &Toolbox) -> Vec<OfferedServer> {
        let mut names: HashSet<&str> = toolbox.tools().map(|tool| tool.spec().name.as_str()).collect();
        let offer = |ListedServer { listing, always_load }: ListedServer| {
            // Each name is taken once, since a server may list a tool twice.
            let tools = listing.tools.iter().filter(|tool| names.remove(tool.spec().name.as_str())).cloned().collect();
            OfferedServer { listing, always_load, tools }
        };
        self.0.iter().cloned().map(offer).filter(|server| !server.tools.is_empty()).collect()
    }
}

impl OfferedServer {
    /// What declaring its tools adds to a request. The count stops once it is over `bytes_max`.
    fn bytes(&self, bytes_max: usize, limits: OutputLimits) -> usize {
        let mut bytes = self.listing.instructions(limits).map_or(0, |text| text.len());
        for spec in self.tools.iter().map(McpTool::spec) {
            if bytes > bytes_max {
                break;
            }
            bytes += FRAMING_BYTES + spec.name.len() + spec.description.len() + spec.parameters.to_string().len();
        }
        bytes
    }
}

/// Small servers are declared first, so that a huge one does not hide them.
fn beyond_budget(servers: &[OfferedServer], budget_bytes: usize, limits: OutputLimits) -> Vec<&OfferedServer> {
    let counted = servers.iter().filter(|server| !server.always_load);
    let mut sizes: Vec<_> = counted.map(|server| (server.bytes(budget_bytes, limits), server)).collect();
    if sizes.iter().map(|(bytes, _)| bytes).sum::<usize>() <= budget_bytes {
        return Vec::new();
    }
    sizes.sort_by_key(|(bytes, _)| *bytes);
    let mut total = 0;
    let beyond = sizes.into_iter().skip_while(|(bytes, _)| {
        total += bytes;
        total <= budget_bytes / SMALL_SERVERS_ONE_IN
    });
    beyond.map(|(_, server)| server).collect()
}
