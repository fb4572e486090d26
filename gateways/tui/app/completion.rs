//! The list under `/command` and `@file`, and what the referenced files will cost.

use tidecode_core::session::{Content, PromptKind, Reference};

use super::commands::COMMANDS;
use super::picker::best_first;
use super::{App, Read, cycle};
use crate::input::{Code, Key, NONE};

const BYTES_PER_TOKEN: usize = 4;

#[derive(Default)]
pub struct Completion {
    /// The word that is being completed, with its `/` or `@`.
    word: String,
    dismissed: bool,
    pub selected: usize,
    /// A query, and the files that the server found for it.
    pub found: (String, Vec<String>),
    pub changed: Vec<String>,
    references: Vec<Reference>,
    pub sizes: Vec<(Reference, Option<usize>)>,
}

pub struct Suggestion {
    pub text: String,
    pub about: String,
}

impl Completion {
    /// How many files the draft refers to, and about how many tokens they are.
    pub fn cost(&self) -> Option<(usize, u64)> {
        let current = self.sizes.iter().filter(|(reference, _)| self.references.contains(reference));
        let sizes: Vec<_> = current.filter_map(|(_, bytes)| *bytes).collect();
        (!sizes.is_empty()).then(|| (sizes.len(), sizes.iter().sum::<usize>().div_ceil(BYTES_PER_TOKEN) as u64))
    }
}

impl App {
    pub(super) fn sync_completion(&mut self) {
        let word = match self.draft.word() {
            // A recalled prompt is whole, and Up must go on through the history.
            _ if self.recalled.is_some_and(|at| self.memory.history.get(at) == Some(&self.draft.text())) => "",
            (0, word) if word.starts_with('/') => word,
            (_, word) if word.starts_with('@') && !word.contains([':', '"']) => word,
            _ => "",
        };
        if word != self.completion.word {
            let before = std::mem::replace(&mut self.completion.word, word.to_owned());
            self.completion.selected = 0;
            self.completion.dismissed = false;
            if self.completion.word.starts_with('/') {
                self.read(Read::Commands);
            }
            if let Some(query) = self.completion.word.strip_prefix('@') {
                self.read(Read::Files(query.to_owned()));
                if !before.starts_with('@') {
                    self.read(Read::ChangedFiles);
                }
            }
        }
        let references = Reference::all(&[Content::Text { text: self.draft.typed().to_owned() }]);
        if references != self.completion.references {
            self.completion.references.clone_from(&references);
            self.read(Read::Sizes(references));
        }
    }

    pub fn suggestions(&self) -> Vec<Suggestion> {
        let Completion { word, dismissed, found, changed, .. } = &self.completion;
        match word.split_at_checked(1) {
            _ if *dismissed || self.draft.word().1 != word => Vec::new(),
            Some(("/", query)) => {
                // Other names are offered only to someone who has begun to type.
                let names = if query.is_empty() { 1 } else { usize::MAX };
                let own = COMMANDS.iter().flat_map(|it| it.names.iter().take(names).map(|name| (*name, it.about)));
                let all = own.chain(self.commands.iter().map(|it| (it.name.as_str(), it.description.as_str())));
                let mut best = best_first(query, all, |(name, _)| (*name).to_owned());
                best.sort_by_key(|(name, _)| *name != query);
                best.into_iter()
                    .map(|(name, about)| Suggestion { text: format!("/{name}"), about: about.into() })
                    .collect()
            }
            Some((_, query)) => {
                // What was found for an earlier query is filtered here until the new answer comes.
                let others = found.1.iter().filter(|path| !changed.contains(path));
                let others =
                    if found.0 == query { others.collect() } else { best_first(query, others, |it| (*it).clone()) };
                let changed = best_first(query, changed.iter(), |path| (*path).clone());
                let all =
                    changed.into_iter().map(|path| (path, "changed")).chain(others.into_iter().map(|it| (it, "")));
                let quoted =
                    |path: &String| if path.contains(' ') { format!("@\"{path}\"") } else { format!("@{path}") };
                let mut all: Vec<_> =
                    all.map(|(path, about)| Suggestion { text: quoted(path), about: about.into() }).collect();
                all.sort_by_key(|suggestion| suggestion.text != *word);
                all
            }
            None => Vec::new(),
        }
    }

    /// Returns whether the key was for the list.
    pub(super) fn completion_key(&mut self, key: Key) -> bool {
        if !matches!(key, Key(NONE, Code::Up | Code::Down | Code::Esc | Code::Tab | Code::Enter)) {
            return false;
        }
        let suggestions = self.suggestions();
        let selected = self.completion.selected;
        let Some(Suggestion { text, .. }) = suggestions.get(selected).or(suggestions.last()) else { return false };
        match key.1 {
            Code::Up => self.completion.selected = cycle(selected, -1, suggestions.len()),
            Code::Down => self.completion.selected = cycle(selected, 1, suggestions.len()),
            Code::Esc => {
                self.completion.dismissed = true;
                self.ignore_repeats_of(Code::Esc);
            }
            Code::Enter if *text == self.completion.word => return false,
            Code::Enter
                if COMMANDS.iter().any(|it| it.names.iter().any(|name| text.strip_prefix('/') == Some(name))) =>
            {
                self.draft.replace_word(text);
                self.submit(PromptKind::Turn);
            }
            _ => self.draft.replace_word(&format!("{text} ")),
        }
        true
    }
}
