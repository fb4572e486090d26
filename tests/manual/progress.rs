//! Slow work says on a terminal what it waits for.

use serde_json::json;

use crate::support::{Gate, Pty, Reply, Sandbox};

const SIZE: (u16, u16) = (100, 20);

#[test]
fn a_run_says_what_it_waits_for_and_leaves_only_the_answer() {
    let [first, thought] = [Gate::new(), Gate::new()];
    let reply = Reply::hold(&first).then(Reply::reasoning("hm")).then(Reply::hold(&thought)).then(Reply::text("Done."));
    let sandbox = Sandbox::replies([reply]);
    let terminal = Pty::spawn(sandbox.command(&["run", "Go"]), SIZE);
    terminal.sees("waiting for the model (");
    first.open();
    terminal.sees("the model is thinking (");
    thought.open();
    let shown = terminal.sees("Done.").text();
    assert_eq!(shown.trim().lines().skip(1).map(str::trim).collect::<Vec<_>>(), ["Done."]);
}

#[test]
fn a_slow_mcp_server_is_named_as_the_wait() {
    let sandbox = Sandbox::replies([]);
    let add = ["mcp-server", "add", "slow", "--command", "sleep", "--arg", "600"];
    Pty::spawn(sandbox.command(&add), SIZE).sees("connecting to the MCP server (");
    sandbox.configure(json!({ "mcp": { "slow": { "command": ["sleep", "600"] } } }));
    Pty::spawn(sandbox.command(&["run", "Go"]), SIZE).sees("waiting for MCP servers");
}
