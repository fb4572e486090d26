//! All that the UI knows, and how each message changes it. There is no I/O and no clock here: `update` is told the time,
//! and returns effects.

mod approval;
pub mod ask;
pub mod commands;
pub mod completion;
mod context;
pub mod draft;
pub mod facts;
mod keys;
pub mod lists;
mod message;
pub mod models;
pub mod pager;
mod pages;
pub mod picker;
pub mod prompt;
pub mod session;

use std::collections::HashMap;
use std::path::PathBuf;

use tidecode_api::trust::Trust;
use tidecode_core::permission::Mode;
use tidecode_core::session::{AskId, Content, MessageId, Millis, Prompt, SessionId, Settings, Summary};

use crate::input::{CTRL, Code, Key, TerminalInput};
use ask::AskPanel;
use completion::Completion;
use draft::Draft;
use facts::{AgentInfo, Catalog, ConfigInfo, DefaultModel, Memory, ProjectInfo, ProviderFacts, SlashCommand};
pub use message::{Read, UiEffect, UiMessage, Write};
use pager::Pager;
use picker::{List, Picker};
use session::OpenSession;

pub const SPINNER_FRAME_MS: Millis = 100;
const TOAST_MS: Millis = 3_000;
const WARNING_MS: Millis = 10_000;
const TOASTS_MAX: usize = 3;
const DEFAULT_LEADER: &str = "ctrl+x";

#[derive(Default)]
pub struct App {
    pub now: Millis,
    /// Columns and rows.
    pub size: (usize, usize),
    pub offline: bool,
    effects: Vec<UiEffect>,
    starting: Option<Starting>,

    pub directory: PathBuf,
    pub config: ConfigInfo,
    agents: Vec<AgentInfo>,
    commands: Vec<SlashCommand>,
    pub memory: Memory,
    /// `None` until the server has said.
    pub default_model: Option<DefaultModel>,
    /// `None` for a provider that has been asked and has not answered.
    provider_facts: HashMap<String, Option<ProviderFacts>>,
    pub catalog: Option<Catalog>,

    /// `None` until a new session gets its first prompt.
    pub open: Option<OpenSession>,
    /// The open session's, with the changes that are on their way to it.
    pub settings: Settings,
    /// That of a new session, unless the user picks one.
    starting_mode: Mode,
    /// Prompts that wait for their session to be created.
    unsent: Vec<Prompt>,
    /// Prompts that have been sent, and that their session's journal does not show yet.
    in_flight: Vec<(SessionId, MessageId)>,
    pub sessions: Vec<Summary>,

    pub draft: Draft,
    pub completion: Completion,
    /// The place in the history that the draft was recalled from.
    recalled: Option<usize>,
    /// What the last undo put into the draft.
    undone: Vec<Content>,
    pub asking: Option<AskPanel>,
    /// Asks whose answer is on its way.
    answered: Vec<AskId>,
    /// The project's files that wait for trust, until the user has decided.
    untrusted: Option<Trust>,
    pub overlay: Option<Overlay>,
    pub toasts: Vec<Toast>,
    /// A key whose repeats are dropped, and until when.
    ignored: Option<(Code, Millis)>,
    pub leader_until: Option<Millis>,
    pub focus: Focus,
    pub scroll: Scroll,
    pub folds: Folds,
    pub sidebar: bool,
}

/// Input is buffered until the config has loaded, since that sets the key bindings.
struct Starting {
    inputs: Vec<TerminalInput>,
    pick: bool,
}

pub enum Overlay {
    Picker(Picker),
    Pager(Pager),
}

