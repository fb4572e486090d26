//! Commands that take more than their caps allow. Each is bounded in itself, in case the cap does not hold.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::hosted::user::TestUser;

pub const PROCESS_CAP: (&str, &str) = ("TIDECODE_MAX_USER_PROCESSES", "100");
pub const MEMORY_CAP: (&str, &str) = ("TIDECODE_MAX_USER_MEMORY_MB", "128");
const PROCESSES: usize = 280;
const MEMORY_BYTES: usize = 400_000_000;
/// A command keeps what it got for this long, since a node without a cgroup finds out only by polling.
const NOTICE_SECONDS: usize = 5;
/// How long the processes that did start are kept.
const HOLD: Duration = Duration::from_millis(500);

pub async fn start_processes(user: &TestUser) -> Result<()> {
    // A shell that cannot fork exits: dash at once, and bash after trying for 15 s, which the sleeps outlast.
    let script =
        format!("for i in $(seq {PROCESSES}); do sleep 20 > /dev/null 2>&1 & done; sleep {NOTICE_SECONDS}; echo $i");
    exceed(user, &format!("sh -c '{script}'"), PROCESSES, HOLD).await
}

pub async fn fill_memory(user: &TestUser) -> Result<()> {
    // There is only one line, so `tail` holds all of it.
    let command = format!("(head -c {MEMORY_BYTES} /dev/zero && sleep {NOTICE_SECONDS}) | tail -n 1 | wc -c");
    exceed(user, &command, MEMORY_BYTES, Duration::ZERO).await
}

/// `command` prints `wanted` if it got all that it asked for.
async fn exceed(user: &TestUser, command: &str, wanted: usize, hold: Duration) -> Result<()> {
    let session = user.create_session("Neighbour").await?;
    let body = json!({ "command": format!("echo started; {command}") });
    let message: Value = user.post(&format!("/session/{session}/shell"), &body).await?;
    tokio::time::sleep(hold).await;
    // This ends what the command left running.
    user.delete(&session).await?;

    let states = message["parts"].as_array().into_iter().flatten().map(|part| &part["state"]);
    let texts = states.flat_map(|state| [&state["output"], &state["error"]]).filter_map(Value::as_str);
    let output = texts.collect::<Vec<_>>().join("\n");
    let printed = |text: &str| output.lines().any(|line| line.trim() == text);
    ensure!(printed("started"), "the command did not run: {output}");
    ensure!(!printed(&wanted.to_string()), "no cap stopped `{command}`");
    ensure!(output.contains("TIDECODE_MAX_USER_"), "the user was not told which cap stopped the command: {output}");
    Ok(())
}
