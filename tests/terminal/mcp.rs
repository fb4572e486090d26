//! An MCP server's prompt and question in the terminal UI.

use super::*;
use crate::support::assert_contains;

#[test]
fn a_prompt_is_suggested_and_sent_and_a_form_is_answered() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/mcp_server.sh");
    let sandbox = Sandbox::replies([Reply::call("mcp__a__ask", json!({})), Reply::text("thanks")]);
    sandbox.allow_all().configure(json!({ "mcp": { "a": { "command": ["bash", script, "prompts", "tool:ask"] } } }));
    let pty = open(&sandbox);
    assert!(!sandbox.path("mcp.pids").exists(), "a server was started before anything needed it");
    pty.send("/a:").sees("Greet somebody").enter("greet Ada");
    pty.sees("MCP server a asks: Really?").armed().send(ENTER).sees("thanks");
    assert!(sandbox.model.request(0).contains("Say hello to Ada"));
    assert_contains(&sandbox.model.request(1).results()[0], "accept true");
}
