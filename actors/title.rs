//! A better title than the start of the first prompt, where the user has chosen a model for that.

use actix::{Actor, ActorContext, AsyncContext, Context, Handler};
use tidecode_core::billing::{Charge, PartialReply};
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
    partial: Option<Box<PartialReply>>,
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
            partial: None,
        });
    }
}

impl Actor for Titler {
    type Context = Context<Self>;
}

impl Handler<Streamed> for Titler {
    type Result = ();

    fn handle(&mut self, Streamed { update, .. }: Streamed, context: &mut Context<Self>) {
        match update {
            StreamUpdate::Events(events) => {
                for event in events {
                    self.add(event, context);
                }
            }
            StreamUpdate::Partial(partial) => self.partial = Some(partial),
            // A title is not worth a retry.
            StreamUpdate::Retry { .. } | StreamUpdate::Failed(_) => {
                if let Some(partial) = self.partial.take() {
                    self.retitle(None, partial.charge(None));
                }
                context.stop();
            }
        }
    }
}

impl Titler {
    fn add(&mut self, event: StreamEvent, context: &mut Context<Self>) {
        match event {
            StreamEvent::Text(text) if self.text.len() < PROMPT_BYTES_MAX => self.text += &text,
            StreamEvent::Discard => self.text.clear(),
            StreamEvent::Finished { usage, cost, billing, .. } => {
                self.retitle(title_from(self.text.trim().trim_matches('"')), Charge { usage, cost, billing });
                context.stop();
            }
            _ => {}
        }
    }

    fn retitle(&mut self, to: Option<String>, Charge { usage, cost, billing }: Charge) {
        let sessions = self.sessions.clone();
        let id = self.session.clone();
        let command = Command::Retitle { from: self.plain.take(), to, usage, cost, billing };
        actix::spawn(async move { sessions.command(&id, command).await });
    }
}
