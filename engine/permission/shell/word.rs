//! One word of a command, as the shell will read it.

#[derive(Clone, Debug)]
pub struct Word {
    /// As written.
    pub source: String,
    /// Without its quotes. Past a variable or a substitution, as written.
    pub text: String,
    pub shape: Shape,
    /// The quotes change nothing, so `text` can stand for `source`.
    pub bare: bool,
}

/// Each offset is where the literal start of the text ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Literal,
    /// Becomes the names of files.
    Glob(usize),
    /// Only running the line will tell.
    Computed(usize),
}

impl Word {
    /// `None` if the shell would not take `source` as one word.
    pub fn read(source: &str, home: &str) -> Option<Self> {
        let mut word = Self { source: source.to_owned(), text: String::new(), shape: Shape::Literal, bare: true };
        let mut rest = source;
        if rest == "~" || rest.starts_with("~/") {
            word.text.push_str(home);
            rest = &rest[1..];
        } else if rest.starts_with('~') {
            return Some(word.computed_from(rest));
        }
        let mut quote = None;
        while let Some(c) = rest.chars().next() {
            let mut after = &rest[c.len_utf8()..];
            match (quote, c) {
                (None, '\'' | '"') => quote = Some(c),
                (Some(open), _) if open == c => quote = None,
                (Some('\''), _) => word.push_quoted(c),
                (_, '\\') => match after.chars().next() {
                    Some(next) if quote.is_none() || "$`\"\\\n".contains(next) => {
                        after = &after[next.len_utf8()..];
                        if next != '\n' {
                            word.push_quoted(next);
                        }
                    }
                    _ => word.push_quoted(c),
                },
                (_, '$') if let Some(tail) = after_home(after) => {
                    word.text.push_str(home);
                    after = tail;
                }
                (Some(_), '$') if after.starts_with(['"', ' ', ')', '|']) => word.push_quoted(c),
                (_, '$' | '`') => return Some(word.computed_from(rest)),
                (Some(_), _) => word.push_quoted(c),
                (None, '<' | '>') if after.starts_with('(') => return Some(word.computed_from(rest)),
                (None, '(') if word.text.ends_with('=') => return Some(word.computed_from(rest)),
                (None, '{') if after.contains(',') || after.contains("..") => return Some(word.computed_from(rest)),
                (None, ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')') => return None,
                (None, _) => {
                    if word.is_literal() && (c == '*' || c == '?' || c == '[' && after.contains(']')) {
                        word.shape = Shape::Glob(word.text.len());
                    }
                    word.text.push(c);
                }
            }
            rest = after;
        }
        quote.is_none().then_some(word)
    }

    /// A word that a program such as `xargs` fills in from `at` on.
    pub fn filled_in(source: &str, at: usize) -> Self {
        Self { source: source.to_owned(), text: source.to_owned(), shape: Shape::Computed(at), bare: true }
    }

    pub fn is_literal(&self) -> bool {
        self.shape == Shape::Literal
    }

    pub fn is_computed(&self) -> bool {
        matches!(self.shape, Shape::Computed(_))
    }

    /// How the word is sure to start.
    pub fn known(&self) -> &str {
        match self.shape {
            Shape::Literal => &self.text,
            Shape::Glob(at) | Shape::Computed(at) => &self.text[..at],
        }
    }

    /// How each word that it becomes is sure to end.
    pub fn known_end(&self) -> &str {
        if self.is_computed() { "" } else { self.text.rsplit(['*', '?', ']']).next().unwrap_or_default() }
    }

    pub fn file_name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_assignment(&self) -> bool {
        let name = self.known().split_once('=').map(|(name, _)| name.trim_end_matches('+'));
        name.is_some_and(|name| !name.is_empty() && name.chars().all(is_name_char))
    }

    /// `a[$(command)]` runs its command when a builtin takes it as a variable, even in single quotes.
    pub fn hides_a_subscript(&self) -> bool {
        self.text.match_indices('[').any(|(at, _)| {
            let subscript = self.text[at + 1..].split(['[', ']']).next().unwrap_or_default();
            self.text[..at].ends_with(is_name_char) && (subscript.contains("$(") || subscript.contains('`'))
        })
    }

    fn push_quoted(&mut self, c: char) {
        self.bare &= c.is_alphanumeric() || "-_./:,+@%".contains(c);
        self.text.push(c);
    }

    fn computed_from(mut self, rest: &str) -> Self {
        self.shape = Shape::Computed(self.known().len());
        self.text.push_str(rest);
        self
    }
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

fn after_home(after_dollar: &str) -> Option<&str> {
    let unbraced = || after_dollar.strip_prefix("HOME").filter(|tail| !tail.starts_with(is_name_char));
    after_dollar.strip_prefix("{HOME}").or_else(unbraced)
}
