//! The patterns of rules.

use std::path::{Path, PathBuf};

/// The characters that a backslash makes literal.
const SPECIAL: &[u8] = br"*?\~$";

/// `*` is any run, `?` one character, and a final ` *` may match nothing. `~` and `$HOME` stand for `home`.
#[inline]
pub fn matches(pattern: &str, text: &str, home: &str) -> bool {
    reaches(pattern, text, home, false)
}

/// With `below`, it is enough that the pattern matches a directory above `text`.
#[inline]
pub fn reaches(pattern: &str, text: &str, home: &str, below: bool) -> bool {
    // Nearly all of a long list of rules fail here.
    let first = pattern.as_bytes().first();
    if first.is_some_and(u8::is_ascii_alphanumeric) && first != text.as_bytes().first() {
        return false;
    }
    search(pattern.as_bytes(), text, home.as_bytes(), below)
}

fn search(pattern: &[u8], text: &str, home: &[u8], below: bool) -> bool {
    let mut in_pattern = 0;
    let mut in_text = 0;
    let mut last_star = None;
    loop {
        let wanted = &pattern[in_pattern..];
        let rest = &text.as_bytes()[in_text..];
        let literal = |width, bytes: &[u8]| rest.starts_with(bytes).then_some((width, bytes.len()));
        let step = match wanted {
            [] | b" *" if rest.is_empty() => return true,
            [] | b"/" if below && rest.starts_with(b"/") => return true,
            [] => None,
            b"*" => return true,
            [b'*', ..] => {
                last_star = Some((in_pattern + 1, in_text));
                Some((1, 0))
            }
            [b'?', ..] => char_width(text, in_text).map(|width| (1, width)),
            [b'\\', escaped, ..] if SPECIAL.contains(escaped) => literal(2, &[*escaped]),
            b"~" | [b'~', b'/' | b' ', ..] if in_pattern == 0 || pattern[in_pattern - 1] == b' ' => literal(1, home),
            [b'$', b'H', b'O', b'M', b'E', ..] => literal(5, home),
            [byte, ..] => (rest.first() == Some(byte)).then_some((1, 1)),
        };
        if let Some((pattern_width, text_width)) = step {
            in_pattern += pattern_width;
            in_text += text_width;
            continue;
        }
        let Some((after_star, from)) = last_star else { return false };
        let Some(width) = char_width(text, from) else { return false };
        in_pattern = after_star;
        in_text = from + width;
        last_star = Some((in_pattern, in_text));
    }
}

fn char_width(text: &str, at: usize) -> Option<usize> {
    text.get(at..)?.chars().next().map(char::len_utf8)
}

/// The pattern that matches this text and nothing else.
pub fn escape(text: &str) -> String {
    let mut pattern = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii() && SPECIAL.contains(&(c as u8)) {
            pattern.push('\\');
        }
        pattern.push(c);
    }
    pattern
}

/// The path before a pattern's first wildcard, and the rest of the pattern.
pub fn fixed_start<'a>(pattern: &'a str, root: &Path, home: &Path) -> Option<(PathBuf, &'a str)> {
    let end = match pattern.find(['*', '?', '\\']) {
        Some(wildcard) => pattern[..wildcard].rfind('/')?,
        None => pattern.len(),
    };
    let (literal, rest) = pattern.split_at(end);
    let in_home = ["~", "$HOME"].iter().find_map(|name| Path::new(literal).strip_prefix(name).ok());
    Some((in_home.map_or_else(|| root.join(literal), |path| home.join(path)), rest))
}
