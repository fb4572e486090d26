//! An MCP server that only lists its tools, each of about 1 KB.

use std::io;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::Scratch;

pub const SERVER_NAME: &str = "tracker";

const SERVER: &str = r#"cd "$(dirname "$0")"
id='"id": ?("[^"]*"|[0-9]+)'
while read -r line; do
    [[ $line =~ $id ]] || continue
    case $line in
        *'"initialize"'*)
            answer='"result":{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"tracker","version":"1"}}' ;;
        *'"tools/list"'*) answer="\"result\":$(cat tools.json)"; touch listed ;;
        *) answer='"error":{"code":-32601,"message":"Method not found"}' ;;
    esac
    printf '{"jsonrpc":"2.0","id":%s,%s}\n' "${BASH_REMATCH[1]}" "$answer"
done
"#;

const VERBS: [&str; 10] =
    ["list", "get", "create", "update", "delete", "search", "archive", "assign", "export", "watch"];
const NOUNS: [&str; 10] =
    ["issue", "comment", "project", "label", "milestone", "release", "document", "team", "review", "webhook"];

/// The script that `bash` runs.
pub fn server_script(scratch: &Scratch) -> PathBuf {
    scratch.root.join("mcp/server.sh")
}

pub(super) fn install(scratch: &Scratch, tools: usize) -> io::Result<()> {
    let script = scratch.write(server_script(scratch), SERVER)?;
    let list = json!({ "tools": (0..tools).map(tool).collect::<Vec<_>>() });
    scratch.write(script.with_file_name("tools.json"), list.to_string()).map(drop)
}

pub(super) fn was_listed(scratch: &Scratch) -> bool {
    server_script(scratch).with_file_name("listed").exists()
}

fn tool(index: usize) -> Value {
    let verb = VERBS[index % 10];
    let noun = NOUNS[index / 10 % 10];
    let field = |kind: &str, description: &str| json!({ "type": kind, "description": description });
    json!({
        "name": format!("{verb}_{noun}_v{}", index / 100 + 1),
        "description": format!(
            "Use this to {verb} a {noun} in the tracker. It acts as the user who signed in, and fails if that user \
             may not see the {noun}. The result is JSON with the id, title, state, owner and time of the last change. \
             Long results come in pages: pass the cursor of one page to get the next."
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "workspace": field("string", "The short name of the workspace, as it stands in the address of its pages"),
                "id": field("string", &format!("The id of the {noun}, or its key, such as the one in its address")),
                "query": field("string", "Words to look for in the title and the body; put a phrase in quotes"),
                "state": field("string", "Only those in this state: open, started, blocked, done or cancelled"),
                "limit": field("integer", "How many results to give at most, from 1 to 250; 50 if it is left out"),
                "cursor": field("string", "Where to go on, from the last page; leave it out for the first page"),
            },
            "required": ["workspace"],
        },
    })
}
