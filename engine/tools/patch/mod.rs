//! The `apply_patch` tool.

mod parse;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, parse_arguments};
use tidecode_sys::fs;
use tidecode_workspace::file::lookalike::fold;
use tidecode_workspace::file::{self, FileChange, Target, Text, lines};

use crate::propose::{self, ChangePlan};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};
use parse::{FilePatch, Hunk, LineKind};

pub(crate) const PATCH: Definition = Definition {
    name: NAME,
    summary: "Apply a unified diff to one or more files: all or none.",
    advice: "Use `--- a/PATH`, `+++ b/PATH` and `@@` hunks with context; /dev/null creates or deletes.",
    aliases: &[],
    permission: Permission::Edit,
    label: LABEL,
    parameters: Parameters::of::<Arguments>,
    class: Class::Effect,
    prepare,
};

/// The same tool, for models that were trained on the other form.
pub(crate) const BEGIN_PATCH: Definition = Definition {
    summary: "Edit, add, move or delete files with a patch from `*** Begin Patch` to `*** End Patch`: all or none.",
    advice: "Prefer it for every edit. Start each file with `*** Update File: PATH`, `*** Add File: PATH` or \
             `*** Delete File: PATH`, and each hunk with `@@`. Give three lines of context.",
    name: NAME,
    aliases: &[],
    permission: Permission::Edit,
    label: LABEL,
    parameters: Parameters::of::<Arguments>,
    class: Class::Effect,
    prepare,
};

const NAME: &str = "apply_patch";
const LABEL: Label = Label::new(ToolKind::Edit, "Apply a patch", ["Patch", "Patched"], "");

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct Arguments {
    #[schemars(extend("aliases" = ["input", "patch_text"]))]
    patch: String,
}

/// A file's patch, with the real files that it comes from and goes to.
type LocatedPatch<'a> = (FilePatch<'a>, Option<Target>, Option<Target>);

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { patch } = parse_arguments(arguments)?;
    let mut files = Vec::new();
    let mut targets = Vec::new();
    for file in parse::parse(&patch)? {
        let from = file.from.map(|name| environment.locate(&parse::unescape(name), context)).transpose()?;
        let to = match file.to.map(parse::unescape) {
            None => None,
            // A move may be meant to give the file the name that only looked like its own.
            Some(name) if from.is_some() && file.from != file.to => Some(environment.locate_exactly(&name, context)?),
            Some(name) => Some(environment.locate(&name, context)?),
        };
        if let Some(name) = file.from
            && from != to
            && environment.names_symlink(&parse::unescape(name), context)
        {
            return Err(format!("{name} is a symlink. Use bash to move or remove it."));
        }
        for target in from.iter().chain(&to) {
            if !targets.contains(target) {
                targets.push(target.clone());
            }
        }
        files.push((file, from, to));
    }
    let plan = plan(&files, context).map_err(|reason| format!("{reason} Nothing was changed."));
    Ok(propose::propose(PATCH.name, &targets, plan, context))
}

fn plan(files: &[LocatedPatch], context: &Context) -> Result<ChangePlan, String> {
    let mut plan = ChangePlan::default();
    let mut deleted = Vec::new();
    for (patch, from, to) in files {
        let mut content = Vec::new();
        let mut mode = patch.mode;
        if let Some(from) = from {
            let change = plan.change(from, context)?;
            content = change.after.take().ok_or_else(|| from.error("there is no such file."))?;
            if to.is_none() {
                if change.is_stale(&context.seen) {
                    return Err(from.error("it has changed since you read it. Read it again."));
                }
                deleted.push(from);
            }
            if to.as_ref() != Some(from) {
                plan.moved.extend(to.as_ref().map(|to| to.path.clone()));
                mode = mode.or(std::fs::metadata(&from.path).ok().map(|metadata| fs::mode(&metadata)));
            }
        }
        let named = from.as_ref().or(to.as_ref()).expect("a parsed patch names a file");
        if !patch.hunks.is_empty() {
            let text = Text::new(&content);
            if to.is_some() && file::is_binary(&text.plain) {
                return Err(named.error("it is a binary file."));
            }
            let changed = apply(&text.plain, &patch.hunks, &mut plan.notes).map_err(|cause| named.error(cause))?;
            content = text.change(&changed).map_err(|cause| named.error(cause))?;
        } else if from == to && mode.is_none() {
            return Err(named.error("its patch has no hunk."));
        }
        if let Some(to) = to {
            let change = plan.change(to, context)?;
            if change.after.is_some() {
                return Err(to.error("the patch creates it, but it exists."));
            }
            // To delete a file and add it again is to write it.
            let rewrites = from.is_none() && deleted.contains(&to);
            change.after = Some(if rewrites { change.replacement(content, &context.seen)? } else { content });
            change.mode = mode.or(change.mode);
        }
    }
    plan.changes.retain(|change| change.before != change.after || change.mode.is_some());
    if plan.changes.is_empty() {
        return Err("The patch leaves every file as it is.".into());
    }
    for change in &plan.changes {
        plan.notes.extend(change.mode.map(|mode| format!("{} has mode {:o}", change.target.label, mode & 0o777)));
    }
    Ok(plan)
}

