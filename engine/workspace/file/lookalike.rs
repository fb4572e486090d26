//! Characters that look alike, such as kinds of space, quote and dash. Models type the plain one.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::path::{Path, PathBuf};

use similar::{Algorithm, DiffTag, capture_diff_slices};
use unicode_normalization::char::{decompose_canonical, is_combining_mark};

fn is_invisible(c: char) -> bool {
    matches!(c, '\u{ad}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{2060}' | '\u{feff}')
}

fn fold_char(c: char, mut emit: impl FnMut(char)) {
    match c {
        _ if c.is_ascii() => emit(c),
        _ if is_invisible(c) => {}
        _ if c.is_whitespace() => emit(' '),
        '\u{2018}'..='\u{201b}' | '\u{2bc}' => emit('\''),
        '\u{201c}'..='\u{201f}' => emit('"'),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => emit('-'),
        _ => decompose_canonical(c, emit),
    }
}

/// The same for all texts that look alike.
pub fn fold(text: &str) -> String {
    let mut folded = String::with_capacity(text.len());
    for c in text.chars() {
        fold_char(c, |c| folded.push(c));
    }
    folded
}

/// `path`, with each name that does not exist replaced by the one beside it that looks the same.
pub fn near_path(path: &Path) -> Result<PathBuf, &'static str> {
    if path.symlink_metadata().is_ok() {
        return Ok(path.to_owned());
    }
    let mut near = PathBuf::new();
    for name in path {
        let twins = if near.join(name).symlink_metadata().is_ok() { Vec::new() } else { twins(&near, name) };
        match &twins[..] {
            [] => near.push(name),
            [twin] => near.push(twin),
            _ => return Err("no file has this name, and several look like it. List its directory, and copy one."),
        }
    }
    Ok(near)
}

fn twins(directory: &Path, name: &OsStr) -> Vec<OsString> {
    let wanted = fold(&name.to_string_lossy());
    let names = std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| fold(&name.to_string_lossy()) == wanted).collect()
}

/// Each character, with the accents and invisible characters that follow it.
fn clusters(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?.len_utf8();
        let length = text[first..].find(|c| !is_combining_mark(c) && !is_invisible(c));
        let cluster = &text[..length.map_or(text.len(), |length| first + length)];
        text = &text[cluster.len()..];
        Some(cluster)
    })
}

/// The parts of `text` that look like `old`.
pub fn find(text: &str, old: &str) -> Vec<Range<usize>> {
    let wanted = fold(old);
    if wanted.is_empty() {
        return Vec::new();
    }
    let mut rest = clusters(text);
    let mut in_text = 0;
    let mut in_folded = 0;
    // Offsets are asked for in order. One inside a cluster has no place in the text.
    let mut unfold = |offset: usize| {
        while in_folded < offset {
            let cluster = rest.next()?;
            in_text += cluster.len();
            for c in cluster.chars() {
                fold_char(c, |c| in_folded += c.len_utf8());
            }
        }
        (in_folded == offset).then_some(in_text)
    };
    let folded = fold(text);
    folded.match_indices(&wanted).filter_map(|(at, _)| Some(unfold(at)?..unfold(at + wanted.len())?)).collect()
}

/// `new`, with the file's own characters wherever it repeats `old`.
pub fn merge(found: &str, old: &str, new: &str) -> String {
    let [found, old, new] = [found, old, new].map(|text| clusters(text).collect::<Vec<_>>());
    if found.len() != old.len() {
        return new.concat();
    }
    let pieces = capture_diff_slices(Algorithm::Myers, &old, &new).into_iter().map(|op| match op.tag() {
        DiffTag::Equal => found[op.old_range()].concat(),
        _ => new[op.new_range()].concat(),
    });
    pieces.collect()
}
