//! The actor for one model request: its connection, its decoder and its retries.

use std::convert::Infallible;
use std::hash::{BuildHasher, RandomState};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Recipient, WrapFuture,
};
use reqwest::header::{CONTENT_LENGTH, HeaderMap};
use reqwest::{Client, Response};
use tidecode_core::model::StreamEvent;
use tidecode_core::session::machine::{StreamUpdate, Ticket};
use tidecode_core::session::{Failure, FailureKind};
use tidecode_core::tool::CallSpelling;
use tidecode_provider::{Decoder, Fault, Model, RETRIES_MAX, RequestBody, read_some, root_cause, streaming_client};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::batch::{EventBatch, Timing};
use super::failures::FailureLog;
use super::limiter::{Acquire, Admission, Limiter, Permit, Refusal, RequestOutcome};

const ERROR_BYTES_MAX: usize = 64 << 10;
/// How long to wait for the token counts of a reply that is whole.
const COUNTS_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for the end of the body once the reply is whole.
const TAIL_TIMEOUT: Duration = Duration::from_secs(2);
/// While a provider pings, a reply may make no progress for this many idle timeouts.
const PINGED_TIMEOUTS_MAX: u32 = 6;
/// How many batches may be on their way to the session.
const UNANSWERED_MAX: usize = 8;
/// An abort stops this actor at once, so the session is told beforehand what the try has cost: whenever the reply has
/// grown by this many bytes, and by an eighth.
const PARTIAL_EVERY_BYTES: usize = 512;

#[derive(Debug, Message)]
#[rtype(result = "()")]
pub struct Streamed {
    pub ticket: Ticket,
    pub update: StreamUpdate,
}

/// Dropping it ends the request and closes its connection.
pub struct StreamGuard(Addr<ProviderStream>);

impl Drop for StreamGuard {
    fn drop(&mut self) {
        self.0.do_send(Stop);
    }
}

struct ProviderStream;

impl Actor for ProviderStream {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "()")]
struct Stop;

impl Handler<Stop> for ProviderStream {
    type Result = ();

    fn handle(&mut self, _: Stop, context: &mut Context<Self>) {
        context.stop();
    }
}

pub(super) struct ModelRequest {
    pub model: Arc<Model>,
    pub body: RequestBody,
    pub recipient: Recipient<Streamed>,
    pub ticket: Ticket,
    /// Each must admit it in turn.
    pub queues: Vec<LimiterQueue>,
    pub failures: Arc<FailureLog>,
    pub retry_now: Arc<tokio::sync::Notify>,
}

/// A limiter, and the session or user that it counts the request for.
pub(super) struct LimiterQueue {
    pub limiter: Addr<Limiter>,
    pub sender: Arc<str>,
}

impl ModelRequest {
    pub fn start(self) -> StreamGuard {
        StreamGuard(ProviderStream::create(|context| {
            let run = async move {
                if let Err(failure) = self.run().await {
                    self.failures.record(&self.model.endpoint, failure.kind).await;
                    self.tell(StreamUpdate::Failed(failure)).await;
                }
            };
            context.spawn(run.into_actor(&ProviderStream).map(|(), _, context| context.stop()));
            ProviderStream
        }))
    }

    async fn run(&self) -> Result<(), Failure> {
        let mut attempt = 0;
        let mut refusals = 0;
        loop {
            let mut permits = Vec::new();
            for queue in &self.queues {
                permits.push(self.admission(&queue.limiter, attempt).await?);
            }
            let fault = match self.attempt().await {
                Ok((last, response)) => {
                    for permit in &mut permits {
                        permit.outcome = RequestOutcome::Served;
                    }
                    // The session stops this actor as soon as it has the last event.
                    actix::spawn(drain(response, permits));
                    self.tell(StreamUpdate::Events(last)).await;
                    return Ok(());
                }
                Err(fault) => fault,
            };
            attempt += 1;
            let mut failure = fault.failure(&self.model, &self.body);
            let delay =
                fault.delay(attempt, self.model.endpoint.retry_delay, RandomState::new().hash_one(attempt) as u32);
            let throttled = fault.retry && fault.kind == FailureKind::RateLimited;
            if throttled {
                refusals += 1;
                for (permit, queue) in permits.iter_mut().zip(&self.queues) {
                    let sender = Arc::clone(&queue.sender);
                    permit.outcome = RequestOutcome::Throttled(Refusal { sender, count: refusals, pause: delay });
                }
            }
            drop(permits);
            if !fault.retry {
                return Err(failure);
            }
            if attempt > RETRIES_MAX {
                failure.message += &format!(" (gave up after {RETRIES_MAX} retries)");
                return Err(failure);
            }
            let hurried = self.retry_now.notified();
            self.tell(StreamUpdate::Retry { attempt, message: failure.message, delay }).await;
            if throttled {
                sleep(delay).await;
            } else {
                let _ = timeout(delay, hurried).await;
            }
        }
    }

