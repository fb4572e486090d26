//! The `edit` tool.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use serde::Deserialize;
use serde_json::Value;

use super::arguments::quotable;
use super::file::{self, FILE_BYTES_MAX, FileChange, Plan, Target, Text, lines};
use super::toolbox::Definition;
use super::{Class, Context, Environment, Prepared, parse_arguments};

pub(super) const EDIT: Definition = Definition {
    name: "edit",
    summary: "Replace old_string with new_string in a file.",
    advice: "Copy old_string exactly, without line numbers. It must occur once, unless replace_all is set.",
    parameters: &[
        ("file_path", "string"),
        ("old_string", "string"),
        ("new_string", "string"),
        ("replace_all?", "boolean"),
    ],
    class: Class::Effect,
    prepare,
};

#[derive(Deserialize)]
struct Arguments {
    #[serde(alias = "path", alias = "filePath")]
    file_path: String,
    #[serde(alias = "oldString")]
    old_string: String,
    #[serde(alias = "newString")]
    new_string: String,
    #[serde(default, alias = "replaceAll", deserialize_with = "quotable")]
    replace_all: Option<bool>,
}

/// A range of the text, and what takes its place.
type Splice = (Range<usize>, Vec<u8>);

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let arguments: Arguments = parse_arguments(arguments)?;
    if arguments.old_string == arguments.new_string {
        return Err("old_string and new_string are the same.".into());
    }
    let target = Target::locate(&arguments.file_path, environment, context)?;
    let plan = plan(&target, &arguments, context).map_err(|cause| target.error(cause));
    Ok(file::propose(EDIT.name, &[target], plan, context))
}

fn plan(target: &Target, arguments: &Arguments, context: &Context) -> Result<Plan, String> {
    let before = file::load_current(&target.path, context.editor.as_deref()).map_err(|error| error.to_string())?;
    let text = Text::new(before.as_deref().unwrap_or_default());
    let [old, new] = [&arguments.old_string, &arguments.new_string]
        .map(|string| file::with_lf(string.trim_start_matches('\u{feff}').as_bytes()));
    let mut notes = Vec::new();
    let changed = match (old.is_empty(), &before) {
        (true, _) if text.plain.is_empty() => new,
        (true, _) => return Err("old_string is empty. To replace the whole file, use write.".into()),
        (false, None) => return Err("there is no such file. To create it, use write.".into()),
        (false, Some(_)) if file::is_binary(&text.plain) => return Err("it is a binary file.".into()),
        (false, Some(_)) => replace(&text.plain, &old, &new, arguments.replace_all == Some(true), &mut notes)?,
    };
    let after = Some(text.restore(&changed));
    Ok(Plan { changes: vec![FileChange { target: target.clone(), before, after, mode: None }], notes })
}

fn replace(text: &[u8], old: &[u8], new: &[u8], all: bool, notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
    let ambiguous = |count| format!("old_string occurs {count} times. Add lines around it, or set replace_all.");
    let Some(first) = memmem::find(text, old) else {
        let splices = loose_matches(text, old, new);
        notes.push("loose match: old_string differed in whitespace, and the file's indentation was kept".into());
        return match splices.len() {
            0 => Err("old_string was not found. Read the file and copy the text exactly.".into()),
            count @ 2.. if !all => Err(ambiguous(count)),
            _ => splice(text, splices.into_iter()),
        };
    };
    // From the next byte on, because two matches that overlap are just as ambiguous.
    match memmem::find_iter(&text[first + 1..], old).count() {
        more @ 1.. if !all => Err(ambiguous(more + 1)),
        _ => splice(text, memmem::find_iter(text, old).map(|at| (at..at + old.len(), new.to_vec()))),
    }
}

