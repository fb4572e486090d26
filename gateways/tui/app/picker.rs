//! The dialog for choosing from a list, or for typing one line.

use std::cmp::Reverse;

use nucleo_matcher::pattern::{AtomKind, CaseMatching, Normalization, Pattern};
use nucleo_matcher::{Config, Matcher, Utf32Str};
use tidecode_core::permission::Rule;
use tidecode_core::session::{Hit, SessionId, Settings};

use super::commands::UiAction;
use super::draft::edit_field;
use super::facts::toggle;
use super::{App, Overlay, Read, Write, cycle};
use crate::input::{CTRL, Code, Key, NONE, SHIFT, TerminalInput};
use crate::text::Line;

pub const VISIBLE_ITEMS_MAX: usize = 8;

#[derive(Clone, PartialEq)]
pub enum List {
    Palette,
    /// At the start, there is nothing behind it, so Esc quits.
    Sessions {
        at_start: bool,
    },
    Providers,
    Models(String),
    Agents,
    Modes,
    SavedRules(Vec<Rule>),
    ConfirmDelete(SessionId, String),
    /// These two have no items: the text is the answer.
    Key(String),
    Title(SessionId),
}

pub struct Picker {
    pub list: List,
    pub text: String,
    /// Whether characters go to the text. In the list of sessions they are commands until `/`.
    pub typing: bool,
    pub selected: usize,
    /// The sessions of every directory are listed.
    pub everywhere: bool,
    /// A text, and the sessions in which it was written.
    pub hits: (String, Vec<Hit>),
    searched: String,
    pub preview: (SessionId, Vec<(bool, String)>),
}

pub struct PickerItem {
    pub label: String,
    pub about: Line,
    pub action: UiAction,
}

impl Picker {
    pub fn search(&mut self, text: &str) {
        self.text = text.to_owned();
        self.typing = true;
        self.selected = 0;
    }

    pub fn set_preview(&mut self, id: &SessionId, messages: Vec<(bool, String)>) {
        if self.preview.0 == *id {
            self.preview.1 = messages;
        }
    }
}

/// The items that fuzzy-match the query, best first. Ties keep their order.
pub fn best_first<T>(query: &str, items: impl Iterator<Item = T>, text: impl Fn(&T) -> String) -> Vec<T> {
    if query.is_empty() {
        return items.collect();
    }
    let pattern = Pattern::new(query, CaseMatching::Ignore, Normalization::Smart, AtomKind::Fuzzy);
    let mut matcher = Matcher::new(Config::DEFAULT);
    let mut buffer = Vec::new();
    let score = |item| Some((pattern.score(Utf32Str::new(&text(&item), &mut buffer), &mut matcher)?, item));
    let mut scored: Vec<_> = items.filter_map(score).collect();
    scored.sort_by_key(|(score, _)| Reverse(*score));
    scored.into_iter().map(|(_, item)| item).collect()
}

impl App {
    pub(super) fn pick(&mut self, list: List) {
        if matches!(list, List::Palette) {
            self.read(Read::Commands);
        }
        let lists_sessions = matches!(list, List::Sessions { .. });
        self.overlay = Some(Overlay::Picker(Picker {
            list,
            text: String::new(),
            typing: !lists_sessions,
            selected: 0,
            everywhere: false,
            hits: Default::default(),
            searched: String::new(),
            preview: Default::default(),
        }));
        if lists_sessions {
            self.list_sessions();
        }
    }

    pub(super) fn with_picker(&mut self, change: impl FnOnce(&mut Picker)) {
        if let Some(Overlay::Picker(picker)) = &mut self.overlay {
            change(picker);
        }
    }

    /// Sessions change places as they work. One that the user has moved to stays selected.
    pub(super) fn keep_selected_session(&mut self) {
        let Some(Overlay::Picker(picker @ Picker { list: List::Sessions { .. }, selected: 1.., .. })) = &self.overlay
        else {
            return;
        };
        let is_selected =
            |item: &PickerItem| matches!(&item.action, UiAction::Open(session) if session.id == picker.preview.0);
        if let Some(at) = self.items(picker).iter().position(is_selected) {
            self.with_picker(|picker| picker.selected = at);
        }
    }

    /// Asks for what the list of sessions needs beyond their summaries.
    pub(super) fn sync_picker(&mut self) {
        let Some(Overlay::Picker(picker @ Picker { list: List::Sessions { .. }, .. })) = &self.overlay else { return };
        let items = self.items(picker);
        let selected = picker.selected.min(items.len().saturating_sub(1));
        let id = match items.get(selected) {
            Some(PickerItem { action: UiAction::Open(session), .. }) => session.id.clone(),
            _ => SessionId::default(),
        };
        let text = picker.text.clone();
        let is_new = picker.preview.0 != id;
        if text != picker.searched && !text.is_empty() {
            self.read(Read::Search(text.clone()));
        }
        if is_new && !items.is_empty() {
            self.read(Read::Preview(id.clone()));
        }
        self.with_picker(|picker| {
            picker.searched = text;
            picker.selected = selected;
            if is_new {
                picker.preview = (id, Vec::new());
            }
        });
    }