    async fn admission(&self, limiter: &Addr<Limiter>, attempt: u32) -> Result<Permit, Failure> {
        let endpoint = &self.model.endpoint;
        let (answers, mut admissions) = mpsc::unbounded_channel();
        limiter.do_send(Acquire { max_concurrent: endpoint.max_concurrent, answers });
        loop {
            match admissions.recv().await {
                Some(Admission::Granted(permit)) => return Ok(permit),
                Some(Admission::Paused(delay)) if attempt == 0 => {
                    let message = format!("{} is limiting requests, so this one waits its turn", endpoint.provider);
                    self.tell(StreamUpdate::Retry { attempt: 1, message, delay }).await;
                }
                Some(Admission::Paused(_)) => {}
                None => return Err(Failure::new(FailureKind::Interrupted, "tidecode is shutting down")),
            }
        }
    }

    /// Streams one try at the reply. Returns its last events unsent.
    async fn attempt(&self) -> Result<(Vec<StreamEvent>, Option<Response>), Fault> {
        let idle_timeout = self.model.endpoint.idle_timeout;
        let client = streaming_client(self.model.url().as_ref());
        // Boxed, because it is large and over long before the stream is.
        let mut response =
            timeout(idle_timeout, Box::pin(self.connect(&client))).await.map_err(|_| self.silence())??;
        // The headers point into the connection's read buffer. Dropping them lets it be reused.
        *response.headers_mut() = HeaderMap::new();
        let mut batch = EventBatch::default();
        let mut decoder = Decoder::for_model(&self.model);
        match self.read(&mut response, &mut decoder, &mut batch).await {
            Ok(is_open) => {
                self.failures.clear(&self.model.endpoint).await;
                Ok((batch.take(), is_open.then_some(response)))
            }
            Err(fault) => {
                self.pass_on(&mut batch).await;
                self.tell_partial(&decoder);
                Err(fault)
            }
        }
    }

    /// Passes the reply on, but for its last events. Says whether the body goes on after them.
    async fn read(
        &self,
        response: &mut Response,
        decoder: &mut Decoder,
        batch: &mut EventBatch,
    ) -> Result<bool, Fault> {
        let idle_timeout = self.model.endpoint.idle_timeout;
        let mut spelling = CallSpelling::new(Arc::clone(&self.body.tools));
        let mut idle = pin!(sleep(idle_timeout));
        let mut due = pin!(sleep(idle_timeout));
        let mut last_progress = Instant::now();
        let mut partial_due = 0;
        loop {
            let read = tokio::select! {
                biased;
                () = &mut idle => Err(self.silence()),
                read = response.chunk() => {
                    read.map_err(|error| Fault::broken(format!("broke the connection: {}", root_cause(error))))
                }
                () = &mut due, if !batch.is_empty() => {
                    self.pass_on(batch).await;
                    continue;
                }
            };
            let now = Instant::now();
            let before = decoder.progress();
            let was_whole = decoder.is_whole();
            let pings = decoder.pings();
            let reported_input = decoder.reported().prompt_tokens();
            let (mut events, is_open) = match read {
                // The bytes are dropped here: the connection reuses its buffer once nothing points into it.
                Ok(Some(bytes)) => (decoder.feed(&bytes)?, true),
                Ok(None) => (decoder.end()?, false),
                Err(fault) => (decoder.end().map_err(|_| fault)?, false),
            };
            for event in &mut events {
                spelling.correct(event);
            }
            let timing = batch.add(events, now);
            if decoder.is_finished() {
                return Ok(is_open);
            }
            let is_news = decoder.progress() >= partial_due || decoder.reported().prompt_tokens() != reported_input;
            if is_news && self.tell_partial(decoder) {
                partial_due = decoder.progress() + PARTIAL_EVERY_BYTES.max(decoder.progress() / 8);
            }
            match timing {
                Timing::Now => self.pass_on(batch).await,
                Timing::By(time) => due.as_mut().reset(time),
                Timing::Unchanged => {}
            }
            if decoder.progress() > before || decoder.is_whole() != was_whole {
                let timeout = if decoder.is_whole() { idle_timeout.min(COUNTS_TIMEOUT) } else { idle_timeout };
                idle.as_mut().reset(now + timeout);
                last_progress = now;
            } else if decoder.pings() > pings && !decoder.is_whole() {
                idle.as_mut().reset((now + idle_timeout).min(last_progress + idle_timeout * PINGED_TIMEOUTS_MAX));
            }
        }
    }

