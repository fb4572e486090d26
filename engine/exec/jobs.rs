//! Commands that go on in the background, until they end, their session is deleted or this process exits.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tidecode_core::session::SessionId;
use tidecode_sys::sync::lock;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::backend::Sandboxes;
use crate::{CommandEnd, CommandOutput, Running};

/// No process has a higher id, so a larger number cannot be taken for one.
const PID_MAX: u32 = 1 << 22;
const RUNNING_MAX: usize = 16;
/// How many ended jobs of a session keep their unread output, and for how long.
const ENDED_MAX: usize = 16;
const ENDED_KEPT: Duration = Duration::from_secs(60 * 60);

/// The background commands of every session. Each is owned by a task of its own; this holds the channels to them.
#[derive(Clone, Default)]
pub struct Jobs {
    table: Arc<Mutex<HashMap<SessionId, BTreeMap<u32, JobHandle>>>>,
    pub sandboxes: Sandboxes,
}

#[derive(Debug)]
struct JobHandle {
    command: String,
    requests: mpsc::Sender<JobRequest>,
    ended: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum JobPoll {
    /// Waits this long at most for the job to end.
    Wait(Duration),
    Stop,
}

type JobRequest = (JobPoll, oneshot::Sender<JobReport>);

/// What a job has printed since the last look, and how it ended if it has.
pub type JobReport = (CommandOutput, Option<CommandEnd>);

impl Jobs {
    /// An error if the session may start no more.
    pub fn check_room(&self, session: &SessionId) -> Result<(), String> {
        match self.table().get(session).map_or(0, |jobs| jobs.values().filter(|job| !job.ended).count()) {
            RUNNING_MAX.. => Err(format!("{RUNNING_MAX} jobs are running, which is the limit. Stop one first.")),
            _ => Ok(()),
        }
    }

    /// Takes over a command. Its id is that of its process group, unless a job in another sandbox has that.
    pub fn adopt(&self, session: &SessionId, command: &str, mut running: Running) -> Result<u32, String> {
        self.check_room(session)?;
        running.child.die_with_parent().map_err(|error| error.to_string())?;
        let (requests, inbox) = mpsc::channel(1);
        let mut table = self.table();
        let known = table.entry(session.clone()).or_default();
        let mut id = running.child.pid();
        while known.contains_key(&id) {
            id += PID_MAX;
        }
        known.insert(id, JobHandle { command: command.to_owned(), requests, ended: false });
        drop(table);
        let jobs = self.clone();
        let session = session.clone();
        tokio::spawn(async move {
            jobs.supervise(&session, id, running, inbox).await;
            let mut table = jobs.table();
            if table.get_mut(&session).is_some_and(|jobs| jobs.remove(&id).is_some() && jobs.is_empty()) {
                table.remove(&session);
            }
        });
        Ok(id)
    }

    pub async fn look(&self, session: &SessionId, id: u32, look: JobPoll) -> Result<JobReport, String> {
        let requests = self.table().get(session).and_then(|jobs| Some(jobs.get(&id)?.requests.clone()));
        let (reply, report) = oneshot::channel();
        if let Some(requests) = requests
            && requests.send((look, reply)).await.is_ok()
            && let Ok(report) = report.await
        {
            return Ok(report);
        }
        let known: Vec<u32> = self.table().get(session).into_iter().flat_map(BTreeMap::keys).copied().collect();
        Err(format!("There is no job {id}: it has ended, or tidecode was restarted. This session's jobs: {known:?}"))
    }

    /// Whether any is running, or has output that nobody has read.
    pub fn has_any(&self, session: &SessionId) -> bool {
        self.table().contains_key(session)
    }

    /// Each with its id and its command.
    pub fn running(&self, session: &SessionId) -> Vec<(u32, String)> {
        let table = self.table();
        table
            .get(session)
            .into_iter()
            .flatten()
            .filter(|(_, job)| !job.ended)
            .map(|(id, job)| (*id, job.command.clone()))
            .collect()
    }

    /// Kills the session's jobs, and all that is in its sandbox.
    pub fn end_session(&self, session: &SessionId) {
        self.sandboxes.end_session(session);
        self.table().remove(session);
    }

    /// Answers for one job until its end has been reported, or its handle is dropped.
    async fn supervise(
        &self,
        session: &SessionId,
        id: u32,
        mut running: Running,
        mut inbox: mpsc::Receiver<JobRequest>,
    ) {
        let mut waiter: Option<(Duration, oneshot::Sender<JobReport>)> = None;
        let ending = loop {
            let wait_over = async {
                match &mut waiter {
                    Some((time, reply)) => drop(timeout(*time, reply.closed()).await),
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                biased;
                ending = running.finish_group() => break ending.unwrap_or(CommandEnd::Cancelled),
                request = inbox.recv() => match request {
                    None => return,
                    Some((JobPoll::Wait(time), reply)) => waiter = Some((time, reply)),
                    Some((JobPoll::Stop, reply)) => {
                        running.child.terminate().await;
                        waiter = Some((Duration::ZERO, reply));
                        break CommandEnd::Cancelled;
                    }
                },
                () = wait_over => if let Some((_, reply)) = waiter.take().filter(|(_, reply)| !reply.is_closed()) {
                    let _ = reply.send((running.take_output(), None));
                },
            }
        };
        let report = (running.take_output(), Some(ending));
        drop(running);
        if let Some(jobs) = self.table().get_mut(session) {
            let kept = jobs.values().filter(|job| job.ended).count();
            jobs.extract_if(.., |_, job| job.ended).take((kept + 1).saturating_sub(ENDED_MAX)).for_each(drop);
            jobs.entry(id).and_modify(|job| job.ended = true);
        }
        let reply = match waiter.filter(|(_, reply)| !reply.is_closed()) {
            Some((_, reply)) => Some(reply),
            None => timeout(ENDED_KEPT, inbox.recv()).await.ok().flatten().map(|(_, reply)| reply),
        };
        if let Some(reply) = reply {
            let _ = reply.send(report);
        }
    }

    fn table(&self) -> MutexGuard<'_, HashMap<SessionId, BTreeMap<u32, JobHandle>>> {
        lock(&self.table)
    }
}