fn splice(text: &[u8], splices: impl Iterator<Item = Splice>) -> Result<Vec<u8>, String> {
    let (mut changed, mut from) = (Vec::with_capacity(text.len()), 0);
    for (range, replacement) in splices {
        if range.start >= from {
            changed.extend_from_slice(&text[from..range.start]);
            changed.extend(replacement);
            from = range.end;
        }
        if changed.len() as u64 > FILE_BYTES_MAX {
            return Err(format!("the result would pass the limit of {FILE_BYTES_MAX} bytes."));
        }
    }
    changed.extend_from_slice(&text[from..]);
    Ok(changed)
}

/// The runs of whole lines that equal `old` but for whitespace, each with `new` indented to suit it.
fn loose_matches(text: &[u8], old: &[u8], new: &[u8]) -> Vec<Splice> {
    fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
        line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
    }
    if old.trim_ascii().is_empty() {
        return Vec::new();
    }
    let (text_lines, wanted) = (lines(text), lines(old));
    let (mut splices, mut start) = (Vec::new(), 0);
    for found in text_lines.windows(wanted.len()) {
        if found.iter().zip(&wanted).all(|(found, wanted)| words(found).eq(words(wanted))) {
            let mut end = start + found.iter().map(|line| line.len()).sum::<usize>();
            end -= usize::from(!old.ends_with(b"\n") && text[..end].ends_with(b"\n"));
            splices.push((start..end, reindent(new, &wanted, found)));
        }
        start += found[0].len();
    }
    splices
}

/// `new`, moved from the indentation of the lines that the model `wrote` to that of the lines `found`.
fn reindent(new: &[u8], wrote: &[&[u8]], found: &[&[u8]]) -> Vec<u8> {
    fn indent(line: &[u8]) -> &[u8] {
        &line[..line.len() - line.trim_ascii_start().len()]
    }
    let pairs = wrote.iter().zip(found).filter(|(line, _)| !line.trim_ascii().is_empty());
    let levels: Vec<(&[u8], &[u8])> = pairs.map(|(wrote, found)| (indent(wrote), indent(found))).collect();
    // A step of the model's indentation in the file's: by the range that both span, or else a tab for four spaces.
    let [shallow, deep] =
        [levels.iter().min_by_key(|(wrote, _)| wrote.len()), levels.iter().max_by_key(|(wrote, _)| wrote.len())];
    let ((top, our_top), (theirs, ours)) = (shallow.copied().unwrap_or_default(), deep.copied().unwrap_or_default());
    let scale = |width: usize| match (theirs.len() - top.len(), ours.len().saturating_sub(our_top.len())) {
        (from @ 1.., to @ 1..) => (width * to).div_ceil(from),
        _ if ours.contains(&b'\t') && !new.contains(&b'\t') => width.div_ceil(4),
        _ if ours.contains(&b' ') && theirs.contains(&b'\t') => width * 4,
        _ => width,
    };
    let mut result = Vec::with_capacity(new.len());
    for line in lines(new) {
        let (own, rest) = line.split_at(indent(line).len());
        // A line that was there before keeps its bytes.
        let kept = wrote.iter().position(|wrote| wrote.trim_ascii_end() == line.trim_ascii_end());
        let nearest = levels.iter().min_by_key(|(wrote, _)| wrote.len().abs_diff(own.len()));
        match (kept, nearest) {
            (Some(at), _) => {
                result.extend_from_slice(found[at].strip_suffix(b"\n").unwrap_or(found[at]));
                result.extend(line.last().filter(|&&last| last == b'\n'));
            }
            (None, Some((wrote, found))) if !rest.is_empty() => {
                let step = scale(own.len().abs_diff(wrote.len()));
                let width = if own.len() < wrote.len() { found.len().saturating_sub(step) } else { found.len() + step };
                let filler = ours.last().or(own.last()).unwrap_or(&b' ');
                result.extend(found.iter().chain(std::iter::repeat(filler)).take(width).chain(rest));
            }
            _ => result.extend_from_slice(line),
        }
    }
    result
}
