//! A tree of subagents that would grow without end, and its abort.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use serde_json::{Value, json};

use super::neighbour::{Counter, PROMPT};
use crate::hosted::Size;
use crate::hosted::host::{BULK_PROVIDER, HostedServer};
use crate::hosted::user::{TestUser, wait_until};
use crate::model::{Reply, Request, Role};
use crate::{Better, Report};

const STOP_MILLISECONDS_MAX: f64 = 1000.0;
/// How long a stopped tree is watched for signs of life.
const AFTERMATH: Duration = Duration::from_secs(1);
const LIST_PAGE: usize = 1000;

fn width(size: Size) -> usize {
    size.pick(64, 8)
}

/// Every session delegates, and gets `ending` once its tasks are done.
pub fn script(size: Size, subagents: Counter, ending: Reply) -> impl FnMut(&Request) -> Reply {
    let task = |number| Reply::call("task", json!({ "description": "Branch", "prompt": format!("Branch {number}.") }));
    let tasks = (0..width(size)).map(task).fold(Reply::empty(), Reply::then);
    move |request| {
        if !request.texts(Role::Tool).is_empty() {
            return ending.clone();
        }
        if !request.contains(PROMPT) {
            subagents.add();
        }
        tasks.clone()
    }
}

/// Aborts a tree as its first level starts to delegate, and counts what it still does after the abort is answered.
pub async fn measure_abort(host: &HostedServer, report: &mut Report) -> Result<()> {
    let user = host.neighbour()?.in_subdirectory("aborted")?;
    let subagents = Counter::default();
    let requests = Counter::default();
    // No session ends by itself, so whatever stops was stopped by the abort.
    let mut answer = script(host.size, subagents.clone(), Reply::stall());
    let counter = requests.clone();
    host.bulk_model.set_script(move |request| {
        counter.add();
        answer(request)
    });
    let root = user.create_session("Aborted").await?;
    user.prompt(&root, BULK_PROVIDER, PROMPT).await?;
    wait_until("the tree to grow", async || Ok(subagents.get() >= width(host.size) / 2)).await?;

    let sent = Instant::now();
    user.abort(&root).await?;
    let answered = sent.elapsed();
    let answered_at = SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64;
    let requests_before = requests.get();
    wait_until("the aborted tree to stop", async || user.is_idle().await).await?;
    let stopped = sent.elapsed();
    tokio::time::sleep(AFTERMATH).await;
    if !user.is_idle().await? {
        report.error("the aborted tree came back to life".into());
    }

    let created = creation_times(&user).await?;
    let later = created.iter().filter(|time| **time > answered_at).count();
    if later > 0 {
        report.error(format!("{later} sessions were made after the abort was answered"));
    }
    report.add("sessions in the aborted tree", "", Some(created.len() as f64), Better::Neither);
    report.add_time("abort answered after", Some(answered), Better::Lower);
    report.add_time("tree stopped after", Some(stopped), Better::Lower);
    report.add("requests after the abort", "", Some((requests.get() - requests_before) as f64), Better::Lower);
    report.add("sessions after the abort", "", Some(later as f64), Better::Lower);
    host.size.check_target(report, "tree stopped after", STOP_MILLISECONDS_MAX);
    Ok(())
}

/// Of the directory's sessions, in milliseconds since the epoch.
async fn creation_times(user: &TestUser) -> Result<Vec<u64>> {
    let mut times = Vec::new();
    for offset in (0..).step_by(LIST_PAGE) {
        let page: Vec<Value> = user.get(&format!("/session?limit={LIST_PAGE}&offset={offset}")).await?;
        times.extend(page.iter().filter_map(|session| session["time"]["created"].as_u64()));
        if page.len() < LIST_PAGE {
            break;
        }
    }
    Ok(times)
}
