//! What undo and redo move besides files and messages: the to-do list and the mode.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::machine::title_from;
use super::{Event, Message, MessageId, PromptKind, RecipeChange, Settings, State, Todo, typed_text};

/// Something that a message did to its session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum SideEffect {
    Todos(Vec<Todo>),
    Mode(Box<ModeSwitch>),
    /// The model was told that plan mode is over.
    LeftPlanMode,
    Recipe(RecipeChange),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ModeSwitch {
    pub before: Settings,
    pub after: Settings,
}

impl State {
    /// How many of the messages are not undone.
    pub fn not_undone(&self) -> usize {
        self.not_undone_before(self.summary.revert.as_ref())
    }

    /// How many messages would remain if `undone` and all later ones were undone.
    pub fn not_undone_before(&self, undone: Option<&MessageId>) -> usize {
        undone.and_then(|id| self.position(id)).unwrap_or(self.messages.len())
    }

    /// The prompt of the last turn that is not undone. A compaction that the user asked for is a turn.
    pub fn last_turn(&self) -> Option<&MessageId> {
        self.messages[..self.not_undone()].iter().rev().find_map(|message| {
            let turn = match message {
                Message::Step(step) => &step.turn_id,
                Message::Summary(summary) => &summary.turn_id,
                Message::User(_) => return None,
            };
            self.message(turn).map(Message::id)
        })
    }

    /// The title once only the `kept` messages are left, if it quotes a prompt that goes. Empty if no prompt stays.
    pub(super) fn title_among(&self, kept: impl Fn(&MessageId) -> bool) -> Option<String> {
        let mut titles = self.messages.iter().filter_map(|message| match message {
            Message::User(user) if user.kind != PromptKind::Compact => {
                Some((&user.id, title_from(&typed_text(&user.content))?))
            }
            _ => None,
        });
        let (first, title) = titles.next()?;
        let quotes_removed = !kept(first) && self.summary.settings.title == Some(title);
        quotes_removed.then(|| titles.find(|(id, _)| kept(id)).map(|(_, title)| title).unwrap_or_default())
    }

    /// Attributes it to the running step or, before the first, to the turn's prompt.
    pub(super) fn note_side_effect(&mut self, effect: SideEffect) {
        let turn = self.turn.as_ref().map(|turn| &turn.id);
        if let Some(message) = self.step().map(|step| &step.id).or(turn) {
            self.side_effects.push((message.clone(), effect));
        }
    }

    pub(super) fn forget_side_effects(&mut self, removed: &HashSet<&MessageId>) {
        for (_, effect) in self.side_effects.extract_if(.., |(message, _)| removed.contains(message)) {
            self.planning |= matches!(effect, SideEffect::LeftPlanMode);
        }
    }

    pub(super) fn has_mode_switch(&self, step: &MessageId) -> bool {
        self.side_effects.iter().any(|(message, effect)| message == step && matches!(effect, SideEffect::Mode(_)))
    }

    /// Undo never replaces a mode that the user has chosen since.
    pub(super) fn forget_mode_switches(&mut self) {
        self.side_effects.retain(|(_, effect)| !matches!(effect, SideEffect::Mode(_)));
    }

    /// The events that make the to-do list and the mode follow, when only the first `not_undone` messages remain.
    pub(super) fn events_for_undo(&self, not_undone: usize) -> Vec<Event> {
        let mut events = Vec::new();
        events.extend(self.todos_at(not_undone).map(|todos| Event::TaskPlanUpdated { todos }));
        events.extend(self.mode_at(not_undone).map(|settings| Event::SessionUpdated { settings }));
        events
    }

    /// `None` if the list stays as it is.
    pub(super) fn todos_at(&self, not_undone: usize) -> Option<Vec<Todo>> {
        let latest = self.side_effects_of(0, not_undone).rev().find_map(|effect| match effect {
            SideEffect::Todos(todos) => Some(todos.clone()),
            SideEffect::Mode(_) | SideEffect::LeftPlanMode | SideEffect::Recipe(_) => None,
        });
        Some(latest.unwrap_or_default()).filter(|todos| *todos != self.todos)
    }

    /// `None` if the mode stays as it is.
    pub(super) fn mode_at(&self, not_undone: usize) -> Option<Settings> {
        let now = self.not_undone();
        let mut switches = Vec::new();
        for effect in self.side_effects_of(now.min(not_undone), now.max(not_undone)) {
            if let SideEffect::Mode(switch) = effect {
                switches.push((&switch.before, &switch.after));
            }
        }
        if not_undone < now {
            switches = switches.into_iter().rev().map(|(before, after)| (after, before)).collect();
        }

        let mut mode = self.summary.settings.mode.unwrap_or_default();
        let mut change = Settings::default();
        for (from, to) in switches {
            if from.mode == Some(mode) {
                mode = to.mode.unwrap_or_default();
                change.merge(to.clone());
            }
        }
        change.mode.is_some().then_some(change)
    }

    /// The side effects of the messages `first..end`, oldest first.
    fn side_effects_of(&self, first: usize, end: usize) -> impl DoubleEndedIterator<Item = &SideEffect> {
        let messages: HashSet<&MessageId> = self.messages[first..end].iter().map(Message::id).collect();
        self.side_effects.iter().filter(move |(message, _)| messages.contains(message)).map(|(_, effect)| effect)
    }
}
