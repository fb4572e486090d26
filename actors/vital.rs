//! Noticing the death of an actor that the process cannot do without.

use std::sync::{Arc, OnceLock};

use actix::{Actor, AsyncContext, Context, WrapFuture};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct Vitals {
    closing: CancellationToken,
    failed: CancellationToken,
    /// The first to die.
    dead: Arc<OnceLock<&'static str>>,
}

/// Is kept in an actor's context, and so is dropped with the actor, after a panic too.
struct DeathWatch(Vitals, &'static str);

impl Drop for DeathWatch {
    fn drop(&mut self) {
        let Self(vitals, name) = self;
        if !vitals.closing.is_cancelled() {
            tracing::error!("the {name} has died, so this process stops");
            vitals.dead.get_or_init(|| name);
            vitals.failed.cancel();
        }
    }
}

impl Vitals {
    /// Actors may end once `closing` is cancelled.
    pub fn new(closing: CancellationToken) -> Self {
        Self { closing, failed: CancellationToken::new(), dead: Arc::default() }
    }

    pub fn watch<A: Actor<Context = Context<A>>>(&self, name: &'static str, actor: &A, context: &mut Context<A>) {
        let guard = DeathWatch(self.clone(), name);
        let kept = async move {
            let _guard = guard;
            std::future::pending().await
        };
        context.spawn(kept.into_actor(actor));
        // No input is known to kill one of these, so this is how a test does.
        #[cfg(debug_assertions)]
        if tidecode_sys::env::var("PANIC_IN").is_some_and(|chosen| chosen == name) {
            context.run_later(std::time::Duration::from_secs(1), |_, _| panic!("as asked"));
        }
    }

    pub fn dead(&self) -> Option<&'static str> {
        self.dead.get().copied()
    }

    pub async fn failed(&self) {
        self.failed.cancelled().await;
    }
}
