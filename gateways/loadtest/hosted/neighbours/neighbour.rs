//! What the neighbour does, round after round.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Case, commands, tree};
use crate::agent::{Overloaded, id_of};
use crate::hosted::bulk::{self, BulkFiles, Filling};
use crate::hosted::host::{BULK_PROVIDER, HostedServer};
use crate::hosted::search;
use crate::hosted::user::{POLL, TestUser, wait_until};
use crate::model::{PROVIDER, Reply, Request};
use crate::workload::script;
use crate::{Better, Report};

pub const PROMPT: &str = "Be a bad neighbour.";
const TOO_LARGE: &str = "Request too large for scripted in organization org-load on tokens per min (TPM): Limit 30000, \
                         Requested 50000. The input or output tokens must be reduced in order to run successfully.";
const SEARCHES_AT_ONCE: usize = 8;
const BRACKETS: usize = 200_000;
/// How long after its phase the neighbour may still try to get its first work done.
const OVERTIME_MAX: Duration = Duration::from_secs(60);

/// A count that the model's thread can raise too.
#[derive(Clone, Default)]
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    /// Gives the count before.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed)
    }

    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

pub struct Neighbour {
    pub user: TestUser,
    case: Case,
    /// The large session of [`Case::Fork`].
    source: String,
    /// See [`Case::counted`].
    work: Counter,
    rounds: Cell<usize>,
    refusals: Cell<usize>,
}

impl Neighbour {
    pub async fn prepare(host: &HostedServer, case: Case) -> Result<Self> {
        let user = host.neighbour()?;
        let work = Counter::default();
        let counter = work.clone();
        let mut source = String::new();
        match case {
            Case::Tree => host.bulk_model.set_script(tree::script(host.size, counter, Reply::text("Done."))),
            Case::Reads => {
                let count = host.size.pick(500, 20);
                let files = BulkFiles::write(&user, count)?;
                host.bulk_model.set_script(bulk::compacting(move |_| {
                    let first = counter.add() * count;
                    files.reads(first..first + count)
                }));
            }
            Case::Fork => {
                source = user.create_session("Large").await?;
                bulk::grow(host, &user, &source, Filling::Results, host.size.pick(150, 1)).await?;
                bulk::grow(host, &user, &source, Filling::Talk, host.size.pick(50, 1)).await?;
            }
            Case::Searches => search::fill(&user, host.size.pick(4000, search::PAGE)).await?,
            Case::Brackets => host.bulk_model.set_script(move |request| {
                if !request.results().is_empty() {
                    return Reply::text("Done.");
                }
                counter.add();
                script::shell(request, &")".repeat(BRACKETS))
            }),
            Case::TooLarge | Case::Throttled | Case::Processes | Case::Memory => {}
        }
        Ok(Self { user, case, source, work, rounds: Cell::new(0), refusals: Cell::new(0) })
    }

    /// The script of the model that ordinary turns use. A 429 can only harm those who share its provider.
    pub fn shared_script<S: FnMut(&Request) -> Reply>(
        &self,
        mut ordinary: S,
    ) -> impl FnMut(&Request) -> Reply + use<S> {
        let refusal = match self.case {
            Case::TooLarge => {
                let error = json!({ "message": TOO_LARGE, "type": "tokens", "code": "rate_limit_exceeded" });
                Reply::status(429, json!({ "error": error }).to_string())
            }
            _ => Reply::error(429, "Too many requests."),
        };
        let counter = self.work.clone();
        move |request| {
            if !request.contains(PROMPT) {
                return ordinary(request);
            }
            counter.add();
            refusal.clone()
        }
    }

    /// Goes on past `duration` if it has done nothing yet, so that no run passes without it.
    pub async fn act_for(&self, duration: Duration) -> Result<()> {
        let end = Instant::now() + duration;
        let at_once = if self.case == Case::Searches { SEARCHES_AT_ONCE } else { 1 };
        let repeat = async |_| {
            while !self.is_over(end) {
                match self.round(end).await {
                    Err(error) if error.is::<Overloaded>() => {
                        self.refusals.update(|count| count + 1);
                        sleep(POLL).await;
                    }
                    outcome => outcome?,
                }
            }
            anyhow::Ok(())
        };
        try_join_all((0..at_once).map(repeat)).await?;
        ensure!(self.work.get() > 0, "there were no {}", self.case.counted());
        Ok(())
    }

    fn is_over(&self, end: Instant) -> bool {
        Instant::now() >= if self.work.get() > 0 { end } else { end + OVERTIME_MAX }
    }

    async fn round(&self, end: Instant) -> Result<()> {
        let number = self.rounds.replace(self.rounds.get() + 1);
        match self.case {
            // The model counts these.
            Case::TooLarge | Case::Throttled => return self.turn(PROVIDER, end).await,
            Case::Tree | Case::Reads | Case::Brackets => return self.turn(BULK_PROVIDER, end).await,
            Case::Fork => self.fork().await?,
            Case::Searches => self.search(number).await?,
            Case::Processes => commands::start_processes(&self.user).await?,
            Case::Memory => commands::fill_memory(&self.user).await?,
        }
        self.work.add();
        Ok(())
    }

    /// A turn in a new session. It may end in any way, and is aborted when the phase is over.
    async fn turn(&self, provider: &str, end: Instant) -> Result<()> {
        let session = self.user.create_session("Neighbour").await?;
        self.user.prompt(&session, provider, PROMPT).await?;
        loop {
            sleep(POLL).await;
            if self.is_over(end) {
                self.user.abort(&session).await?;
                return wait_until("the aborted turn to end", async || self.user.is_idle().await).await;
            }
            let summary: Value = self.user.get(&format!("/session/{session}/summary")).await?;
            if summary["status"]["type"] == "idle" {
                return Ok(());
            }
            // A command line that cannot be parsed is asked about.
            if summary["asks"].as_array().is_some_and(|asks| !asks.is_empty()) {
                return self.user.abort(&session).await;
            }
        }
    }

    async fn fork(&self) -> Result<()> {
        let fork = id_of(&self.user.post(&format!("/session/{}/fork", self.source), &json!({})).await?)?;
        let last: Vec<IgnoredAny> = self.user.get(&format!("/session/{fork}/message?limit=1")).await?;
        ensure!(last.len() == 1, "the fork has no messages");
        self.user.delete(&fork).await
    }

    async fn search(&self, number: usize) -> Result<()> {
        let (text, expected) =
            if number.is_multiple_of(2) { (search::ABSENT.into(), 0) } else { (search::common_words(), search::PAGE) };
        let found = self.user.search(&text).await?;
        ensure!(found == expected, "a search for \"{text}\" found {found} sessions, not {expected}");
        Ok(())
    }

    pub fn add_to(&self, report: &mut Report) {
        report.add("rounds", "", Some(self.rounds.get() as f64), Better::Neither);
        report.add("rounds refused", "", Some(self.refusals.get() as f64), Better::Neither);
        report.add(self.case.counted(), "", Some(self.work.get() as f64), Better::Neither);
    }
}
