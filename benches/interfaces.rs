//! A long session, beside one a tenth of its length, through each interface, protocol and database.

use std::time::Instant;

use anyhow::{Context, Result};
use reqwest::Method;
use serde_json::{Value, json};
use tidecode_client::Client;
use tidecode_core::session::SessionId;
use tidecode_loadtest::model::{MODEL, PROVIDER, Reply, Request, ScriptedModel, ScriptedProtocol};
use tidecode_loadtest::{Postgres, ProcessTree, Scratch, TestServer};

use crate::growth::{Cost, Costs, compare};
use crate::peers::Rpc;
use crate::pty::Pty;
use crate::served::{Served, Transport};
use crate::support::{Options, binary, block_on};

/// A prompt, a step that reads a file, and an answer.
const MESSAGES_PER_TURN: usize = 3;
const PROMPT: &str = "Question";
const LAST_WORD: &str = "word99";

pub fn run(options: &Options) -> Result<()> {
    let messages = options.size(10_000, 120);
    block_on(async {
        let mut history = History::new(None).await?;
        let measure = async |messages| {
            let mut costs = history.routes(messages).await?;
            history.programs(&mut costs).await?;
            history.protocols(&mut costs).await.map(|()| costs)
        };
        compare(("interfaces: a session in SQLite", "messages"), messages, measure).await?;

        let postgres = Postgres::start().inspect_err(|error| eprintln!("PostgreSQL is skipped: {error:#}"));
        let Ok(postgres) = postgres else { return Ok(()) };
        let mut history = History::new(Some(postgres)).await?;
        let measure = async |messages| history.routes(messages).await;
        compare(("interfaces: a session in PostgreSQL", "messages"), messages, measure).await
    })
}

/// It counts tokens as a provider would, so that the session is compacted now and then, as a real one is.
fn answer(request: &Request) -> Reply {
    let end = String::from_utf8_lossy(&request.body[request.body.len().saturating_sub(400)..]);
    let reply = if end.contains(PROMPT) && request.contains("old_string") {
        Reply::call("read", json!({ "file_path": "notes.txt" }))
    } else {
        Reply::deltas((0..100).map(|word| format!("word{word} ")))
    };
    reply.usage(request.body.len() as u64 / 4, 100)
}

/// One session, which grows from one measurement to the next.
struct History {
    model: ScriptedModel,
    postgres: Option<Postgres>,
    scratch: Scratch,
    session: SessionId,
    turns: usize,
}

impl History {
    async fn new(postgres: Option<Postgres>) -> Result<Self> {
        let (model, mut scratch) = (ScriptedModel::unrecorded(answer)?, Scratch::new()?);
        if let Some(postgres) = &postgres {
            postgres.adopt(&mut scratch)?;
        }
        scratch.write("notes.txt", "One line of a source file.\n".repeat(40))?;
        let mut history = Self { model, postgres, scratch, session: SessionId::default(), turns: 0 };
        history.speak(ScriptedProtocol::Chat)?;
        let served = history.serve().await?;
        history.session = served.session().await?;
        served.stop().await?;
        Ok(history)
    }

    fn speak(&self, protocol: ScriptedProtocol) -> Result<()> {
        let mut config = self.model.config(protocol);
        config["provider"][PROVIDER]["models"][MODEL]["limit"] = json!({ "context": 128_000, "output": 8000 });
        Ok(self.scratch.configure(&config)?)
    }

    async fn serve(&self) -> Result<Served> {
        let Some(postgres) = &self.postgres else { return Served::start(&self.scratch).await };
        let server = TestServer::node(&binary(), &self.scratch, postgres).await?;
        Served::new(server, &self.scratch)
    }

    fn path(&self, rest: &str) -> String {
        Client::session_path(&self.session, rest)
    }

    async fn turn(&self, served: &Served) -> Result<()> {
        served.turn(&self.session, PROMPT, LAST_WORD).await
    }

