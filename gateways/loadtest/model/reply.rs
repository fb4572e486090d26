//! What the scripted model says, in no particular protocol.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

/// One answer. Join pieces with [`Reply::then`]. Unless a piece ends it otherwise, it ends with a finish reason and usage.
#[derive(Clone, Default)]
pub struct Reply {
    pub(super) steps: Vec<Step>,
    pub(super) headers: Vec<(String, String)>,
    /// A status and a body, sent in place of a stream.
    pub(super) plain: Option<(u16, Bytes)>,
    pub(super) ending: ReplyEnd,
}

#[derive(Clone)]
pub(super) enum Step {
    Text(String),
    Generated { count: usize, interval: Duration, make: Arc<dyn Fn(usize) -> String + Send + Sync> },
    Reasoning(String),
    Call { name: String, arguments: String },
    NamespacedCall { namespace: String, name: String, arguments: String },
    FreeformCall { name: String, input: String },
    Raw(Bytes),
    Pause(Duration),
    Hold(Gate),
    KeepAlive,
    Overloaded,
    Eof,
    Cut,
}

/// What the last events of a stream report.
#[derive(Clone, Copy)]
pub(super) struct ReplyEnd {
    /// `None` follows from whether the reply holds a call.
    pub reason: Option<Reason>,
    /// All of the input, with what was read from the cache or written to it.
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
}

impl Default for ReplyEnd {
    fn default() -> Self {
        Self { reason: None, input_tokens: 100, output_tokens: 10, cache_read_tokens: 0, cache_write_tokens: 0 }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Stop,
    Calls,
    Length,
}

impl Reply {
    fn of(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: steps.into_iter().collect(), ..Self::default() }
    }

    /// A reply that finishes without saying anything.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Text in one delta.
    pub fn text(text: impl Into<String>) -> Self {
        Self::deltas([text])
    }

    /// Text, one delta for each item.
    pub fn deltas(deltas: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::of(deltas.into_iter().map(|delta| Step::Text(delta.into())))
    }

    /// `count` deltas of text, `interval` apart. Each is made from its index at the moment it is sent.
    pub fn paced(count: usize, interval: Duration, make: impl Fn(usize) -> String + Send + Sync + 'static) -> Self {
        Self::of([Step::Generated { count, interval, make: Arc::new(make) }])
    }

    /// One delta of reasoning. Protocols that sign reasoning get a signature.
    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::of([Step::Reasoning(text.into())])
    }

    /// A tool call. Its id is `call_R_N`: the request's index, and the call's within the reply.
    pub fn call(name: &str, arguments: Value) -> Self {
        Self::raw_call(name, arguments.to_string())
    }

    /// A tool call whose arguments need not be JSON.
    pub fn raw_call(name: &str, arguments: impl Into<String>) -> Self {
        Self::of([Step::Call { name: name.to_owned(), arguments: arguments.into() }])
    }

    /// A call to a tool in a namespace of Responses.
    pub fn namespaced_call(namespace: &str, name: &str, arguments: Value) -> Self {
        let arguments = arguments.to_string();
        Self::of([Step::NamespacedCall { namespace: namespace.to_owned(), name: name.to_owned(), arguments }])
    }

    /// A call to a custom tool of Responses, which takes free text.
    pub fn freeform_call(name: &str, input: impl Into<String>) -> Self {
        Self::of([Step::FreeformCall { name: name.to_owned(), input: input.into() }])
    }

    /// The event by which Messages says that the model is still at work.
    pub fn ping() -> Self {
        Self::of([Step::Raw(Bytes::from_static(b"event: ping\ndata: {\"type\":\"ping\"}\n\n"))])
    }

    /// These exact bytes as the whole stream, one write and one HTTP chunk for each piece.
    pub fn raw(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        Self::of(pieces.into_iter().map(|piece| Step::Raw(Bytes::copy_from_slice(piece.as_ref()))).chain([Step::Eof]))
    }

    /// Sends what came before, then waits. As the first piece, it holds back the HTTP head too.
    pub fn pause(duration: Duration) -> Self {
        Self::of([Step::Pause(duration)])
    }

    /// Like [`Self::pause`], until the gate opens.
    pub fn hold(gate: &Gate) -> Self {
        Self::of([Step::Hold(gate.clone())])
    }

    /// Like [`Self::pause`], until the client hangs up.
    pub fn stall() -> Self {
        Self::hold(&Gate::new())
    }

    /// Only SSE comments, until the client hangs up.
    pub fn keep_alive() -> Self {
        Self::of([Step::KeepAlive])
    }

    /// Ends the stream with the protocol's overload event.
    pub fn overloaded() -> Self {
        Self::of([Step::Overloaded, Step::Eof])
    }

    /// Ends the HTTP body properly, but with no finish reason.
    pub fn eof() -> Self {
        Self::of([Step::Eof])
    }

    /// Closes the connection in the middle of the body.
    pub fn cut() -> Self {
        Self::of([Step::Cut])
    }

    /// A whole response in place of a stream. It may follow a pause or a hold.
    pub fn status(status: u16, body: impl Into<String>) -> Self {
        Self { plain: Some((status, body.into().into())), ..Self::default() }
    }

    /// A 200 with this body.
    pub fn json(body: Value) -> Self {
        Self::status(200, body.to_string())
    }

    /// An error status, with `message` where all four protocols put it.
    pub fn error(status: u16, message: &str) -> Self {
        Self::status(status, json!({ "error": { "message": message } }).to_string())
    }

    /// Appends another piece. Set the usage and the finish reason after the last one.
    pub fn then(mut self, next: Self) -> Self {
        self.steps.extend(next.steps);
        self.headers.extend(next.headers);
        Self { plain: next.plain.or(self.plain), ending: next.ending, ..self }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// The tokens to report; 100 and 10 otherwise.
    pub fn usage(mut self, input_tokens: u64, output_tokens: u64) -> Self {
        self.ending = ReplyEnd { input_tokens, output_tokens, ..self.ending };
        self
    }

    /// How many of the input tokens to report as read from the cache, and as written to it.
    pub fn cached(mut self, cache_read_tokens: u64, cache_write_tokens: u64) -> Self {
        self.ending = ReplyEnd { cache_read_tokens, cache_write_tokens, ..self.ending };
        self
    }

    /// The size of its text, reasoning and calls. Paced and raw pieces are left out.
    pub(super) fn output_bytes(&self) -> usize {
        let size = |step: &Step| match step {
            Step::Text(text) | Step::Reasoning(text) => text.len(),
            Step::Call { name, arguments } | Step::NamespacedCall { name, arguments, .. } => {
                name.len() + arguments.len()
            }
            Step::FreeformCall { name, input } => name.len() + input.len(),
            _ => 0,
        };
        self.steps.iter().map(size).sum()
    }

    /// Finishes as a plain stop, even after a call.
    pub fn finish_stop(mut self) -> Self {
        self.ending.reason = Some(Reason::Stop);
        self
    }

    /// Finishes as if the token limit had cut the reply off.
    pub fn finish_length(mut self) -> Self {
        self.ending.reason = Some(Reason::Length);
        self
    }
}

/// Holds replies until it is opened. It then stays open.
#[derive(Clone, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn opened(&self) {
        let _ = self.0.subscribe().wait_for(|open| *open).await;
    }
}
