//! What the user can ask for. One table serves the leader key, slash commands, the palette and help.

use tidecode_core::model::ModelKey;
use tidecode_core::permission::{Mode, Rule};
use tidecode_core::session::{Content, PromptKind, SessionId, Step, Summary};

use super::picker::List;
use super::{App, Read, UiEffect, Write};
use crate::text::markdown;

#[derive(Clone)]
pub enum UiAction {
    New,
    Sessions,
    Sidebar,
    Sibling(isize),
    Child,
    Parent,
    Rename,
    Connect,
    Agents,
    Modes,
    CycleMode,
    Permissions,
    Compact,
    Context,
    Undo,
    Redo,
    Diff,
    Output,
    Thoughts,
    Details,
    Conceal,
    CopyAnswer,
    CopyCode,
    Editor,
    OpenPastes,
    Help,
    Quit,

    Open(Box<Summary>),
    Delete(SessionId),
    Pick(List),
    UseAgent(String),
    UseMode(Mode),
    RemoveRule(Rule),
    UseModel(ModelKey),
    /// Puts this at the start of the prompt.
    Begin(String),
    Explain(String),
}

pub struct MenuCommand {
    /// What follows the slash. The first is shown.
    pub names: &'static [&'static str],
    /// The key after the leader.
    pub key: Option<char>,
    pub about: &'static str,
    pub action: UiAction,
}

const fn command(
    names: &'static [&'static str],
    key: Option<char>,
    about: &'static str,
    action: UiAction,
) -> MenuCommand {
    MenuCommand { names, key, about, action }
}

pub static COMMANDS: [MenuCommand; 28] = [
    command(&["new", "clear"], Some('n'), "Start a new session", UiAction::New),
    command(&["sessions", "chats", "resume"], Some('o'), "Switch to another session", UiAction::Sessions),
    command(&["model", "connect", "models"], Some('m'), "Choose a provider and a model", UiAction::Connect),
    command(&["agents"], Some('a'), "Choose the agent", UiAction::Agents),
    command(&["mode"], None, "Choose the permission mode", UiAction::Modes),
    command(&["next-mode"], Some('p'), "Cycle the mode: ask, auto, plan", UiAction::CycleMode),
    command(&["diff"], Some('d'), "Review the changes to files", UiAction::Diff),
    command(&["undo"], Some('u'), "Undo the last turn and its edits", UiAction::Undo),
    command(&["redo"], Some('r'), "Bring back what was undone", UiAction::Redo),
    command(&["compact"], Some('c'), "Summarise, to free up context", UiAction::Compact),
    command(&["context"], Some('i'), "Show context use and cost", UiAction::Context),
    command(&["copy"], Some('y'), "Copy the last answer", UiAction::CopyAnswer),
    command(&["copy-code"], Some('Y'), "Copy the last block of code", UiAction::CopyCode),
    command(&["output"], None, "Open the last output in the pager", UiAction::Output),
    command(&["thoughts"], Some('t'), "Open or fold all thoughts", UiAction::Thoughts),
    command(&["details"], Some('x'), "Open or fold all tool output", UiAction::Details),
    command(&["conceal"], Some(';'), "Conceal or show blocks of code", UiAction::Conceal),
    command(&["editor"], Some('e'), "Write the prompt in $EDITOR", UiAction::Editor),
    command(&["open-pastes"], Some('v'), "Open the prompt's pastes to edit", UiAction::OpenPastes),
    command(&["sidebar"], Some('b'), "Show or hide the session tree", UiAction::Sidebar),
    command(&["previous"], Some('h'), "Go to the previous session", UiAction::Sibling(-1)),
    command(&["next"], Some('l'), "Go to the next session", UiAction::Sibling(1)),
    command(&["child"], Some('j'), "Go to a subagent's session", UiAction::Child),
    command(&["parent"], Some('k'), "Go to the parent session", UiAction::Parent),
    command(&["rename"], None, "Change the session's title", UiAction::Rename),
    command(&["permissions"], None, "See and remove saved rules", UiAction::Permissions),
    command(&["help"], Some('?'), "List the keys and commands", UiAction::Help),
    command(&["quit", "exit"], Some('q'), "Quit", UiAction::Quit),
];

