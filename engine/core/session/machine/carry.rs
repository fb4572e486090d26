//! What a summary carries, taken from the journal: the user's messages, the steps that the work still needs, the
//! changed files, the to-do list and the running jobs.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;
use std::path::Path;

use super::window::needed_calls;
use crate::model::ModelMessage;
use crate::permission::Mode;
use crate::session::abridged::excerpt;
use crate::session::transcript::calls;
use crate::session::view::{BYTES_PER_TOKEN, tokens};
use crate::session::{Answer, Call, Carried, Content, Message, PromptKind, Refuser, State, UserMessage, notes};
use crate::tool::{Detail, Status, ToolKind};

const COMMAND_BYTES_MAX: usize = 300;
/// The share of the budget that the list of changed files may take besides, and the most tokens.
const FILES_ONE_IN: u64 = 2;
const FILES_TOKENS_MAX: u64 = 20_000;

/// The messages before a summary that stay: by place, how many of their parts.
pub(super) struct Selection<'a> {
    state: &'a State,
    parts: BTreeMap<usize, usize>,
    tokens_left: u64,
    budget: u64,
    prompts_left_out: usize,
}

impl<'a> Selection<'a> {
    /// The request being answered always stays. The rest stays as far as `budget` tokens reach, in order of need.
    pub fn new(state: &'a State, kept: usize, edited_from: usize, budget: u64) -> Self {
        let mut selection = Self { state, parts: BTreeMap::new(), tokens_left: budget, budget, prompts_left_out: 0 };
        let request = state.turn.as_ref().map(|turn| turn.first).filter(|first| *first < kept);
        if let Some((at, Message::User(user))) = request.map(|at| (at, &state.messages[at]))
            && !user.hidden
        {
            selection.parts.insert(at, user.content.len());
        }

        let mut prompts: Vec<(usize, &[Content])> = Vec::new();
        for (at, message) in state.messages[..kept].iter().enumerate().filter(|(at, _)| Some(*at) != request) {
            match message {
                Message::User(user) if !is_instruction(user) => {}
                Message::User(user) if user.has_own_parts() => prompts.push((at, &user.content[..user.own_parts])),
                // An earlier summary had no room for it, so only an excerpt is at hand.
                Message::User(_) => selection.prompts_left_out += 1,
                Message::Step(_) | Message::Summary(_) => {}
            }
        }
        // Shortest first, so that one pasted log does not push out many instructions.
        prompts.sort_by_key(|(at, content)| selection.tokens_of(*at, typed_parts(content)));
        for (at, content) in &prompts {
            selection.prompts_left_out += usize::from(!selection.add(*at, typed_parts(content)));
        }
        for at in lasting_steps(state.placed_entries().rev().filter(|(at, _)| *at < kept)) {
            selection.add(at, 0);
        }
        // These hold what a slash command or a skill expanded to.
        prompts.sort_by_key(|(at, _)| std::cmp::Reverse(*at));
        for (at, content) in prompts {
            if selection.parts.contains_key(&at) {
                selection.add(at, content.len());
            }
        }
        for (at, _) in needed_calls(state, kept, edited_from) {
            selection.add(at, 0);
        }
        selection
    }

    fn tokens_of(&self, at: usize, parts: usize) -> u64 {
        self.state.carried_entry(at, parts).map_or(0, tokens)
    }

    fn add(&mut self, at: usize, parts: usize) -> bool {
        let paid = self.parts.get(&at).map_or(0, |parts| self.tokens_of(at, *parts));
        let Some(left) = (self.tokens_left + paid).checked_sub(self.tokens_of(at, parts)) else { return false };
        self.tokens_left = left;
        self.parts.insert(at, parts);
        true
    }

    pub fn has(&self, at: usize) -> bool {
        self.parts.contains_key(&at)
    }

    pub fn tokens(&self) -> u64 {
        self.parts.iter().map(|(at, parts)| self.tokens_of(*at, *parts)).sum()
    }

