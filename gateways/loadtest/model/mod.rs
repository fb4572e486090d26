//! A model server that answers from a script. Tests, benchmarks, `demo` and `loadtest` all use it.
//!
//! It runs on a thread of its own and picks the protocol from each request's path, so one [`Reply`] serves
//! Chat Completions, Responses, Messages and Gemini.

mod billing;
pub mod calls;
mod connection;
mod protocol;
mod reply;
mod request;
mod stand_in;

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use serde_json::{Value, json};
use tidecode_sys::sync::lock;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;

pub use billing::{Charge, Meter, Prices, Tariff, Tokens};
pub use protocol::{SIGNATURE, ScriptedProtocol};
pub use reply::{Gate, Reply};
pub use request::{Request, RequestMessage, Role};
pub use stand_in::StandIn;

/// The provider and the model that [`ScriptedModel::config`] defines.
pub const PROVIDER: &str = "mock";
pub const MODEL: &str = "scripted";

/// Only a fault makes a wait last this long, even on a busy machine.
const WAIT_MAX: Duration = Duration::from_secs(60);
const BACKLOG: u32 = 4096;

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

/// The running server. Dropping it closes its port and its connections.
pub struct ScriptedModel {
    address: SocketAddr,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl ScriptedModel {
    /// Gives these replies in order, then a 400 that says the script ran out. Records the requests.
    pub fn replies(replies: impl IntoIterator<Item = Reply>) -> Self {
        let mut replies: VecDeque<Reply> = replies.into_iter().collect();
        Self::new(move |_| replies.pop_front().unwrap_or_else(|| Reply::error(400, "the script has no more replies")))
    }

    /// Answers each model request with `script`, which must not block. Records the requests.
    pub fn new(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        let model = Self::unrecorded(script).expect("a free port on loopback");
        model.shared.lock().recording = true;
        model
    }

    /// Like [`Self::new`], but keeps no requests.
    pub fn unrecorded(script: impl FnMut(&Request) -> Reply + Send + 'static) -> io::Result<Self> {
        Self::on_port(0, script)
    }

    /// Like [`Self::unrecorded`], on this port of 127.0.0.1.
    pub fn on_port(port: u16, script: impl FnMut(&Request) -> Reply + Send + 'static) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(port != 0)?;
        socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
        let address = socket.local_addr()?;
        let shared =
            Arc::new(Shared { script: Mutex::new(Box::new(script)), log: Mutex::default(), changed: Condvar::new() });
        let (stop, stopped) = oneshot::channel();
        let (ready, listening) = std::sync::mpsc::channel();
        let served = Arc::clone(&shared);
        let thread = std::thread::Builder::new().name("scripted-model".into()).spawn(move || {
            let run = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                runtime.block_on(async {
                    tokio::spawn(accept(socket.listen(BACKLOG)?, served));
                    let _ = ready.send(Ok(()));
                    let _ = stopped.await;
                    Ok(())
                })
            });
            let _ = ready.send(run);
        })?;
        listening.recv().map_err(io::Error::other)??;
        Ok(Self { address, shared, running: Some((stop, thread)) })
    }

    /// Answers later requests with another script.
    pub fn set_script(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        *lock(&self.shared.script) = Box::new(script);
    }

    /// `http://HOST:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// What a provider's `baseURL` should be.
    pub fn base_url(&self) -> String {
        format!("{}/v1", self.url())
    }

    /// The entry under `provider` in a config file that reaches this server.
    pub fn provider(&self, protocol: ScriptedProtocol) -> Value {
        json!({
            "npm": protocol.npm(),
            "options": { "baseURL": self.base_url(), "apiKey": "scripted-key" },
            "models": { MODEL: { "limit": { "context": 1_000_000, "output": 32_000 } } },
        })
    }

    /// A whole config file that makes this server the default model.
    pub fn config(&self, protocol: ScriptedProtocol) -> Value {
        json!({ "model": format!("{PROVIDER}/{MODEL}"), "provider": { PROVIDER: self.provider(protocol) } })
    }

    /// Answers every request for `path` with `reply`, as a local server's `/api/tags` would. Unknown paths get a 404.
    pub fn route(&self, path: &str, reply: Reply) {
        self.shared.lock().routes.insert(path.to_owned(), reply);
    }

    /// Gives `refusal` to a model request that finds `at_once` others in flight. The script does not see it.
    pub fn admit(&self, at_once: usize, refusal: Reply) {
        self.shared.lock().cap = Some((at_once, refusal));
    }

    /// How many requests [`Self::admit`] has refused.
    pub fn refused(&self) -> usize {
        self.shared.lock().refused
    }

    /// The most model requests that were ever in flight together.
    pub fn peak(&self) -> usize {
        self.shared.lock().peak
    }

    /// The requests that the script has answered so far.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.lock().requests.clone()
    }

    /// The requests so far that were not for a model, such as discovery.
    pub fn other_requests(&self) -> Vec<Arc<Request>> {
        self.shared.lock().others.clone()
    }

    /// Waits for the model request with this index, counted from 0. Panics if it does not come.
    #[track_caller]
    pub fn request(&self, index: usize) -> Arc<Request> {
        self.wait(&format!("request {index}"), |log| log.requests.get(index).cloned())
    }

    /// Waits until the client hangs up in the middle of the reply to this request. Panics if it does not.
    #[track_caller]
    pub fn wait_for_disconnect(&self, index: usize) {
        self.wait(&format!("a disconnect from request {index}"), |log| log.abandoned.contains(&index).then_some(()));
    }

    #[track_caller]
    fn wait<T>(&self, what: &str, find: impl Fn(&Log) -> Option<T>) -> T {
        let waited = self.shared.changed.wait_timeout_while(self.shared.lock(), WAIT_MAX, |log| find(log).is_none());
        let (log, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let Some(found) = find(&log) else {
            panic!("the scripted model never saw {what}; it got {} requests", log.answered);
        };
        found
    }
}

