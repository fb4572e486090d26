//! Cost against history: the time from one reply to the next request, as a turn grows.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Run;
use super::script::{self, for_tasks};
use crate::agent::AgentUnderTest;
use crate::{Better, Report, percentile};

const DELTAS: usize = 10;
/// About 5 KB.
const LINES_PER_FILE: usize = 50;
/// A gap is the median of this many.
const GAPS_SAMPLED: usize = 9;

pub async fn run(run: &Run<'_, impl AgentUnderTest>, requests: usize, report: &mut Report) -> Result<()> {
    let line = |file: usize, line: usize| format!("File {file}, line {line}: {}\n", "ebb and flow ".repeat(6));
    let write = |file| {
        let text: String = (1..=LINES_PER_FILE).map(|number| line(file, number)).collect();
        run.rig.scratch.write(format!("part-{file}.txt"), text)
    };
    let files = (1..requests).map(write).collect::<Result<Vec<_>, _>>()?;

    let (seen, steps) = mpsc::channel();
    let bar = run.bar.clone();
    run.rig.model.set_script(for_tasks(move |request, task| {
        let step = task.results.len();
        let reply = task.wrong_read(line(step, LINES_PER_FILE).trim_end()).unwrap_or_else(|| match files.get(step) {
            Some(file) => script::read(request, file),
            None => task.answer(DELTAS),
        });
        bar.inc(1);
        let _ = seen.send(Step { received: request.received, bytes: request.body.len(), answered: Instant::now() });
        reply
    }));
    let session = run.agent.create_session().await?;
    run.stage("model requests", requests);
    let before = run.cost();
    report.count(run.turn(&session, DELTAS).await);
    if report.failed > 0 {
        return Ok(());
    }

    let cost = run.cost().since(before).per(requests);
    let steps: Vec<Step> = steps.try_iter().collect();
    let gaps: Vec<Duration> =
        steps.windows(2).map(|pair| pair[1].received.saturating_duration_since(pair[0].answered)).collect();
    let median = |gaps: Option<&[Duration]>| percentile(&mut gaps?.to_vec(), 50);
    let kilobytes = |step: Option<&Step>| step.map(|step| step.bytes as f64 / 1e3);
    report.add_time("first gap", median(gaps.chunks(GAPS_SAMPLED).next()), Better::Lower);
    report.add_time("last gap", median(gaps.rchunks(GAPS_SAMPLED).next()), Better::Lower);
    report.add_time("CPU per request", cost.agent, Better::Lower);
    report.add("first request", "KB", kilobytes(steps.first()), Better::Lower);
    report.add("last request", "KB", kilobytes(steps.last()), Better::Neither);
    report.add_time("generator CPU per request", cost.generator, Better::Neither);
    Ok(())
}

struct Step {
    received: Instant,
    bytes: usize,
    answered: Instant,
}
