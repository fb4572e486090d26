//! `tidecode demo`: a whole turn with real tools, and a scripted model in place of a real one.

use std::io::{self, Write};
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;
use tidecode_loadtest::model::{Reply, Request, ScriptedProtocol};
use tidecode_loadtest::workload::Rig;

use super::headless::Stop;
use super::{BadUsage, Global};

const PROMPT: &str = "fix the failing test";
const WORD_INTERVAL: Duration = Duration::from_millis(15);

const SOURCE: &str = r#"# The minutes from one time of day to another.
# usage: minutes HOUR MINUTE HOUR MINUTE
minutes() {
    echo $((($3 - $1) * 100 + $4 - $2))
}
"#;

const TEST: &str = r#". ./clock.sh
got=$(minutes 6 10 12 35)
if [ "$got" != 385 ]; then
    echo "FAILED: from 6:10 to 12:35 is 385 minutes, not $got"
    exit 1
fi
echo "1 test passed"
"#;

/// Watch a turn fix a failing test in a scratch project, with no key or download
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode demo")]
pub struct Demo {}

impl Demo {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        global.refuse_attaching("demo works in a scratch directory of its own")?;
        if global.model.is_some() {
            return Err(BadUsage::error("demo uses only its scripted model; to try a real one, use `tidecode run`"));
        }
        Stop::new(None)?.guard(demonstrate()).await?;
        Ok(ExitCode::SUCCESS)
    }
}

async fn demonstrate() -> Result<()> {
    let Rig { model, scratch } = Rig::new()?;
    model.set_script(script);
    scratch.configure(&model.config(ScriptedProtocol::Chat))?;
    scratch.write("clock.sh", SOURCE)?;
    scratch.write("test.sh", TEST)?;
    writeln!(
        io::stdout(),
        "The model in this demo is scripted. The engine and the tools are real, and work in a scratch\n\
         project that is removed afterwards.\n\n$ tidecode run --dangerously-skip-permissions \"{PROMPT}\"\n"
    )?;

    let mut run = tokio::process::Command::from(scratch.command(std::env::current_exe()?));
    run.args(["run", "--dangerously-skip-permissions", PROMPT]).stdin(Stdio::null()).kill_on_drop(true);
    run.envs(["TERM", "NO_COLOR", "LANG"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    let status = run.status().await.context("cannot start `tidecode run`")?;
    if !status.success() {
        bail!("the demo's turn failed ({status})");
    }
    if !scratch.command("sh").arg("test.sh").output().context("cannot start `sh`")?.status.success() {
        bail!("the demo's test still fails after the turn");
    }
    writeln!(
        io::stdout(),
        "\nFor a real model, set a key such as ANTHROPIC_API_KEY or OPENAI_API_KEY, or start Ollama, llama.cpp,\n\
         LM Studio or vLLM. Then, in your own project:\n\n  tidecode run \"{PROMPT}\""
    )?;
    Ok(())
}

/// Each step needs the real result of the one before.
fn script(request: &Request) -> Reply {
    let test = || Reply::call("bash", json!({ "command": "sh test.sh" }));
    let results = request.results();
    let last = results.last().map_or("", String::as_str);
    match results.len() {
        0 => say("I'll run the test to see how it fails.").then(test()),
        1 if last.contains("not 625") => {
            say("It gets 625 minutes where 385 is right.").then(Reply::call("read", json!({ "file_path": "clock.sh" })))
        }
        2 if last.contains("* 100") => {
            let edit = json!({ "file_path": "clock.sh", "old_string": "* 100", "new_string": "* 60" });
            say("The function counts 100 minutes to the hour.").then(Reply::call("edit", edit))
        }
        3 => say("Now the test again.").then(test()),
        4 if last.contains("1 test passed") => {
            say("Fixed: clock.sh now counts 60 minutes to the hour, and the test passes.")
        }
        _ => Reply::text(format!("My script has no answer to this result:\n{last}")),
    }
}

fn say(text: &'static str) -> Reply {
    let words: Vec<_> = text.split_inclusive(' ').collect();
    Reply::paced(words.len(), WORD_INTERVAL, move |index| words[index].to_owned())
}