    pub fn with_facts(&self, jobs: &[(u32, String)]) -> Carried {
        let state = self.state;
        let mut facts = String::new();
        if self.prompts_left_out > 0 {
            let _ = write!(facts, "\n\n{} long messages of the user's did not fit above.", self.prompts_left_out);
        }
        let files_tokens = (self.budget / FILES_ONE_IN).min(FILES_TOKENS_MAX);
        add_list(&mut facts, "Files changed in this session", changed_files(state, files_tokens));
        add_list(
            &mut facts,
            "To-do list",
            state.todos.iter().map(|todo| format!("{} ({})", todo.content, todo.status)),
        );
        let jobs = jobs.iter().map(|(id, command)| format!("job {id}: {}", excerpt(command, COMMAND_BYTES_MAX)));
        add_list(&mut facts, "Background jobs that were running when this was written", jobs);
        if state.planning && state.summary.settings.mode == Some(Mode::Plan) {
            facts.extend(["\n\n", notes::PLAN_ON]);
        }
        let messages = self.parts.iter().map(|(at, parts)| (state.messages[*at].id().clone(), *parts)).collect();
        Carried { messages, facts }
    }
}

/// A command line is none: it would read as an order to run it again.
fn is_instruction(user: &UserMessage) -> bool {
    !user.hidden && user.kind != PromptKind::Shell && (1..=user.content.len()).contains(&user.own_parts)
}

/// How many parts it takes to have all that the user typed.
fn typed_parts(content: &[Content]) -> usize {
    content.iter().rposition(|part| matches!(part, Content::Text { .. })).map_or(content.len(), |last| last + 1)
}

/// The steps in which the user answered or refused something, and the latest to load each skill or have a plan accepted.
fn lasting_steps<'a>(newest_first: impl Iterator<Item = (usize, ModelMessage<'a>)>) -> Vec<usize> {
    let mut latest = HashSet::new();
    let mut lasts = |call: &'a Call| {
        let Some(outcome) = &call.outcome else { return false };
        let is_done = outcome.status == Status::Completed;
        match call.kind() {
            _ if outcome.detail == Some(Detail::Rejected) => {
                !matches!(call.answer, Some(Answer::Reject { by: Refuser::Nobody | Refuser::Rules, .. }))
            }
            ToolKind::Question => is_done,
            ToolKind::Skill => is_done && latest.insert((&call.tool, Some(&outcome.title))),
            // A call that only enters plan mode has no plan, and what it says may no longer hold.
            ToolKind::SwitchMode => is_done && call.arguments != "{}" && latest.insert((&call.tool, None)),
            _ => false,
        }
    };
    let lasting = newest_first.filter(|(_, entry)| match entry {
        ModelMessage::Reply { parts, .. } => calls(parts).filter(|call| lasts(call)).count() > 0,
        ModelMessage::User { .. } => false,
    });
    lasting.map(|(at, _)| at).collect()
}

/// If not all fit, those of the editing tools come before those of commands, and newer ones before older.
fn changed_files(state: &State, tokens_max: u64) -> Vec<String> {
    let calls = || state.steps().rev().flat_map(|step| step.calls());
    let edited = calls().filter_map(|call| match &call.outcome.as_ref()?.detail {
        Some(Detail::Edit { files }) => Some(files.iter().map(|file| file.path.as_path())),
        _ => None,
    });
    let changes = calls().flat_map(|call| &call.changes);
    let changed = changes.filter(|change| change.after.iter().chain(&change.before).any(|it| !it.kind().is_dir()));
    let mut known = HashSet::new();
    let mut listed = BTreeSet::new();
    let mut bytes = 0;
    for path in edited.flatten().chain(changed.map(|change| change.path.as_path())) {
        let path: &Path = path.strip_prefix(&state.summary.directory).unwrap_or(path);
        if known.insert(path) {
            bytes += path.as_os_str().len() + "\n- ".len();
            if bytes / BYTES_PER_TOKEN <= tokens_max as usize {
                listed.insert(path.display().to_string());
            }
        }
    }
    let more = known.len() - listed.len();
    listed.into_iter().chain((more > 0).then(|| format!("and {more} more"))).collect()
}

fn add_list(facts: &mut String, heading: &str, items: impl IntoIterator<Item = String>) {
    let lines: String = items.into_iter().map(|item| format!("\n- {}", item.replace('\n', "\n  "))).collect();
    if !lines.is_empty() {
        let _ = write!(facts, "\n\n{heading}:{lines}");
    }
}