impl ChangePlan {
    /// The change to `target` so far: a patch may name a file more than once.
    fn change(&mut self, target: &Target, context: &Context) -> Result<&mut FileChange, String> {
        let known = self.changes.iter().position(|change| change.target == *target);
        let at = known.unwrap_or(self.changes.len());
        if known.is_none() {
            let before = file::load_current(&target.path, context.editor.as_deref())
                .map_err(|error| target.error(format!("{error}.")))?;
            self.changes.push(FileChange { target: target.clone(), after: before.clone(), before, mode: None });
        }
        Ok(&mut self.changes[at])
    }
}

fn apply(text: &[u8], hunks: &[Hunk], notes: &mut Vec<String>) -> Result<Vec<u8>, String> {
    let old = lines(text);
    let mut result = Vec::with_capacity(text.len());
    let mut push = |line: &[u8], newline: &[u8]| {
        // The old last line may lack its newline, and no longer be last.
        if result.last().is_some_and(|&last| last != b'\n') {
            result.push(b'\n');
        }
        result.extend_from_slice(line);
        result.extend_from_slice(newline);
    };
    let mut next = 0;
    // How far from its stated line the last hunk was found.
    let mut drift = 0;
    for (number, hunk) in (1..).zip(hunks) {
        let start = locate(&old, next, hunk, &mut drift, is_equal).or_else(|_| {
            notes.push(format!("loose match: at hunk {number} the file has other characters that look alike"));
            locate(&old, next, hunk, &mut drift, looks_alike)
        });
        let Place { start, is_first_of_several } = start.map_err(|cause| format!("hunk {number} {cause}."))?;
        if is_first_of_several {
            notes.push(format!("hunk {number} fits in several places, and went to the first, at line {}", start + 1));
        }
        for line in &old[next..start] {
            push(line, b"");
        }
        next = start;
        for line in &hunk.lines {
            match line.kind {
                LineKind::Context => push(old[next], b""),
                LineKind::Added => push(line.text.as_bytes(), if line.newline { b"\n" } else { b"" }),
                LineKind::Removed => {}
            }
            next += usize::from(line.kind != LineKind::Added);
        }
    }
    for line in &old[next..] {
        push(line, b"");
    }
    Ok(result)
}

fn is_equal(found: &[u8], wanted: &str) -> bool {
    found.trim_ascii_end() == wanted.as_bytes().trim_ascii_end()
}

fn looks_alike(found: &[u8], wanted: &str) -> bool {
    str::from_utf8(found).is_ok_and(|found| is_equal(fold(found).as_bytes(), &fold(wanted)))
}

struct Place {
    /// The index of the hunk's first line.
    start: usize,
    is_first_of_several: bool,
}

/// Where in `old`, from line index `first` on, the hunk belongs: where it says, or else the one place that it fits.
/// The `*** Begin Patch` form has no line numbers, and means the first place.
fn locate(
    old: &[&[u8]],
    mut first: usize,
    hunk: &Hunk,
    drift: &mut isize,
    is_same: fn(&[u8], &str) -> bool,
) -> Result<Place, &'static str> {
    let wanted: Vec<&str> =
        hunk.lines.iter().filter(|line| line.kind != LineKind::Added).map(|line| line.text).collect();
    if let Some(anchor) = hunk.anchor {
        let found = old[first..].iter().position(|line| line.trim_ascii().starts_with(anchor.as_bytes()));
        first += found.ok_or("names a line after `@@` that is not in the file")?;
    }
    if wanted.is_empty() {
        let after = hunk.line.map(|line| line.saturating_add_signed(*drift)).or(hunk.anchor.map(|_| first + 1));
        let start = after.filter(|_| !hunk.ends_file).unwrap_or(old.len()).clamp(first, old.len());
        return Ok(Place { start, is_first_of_several: false });
    }
    let fits = |&start: &usize| {
        let found = old.get(start..).and_then(|rest| rest.get(..wanted.len()));
        start >= first
            && found.is_some_and(|found| found.iter().zip(&wanted).all(|(found, wanted)| is_same(found, wanted)))
    };
    let stated = hunk.line.map(|line| line.saturating_sub(1));
    let at_end = old.len().checked_sub(wanted.len()).filter(|_| hunk.ends_file);
    let mut is_first_of_several = false;
    let start = match at_end.or(stated.map(|stated| stated.saturating_add_signed(*drift))).filter(fits) {
        Some(start) => start,
        None => {
            let mut places = (first..old.len()).filter(fits);
            let start = places.next().ok_or("does not match the file. Read it, and keep the hunks in order")?;
            is_first_of_several = hunk.anchor.is_none() && places.next().is_some();
            if is_first_of_several && (!hunk.takes_first_fit || hunk.ends_file) {
                return Err("fits in several places. Add context lines");
            }
            start
        }
    };
    *drift = stated.map_or(*drift, |stated| start.wrapping_sub(stated).cast_signed());
    Ok(Place { start, is_first_of_several })
}
