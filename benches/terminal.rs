//! The terminal UI: its first frame, the time from a key to the screen while an answer streams, and its cost when idle.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tidecode_loadtest::model::{Reply, ScriptedModel, ScriptedProtocol};
use tidecode_loadtest::{ProcessTree, Scratch, percentile};

use crate::pty::Pty;
use crate::stored::fill;
use crate::support::{Options, binary, block_on, milliseconds, print_table};

const SIZE: (u16, u16) = (120, 40);
const DELTA_INTERVAL: Duration = Duration::from_millis(5);

/// Prime to the frame rate, so that keys fall in every part of a frame.
const KEY_INTERVAL: Duration = Duration::from_millis(17);
/// A process that starts just after a session was written loads it, to tell its watchers.
const NO_LONGER_NEWS: Duration = Duration::from_secs(2);

pub fn run(options: &Options) -> Result<()> {
    let (messages, runs, keys) = (options.size(2000, 40), options.size(21, 3), options.size(300, 20));
    let scratch = Scratch::new()?;
    let long = block_on(fill(&scratch, 1, messages))?;
    std::thread::sleep(NO_LONGER_NEWS);
    let model = ScriptedModel::unrecorded(|_| Reply::paced(20_000, DELTA_INTERVAL, delta))?;
    let mut config = model.config(ScriptedProtocol::Chat);
    config["compaction"] = json!({ "auto": false });
    scratch.configure(&config)?;

    let (mut first, mut ready) = (Vec::new(), Vec::new());
    for _ in 0..runs {
        let started = Instant::now();
        let pty = open(&scratch, &[]);
        pty.sees("Ask anything");
        first.push(started.elapsed());
        pty.sees("mock/scripted");
        ready.push(started.elapsed());
    }
    let mut rows = vec![times("first frame", &mut first), times("model shown, keys taken", &mut ready)];
    let mut idle = Vec::new();
    for (name, args) in [("a new session".into(), vec![]), (format!("{messages} messages"), vec!["-r", long.as_str()])]
    {
        let started = Instant::now();
        let pty = open(&scratch, &args);
        pty.sees(if args.is_empty() { "mock/scripted" } else { "$0.0" });
        if !args.is_empty() {
            rows.push(times(&format!("open {name}"), &mut [started.elapsed()]));
        }
        idle.push(rest(&name, &pty, Duration::from_secs(options.size(5, 1)))?);
        rows.push(times(&format!("key to screen while streaming, {name}"), &mut type_while_streaming(&pty, keys)));
    }
    print_table("terminal", [["", "median", "p99"].map(String::from)].into_iter().chain(rows));
    print_table("terminal, idle, with its server", [["", "memory", "CPU"].map(String::from)].into_iter().chain(idle));
    Ok(())
}

/// Markdown with some of everything.
fn delta(at: usize) -> String {
    match at % 100 {
        40 => "\n\n```rust\n".into(),
        41..60 => format!("let value_{at} = compute({at}); // step\n"),
        60 => "```\n\n| name | value |\n|-|-:|\n".into(),
        61..65 => format!("| row | {at} |\n"),
        65 => "\n".into(),
        _ => "some **streamed** words ".into(),
    }
}

fn open(scratch: &Scratch, args: &[&str]) -> Pty {
    let mut command = scratch.command(binary());
    command.args(args);
    Pty::spawn(command, SIZE)
}

fn type_while_streaming(pty: &Pty, keys: usize) -> Vec<Duration> {
    pty.send("go\r").sees("streamed");
    let press = |at: usize| {
        std::thread::sleep(KEY_INTERVAL);
        let (key, shown) = if at.is_multiple_of(2) { ("x", "x") } else { ("\x7f", "S") };
        let started = Instant::now();
        // The first cell of the prompt, which is otherwise its placeholder's.
        pty.send(key)
            .until("the key", |seen| seen.screen().cell(SIZE.1 - 3, 4).is_some_and(|cell| cell.contents() == shown));
        started.elapsed()
    };
    (0..keys).map(press).collect()
}

fn rest(name: &str, pty: &Pty, time: Duration) -> Result<[String; 3]> {
    let tree = ProcessTree(pty.child.id());
    std::thread::sleep(Duration::from_secs(1));
    let before = tree.cpu().context("cannot read the process's CPU time")?;
    std::thread::sleep(time);
    let used = tree.cpu().context("the UI ended")?.saturating_sub(before);
    let memory = tree.memory().context("cannot read the process's memory")? as f64 / 1e6;
    Ok([name.into(), format!("{memory:.1} MB"), format!("{:.2}%", 100.0 * used.div_duration_f64(time))])
}

fn times(name: &str, times: &mut [Duration]) -> [String; 3] {
    let [median, worst] = [50, 99].map(|percent| percentile(times, percent).map(milliseconds).unwrap_or_default());
    [name.into(), median, worst]
}