pub struct Toast {
    pub text: String,
    pub warns: bool,
    until: Millis,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Focus {
    #[default]
    Prompt,
    /// After PgUp on an empty prompt. `T` toggles the thoughts, unless it turns out to begin a word.
    Conversation { after_t: bool },
}

/// Only the view knows how many lines each message takes, so it applies these scroll requests.
#[derive(Default)]
pub struct Scroll {
    pub lines: isize,
    pub pages: isize,
    pub to_end: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Folds {
    pub thoughts_open: bool,
    pub output_open: bool,
    pub code_concealed: bool,
}

impl App {
    /// `pick` opens on the list of sessions, if there are any.
    pub fn new(directory: PathBuf, memory: Memory, pick: bool) -> Self {
        Self { directory, memory, starting: Some(Starting { inputs: Vec::new(), pick }), ..Self::default() }
    }

    /// The server is there. `settings` are those of the command line.
    pub fn start(&mut self, session: Option<Summary>, settings: Settings) {
        self.read(Read::Project);
        if let Some(session) = session {
            self.open_session(session);
        }
        self.change(settings);
    }

    pub fn is_starting(&self) -> bool {
        self.starting.is_some()
    }

    pub fn update(&mut self, msg: UiMessage, now: Millis) -> Vec<UiEffect> {
        self.now = now;
        self.toasts.retain(|toast| toast.until > now);
        self.leader_until.take_if(|until| *until <= now);
        self.handle(msg);
        self.sync_ask();
        self.sync_model();
        self.sync_picker();
        std::mem::take(&mut self.effects)
    }

    fn handle(&mut self, msg: UiMessage) {
        match msg {
            UiMessage::Input(input) => match (&mut self.starting, input) {
                (Some(_), TerminalInput::Key(Key(CTRL, Code::Char('c' | 'd')))) => self.effects.push(UiEffect::Quit),
                (Some(starting), input) => starting.inputs.push(input),
                (None, input) => self.input(input),
            },
            UiMessage::Resized(size) => {
                let was_hidden = !self.fits_window();
                self.size = size;
                if was_hidden {
                    self.disarm_ask();
                }
                if let Some(Overlay::Pager(pager)) = &mut self.overlay {
                    pager.lay_out(size);
                }
            }
            UiMessage::Woken => {}
            UiMessage::Online(false) => self.offline = true,
            UiMessage::Online(true) => {
                self.offline = false;
                self.list_sessions();
            }
            UiMessage::SessionsChanged => self.list_sessions(),
            UiMessage::Records(id, records) => self.apply(&id, &records),
            UiMessage::Gone(id) => self.lose(&id),
            UiMessage::Failed(text) => self.warn(text),
            UiMessage::Done(text) => self.tell(text),

            UiMessage::Project(project) => self.enter(*project),
            UiMessage::Sessions(sessions) => {
                self.sessions = sessions;
                self.keep_selected_session();
            }
            UiMessage::Commands(commands) => self.commands = commands,
            UiMessage::Hits(text, hits) => self.with_picker(|picker| picker.hits = (text, hits)),
            UiMessage::Preview(id, messages) => self.with_picker(|picker| picker.set_preview(&id, messages)),
            UiMessage::DefaultModel(model) => self.learn_default(model),
            UiMessage::ProviderFacts(facts) => drop(self.provider_facts.insert(facts.id.clone(), Some(facts))),
            UiMessage::Catalog(catalog) => self.catalog = Some(catalog),
            UiMessage::Files(query, files) => self.completion.found = (query, files),
            UiMessage::ChangedFiles(files) => self.completion.changed = files,
            UiMessage::Sizes(sizes) => self.completion.sizes = sizes,
            UiMessage::Diffs(title, diffs) => self.show_diffs(title, diffs),
            UiMessage::Context(id, report) => self.context_arrived(&id, &report),
            UiMessage::SavedRules(rules) if rules.is_empty() => self.tell("No rule is saved"),
            UiMessage::SavedRules(rules) => self.pick(picker::List::SavedRules(rules)),
            UiMessage::StartingMode(mode) => self.starting_mode = mode,
            UiMessage::Printed(blob, text) => self.show_printed(&blob, text),

            UiMessage::Created(created) => self.created(created),
            UiMessage::Unsent(content, why) => {
                self.draft.restore(&content);
                self.warn(why);
            }
            UiMessage::TakenBack(content) => self.draft.restore(&content),
            UiMessage::Undone(content, warnings) => {
                self.undone(content);
                for warning in warnings {
                    self.warn(warning);
                }
            }
            UiMessage::Unanswered(id, why) => {
                self.answered.retain(|answered| *answered != id);
                self.warn(why);
            }
            UiMessage::KeyStored { provider, place } => self.key_stored(provider, &place),

            UiMessage::Edited(text) => self.draft.rewrite(text.trim_end()),
            UiMessage::Pasted(text) => self.draft.paste(&text),
            UiMessage::Attached(image) => self.draft.attach(image),
        }
    }

