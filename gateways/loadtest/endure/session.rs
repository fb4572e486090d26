//! One session, from its creation to its audit, driven by a client with faults of its own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Method, Response};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::plan::{ClientFault, Moment, PlannedEnd, TurnPlan, WORDS};
use super::story::{Story, prompt_id};
use crate::agent::{Nodes, SILENCE_MAX, id_of, prompt_body};
use crate::workload::script;

/// Far longer than a turn with all its faults and a takeover.
const TURN_MAX: Duration = Duration::from_secs(180);
const RECONNECT_DELAY: Duration = Duration::from_millis(100);
const SLOW_READ: Duration = Duration::from_millis(50);

pub struct AuditedSession<'a> {
    nodes: &'a Nodes,
    pub id: String,
    live: JournalReader<'a>,
    /// The tasks whose turns have ended.
    turns: Vec<(usize, PlannedEnd)>,
    /// It gets no more turns: a frozen node may still hold a resent abort, which would cancel a later one.
    pub is_spent: bool,
}

impl<'a> AuditedSession<'a> {
    /// The session is watched from here on.
    pub async fn create(nodes: &'a Nodes) -> Result<Self> {
        let id = id_of(&nodes.post("/session", &json!({ "title": "Load test" })).await?)?;
        let mut live = JournalReader::new(nodes, &id);
        live.next().await?;
        Ok(Self { nodes, id, live, turns: Vec::new(), is_spent: false })
    }

    fn path(&self, rest: &str) -> String {
        format!("/session/{}{rest}", self.id)
    }

    /// Returns once the turn has ended, in whatever way.
    pub async fn turn(&mut self, task: usize, plan: TurnPlan) -> Result<()> {
        let mut prompt = prompt_body(&script::prompt(task));
        prompt["messageID"] = prompt_id(task).into();
        if plan.client == Some(ClientFault::HangsUp) {
            let waiting = self.nodes.request(Method::POST, &self.path("/message")).json(&prompt).send();
            let _ = timeout(Duration::from_millis(fastrand::u64(..50)), waiting).await;
        }
        for _ in 0..=usize::from(plan.client == Some(ClientFault::SendsTwice)) {
            self.nodes.post(&self.path("/prompt_async"), &prompt).await?;
        }
        let never = |_| anyhow!("a turn had not ended {} s after its prompt", TURN_MAX.as_secs());
        timeout(TURN_MAX, self.follow(task, plan)).await.map_err(never)??;
        self.turns.push((task, plan.ending));
        Ok(())
    }

    async fn follow(&mut self, task: usize, plan: TurnPlan) -> Result<()> {
        let mut abort = if let PlannedEnd::Aborted(moment) = plan.ending { Some(moment) } else { None };
        while !self.live.story.has_ended(task) {
            if abort.take_if(|moment| *moment == Moment::AtOnce).is_some() {
                self.abort().await?;
            }
            let frame = self.live.next().await?;
            match (frame["event"]["type"].as_str().unwrap_or_default(), abort) {
                ("approval_required", _) => {
                    let path = format!("/permission/{}/reply", frame["event"]["ask"]["id"].as_str().unwrap_or("none"));
                    // An abort, or a copy of this answer, may have settled it.
                    self.nodes.send(Method::POST, &path, &json!({ "reply": "once" })).await?.found()?;
                }
                ("tool_call_running", Some(Moment::InCommand)) | ("text_delta", Some(_)) => {
                    sleep(Duration::from_millis(fastrand::u64(..300))).await;
                    abort = Some(Moment::AtOnce);
                }
                _ => {}
            }
            match plan.client {
                Some(ClientFault::Disconnects) if fastrand::u8(..10) == 0 => self.live.disconnect(),
                Some(ClientFault::ReadsSlowly) => sleep(SLOW_READ).await,
                _ => {}
            }
        }
        Ok(())
    }

