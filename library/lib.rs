//! The tidecode engine, for a Rust program of your own.
//!
//! 1. Start it with [`Engine::builder`], and add tools with [`Builder::tool`] and [`FunctionTool`].
//! 2. Make a session with [`Engine::create_session`], and send it a [`text_prompt`] with [`Engine::prompt`].
//! 3. Read its [`Event`]s from [`Engine::watch`], and settle each [`Ask`] with [`Engine::answer`].
//! 4. End with [`Engine::shutdown`].
//!
//! `docs/examples/embed.rs` is a whole program.

#![warn(missing_docs)]

mod function;

pub use function::FunctionTool;
pub use tidecode_actors::{Builder, Deltas, Engine, Error, NewSession, ProcessRole, Projected, Watch};
pub use tidecode_config::Paths;
pub use tidecode_core::permission::{Approval, Mode};
pub use tidecode_core::session::{
    Answer, Ask, Content, Event, MessageId, Prompt, PromptOptions, Record, Records, Refuser, Scope, SessionId,
    Settings, Subject,
};
pub use tidecode_core::tool::{Outcome, Status};
use tidecode_sys::Generate;

/// A prompt of plain text, with a new id and the session's own settings.
pub fn text_prompt(text: impl Into<String>) -> Prompt {
    Prompt::new(MessageId::generate(), vec![Content::Text { text: text.into() }], PromptOptions::default())
}