    /// Brings the session to so many messages, and measures a new server with it.
    async fn routes(&mut self, messages: usize) -> Result<Costs> {
        let served = self.serve().await?;
        while self.turns * MESSAGES_PER_TURN < messages {
            self.turn(&served).await?;
            self.turns += 1;
        }
        let end = format!("The end of {messages} messages.");
        served.turn(&self.session, &end, LAST_WORD).await?;
        served.stop().await?;

        let (served, mut costs) = (self.serve().await?, Costs::new());
        for (name, path) in [
            ("open, and get the last 40 messages", self.path("/message?limit=40")),
            ("the same, once it is open", self.path("/message?limit=40")),
            ("get all messages", self.path("/message")),
            ("search", format!("/session/search?text={}", tidecode_client::escape(&end))),
        ] {
            costs.push((format!("HTTP: {name}"), served.cost(1, async || served.get(&path, &end).await).await?));
        }
        for (name, transport) in Transport::ALL {
            let replay = async || served.watch(&self.path("/journal"), transport).await?.until(&end).await;
            costs.push((format!("{name}: replay every delta"), served.cost(1, replay).await?));
        }
        costs.push(("HTTP: a turn".into(), served.cost(10, async || self.turn(&served).await).await?));
        let mut fork = Value::Null;
        let copy = async || {
            fork = served.client.post(&self.path("/fork"), &json!({})).await?;
            Ok(())
        };
        costs.push(("HTTP: fork".into(), served.cost(1, copy).await?));
        let fork = format!("/session/{}", fork["id"].as_str().context("the fork has no id")?);
        let delete = async || Ok(served.client.send(served.client.request(Method::DELETE, &fork)).await.map(drop)?);
        costs.push(("HTTP: delete the fork".into(), served.cost(1, delete).await?));
        served.stop().await.map(|()| costs)
    }

    /// Each starts an engine of its own.
    async fn programs(&self, costs: &mut Costs) -> Result<()> {
        let (scratch, id) = (&self.scratch, self.session.as_str());
        for (name, args, expected) in [
            ("`run -c`", &["run", "--no-stdin", "-c", PROMPT][..], LAST_WORD),
            ("`-p --chat`", &["-p", PROMPT, "--no-stdin", "--chat", id], LAST_WORD),
            ("`export`", &["export", id], LAST_WORD),
            ("`session list`", &["session", "list"], id),
            ("`doctor`", &["doctor"], "database"),
            ("`models`", &["models"], MODEL),
            ("`settings show`", &["settings", "show"], "local"),
        ] {
            costs.push((name.into(), Cost::of_tidecode(scratch, args, expected)?));
        }

        let (mut command, started) = (scratch.command(binary()), Instant::now());
        command.arg("acp");
        let editor = Rpc::start(command, scratch, |_, _, _| ())?;
        editor.call("initialize", json!({ "protocolVersion": 1 })).await?;
        editor.call("session/load", json!({ "sessionId": id, "cwd": scratch.project, "mcpServers": [] })).await?;
        costs.push(("ACP: start and load".into(), Cost::since(started, editor.child.tree)));
        let prompt = json!({ "sessionId": id, "prompt": [{ "type": "text", "text": PROMPT }] });
        let turn = async || editor.call("session/prompt", prompt.clone()).await.map(drop);
        costs.push(("ACP: a turn".into(), Cost::within(editor.child.tree, 10, turn).await?));
        drop(editor);

        let (mut command, started) = (scratch.command(binary()), Instant::now());
        command.args(["-r", id]);
        let terminal = Pty::spawn(command, (120, 40));
        terminal.sees(LAST_WORD);
        costs.push(("terminal: start and open".into(), Cost::since(started, ProcessTree(terminal.child.id()))));
        Ok(())
    }

    /// The first turn encodes all that the model sees.
    async fn protocols(&self, costs: &mut Costs) -> Result<()> {
        let served = self.serve().await?;
        served.get(&self.path("/message?limit=1"), LAST_WORD).await?;
        for protocol in ScriptedProtocol::ALL {
            self.speak(protocol)?;
            let name = format!("HTTP: five turns' mean, after a change to {}", protocol.name());
            costs.push((name, served.cost(5, async || self.turn(&served).await).await?));
        }
        self.speak(ScriptedProtocol::Chat)
    }
}