impl Drop for ScriptedModel {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    loop {
        match listener.accept().await {
            Ok((socket, _)) => drop(tokio::spawn(connection::serve(socket, Arc::clone(&shared)))),
            // Out of descriptors: the backlog holds the client until another connection closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

struct Shared {
    script: Mutex<Script>,
    log: Mutex<Log>,
    changed: Condvar,
}

#[derive(Default)]
struct Log {
    routes: HashMap<String, Reply>,
    cap: Option<(usize, Reply)>,
    recording: bool,
    requests: Vec<Arc<Request>>,
    others: Vec<Arc<Request>>,
    abandoned: Vec<usize>,
    answered: usize,
    in_flight: usize,
    peak: usize,
    refused: usize,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Log> {
        lock(&self.log)
    }

    /// The reply, with the request's index if the script gave it. Such a request is in flight until `finish`.
    fn answer(&self, mut request: Request) -> (Reply, Option<usize>) {
        let mut log = self.lock();
        let routed = log.routes.get(&request.path).cloned();
        if routed.is_some() || request.protocol().is_none() {
            if log.recording {
                log.others.push(Arc::new(request));
            }
            return (routed.unwrap_or_else(|| Reply::error(404, "no such route")), None);
        }
        if let Some((_, refusal)) = log.cap.as_ref().filter(|(at_once, _)| log.in_flight >= *at_once) {
            let refusal = refusal.clone();
            log.refused += 1;
            return (refusal, None);
        }
        let index = log.answered;
        request.index = index;
        log.answered += 1;
        log.in_flight += 1;
        log.peak = log.peak.max(log.in_flight);
        drop(log);

        let reply = lock(&self.script)(&request);
        let mut log = self.lock();
        if log.recording {
            log.requests.push(Arc::new(request));
            self.changed.notify_all();
        }
        (reply, Some(index))
    }

    fn finish(&self, index: usize, abandoned: bool) {
        let mut log = self.lock();
        log.in_flight -= 1;
        if abandoned && log.recording {
            log.abandoned.push(index);
            self.changed.notify_all();
        }
    }
}
