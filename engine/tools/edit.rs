//! The `edit` tool.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use memchr::memmem;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, agreed, invalid, parse_arguments};
use tidecode_workspace::file::{self, FILE_BYTES_MAX, FileChange, Target, Text, lines, lookalike};

use crate::propose::{self, ChangePlan};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};

pub(crate) const EDIT: Definition = Definition {
    name: "edit",
    summary: "Replace old_string with new_string in a file.",
    advice: "Copy old_string exactly, without line numbers. It must occur once, unless replace_all is set.",
    aliases: &[],
    permission: Permission::Edit,
    label: Label::new(ToolKind::Edit, "Edit", ["Edit", "Edited"], "file_path"),
    parameters: Parameters::of::<Arguments>,
    class: Class::Effect,
    prepare,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description", "instruction"]))]
struct Arguments {
    #[schemars(extend("aliases" = ["path", "absolute_path"]))]
    file_path: String,
    // The fields of one edit that stands alone.
    #[serde(flatten)]
    #[schemars(with = "Edit")]
    single: Map<String, Value>,
    #[serde(default)]
    #[schemars(extend("unlisted" = true))]
    edits: Vec<Edit>,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    #[schemars(extend("aliases" = ["old_text", "old_str"]))]
    old_string: String,
    #[schemars(extend("aliases" = ["new_text", "new_str"]))]
    new_string: String,
    #[schemars(extend("aliases" = ["allow_multiple"]))]
    replace_all: Option<bool>,
    #[schemars(extend("unlisted" = true))]
    expected_replacements: Option<usize>,
}

/// A range of the text, and what takes its place.
type Splice = (Range<usize>, Vec<u8>);

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { file_path, mut edits, single } = parse_arguments(arguments)?;
    if edits.is_empty() {
        edits.push(serde_json::from_value(single.into()).map_err(invalid)?);
    } else if let Some(name) = single.keys().next() {
        return Err(invalid(format_args!("with `edits`, `{name}` belongs in each of its items")));
    }
    for edit in &edits {
        if edit.old_string == edit.new_string {
            return Err("old_string and new_string are the same.".into());
        }
        let several = edit.expected_replacements.filter(|&count| count > 1).map(|_| true);
        agreed(["replace_all", "expected_replacements"], edit.replace_all, several)?;
    }
    let target = environment.locate(&file_path, context)?;
    let plan = plan(&target, &edits, context).map_err(|cause| target.error(cause));
    Ok(propose::propose(EDIT.name, &[target], plan, context))
}

/// Each edit works on the result of the one before it.
fn plan(target: &Target, edits: &[Edit], context: &Context) -> Result<ChangePlan, String> {
    let before = file::load_current(&target.path, context.editor.as_deref()).map_err(|error| error.to_string())?;
    let text = Text::new(before.as_deref().unwrap_or_default());
    if before.is_none() && !edits[0].old_string.is_empty() {
        return Err("there is no such file. To create it, use write.".into());
    }
    if file::is_binary(&text.plain) {
        return Err("it is a binary file.".into());
    }
    let mut notes = Vec::new();
    let mut changed = Cow::from(&text.plain);
    for (number, edit) in (1..).zip(edits) {
        let numbered = |cause| match edits.len() {
            1 => cause,
            _ => format!("edit {number}: {cause} Nothing was changed."),
        };
        changed = edit.apply(&changed, &mut notes).map_err(numbered)?.into();
    }
    let after = Some(text.change(&changed)?);
    let change = FileChange { target: target.clone(), before, after, mode: None };
    Ok(ChangePlan { changes: vec![change], notes, moved: Vec::new() })
}

