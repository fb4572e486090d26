//! A better title than the start of the first prompt, where the user has chosen a model for that.

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use tidecode_core::model::StreamEvent;
use tidecode_core::session::machine::{StreamUpdate, title_from};
use tidecode_core::session::{Command, SessionId, State, typed_text};

use crate::Providers;
use crate::provider::{StreamGuard, Streamed};
use crate::sessions::Sessions;
use crate::setup::{TITLER, TurnResources};

const PROMPT_BYTES_MAX: usize = 2_000;

struct Titler {
    sessions: Sessions,
    session: SessionId,
    /// The title that the prompt gave.
    plain: Option<String>,
    text: String,
    _stream: StreamGuard,
}

/// Does nothing unless the session is about to start its first turn.
pub fn improve(providers: &Providers, sessions: &Sessions, setup: &TurnResources, state: &State) {
    let Some(first) = state.queue.front().filter(|_| setup.small_model.is_some() && state.messages.is_empty()) else {
        return;
    };
    let mut prompt = typed_text(&first.prompt.content);
    let plain = title_from(&prompt);
    prompt.truncate(prompt.floor_char_boundary(PROMPT_BYTES_MAX));
    if plain == state.summary.settings.title
        && let Ok(request) = setup.side_request(TITLER, prompt)
    {
        Titler::create(|context| Titler {
            _stream: providers.stream(&state.summary, request, context.address().recipient(), 0),
            sessions: sessions.clone(),
            session: state.id().clone(),
            plain,
            text: String::new(),
        });
    }
}

impl Actor for Titler {
    type Context = Context<Self>;
}

impl Handler<Streamed> for Titler {
    type Result = ();

    fn handle(&mut self, Streamed { update, .. }: Streamed, context: &mut Context<Self>) {
        // A title is not worth a retry.
        let StreamUpdate::Events(events) = update else { return context.stop() };
        for event in events {
            match event {
                StreamEvent::Text(text) if self.text.len() < PROMPT_BYTES_MAX => self.text += &text,
                StreamEvent::Discard => self.text.clear(),
                StreamEvent::Finished { usage, cost, .. } => {
                    let sessions = self.sessions.clone();
                    let id = self.session.clone();
                    let from = self.plain.take();
                    let to = title_from(self.text.trim().trim_matches('"'));
                    actix::spawn(
                        async move { sessions.command(&id, Command::Retitle { from, to, usage, cost }).await },
                    );
                    context.stop();
                }
                _ => {}
            }
        }
    }
}
