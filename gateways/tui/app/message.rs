//! The messages that the app receives, and the effects that it returns.

use std::path::PathBuf;

use secrecy::SecretString;
use tidecode_api::trust::Trust;
use tidecode_core::model::ModelKey;
use tidecode_core::permission::{Mode, Rule};
use tidecode_core::session::{
    Answer, AskId, BlobId, Content, ContextReport, Hit, MessageId, Prompt, Record, Reference, SessionId, Settings,
    Summary,
};

use super::facts::{Catalog, DefaultModel, DiffInfo, Memory, ProjectInfo, ProviderFacts, SlashCommand};
use crate::input::TerminalInput;

pub enum UiMessage {
    Input(TerminalInput),
    Resized((usize, usize)),
    /// The time that `App::next_wake` named has come.
    Woken,
    Online(bool),
    /// Some session of the directory has changed.
    SessionsChanged,
    Records(SessionId, Vec<Record>),
    /// The server no longer has this session.
    Gone(SessionId),
    Failed(String),
    Done(String),

    Project(Box<ProjectInfo>),
    Commands(Vec<SlashCommand>),
    Sessions(Vec<Summary>),
    Hits(String, Vec<Hit>),
    /// The last messages of a session: whether the user wrote each, and its text.
    Preview(SessionId, Vec<(bool, String)>),
    DefaultModel(DefaultModel),
    ProviderFacts(ProviderFacts),
    Catalog(Catalog),
    Files(String, Vec<String>),
    ChangedFiles(Vec<String>),
    /// The bytes of each reference that names a text file.
    Sizes(Vec<(Reference, Option<usize>)>),
    Diffs(&'static str, Vec<DiffInfo>),
    Printed(BlobId, String),
    Context(SessionId, Box<ContextReport>),
    SavedRules(Vec<Rule>),
    StartingMode(Mode),

    Created(Result<Box<Summary>, String>),
    Unsent(Vec<Content>, String),
    TakenBack(Vec<Content>),
    /// The prompt that was undone last; empty after a redo. Then the warnings about what was not restored.
    Undone(Vec<Content>, Vec<String>),
    Unanswered(AskId, String),
    KeyStored {
        provider: String,
        place: String,
    },

    Edited(String),
    Pasted(String),
    Attached(Content),
}

pub enum UiEffect {
    Read(Read),
    Write(Write),
    /// From now on, work in this directory.
    Move(PathBuf),
    Bell,
    Copy(String),
    /// Open `$EDITOR` on this text.
    Edit(String),
    /// Attach the image that this pasted text names, or else paste it.
    Attach(String),
    /// Make this change to the saved memory too, which another UI may have changed meanwhile.
    Remember(Box<dyn Fn(&mut Memory)>),
    Repaint,
    Suspend,
    Quit,
}

/// One request of each kind is in flight at a time. Of those queued behind it, only the latest is sent.
pub enum Read {
    Project,
    /// With the prompts of MCP servers, which this starts.
    Commands,
    Sessions {
        everywhere: bool,
    },
    Search(String),
    Preview(SessionId),
    DefaultModel,
    ProviderFacts(String),
    Catalog,
    Files(String),
    ChangedFiles,
    Sizes(Vec<Reference>),
    /// A session's changes, or those since the last commit.
    Diffs(Option<SessionId>),
    /// The whole of a command's output.
    Printed(SessionId, BlobId),
    Context(SessionId),
    SavedRules,
    StartingMode,
}

/// Made one after another, in order.
pub enum Write {
    Create(Settings),
    Update(SessionId, Settings),
    Delete(SessionId),
    Send(SessionId, Box<Prompt>),
    TakeBack(SessionId, Box<Prompt>),
    Cancel(SessionId, MessageId),
    Answer(AskId, Answer),
    /// Undoes the turn of this prompt, whose content is then taken back.
    Undo(SessionId, MessageId, Vec<Content>),
    Redo(SessionId),
    RetryNow,
    Trust(Trust),
    RemoveRule(Rule),
    StoreKey(String, SecretString),
    SaveDefaultModel(ModelKey),
}
