//! `@file` and `@file:10-40` in a prompt.

use super::{Content, invocation};

/// More than this in one prompt are not looked at: it is a log or a diff, not a list of files.
const CANDIDATES_MAX: usize = 256;

/// Something that reads like a reference. It may name no file, as `@Override` does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub path: String,
    /// The first and the last line, from 1.
    pub lines: Option<(usize, usize)>,
}

impl Reference {
    /// Those in what the user typed, and in what a slash command made of it.
    pub fn all(content: &[Content]) -> Vec<Self> {
        let texts = content.iter().enumerate().filter_map(|(at, part)| match part {
            Content::Text { text } => Some(text),
            Content::Note { text } if at > 0 && invocation(&content[at - 1..]).is_some() => Some(text),
            Content::Note { .. } | Content::Image { .. } => None,
        });
        let mut all = Vec::new();
        for reference in texts.flat_map(|text| Self::in_text(text)).take(CANDIDATES_MAX) {
            if !all.contains(&reference) {
                all.push(reference);
            }
        }
        all
    }

    fn in_text(text: &str) -> impl Iterator<Item = Self> {
        let starts_word = |at: usize| text[..at].chars().next_back().is_none_or(|c| c.is_whitespace() || c == '(');
        let starts = text.match_indices('@').filter(move |(at, _)| starts_word(*at)).take(CANDIDATES_MAX);
        starts.filter_map(|(at, _)| Self::parse(&text[at + 1..]))
    }

    fn parse(text: &str) -> Option<Self> {
        fn word(text: &str) -> &str {
            let word = text.split(char::is_whitespace).next().unwrap_or_default();
            word.trim_end_matches(['.', ',', ';', ':', '!', '?', ')'])
        }
        let (path, lines) = match text.strip_prefix('"').and_then(|rest| rest.split_once('"')) {
            Some((path, rest)) => (path, word(rest).strip_prefix(':').and_then(range)),
            None => match word(text).rsplit_once(':').and_then(|(path, lines)| Some((path, range(lines)?))) {
                Some((path, lines)) => (path, Some(lines)),
                None => (word(text), None),
            },
        };
        (!path.is_empty()).then(|| Self { path: path.to_owned(), lines })
    }
}

fn range(text: &str) -> Option<(usize, usize)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first = first.parse::<usize>().ok()?.max(1);
    let last = last.parse::<usize>().ok()?.max(1);
    Some((first.min(last), first.max(last)))
}
