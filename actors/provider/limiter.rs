//! The actor that shares one provider fairly among many requests.
//!
//! Requests go in the order in which they come, and one that is retried joins the end of the line. A refused request
//! waits alone, until 429s reach several senders. Then all pause, and afterwards only as many go at once as the
//! provider took. That window widens again once it has been calm for a while.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, SpawnHandle};
use tokio::sync::mpsc;

/// Beyond this many refusals, the cause is taken to be the request itself.
const SHARED_REFUSALS_MAX: u32 = 2;
/// It takes 429s to this many senders to show that the provider is the cause, and not their requests.
const QUORUM: usize = 3;
/// After this many pauses in a row the provider is refusing everybody, and holding them in line helps nobody.
const PAUSES_MAX: u32 = 3;
/// The window starts to widen this many pauses after a 429, within `CALM`.
const CALM_PAUSES: u32 = 10;
const CALM: (Duration, Duration) = (Duration::from_secs(2), Duration::from_secs(30));
const WIDEN_EVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Limiter {
    in_flight: usize,
    waiting: VecDeque<Acquire>,
    /// How many requests at once the provider seems to take, if it has refused any.
    window: Option<usize>,
    paused_until: Option<Instant>,
    /// Counts the pauses. A 429 to a request that was sent before the last pause does not count as a new one.
    round: u64,
    /// Pauses since the provider last took a request.
    pauses: u32,
    /// The senders that were refused last, each once.
    refused: VecDeque<(Arc<str>, Instant)>,
    timer: Option<SpawnHandle>,
}

impl Actor for Limiter {
    type Context = Context<Self>;
}

/// Asks for a permit. A session makes one request at a time, so first come, first served is fair.
#[derive(Message)]
#[rtype(result = "()")]
pub struct Acquire {
    pub max_concurrent: Option<usize>,
    /// Gets at most one `Paused`, and then `Granted`.
    pub answers: mpsc::UnboundedSender<Admission>,
}

pub enum Admission {
    Paused(Duration),
    Granted(Permit),
}

/// A place among the requests in flight. Dropping it gives the place back.
pub struct Permit {
    limiter: Addr<Limiter>,
    round: u64,
    pub outcome: RequestOutcome,
}

#[derive(Default)]
pub enum RequestOutcome {
    #[default]
    Unknown,
    Served,
    Throttled(Refusal),
}

/// A 429.
pub struct Refusal {
    /// The session that sent the request, or its user.
    pub sender: Arc<str>,
    /// How many this request has had, with this one.
    pub count: u32,
    pub pause: Duration,
}

#[derive(Message)]
#[rtype(result = "()")]
struct Release {
    round: u64,
    outcome: RequestOutcome,
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.limiter.do_send(Release { round: self.round, outcome: std::mem::take(&mut self.outcome) });
    }
}

impl Handler<Acquire> for Limiter {
    type Result = ();

    fn handle(&mut self, request: Acquire, context: &mut Context<Self>) {
        if let Some(until) = self.paused_until {
            let _ = request.answers.send(Admission::Paused(until.saturating_duration_since(Instant::now())));
        }
        self.waiting.push_back(request);
        self.admit(context);
    }
}

impl Handler<Release> for Limiter {
    type Result = ();

    fn handle(&mut self, Release { round, outcome }: Release, context: &mut Context<Self>) {
        match outcome {
            RequestOutcome::Unknown => {}
            RequestOutcome::Served => self.pauses = 0,
            RequestOutcome::Throttled(refusal) => self.throttle(round, refusal, context),
        }
        self.in_flight -= 1;
        self.admit(context);
    }
}

impl Limiter {
    fn admit(&mut self, context: &mut Context<Self>) {
        while self.paused_until.is_none()
            && let Some(first) = self.waiting.pop_front()
        {
            if first.answers.is_closed() {
                continue;
            }
            let limit = [self.window, first.max_concurrent].into_iter().flatten().min();
            if limit.is_some_and(|limit| self.in_flight >= limit) {
                return self.waiting.push_front(first);
            }
            self.in_flight += 1;
            let permit = Permit { limiter: context.address(), round: self.round, outcome: RequestOutcome::Unknown };
            let _ = first.answers.send(Admission::Granted(permit));
        }
    }

    fn throttle(&mut self, round: u64, Refusal { sender, count, pause }: Refusal, context: &mut Context<Self>) {
        if count > SHARED_REFUSALS_MAX {
            return;
        }
        self.refused.retain(|(other, time)| *other != sender && time.elapsed() < CALM.1);
        self.refused.push_front((sender, Instant::now()));
        self.refused.truncate(QUORUM);
        if self.refused.len() < QUORUM {
            return;
        }
        let is_news = round == self.round;
        if is_news {
            self.round += 1;
            self.pauses += 1;
        }
        if self.pauses > PAUSES_MAX {
            self.window = None;
            return;
        }
        let too_many = self.window.filter(|_| !is_news).unwrap_or(self.in_flight);
        self.window = Some(too_many.saturating_sub(1).max(1));
        let until = Instant::now() + pause;
        if self.paused_until.is_none_or(|already| already < until) {
            self.paused_until = Some(until);
            self.after(pause, context, move |limiter, context| {
                limiter.paused_until = None;
                limiter.after((pause * CALM_PAUSES).clamp(CALM.0, CALM.1), context, Self::widen);
            });
        }
    }

    fn widen(&mut self, context: &mut Context<Self>) {
        self.window = self.window.filter(|_| !self.waiting.is_empty()).map(|window| window + window.div_ceil(4));
        if self.window.is_some() {
            self.after(WIDEN_EVERY, context, Self::widen);
        }
    }

    /// Sets the one timer.
    fn after(
        &mut self,
        delay: Duration,
        context: &mut Context<Self>,
        then: impl FnOnce(&mut Self, &mut Context<Self>) + 'static,
    ) {
        if let Some(timer) = self.timer.take() {
            context.cancel_future(timer);
        }
        self.timer = Some(context.run_later(delay, |limiter, context| {
            limiter.timer = None;
            then(limiter, context);
            limiter.admit(context);
        }));
    }
}