impl Edit {
    fn apply(&self, text: &[u8], notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
        let [old, new] = [&self.old_string, &self.new_string]
            .map(|string| file::with_lf(string.trim_start_matches('\u{feff}').as_bytes()));
        if old.is_empty() {
            let misuse = "old_string is empty. To replace the whole file, use write.";
            return if text.is_empty() { Ok(new) } else { Err(misuse.into()) };
        }
        if let Some(first) = memmem::find(text, &old) {
            // From the next byte on, because two matches that overlap are just as ambiguous.
            let count = match self.expected_replacements {
                None | Some(1) => 1 + memmem::find_iter(&text[first + 1..], &old).count(),
                Some(_) => memmem::find_iter(text, &old).count(),
            };
            self.check_count(count)?;
            return splice(text, memmem::find_iter(text, &old).map(|at| (at..at + old.len(), new.clone())));
        }
        let loose = loose_matches(text, &old);
        if !loose.is_empty() {
            self.check_count(loose.len())?;
            notes.push("loose match: old_string differed in whitespace, and the file's indentation was kept".into());
            let wrote = lines(&old);
            return splice(text, loose.into_iter().map(|at| (at.clone(), reindent(&new, &wrote, &lines(&text[at])))));
        }
        let [whole, old, new] = [text, &old, &new].map(|bytes| str::from_utf8(bytes).unwrap_or_default());
        let alike = lookalike::find(whole, old);
        self.check_count(alike.len())?;
        notes.push("loose match: the file has other characters that look alike, and keeps them".into());
        splice(text, alike.into_iter().map(|at| (at.clone(), lookalike::merge(&whole[at], old, new).into_bytes())))
    }

    fn check_count(&self, count: usize) -> Result<(), String> {
        match self.expected_replacements {
            _ if count == 0 => Err("old_string was not found. Read the file and copy the text exactly.".into()),
            Some(expected) if expected != count => Err(format!("old_string occurs {count} time(s), not {expected}.")),
            None if count > 1 && self.replace_all != Some(true) => {
                Err(format!("old_string occurs {count} times. Add lines around it, or set replace_all."))
            }
            _ => Ok(()),
        }
    }
}

fn splice(text: &[u8], splices: impl Iterator<Item = Splice>) -> Result<Vec<u8>, String> {
    let mut changed = Vec::with_capacity(text.len());
    let mut from = 0;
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

/// The runs of whole lines that equal `old` but for whitespace.
fn loose_matches(text: &[u8], old: &[u8]) -> Vec<Range<usize>> {
    fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
        line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
    }
    if old.trim_ascii().is_empty() {
        return Vec::new();
    }
    let text_lines = lines(text);
    let wanted = lines(old);
    let mut matches = Vec::new();
    let mut start = 0;
    for found in text_lines.windows(wanted.len()) {
        if found.iter().zip(&wanted).all(|(found, wanted)| words(found).eq(words(wanted))) {
            let mut end = start + found.iter().map(|line| line.len()).sum::<usize>();
            end -= usize::from(!old.ends_with(b"\n") && text[..end].ends_with(b"\n"));
            matches.push(start..end);
        }
        start += found[0].len();
    }
    matches
}

/// `new`, moved from the indentation of the lines that the model `wrote` to that of the lines `found`.
fn reindent(new: &[u8], wrote: &[&[u8]], found: &[&[u8]]) -> Vec<u8> {
    fn indent(line: &[u8]) -> &[u8] {
        &line[..line.len() - line.trim_ascii_start().len()]
    }
    let pairs = wrote.iter().zip(found).filter(|(line, _)| !line.trim_ascii().is_empty());
    let levels: Vec<(&[u8], &[u8])> = pairs.map(|(wrote, found)| (indent(wrote), indent(found))).collect();
    // Scale the model's indentation to the file's by the shallowest and deepest lines, or else a tab is four spaces.
    let (top, our_top) = levels.iter().min_by_key(|(wrote, _)| wrote.len()).copied().unwrap_or_default();
    let (theirs, ours) = levels.iter().max_by_key(|(wrote, _)| wrote.len()).copied().unwrap_or_default();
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