    async fn abort(&mut self) -> Result<()> {
        let answer = self.nodes.send(Method::POST, &self.path("/abort"), &Value::Null).await?;
        self.is_spent |= answer.resent;
        answer.success().map(drop)
    }

    /// The verdict on each turn, from what was seen live, the stored journal, the messages and the ledger.
    pub async fn audit(&self, ledger: &str) -> Result<(Vec<Result<()>>, Story)> {
        let status = &self.nodes.get(&self.path("/summary")).await?["status"];
        ensure!(status["type"] == "idle", "a session is still busy after its last turn");
        let mut stored = JournalReader::new(self.nodes, &self.id);
        let replay = async {
            while stored.story.seq < self.live.story.seq {
                stored.next().await?;
            }
            anyhow::Ok(())
        };
        timeout(TURN_MAX, replay).await.context("the journal lacks events that a watcher saw")??;
        let messages = self.nodes.get(&self.path("/message")).await?;
        let file =
            self.nodes.send(Method::GET, &format!("/file/content?path={ledger}"), &Value::Null).await?.found()?;
        let lines = file.as_ref().and_then(|file| file["content"].as_str()).unwrap_or_default();

        let check = |&(task, ending): &(usize, PlannedEnd)| {
            let runs = lines.lines().filter(|line| line.parse() == Ok(task)).count();
            stored.story.check(task, ending, runs)?;
            self.live.story.check(task, ending, runs).context("as a watcher saw it")?;
            if ending == PlannedEnd::Completed {
                script::check(task, WORDS, &answer(&messages, task)).context("in the session's messages")?;
            }
            Ok(())
        };
        Ok((self.turns.iter().map(check).collect(), stored.story))
    }

    /// Only a command can remove a file.
    pub async fn remove_ledger(&self, ledger: &str) -> Result<()> {
        let command = json!({ "command": format!("rm -f {ledger}"), "messageID": "msg_load_end" });
        self.nodes.post(&self.path("/shell"), &command).await.map(drop)
    }
}

/// The text of a turn's steps, without those that were cut.
fn answer(messages: &Value, task: usize) -> String {
    let id = prompt_id(task);
    let steps = messages.as_array().into_iter().flatten();
    let steps = steps.filter(|step| step["info"]["parentID"] == *id && step["info"]["error"].is_null());
    let parts = steps.flat_map(|step| step["parts"].as_array().into_iter().flatten());
    parts.filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()).collect()
}

/// A session's journal from its start, through any number of connections.
struct JournalReader<'a> {
    nodes: &'a Nodes,
    path: String,
    story: Story,
    response: Option<Response>,
    unread: Vec<u8>,
}

impl<'a> JournalReader<'a> {
    fn new(nodes: &'a Nodes, session: &str) -> Self {
        let path = format!("/session/{session}/journal");
        Self { nodes, path, story: Story::default(), response: None, unread: Vec::new() }
    }

    fn disconnect(&mut self) {
        self.response = None;
        self.unread.clear();
    }

    async fn next(&mut self) -> Result<Value> {
        loop {
            while let Some(end) = memchr::memchr(b'\n', &self.unread) {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                let Some(data) = line.strip_prefix(b"data:") else { continue };
                let frame: Value = serde_json::from_slice(data).context("a frame is not JSON")?;
                // The other kind says that the store has failed, and is the stream's last.
                if frame.get("seq").is_some() {
                    return self.story.apply(&frame).map(|()| frame);
                }
            }
            let mut response = match self.response.take() {
                Some(response) => response,
                None => self.nodes.stream(&format!("{}?after={}", self.path, self.story.seq)).await?,
            };
            if let Ok(Ok(Some(chunk))) = timeout(SILENCE_MAX, response.chunk()).await {
                self.unread.extend_from_slice(&chunk);
                self.response = Some(response);
            } else {
                self.disconnect();
                sleep(RECONNECT_DELAY).await;
            }
        }
    }
}
