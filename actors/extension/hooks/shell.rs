//! A hook that is a shell command: its input is JSON on stdin, and its output is what it prints.

use std::time::Duration;

use serde_json::Value;
use tidecode_exec::Companion;
use tidecode_extension::Project;
use tidecode_sys::process::ProcessCommand;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::extension::process::describe_exit;

pub const WAIT: Duration = Duration::from_secs(30);
const OUTPUT_BYTES_MAX: u64 = 1 << 20;

/// Gives the JSON object that it printed, or else its text. Any exit code but 0 is an error.
pub async fn run(project: &Project, line: &str, hook: &str, input: &Value) -> Result<Value, String> {
    let shell = project.config.shell_program();
    let env = [("TIDECODE_HOOK", hook), ("TIDECODE_SESSION_ID", input["sessionId"].as_str().unwrap_or_default())];
    let command = ProcessCommand::new(
        [shell, "-c", line],
        project.start_dir(&project.directory).into(),
        &project.secret_variables(),
    );
    let command = command.with_env(project.config.exec.forwarded()).with_env(env);
    let command = command.with_env([("TIDECODE_DIRECTORY", &*project.directory.to_string_lossy())]);
    let (mut companion, mut stdout, mut stdin) = Companion::start(&command).map_err(|error| error.to_string())?;
    let mut printed = Vec::new();
    // It need not read its input.
    let write = async move { drop(stdin.write_all(format!("{input}\n").as_bytes()).await) };
    let read = async {
        let _ = (&mut stdout).take(OUTPUT_BYTES_MAX + 1).read_to_end(&mut printed).await;
        let _ = tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await;
    };
    let end = async move {
        companion.wait().await;
        companion.stop().await
    };
    let ended = tokio::time::timeout(WAIT, futures::future::join3(write, read, end)).await;
    match ended.map_err(|_| format!("it did not end within {} s", WAIT.as_secs()))?.2 {
        _ if printed.len() as u64 > OUTPUT_BYTES_MAX => {
            Err(format!("it printed more than {} MiB", OUTPUT_BYTES_MAX >> 20))
        }
        (Some(0), _) => Ok(match serde_json::from_slice(&printed) {
            Ok(output @ Value::Object(_)) => output,
            _ => String::from_utf8_lossy(&printed).trim().into(),
        }),
        (code, stderr) => Err(describe_exit(code, &stderr)),
    }
}