    pub(super) fn picker_input(&mut self, input: &TerminalInput) {
        let Some(Overlay::Picker(mut picker)) = self.overlay.take() else { return };
        let items = self.items(&picker);
        let last = items.len().saturating_sub(1);
        let at = picker.selected.min(last);
        let selected = items.into_iter().nth(at);
        match input {
            TerminalInput::Key(Key(NONE, Code::Esc))
                if picker.typing && matches!(picker.list, List::Sessions { .. }) =>
            {
                picker.text.clear();
                picker.typing = false;
            }
            TerminalInput::Key(Key(NONE, Code::Esc) | Key(CTRL, Code::Char('c'))) => return self.leave(&picker.list),
            TerminalInput::Key(Key(NONE, Code::Enter)) => match (&picker.list, picker.text.trim(), selected) {
                (_, _, Some(item)) => return self.act(item.action),
                (_, "", None) => {}
                (List::Key(provider), key, _) => return self.write(Write::StoreKey(provider.clone(), key.into())),
                (List::Title(id), title, _) => {
                    let change = Settings { title: Some(title.to_owned()), ..Settings::default() };
                    return self.write(Write::Update(id.clone(), change));
                }
                _ => {}
            },
            TerminalInput::Key(Key(NONE, Code::Up) | Key(SHIFT, Code::Tab) | Key(CTRL, Code::Char('p'))) => {
                picker.selected = cycle(at, -1, last + 1);
            }
            TerminalInput::Key(Key(NONE, Code::Down | Code::Tab) | Key(CTRL, Code::Char('n'))) => {
                picker.selected = cycle(at, 1, last + 1);
            }
            TerminalInput::Key(Key(NONE, Code::PageUp)) => picker.selected = at.saturating_sub(VISIBLE_ITEMS_MAX),
            TerminalInput::Key(Key(NONE, Code::PageDown)) => picker.selected = last.min(at + VISIBLE_ITEMS_MAX),
            TerminalInput::Wheel(lines) => picker.selected = last.min(at.saturating_add_signed(lines.signum())),
            TerminalInput::Key(Key(CTRL, Code::Char('f'))) => {
                if let Some(PickerItem { action: UiAction::UseModel(key), .. }) = selected {
                    self.remember(move |memory| toggle(&mut memory.favourite_models, key.clone()));
                    picker.selected = 0;
                }
            }
            TerminalInput::Key(Key(CTRL, Code::Char('k'))) if matches!(picker.list, List::Models(_)) => {
                let List::Models(provider) = picker.list else { return };
                return self.pick(List::Key(provider));
            }
            TerminalInput::Key(Key(NONE, Code::Char(character))) if !picker.typing => {
                self.overlay = Some(Overlay::Picker(picker));
                return self.session_character(*character, selected);
            }
            TerminalInput::Key(_) if !picker.typing => {}
            _ => {
                edit_field(&mut picker.text, input);
                picker.selected = 0;
                picker.typing = true;
            }
        }
        self.overlay = Some(Overlay::Picker(picker));
    }

    fn leave(&mut self, list: &List) {
        match list {
            List::Sessions { at_start: true } => self.act(UiAction::Quit),
            List::Models(_) | List::Key(_) => self.pick(List::Providers),
            List::ConfirmDelete(..) => self.act(UiAction::Sessions),
            _ => {}
        }
    }

    fn session_character(&mut self, character: char, selected: Option<PickerItem>) {
        match (character, selected.map(|item| (item.action, item.label))) {
            ('/', _) => self.with_picker(|picker| picker.search("")),
            ('n', _) => {
                self.overlay = None;
                self.new_session();
            }
            ('a', _) => {
                self.with_picker(|picker| picker.everywhere ^= true);
                self.list_sessions();
            }
            ('r', Some((UiAction::Open(session), _))) => self.pick(List::Title(session.id)),
            ('d', Some((UiAction::Open(session), title))) => self.pick(List::ConfirmDelete(session.id, title)),
            ('p', Some((UiAction::Open(session), _))) => {
                self.remember(move |memory| toggle(&mut memory.pinned, session.id.clone()));
                self.with_picker(|picker| picker.selected = 0);
            }
            _ => {}
        }
    }
}
