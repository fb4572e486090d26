//! Reading a command's options against the list of those that are known to be harmless.

use crate::shell::Word;

/// The harmless options of one program. A command with any other is not taken to only read.
pub struct Syntax {
    pub flags: &'static str,
    /// Short options that take a value.
    pub valued: &'static str,
    /// Lists of long options. One that ends in `=` needs a value, and one that ends in `?` may have it after a `=`.
    pub long: &'static [&'static str],
}

/// An option, with its dashes, and its value.
pub type Setting<'a> = (String, Option<&'a str>);

#[derive(Default)]
pub struct Arguments<'a> {
    pub options: Vec<Setting<'a>>,
    pub operands: Vec<&'a Word>,
    /// How many operands stand before `--`.
    pub separator: Option<usize>,
    /// The values that follow an operand. BSD's programs take them for files.
    pub late_values: Vec<&'a Word>,
}

impl Arguments<'_> {
    pub fn has(&self, names: &[&str]) -> bool {
        self.options.iter().any(|(name, _)| names.contains(&name.as_str()))
    }

    pub fn values(&self, names: &[&str]) -> Vec<&str> {
        self.options.iter().filter(|(name, _)| names.contains(&name.as_str())).filter_map(|(_, value)| *value).collect()
    }
}

impl Syntax {
    pub fn read<'a>(&self, words: &'a [Word]) -> Option<Arguments<'a>> {
        let mut read = Arguments::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if word.is_computed() {
                return None;
            }
            if read.separator.is_some() || !text.starts_with('-') || text == "-" {
                read.operands.push(word);
                continue;
            }
            // Whatever `--include=*.rs` expands to is still that option.
            let has_fixed_name = word.is_literal() || text.starts_with("--") && word.known().contains('=');
            if !has_fixed_name {
                return None;
            }
            if text == "--" {
                read.separator = Some(read.operands.len());
                continue;
            }
            let needs_value = if text.starts_with("--") {
                self.read_long(text, &mut read)?
            } else {
                self.read_short(text, &mut read)?
            };
            if needs_value {
                let value = words.next().filter(|value| value.is_literal())?;
                read.options.last_mut()?.1 = Some(&value.text);
                read.late_values.extend((!read.operands.is_empty()).then_some(value));
            }
        }
        Some(read)
    }

    /// Says whether the next word is the option's value.
    fn read_long<'a>(&self, text: &'a str, read: &mut Arguments<'a>) -> Option<bool> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let mut known = self.long.iter().flat_map(|list| list.split(' '));
        let entry = known.find(|entry| entry.trim_end_matches(['=', '?']) == &name[2..])?;
        read.options.push((name.to_owned(), value));
        (value.is_none() || entry.ends_with(['=', '?'])).then_some(value.is_none() && entry.ends_with('='))
    }

    fn read_short<'a>(&self, text: &'a str, read: &mut Arguments<'a>) -> Option<bool> {
        // As in `head -20`.
        if self.flags.contains('0') && text[1..].bytes().all(|byte| byte.is_ascii_digit()) {
            read.options.push((text.to_owned(), None));
            return Some(false);
        }
        for (at, letter) in text.char_indices().skip(1) {
            if self.valued.contains(letter) {
                let value = Some(&text[at + 1..]).filter(|value| !value.is_empty());
                read.options.push((format!("-{letter}"), value));
                return Some(value.is_none());
            }
            if !letter.is_ascii_alphabetic() && letter != '1' || !self.flags.contains(letter) {
                return None;
            }
            read.options.push((format!("-{letter}"), None));
        }
        Some(false)
    }
}