    fn enter(&mut self, project: ProjectInfo) {
        let ProjectInfo { directory, config, agents, commands, trust, sessions } = project;
        self.directory = directory;
        self.config = config;
        self.agents = agents;
        self.commands = commands;
        self.sessions = sessions;
        self.starting_mode = trust.permission_mode;
        self.untrusted = (!trust.trusted && !trust.files.is_empty()).then(|| trust.clone());
        // The question about trust says the same.
        for notice in trust.notices.into_iter().filter(|notice| Some(notice) != trust.trust_notice.as_ref()) {
            self.warn(notice);
        }
        if let Some(name) = self.config.keybinds.get("leader").filter(|name| Key::named(name).is_none()) {
            self.warn(format!("keybinds.leader: `{name}` is not a key such as ctrl+a, so it stays {DEFAULT_LEADER}"));
        }
        self.provider_facts.clear();
        self.read(Read::DefaultModel);
        if let Some(Starting { inputs, pick }) = self.starting.take() {
            if pick && !self.sessions.is_empty() {
                self.pick(List::Sessions { at_start: true });
            }
            for input in inputs {
                self.input(input);
            }
        }
    }

    pub fn leader_name(&self) -> &str {
        self.config.keybinds.get("leader").filter(|name| Key::named(name).is_some()).map_or(DEFAULT_LEADER, |name| name)
    }

    /// When the screen next changes by itself. `None` while idle, so that nothing runs.
    pub fn next_wake(&self) -> Option<Millis> {
        let spins = self.is_busy() && self.asking.is_none();
        let frame = spins.then(|| (self.now / SPINNER_FRAME_MS + 1) * SPINNER_FRAME_MS);
        let armed = self.asking.as_ref().map(|asking| asking.armed_at).filter(|time| *time > self.now);
        self.toasts.iter().map(|toast| toast.until).chain(frame).chain(armed).chain(self.leader_until).min()
    }

    fn read(&mut self, read: Read) {
        self.effects.push(UiEffect::Read(read));
    }

    fn write(&mut self, write: Write) {
        self.effects.push(UiEffect::Write(write));
    }

    fn remember(&mut self, change: impl Fn(&mut Memory) + 'static) {
        change(&mut self.memory);
        self.effects.push(UiEffect::Remember(Box::new(change)));
    }

    fn tell(&mut self, text: impl Into<String>) {
        self.toasts.retain(|toast| toast.warns);
        self.toast(Toast { text: text.into(), warns: false, until: self.now + TOAST_MS });
    }

    fn warn(&mut self, text: impl Into<String>) {
        self.toast(Toast { text: text.into(), warns: true, until: self.now + WARNING_MS });
    }

    fn toast(&mut self, toast: Toast) {
        self.toasts.retain(|old| old.text != toast.text);
        self.toasts.push(toast);
        self.toasts.drain(..self.toasts.len().saturating_sub(TOASTS_MAX));
    }
}

/// The place `by` steps from `at` in a ring of `length`.
fn cycle(at: usize, by: isize, length: usize) -> usize {
    (at.cast_signed() + by).rem_euclid(length.max(1).cast_signed()).cast_unsigned()
}
