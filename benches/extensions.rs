//! What extensions cost: subagents against sessions, and many installed skills against none.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tidecode_client::Client;
use tidecode_loadtest::model::{Reply, ScriptedProtocol};
use tidecode_loadtest::percentile;
use tidecode_loadtest::workload::Rig;
use tidecode_loadtest::workload::script::{self, ScriptedTask};

use crate::served::{Served, prompt};
use crate::support::{Options, binary, block_on, milliseconds, print_table};

const DELTAS: usize = 200;
const NOTE: &str = "The tide turns twice a day.";
const ALL_RIGHT: &str = "Every report is right.";

/// Each task is one read and a reply. Any other prompt gives `count` tasks to subagents, and checks their reports.
fn rig(count: usize) -> Result<Rig> {
    let rig = Rig::new()?;
    let mut config = rig.model.config(ScriptedProtocol::Chat);
    config["snapshot"] = false.into();
    rig.scratch.configure(&config)?;
    let notes = rig.scratch.write("notes.txt", NOTE)?;
    rig.model.set_script(move |request| match (ScriptedTask::of(request), request.results()) {
        (Some(_), results) if results.is_empty() => script::read(request, &notes),
        (Some(task), _) => task.wrong_read(NOTE).unwrap_or_else(|| task.answer(DELTAS)),
        (None, reports) if reports.is_empty() => (0..count)
            .map(|task| Reply::call("task", json!({ "description": "A task", "prompt": script::prompt(task) })))
            .fold(Reply::empty(), Reply::then),
        (None, reports) => {
            let is_right = |(task, report): (usize, &String)| {
                script::check(task, DELTAS, report.lines().next().unwrap_or_default()).is_ok()
            };
            Reply::text(if reports.iter().enumerate().all(is_right) { ALL_RIGHT } else { "A report is wrong." })
        }
    });
    Ok(rig)
}

/// A turn in a new session, and its reply.
async fn turn(client: &Client, text: String) -> Result<String> {
    let session: Value = client.post("/session", &json!({})).await?;
    let path = format!("/session/{}/message", session["id"].as_str().context("the session has no id")?);
    let answer: Value = client.post(&path, &prompt(&text)).await?;
    Ok(answer["parts"].as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect())
}

pub fn subagents(options: &Options) -> Result<()> {
    let (count, rounds) = options.size((50, 30), (3, 1));
    let sessions = async |client: &Client| {
        let checked = async |task| script::check(task, DELTAS, &turn(client, script::prompt(task)).await?);
        try_join_all((0..count).map(checked)).await.map(drop)
    };
    let subagents = async |client: &Client| {
        let reply = turn(client, "Delegate.".into()).await?;
        ensure!(reply == ALL_RIGHT, "the parent said: {reply}");
        Ok(())
    };
    let rows = [
        ["", "CPU per turn", "all of them"].map(String::from),
        block_on(measure("sessions", count, rounds, sessions))?,
        block_on(measure("subagents, with their parent", count, rounds, subagents))?,
    ];
    print_table(&format!("{count} turns at once"), rows);
    Ok(())
}

async fn measure(
    name: &str,
    count: usize,
    rounds: usize,
    round: impl AsyncFn(&Client) -> Result<()>,
) -> Result<[String; 3]> {
    let rig = rig(count)?;
    let Served { server, client } = Served::start(&rig.scratch).await?;
    round(&client).await?;
    let (before, start) = (server.child.tree.cpu(), Instant::now());
    for _ in 0..rounds {
        round(&client).await?;
    }
    let time = start.elapsed() / u32::try_from(rounds)?;
    let turns = u32::try_from(rounds * count)?;
    let cpu = server.child.tree.cpu().zip(before).map(|(after, before)| milliseconds((after - before) / turns));
    Ok([name.to_owned(), cpu.unwrap_or_else(|| "-".into()), milliseconds(time)])
}

pub fn skills(options: &Options) -> Result<()> {
    let (count, runs) = options.size((200, 40), (5, 1));
    let rigs = [rig(0)?, rig(0)?];
    let body = "A step of the skill, of about the length that such a line usually has.\n".repeat(60);
    for number in 0..count {
        let about = "Use it when the user asks for this kind of work, or names a file of this kind";
        let text = format!("---\nname: skill-{number}\ndescription: Skill {number}. {about}.\n---\n{body}");
        rigs[1].scratch.write(rigs[1].scratch.config.join(format!("skills/skill-{number}/SKILL.md")), text)?;
    }
    // The two take turns, so that a drift in the machine's speed falls on both.
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..=runs {
        for (rig, times) in rigs.iter().zip(&mut times) {
            let start = Instant::now();
            let output = rig.scratch.command(binary()).args(["run", "--no-stdin", &script::prompt(0)]).output()?;
            times.push(start.elapsed());
            script::check(0, DELTAS, &String::from_utf8_lossy(&output.stdout))?;
        }
    }
    let [without, with] = times.map(|mut times| percentile(&mut times[1..], 50).unwrap_or_default());
    let rows = [
        ("no skills".into(), without),
        (format!("{count} skills"), with),
        ("added".into(), with.saturating_sub(without)),
    ];
    print_table("a one-shot", rows.map(|(name, time)| [name, milliseconds(time)]));
    Ok(())
}
