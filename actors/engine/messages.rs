//! Reading messages whole. An open session may have only excerpts of its large ones.

use std::ops::Range;

use tidecode_core::session::{Message, SessionId, State};

use super::Engine;
use crate::{Error, blocking};

enum Read<T, F> {
    Done(T),
    /// A state with only the chosen messages, which is still to be loaded and looked at.
    Copied(Box<State>, F),
}

impl Engine {
    /// Calls `look` with the messages in the range that `choose` returns.
    /// Queued prompts count as the last messages.
    /// Of the state, `look` may rely on the summary and `seq` alone.
    pub async fn read_messages<T, F>(
        &self,
        id: &SessionId,
        choose: impl FnOnce(&State) -> Result<Range<usize>, Error> + Send + 'static,
        look: F,
    ) -> Result<T, Error>
    where
        T: Send + 'static,
        F: FnOnce(&State, &[Message]) -> T + Send + 'static,
    {
        let read = move |state: &State| -> Result<Read<T, F>, Error> {
            let places = choose(state)?;
            Ok(match state.messages.get(places.clone()) {
                Some(one @ [message]) if message.is_loaded() => Read::Done(look(state, one)),
                // `look` may be slow on many messages, and the session's thread serves other sessions too.
                _ => Read::Copied(Box::new(with_only(state, places)), look),
            })
        };
        match self.read(id, read).await?? {
            Read::Done(value) => Ok(value),
            Read::Copied(state, look) => {
                let state = self.load_all(*state).await?;
                blocking(move || look(&state, &state.messages)).await
            }
        }
    }

    /// A copy of the session, with every message whole.
    pub async fn whole_state(&self, id: &SessionId) -> Result<State, Error> {
        self.load_all(self.read(id, State::clone).await?).await
    }

    async fn load_all(&self, mut state: State) -> Result<State, Error> {
        let wholes = self.storage.wholes(state.id(), state.unloaded()).await?;
        if wholes.is_empty() {
            return Ok(state);
        }
        let load = move || {
            state.load(&wholes);
            state
        };
        blocking(load).await
    }
}

fn with_only(state: &State, places: Range<usize>) -> State {
    let mut copy = State::new(state.id().clone());
    copy.summary = state.summary.clone();
    copy.seq = state.seq;
    let message = |at: usize| match state.messages.get(at) {
        Some(message) => Some(message.clone()),
        None => state.queue.get(at - state.messages.len()).map(|queued| Message::User(queued.message())),
    };
    copy.messages = places.filter_map(message).collect();
    copy
}