    /// False if the provider has not begun to answer.
    fn tell_partial(&self, decoder: &Decoder) -> bool {
        let Some(partial) = decoder.partial(self.body.bytes()) else { return false };
        self.recipient.do_send(Streamed { ticket: self.ticket, update: StreamUpdate::Partial(Box::new(partial)) });
        true
    }

    /// Waits for the session only now and then, which is enough to bound its mailbox.
    async fn pass_on(&self, batch: &mut EventBatch) {
        if batch.is_empty() {
            return;
        }
        let update = StreamUpdate::Events(batch.take());
        if batch.taken().is_multiple_of(UNANSWERED_MAX) {
            self.tell(update).await;
        } else {
            self.recipient.do_send(Streamed { ticket: self.ticket, update });
        }
    }

    async fn connect(&self, client: &Client) -> Result<Response, Fault> {
        let endpoint = &self.model.endpoint;
        let url = self.model.url();
        let mut signed = endpoint.sign(&url, &self.body).await?;
        let mut response = self.post(client, &url, std::mem::take(&mut signed.headers)).await?;
        if let Some(renewed) = endpoint.sign_again(&url, &self.body, &signed, response.status().as_u16()).await? {
            response = self.post(client, &url, renewed.headers).await?;
        }
        if response.status().is_success() {
            return Ok(tidecode_provider::as_server_sent_events(response));
        }
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Err(Fault::answered(status, &headers, &read_some(response, ERROR_BYTES_MAX).await))
    }

    async fn post(&self, client: &Client, url: &reqwest::Url, headers: HeaderMap) -> Result<Response, Fault> {
        let pieces = futures::stream::iter(self.body.pieces.clone().into_iter().map(Ok::<_, Infallible>));
        let mut request = client.post(url.clone());
        if let Some(key) = &self.body.cache_key {
            request = request.header(self.model.affinity_header(), &**key);
        }
        // One that the user has set replaces it.
        let request =
            request.headers(headers).header(CONTENT_LENGTH, self.body.bytes()).body(reqwest::Body::wrap_stream(pieces));
        request.send().await.map_err(|error| Fault::unreachable(error, &self.model.endpoint.address()))
    }

    fn silence(&self) -> Fault {
        let endpoint = &self.model.endpoint;
        Fault::broken(format!(
            "timed out: it sent nothing of the reply for {:?}. If it is only slow, raise provider.{}.options.idleTimeoutMs",
            endpoint.idle_timeout, endpoint.provider
        ))
    }

    async fn tell(&self, update: StreamUpdate) {
        // A session that is gone has dropped the guard, which stops this actor.
        let _ = self.recipient.send(Streamed { ticket: self.ticket, update }).await;
    }
}

/// Reads a body to its end, without which its connection cannot be used again.
async fn drain(response: Option<Response>, _permits: Vec<Permit>) {
    if let Some(response) = response {
        let _ = timeout(TAIL_TIMEOUT, read_some(response, ERROR_BYTES_MAX)).await;
    }
}
