//! The placeholders of a command or a skill. Bodies also hold prices and scripts, which must stay as they are.

use std::path::Path;

const ALL: &str = "ARGUMENTS";

pub(crate) struct Template<'a> {
    pub text: &'a str,
    pub file: Option<&'a Path>,
    /// A command's `$1` is a placeholder without being declared. A skill's is not.
    pub is_command: bool,
    /// Declares `$1`, `$2` and so on.
    pub params: &'a [String],
    /// Claude Code's way: it declares `$NAME`, and `$0`, `$1` and so on.
    pub names: &'a [String],
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning<'a> {
    Literal,
    All,
    /// The word at this index.
    Word(usize),
    /// `$N`, which may yet be literal.
    Number(usize),
    Dir(&'a str),
}

impl Template<'_> {
    /// Arguments that no placeholder took are added at the end.
    pub fn fill(&self, arguments: &str, project_root: &Path) -> String {
        let words = words(arguments);
        let mut text = String::new();
        let mut is_taken = false;
        for (written, meaning) in self.pieces(!words.is_empty()) {
            is_taken |= matches!(meaning, Meaning::All | Meaning::Word(_));
            match (meaning, self.file.and_then(Path::parent)) {
                (Meaning::All, _) => text += arguments,
                (Meaning::Word(index), _) => text += words.get(index).copied().unwrap_or_default(),
                (Meaning::Dir("CLAUDE_PROJECT_DIR"), _) => text += &project_root.to_string_lossy(),
                (Meaning::Dir(_), Some(dir)) => text += &dir.to_string_lossy(),
                _ => text += written,
            }
        }
        if !is_taken {
            text.extend(["\n\n", arguments]);
        }
        text.trim_end().to_owned()
    }

    /// As they are written.
    pub fn placeholders(&self) -> Vec<String> {
        let pieces = self.pieces(true).into_iter();
        let found = pieces.filter(|(_, meaning)| matches!(meaning, Meaning::All | Meaning::Word(_)));
        let mut found: Vec<_> = found.map(|(written, _)| written.to_owned()).collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    /// The text in pieces, with each `$N` settled as a word or as literal.
    fn pieces(&self, has_arguments: bool) -> Vec<(&str, Meaning<'static>)> {
        let mut pieces = self.split();
        let uses = |number: usize| pieces.iter().any(|(_, meaning)| *meaning == Meaning::Number(number));
        let is_claudes = self.file.is_some_and(|file| file.iter().any(|name| name == ".claude"));
        let counts_from_zero = !self.names.is_empty() || is_claudes && self.params.is_empty() && uses(0);
        let first = usize::from(!counts_from_zero);
        let declared = self.params.len().max(self.names.len());
        let mut end = first + declared;
        if has_arguments && (self.is_command || declared > 0) {
            // A number after a gap, such as a lone `$5`, is a price or a part of a script.
            while uses(end) {
                end += 1;
            }
        }
        for (_, meaning) in &mut pieces {
            if let Meaning::Number(number) = *meaning {
                *meaning =
                    if (first..end).contains(&number) { Meaning::Word(number - first) } else { Meaning::Literal };
            }
        }
        pieces
    }

    fn split(&self) -> Vec<(&str, Meaning<'static>)> {
        let mut pieces = Vec::new();
        for line in self.text.split_inclusive('\n') {
            let awk = awk_program(line);
            let mut done = 0;
            for (at, _) in line.match_indices('$') {
                let Some((length, meaning)) = self.recognize(&line[at + 1..]) else { continue };
                let before = &line[done..at];
                let is_escaped = before.ends_with('\\') && !before.ends_with("\\\\");
                let is_field = matches!(meaning, Meaning::Number(_)) && awk.contains(&at);
                pieces.push((&before[..before.len() - usize::from(is_escaped)], Meaning::Literal));
                done = at + 1 + length;
                pieces.push((&line[at..done], if is_escaped || is_field { Meaning::Literal } else { meaning }));
            }
            pieces.push((&line[done..], Meaning::Literal));
        }
        pieces
    }

    /// What follows a `$`: how long it is, and what it stands for.
    fn recognize(&self, text: &str) -> Option<(usize, Meaning<'static>)> {
        for dir in ["CLAUDE_SKILL_DIR", "CLAUDE_PROJECT_DIR"] {
            if text.strip_prefix('{').and_then(|it| it.strip_prefix(dir)).is_some_and(|it| it.starts_with('}')) {
                return Some((dir.len() + 2, Meaning::Dir(dir)));
            }
        }
        let number = digits(text);
        if !number.is_empty() {
            let rest = &text[number.len()..];
            let has_digits_after =
                |mark: char, count: usize| rest.strip_prefix(mark).is_some_and(|it| digits(it).len() == count);
            let is_price = has_digits_after('.', 2) || has_digits_after(',', 3);
            return Some((
                number.len(),
                if is_price { Meaning::Literal } else { Meaning::Number(number.parse().ok()?) },
            ));
        }
        if let Some(rest) = text.strip_prefix(ALL) {
            let index = rest.strip_prefix('[').map(digits).filter(|index| rest[1 + index.len()..].starts_with(']'));
            return Some(match index.and_then(|index| Some((index.len(), index.parse().ok()?))) {
                Some((length, index)) => (ALL.len() + length + 2, Meaning::Word(index)),
                None => (ALL.len(), Meaning::All),
            });
        }
        let is_next = |name: &&String| {
            let rest = text.strip_prefix(name.as_str()).filter(|_| !name.is_empty() && !name.contains('$'));
            rest.is_some_and(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'))
        };
        let (index, name) =
            self.names.iter().enumerate().filter(|(_, name)| is_next(name)).max_by_key(|(_, name)| name.len())?;
        Some((name.len(), Meaning::Word(index)))
    }
}

fn digits(text: &str) -> &str {
    &text[..text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len())]
}

/// From the first to the last single quote after `awk`. There `$1` is a field.
fn awk_program(line: &str) -> std::ops::Range<usize> {
    let start = line.find("awk ").and_then(|awk| Some(awk + line[awk..].find('\'')?));
    let end = line.rfind('\'');
    start.zip(end).map_or(0..0, |(start, end)| start..end)
}

/// Split at white space, but for what stands in quotes.
fn words(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = text.trim_start().chars().next() {
        text = text.trim_start();
        let quoted = text.strip_prefix(['"', '\'']).and_then(|rest| rest.split_once(first));
        let (word, rest) = quoted.or(text.split_once(char::is_whitespace)).unwrap_or((text, ""));
        words.push(word);
        text = rest;
    }
    words
}
