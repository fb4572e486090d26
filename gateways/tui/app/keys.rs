//! Who gets a key: an overlay, the leader, an ask, the completion list, or the prompt.

use tidecode_core::session::{Millis, PromptKind};

use super::commands::{COMMANDS, UiAction};
use super::picker::List;
use super::{App, Focus, Overlay, UiEffect};
use crate::input::{CTRL, Code, Key, NONE, SHIFT, TerminalInput};

const LEADER_MS: Millis = 500;

/// Longer than a keyboard waits before it repeats a held key, which is 660 ms under X11.
const REPEAT_MS: Millis = 800;

impl App {
    /// For a key whose target has just gone, so that a second press or a held key does not act on what comes next. It
    /// counts again after a pause, or after any other input.
    pub(super) fn ignore_repeats_of(&mut self, code: Code) {
        self.ignored = Some((code, self.now + REPEAT_MS));
    }

    pub(super) fn input(&mut self, input: TerminalInput) {
        let ignored = self.ignored.take().filter(|(_, until)| *until > self.now);
        if let Some((code, _)) = ignored
            && matches!(input, TerminalInput::Key(key) if key == Key(NONE, code))
        {
            self.ignore_repeats_of(code);
            return self.disarm_ask();
        }
        let closes_overlay = self.overlay.is_some() && matches!(input, TerminalInput::Key(Key(NONE, Code::Esc)));
        let after_leader = self.leader_until.take().is_some();
        match (&self.overlay, input) {
            (_, TerminalInput::Key(key)) if !after_leader && Some(key) == Key::named(self.leader_name()) => {
                self.overlay = None;
                self.leader_until = Some(self.now + LEADER_MS);
            }
            (_, TerminalInput::Key(Key(CTRL, Code::Char('d')))) if !after_leader => self.effects.push(UiEffect::Quit),
            (_, TerminalInput::Key(Key(CTRL, Code::Char('z')))) => self.effects.push(UiEffect::Suspend),
            (Some(Overlay::Picker(_)), input) => self.picker_input(&input),
            (Some(Overlay::Pager(_)), input) => self.pager_input(&input),
            (None, TerminalInput::Wheel(lines)) => return self.scroll.lines += lines,
            // Control may still be held from the leader.
            (None, TerminalInput::Key(Key(_, Code::Char(character)))) if after_leader => {
                match COMMANDS.iter().find(|command| command.key == Some(character)) {
                    Some(command) => self.act(command.action.clone()),
                    None => self.tell(format!("{} {character} does nothing; /help lists the keys", self.leader_name())),
                }
            }
            (None, TerminalInput::Key(Key(NONE, Code::Esc))) if after_leader => {}
            (None, input) => {
                if self.ask_input(&input) {
                    return;
                }
                match input {
                    TerminalInput::Key(key) => self.key(key),
                    TerminalInput::Paste(text) => self.paste(text),
                    TerminalInput::Wheel(_) => {}
                }
            }
        }
        if closes_overlay && self.overlay.is_none() {
            self.ignore_repeats_of(Code::Esc);
        }
        self.disarm_ask();
        self.sync_completion();
    }

    fn key(&mut self, key: Key) {
        if self.conversation_key(key) || self.completion_key(key) {
            return;
        }
        match key {
            Key(CTRL, Code::Char('c')) if self.draft.is_empty() => self.effects.push(UiEffect::Quit),
            Key(CTRL, Code::Char('c')) => drop(self.take_draft()),
            Key(CTRL, Code::Char('p')) => self.pick(List::Palette),
            Key(CTRL, Code::Char('o')) => self.act(UiAction::Sessions),
            Key(CTRL, Code::Char('t')) => self.act(UiAction::Output),
            Key(CTRL, Code::Char('g')) => self.act(UiAction::Editor),
            Key(CTRL, Code::Char('l')) => self.effects.push(UiEffect::Repaint),
            Key(NONE, Code::Enter) => self.submit(if self.is_busy() { PromptKind::Steer } else { PromptKind::Turn }),
            Key(NONE, Code::Tab) if self.is_busy() && !self.draft.is_empty() => self.submit(PromptKind::Turn),
            Key(NONE, Code::Tab) => self.cycle_agent(1),
            Key(SHIFT, Code::Tab) => self.cycle_agent(-1),
            Key(NONE, Code::F2) => self.cycle_model(1),
            Key(SHIFT, Code::F2) => self.cycle_model(-1),
            Key(NONE, Code::Esc) => self.interrupt(),
            Key(NONE, Code::Up) => self.move_vertically(-1),
            Key(NONE, Code::Down) => self.move_vertically(1),
            _ => self.draft.edit(key),
        }
    }

    /// Returns whether the key was for the conversation.
    fn conversation_key(&mut self, key: Key) -> bool {
        let before = std::mem::take(&mut self.focus);
        let is_reading = before != Focus::Prompt;
        match key {
            Key(NONE, Code::PageUp) => self.scroll.pages -= 1,
            Key(NONE, Code::PageDown) => self.scroll.pages += 1,
            Key(NONE, Code::Up) if is_reading => self.scroll.lines -= 1,
            Key(NONE, Code::Down) if is_reading => self.scroll.lines += 1,
            Key(NONE, Code::Char('T')) if is_reading => self.act(UiAction::Thoughts),
            Key(NONE, Code::End) if self.draft.is_empty() => {
                self.scroll.to_end = true;
                return true;
            }
            Key(NONE, Code::Char(_)) if before == (Focus::Conversation { after_t: true }) => {
                self.act(UiAction::Thoughts);
                self.draft.insert("T");
                return false;
            }
            _ => return false,
        }
        if self.draft.is_empty() && self.open.is_some() {
            self.focus = Focus::Conversation { after_t: key.1 == Code::Char('T') };
        }
        true
    }
}
