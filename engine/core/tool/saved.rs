//! Output that was too long for the model. It is saved whole, under a name that `read` and `grep` take as a path.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Detail, Outcome};
use crate::session::BlobId;

pub const OUTPUT_SCHEME: &str = "output:";
/// How many digits of its hash name an output. They need only tell apart those of a few sessions.
const NAME_DIGITS: usize = 8;
/// `read` shows a line of this length uncut.
const FOLDED_BYTES_MAX: usize = 2000;
const FOLDED_BYTES_MIN: usize = 1500;

/// A text of which an outcome has an excerpt, on its way into the blob store.
#[derive(Clone, Debug, PartialEq)]
pub struct Whole {
    pub text: String,
    /// The bytes of `text` that the excerpt leaves out.
    pub cut: Range<usize>,
    /// The bytes of the excerpt that stand for them.
    pub marker: Range<usize>,
    /// Even `text` lacks its middle.
    pub has_gap: bool,
    /// See [`SavedOutput::is_for_user`].
    pub is_for_user: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SavedOutput {
    pub blob: BlobId,
    pub bytes: usize,
    /// The model is not told its name and cannot open it, since a hook that could redact it saw only a part.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_user: bool,
}

impl SavedOutput {
    pub fn name(&self) -> String {
        format!("{OUTPUT_SCHEME}{}", self.blob.as_str().get(..NAME_DIGITS).unwrap_or_default())
    }

    pub fn is_name(text: &str) -> bool {
        Self::names_in(text).next() == Some(text)
    }

    /// The names of saved outputs that `text` holds.
    pub fn names_in(text: &str) -> impl Iterator<Item = &str> {
        let name_at = |(at, _)| text.get(at..at + OUTPUT_SCHEME.len() + NAME_DIGITS);
        let is_name = |name: &&str| name[OUTPUT_SCHEME.len()..].bytes().all(|byte| byte.is_ascii_hexdigit());
        text.match_indices(OUTPUT_SCHEME).filter_map(name_at).filter(is_name)
    }
}

impl Whole {
    /// Says which lines the excerpt lacks, as `read` and `grep` number them, and where they are.
    pub fn marker_for(&self, saved: &SavedOutput) -> String {
        let mut first = 1;
        let mut last = 1;
        let mut total = 0;
        let mut end = 0;
        let mut is_folded = false;
        for line in folded_lines(&self.text) {
            end += line.len();
            first += usize::from(end <= self.cut.start);
            last += usize::from(end < self.cut.end);
            total += 1;
            is_folded |= end < self.text.len() && !line.ends_with('\n');
        }
        let gap = if self.has_gap { "; it was too long, so its middle is not saved" } else { "" };
        let folds = if is_folded {
            format!("; long lines are folded at about {FOLDED_BYTES_MAX} bytes, and no match spans a fold")
        } else {
            String::new()
        };
        format!("[lines {first} to {last} of {total} cut; use read or grep on the path {}{folds}{gap}]", saved.name())
    }
}

impl Outcome {
    /// Replaces a part of the excerpt with which the output starts.
    pub fn replace_in_excerpt(&mut self, old: Range<usize>, new: &str) {
        if let Some(Detail::Command { stdout, stderr, .. }) = &mut self.detail {
            stdout.end = stdout.end - old.len() + new.len();
            *stderr = stdout.end..stdout.end;
        }
        self.output.replace_range(old, new);
    }
}

/// The lines of `text`, with their endings, and a long one in pieces. Those end between words where they can, so
/// that a search still finds each word.
pub fn folded_lines(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let room = &text.as_bytes()[..text.len().min(FOLDED_BYTES_MAX + 1)];
        let end = match room.iter().position(|byte| *byte == b'\n') {
            Some(at) => at + 1,
            None if room.len() <= FOLDED_BYTES_MAX => room.len(),
            None => fold_after(room, |byte| b" \t,".contains(&byte))
                .or_else(|| fold_after(room, |byte| byte.is_ascii_punctuation() && !b"_-.".contains(&byte)))
                .or_else(|| fold_after(room, |byte| byte.is_ascii_punctuation()))
                .unwrap_or_else(|| text.floor_char_boundary(FOLDED_BYTES_MAX)),
        };
        let line;
        (line, text) = text.split_at(end);
        (!line.is_empty()).then_some(line)
    })
}

fn fold_after(room: &[u8], is_break: impl Fn(u8) -> bool) -> Option<usize> {
    (FOLDED_BYTES_MIN..=FOLDED_BYTES_MAX).rfind(|end| is_break(room[end - 1]))
}
