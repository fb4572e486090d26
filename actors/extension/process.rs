//! The actor of one plugin's process: JSON-RPC 2.0 on its stdin and stdout, one message a line.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message, SpawnHandle,
    WrapFuture,
};
use serde_json::{Value, json};
use tidecode_exec::Companion;
use tidecode_sys::process::ProcessCommand;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{mpsc, oneshot};

const TIMEOUTS_IN_A_ROW_MAX: u32 = 3;
const LINE_BYTES_MAX: u64 = 16 << 20;
const UNSENT_REQUESTS_MAX: usize = 1_024;
/// Time to read what it wrote before it exited, where a child of its own keeps stdout open.
const LAST_LINES: Duration = Duration::from_millis(100);

type ReplySender = oneshot::Sender<Result<Value, String>>;

/// The handle on a plugin's process.
#[derive(Clone)]
pub struct ProcessHandle {
    process: Addr<PluginProcess>,
    /// Why it is gone, or going.
    ended: Arc<OnceLock<String>>,
}

struct PluginProcess {
    requests: Option<mpsc::Sender<String>>,
    pending: HashMap<u64, (ReplySender, SpawnHandle)>,
    last_id: u64,
    timeouts: u32,
    /// Dropping it ends the process.
    stop: Option<oneshot::Sender<()>>,
    /// Dropped once the process is gone.
    exit_waiters: Vec<oneshot::Sender<()>>,
    ended: Arc<OnceLock<String>>,
}

impl Actor for PluginProcess {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "()")]
enum ProcessMessage {
    Request { method: &'static str, params: Value, wait: Duration, answer: ReplySender },
    Received(Value),
    Stop(oneshot::Sender<()>),
}

impl ProcessHandle {
    pub fn start(arbiter: &ArbiterHandle, command: ProcessCommand) -> Self {
        let ended = Arc::<OnceLock<String>>::default();
        let own = Arc::clone(&ended);
        let process = PluginProcess::start_in_arbiter(arbiter, move |context| {
            let (requests, unsent) = mpsc::channel(UNSENT_REQUESTS_MAX);
            let (stop, stopped) = oneshot::channel();
            let process = PluginProcess {
                requests: Some(requests),
                pending: HashMap::new(),
                last_id: 0,
                timeouts: 0,
                stop: Some(stop),
                exit_waiters: Vec::new(),
                ended: own,
            };
            let life = run_process(command, context.address(), unsent, stopped).into_actor(&process);
            context.spawn(life.map(|reason, process, context| {
                let _ = process.ended.set(reason);
                context.stop();
            }));
            process
        });
        Self { process, ended }
    }

    pub fn has_ended(&self) -> bool {
        self.ended.get().is_some()
    }

    pub async fn request(&self, method: &'static str, params: Value, wait: Duration) -> Result<Value, String> {
        let (answer, answered) = oneshot::channel();
        self.process.do_send(ProcessMessage::Request { method, params, wait, answer });
        answered.await.unwrap_or_else(|_| Err(self.ended.get().map_or("it is gone", String::as_str).to_owned()))
    }

    /// Returns once the process is gone.
    pub async fn stop(&self) {
        let (waiter, gone) = oneshot::channel();
        self.process.do_send(ProcessMessage::Stop(waiter));
        let _ = gone.await;
    }
}

impl Handler<ProcessMessage> for PluginProcess {
    type Result = ();

    fn handle(&mut self, command: ProcessMessage, context: &mut Context<Self>) {
        match command {
            ProcessMessage::Request { method, params, wait, answer } => {
                let Some(requests) = &self.requests else { return };
                self.last_id += 1;
                let id = self.last_id;
                // One that does not fit, because the process has stopped reading, times out like the others.
                let _ = requests.try_send(
                    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string() + "\n",
                );
                let timer = context.run_later(wait, move |process, _| process.time_out(id, wait));
                self.pending.insert(id, (answer, timer));
            }
            ProcessMessage::Received(mut message) => {
                let id = message["id"].as_u64().filter(|_| message.get("method").is_none());
                let Some((answer, timer)) = id.and_then(|id| self.pending.remove(&id)) else { return };
                context.cancel_future(timer);
                self.timeouts = 0;
                let _ = answer.send(match message["error"].take() {
                    Value::Null => Ok(message["result"].take()),
                    error => Err(error["message"].as_str().map_or_else(|| error.to_string(), str::to_owned)),
                });
            }
            ProcessMessage::Stop(waiter) => {
                self.exit_waiters.push(waiter);
                self.end("it was unloaded".into());
            }
        }
    }
}

impl PluginProcess {
    fn time_out(&mut self, id: u64, wait: Duration) {
        let Some((answer, _)) = self.pending.remove(&id) else { return };
        self.timeouts += 1;
        if self.timeouts >= TIMEOUTS_IN_A_ROW_MAX {
            self.end(format!("it was stopped after {TIMEOUTS_IN_A_ROW_MAX} timeouts in a row"));
        }
        let _ = answer.send(Err(format!("it did not answer within {} s", wait.as_secs())));
    }

    fn end(&mut self, reason: String) {
        let _ = self.ended.set(reason);
        self.requests = None;
        self.stop = None;
    }
}

/// Runs the process until it ends or `stopped` does. Returns why it ended.
async fn run_process(
    command: ProcessCommand,
    process: Addr<PluginProcess>,
    mut unsent: mpsc::Receiver<String>,
    stopped: oneshot::Receiver<()>,
) -> String {
    let (mut companion, stdout, mut stdin) = match Companion::start(&command) {
        Ok(started) => started,
        Err(error) => return error.to_string(),
    };
    let write = async move {
        while let Some(line) = unsent.recv().await
            && stdin.write_all(line.as_bytes()).await.is_ok()
        {}
        std::future::pending().await
    };
    let read = async {
        let mut stdout = BufReader::new(stdout);
        let mut line = Vec::new();
        while matches!((&mut stdout).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await, Ok(1..)) {
            if line.len() as u64 == LINE_BYTES_MAX {
                return Some(format!("it wrote a line of more than {} MiB", LINE_BYTES_MAX >> 20));
            }
            // Anything else is a stray print.
            if let Ok(message @ Value::Object(_)) = serde_json::from_slice(&std::mem::take(&mut line)) {
                let _ = process.send(ProcessMessage::Received(message)).await;
            }
        }
        None
    };
    let fault = tokio::select! {
        fault = read => fault,
        fault = write => fault,
        () = async { companion.wait().await; tokio::time::sleep(LAST_LINES).await } => None,
        _ = stopped => None,
    };
    let (code, stderr) = companion.stop().await;
    fault.unwrap_or_else(|| describe_exit(code, &stderr))
}

/// How a process ended, with the last that it wrote to stderr.
pub fn describe_exit(code: Option<i32>, stderr: &str) -> String {
    let how = code.map_or("it closed its output".into(), |code| format!("it exited with code {code}"));
    if stderr.trim().is_empty() { how } else { format!("{how}: {}", stderr.trim()) }
}
