//! The system prompt's list of the servers whose tools are not declared.

use super::OfferedServer;

/// It is in every request, however many tools there are.
const INDEX_BYTES_MAX: usize = 800;
const HEADING: &str = "More MCP tools, named mcp__SERVER__TOOL. Get a schema with mcp_find, then use call_tool.";
/// Ends a line that does not name all of its server's tools.
const MORE: &str = " ...";
/// Room for the line that counts the servers that are left out.
const LAST_LINE_BYTES: usize = 32;

/// Each server with its count of tools, and then as many of their names as fit.
pub fn render(servers: &[OfferedServer]) -> Option<String> {
    if servers.is_empty() {
        return None;
    }
    let mut room = INDEX_BYTES_MAX - HEADING.len() - LAST_LINE_BYTES;
    let mut lines = Vec::new();
    for server in servers {
        let line = format!("\n{} ({}):", server.listing.name(), server.tools.len());
        let Some(left) = room.checked_sub(line.len() + MORE.len()) else { break };
        room = left;
        lines.push(line);
    }
    let left_out = servers.len() - lines.len();
    let mut index = HEADING.to_owned();
    // The servers with few tools go first, and leave what they do not need of their share to the others.
    let mut order: Vec<usize> = (0..lines.len()).collect();
    order.sort_by_key(|&at| servers[at].tools.len());
    for (done, &at) in order.iter().enumerate() {
        let (names, are_all) = names_within(&servers[at], room / (order.len() - done));
        room -= names.len();
        lines[at].extend([names.as_str(), if are_all { "" } else { MORE }]);
    }
    index.extend(lines);
    if left_out > 0 {
        index += &format!("\nand {left_out} more servers");
    }
    Some(index)
}

/// Each name has a space before it. Also says whether those are all.
fn names_within(server: &OfferedServer, bytes_max: usize) -> (String, bool) {
    let prefix = format!("mcp__{}__", server.listing.name());
    let mut names = String::new();
    for tool in &server.tools {
        let whole = &tool.spec().name;
        let name = whole.strip_prefix(&prefix).unwrap_or(whole);
        if names.len() + 1 + name.len() > bytes_max {
            return (names, false);
        }
        names.extend([" ", name]);
    }
    (names, true)
}