impl App {
    /// `argument` is what followed a slash command.
    pub(super) fn act_with(&mut self, action: UiAction, argument: &str) {
        match (action, argument) {
            (UiAction::Rename, title) => self.rename(title),
            (action, "") => self.act(action),
            (UiAction::Compact, text) if self.open.is_some() => {
                self.send(vec![Content::Text { text: text.to_owned() }], PromptKind::Compact);
            }
            (UiAction::Connect, key) => match key.parse() {
                Ok(key) => self.choose_model(key),
                Err(why) => self.warn(why),
            },
            (action, filter) => {
                self.act(action);
                self.with_picker(|picker| picker.search(filter));
            }
        }
    }

    pub(super) fn act(&mut self, action: UiAction) {
        match action {
            UiAction::New => self.new_session(),
            UiAction::Sessions => self.pick(List::Sessions { at_start: false }),
            UiAction::Sidebar => {
                self.sidebar ^= true;
                self.list_sessions();
            }
            UiAction::Sibling(by) => self.go_to_sibling(by),
            UiAction::Child => self.go_to_child(),
            UiAction::Parent => self.go_to_parent(),
            UiAction::Rename => self.rename(""),
            UiAction::Connect => {
                self.read(Read::Catalog);
                self.read(Read::DefaultModel);
                self.pick(List::Providers);
            }
            UiAction::Agents => self.pick(List::Agents),
            UiAction::Modes => self.pick(List::Modes),
            UiAction::Permissions => self.read(Read::SavedRules),
            UiAction::RemoveRule(rule) => self.write(Write::RemoveRule(rule)),
            UiAction::CycleMode => self.cycle_mode(),
            UiAction::Compact if self.open.is_none() => self.tell("There is nothing to compact yet"),
            UiAction::Compact => self.send(Vec::new(), PromptKind::Compact),
            UiAction::Context => self.ask_for_context(),
            UiAction::Undo => self.undo(),
            UiAction::Redo => self.redo(),
            UiAction::Diff => self.read(Read::Diffs(self.session_id())),
            UiAction::Output => self.show_latest(),
            UiAction::Thoughts => self.folds.thoughts_open ^= true,
            UiAction::Details => self.folds.output_open ^= true,
            UiAction::Conceal => self.folds.code_concealed ^= true,
            UiAction::CopyAnswer => self.copy("answer", |text| Some(text).filter(|text| !text.trim().is_empty())),
            UiAction::CopyCode => self.copy("block of code", |text| markdown::last_code(&text)),
            UiAction::Editor => self.effects.push(UiEffect::Edit(self.draft.text())),
            UiAction::OpenPastes => self.draft.rewrite(&self.draft.text()),
            UiAction::Help => self.show_help(),
            UiAction::Quit => self.effects.push(UiEffect::Quit),

            UiAction::Open(session) => self.open_session(*session),
            UiAction::Delete(id) => {
                self.sessions.retain(|session| session.id != id);
                self.write(Write::Delete(id));
            }
            UiAction::Pick(list) => self.pick(list),
            UiAction::UseAgent(name) => self.use_agent(name),
            UiAction::UseMode(mode) => self.use_mode(mode),
            UiAction::UseModel(key) => self.choose_model(key),
            UiAction::Begin(text) => self.draft.rewrite(&(text + &self.draft.text())),
            UiAction::Explain(text) => self.warn(text),
        }
    }

    fn copy(&mut self, what: &str, extract: impl Fn(String) -> Option<String>) {
        let steps = self.open.iter().flat_map(|open| open.messages()).filter_map(|message| message.as_step());
        match steps.rev().map(Step::text).find_map(extract) {
            Some(text) => {
                self.effects.push(UiEffect::Copy(text));
                self.tell(format!("Copied the last {what}"));
            }
            None => self.tell(format!("There is no {what} to copy")),
        }
    }
}
