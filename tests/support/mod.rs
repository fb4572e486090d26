//! What every test builds on: the real binary, in a scratch home and project, talking to a scripted model.
//!
//! ```ignore
//! let sandbox = Sandbox::replies([Reply::call("read", json!({"file_path": "a.txt"})), Reply::text("It says hello.")]);
//! sandbox.write("a.txt", "hello");
//! assert_eq!(sandbox.run(&["run", "What is in a.txt?"]).success(), "It says hello.\n");
//! assert!(sandbox.model.request(1).results()[0].contains("hello"));
//! ```
//!
//! - [`Sandbox`] holds the directories, the config and the model. It can `run` the binary to its end, `spawn` it as a
//!   [`Process`] to talk to line by line, or `serve`.
//! - [`Server`] makes HTTP requests with the token and opens SSE streams as [`Events`].
//! - [`Reply`] is what the model says or how it fails; a [`Gate`] holds a reply until the test opens it.
//!   [`ScriptedModel`] records each [`Request`] and waits for the next, or for a disconnect.
//!
//! Every wait panics after [`DEADLINE`] with what it saw. Processes are killed when dropped, and print their output
//! if the test is failing.

mod database;
mod port;
mod postgres;
mod process;
mod pty;
mod sandbox;
mod scripts;
mod server;

use std::time::{Duration, Instant};

pub use port::own_port;
pub use postgres::{ADMIN, Postgres, SECOND};
pub use process::{Output, Process, is_running};
pub use pty::{Pty, Seen};
pub use reqwest::Method;
pub use rustix::process::Signal;
pub use sandbox::{BINARY, Sandbox};
pub use scripts::{bash, echo, obedient, prompt, results, wants_summary};
pub use server::{Event, Events, Response, Server, http, journal, until};
pub use tidecode_loadtest::model::{
    Gate, MODEL, Meter, PROVIDER, Reply, Request, RequestMessage, Role, ScriptedModel, ScriptedProtocol, Tariff,
};

/// Only a fault makes a wait last this long, even on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// An MCP server with no tools, which chatters on both of its streams.
pub const NOISY_SERVER: &str = r#"echo $$ > server-pid; echo starting; echo starting >&2
while read -r line; do
  echo "got $line" >&2
  [[ $line =~ \"id\":([0-9]+) ]] || continue
  echo '{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]}',"result":{"protocolVersion":"2025-06-18","capabilities":{},"serverInfo":{"name":"noisy","version":"1"}}}'
done; exec sleep 600"#;

/// Polls for something that sends no event, such as a file appearing.
#[track_caller]
pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

#[track_caller]
fn parse(text: &str) -> serde_json::Value {
    match serde_json::from_str(text) {
        Ok(value) => value,
        Err(error) => panic!("not JSON ({error}):\n{text}"),
    }
}
