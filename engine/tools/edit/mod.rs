//! The `edit` tool.

mod loose;
mod replacement;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, invalid, parse_arguments};
use tidecode_workspace::file::{self, FileChange, Target, Text};

use crate::propose::{self, ChangePlan, PlanError};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};
use replacement::{Matches, Mismatch, Replacement, Splice, splice};

/// Each costs a pass over the file, and a run of the hooks.
const EDITS_MAX: usize = 500;

pub(crate) const EDIT: Definition = Definition {
    name: "edit",
    summary: "Replace text in a file: in order, all or none.",
    advice: "Copy old_string exactly, without line numbers. It must be unique.",
    aliases: &["multiedit", "multi_edit"],
    permission: Permission::Edit,
    label: Label::new(ToolKind::Edit, "Edit", ["Edit", "Edited"], "file_path"),
    parameters,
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
    #[schemars(with = "Replacement")]
    single: Map<String, Value>,
    #[schemars(required)]
    edits: Option<Vec<Replacement>>,
}

/// The model is told only of the list, so that it has one form to choose from.
fn parameters() -> Parameters {
    Parameters::of::<Arguments>().unlisting("old_string").unlisting("new_string").unlisting("replace_all")
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { file_path, edits, single } = parse_arguments(arguments)?;
    let mut edits = edits.unwrap_or_default();
    match (edits.is_empty(), single.keys().next()) {
        (true, None) => return Err(invalid("`edits` needs an item with `old_string` and `new_string`")),
        (true, Some(_)) => edits.push(serde_json::from_value(single.into()).map_err(invalid)?),
        (false, Some(name)) => {
            return Err(invalid(format_args!("with `edits`, `{name}` belongs in each of its items")));
        }
        (false, None) => {}
    }
    if edits.len() > EDITS_MAX {
        return Err(invalid(format_args!("`edits` has at most {EDITS_MAX} items")));
    }
    for (index, edit) in edits.iter().enumerate() {
        edit.check().map_err(|cause| numbered(&edits, index, cause))?;
    }
    let target = environment.locate(&file_path, context)?;
    let mut plan = plan(&target, &edits, context);
    if edits.len() > 1 {
        plan = plan.map_err(PlanError::with_nothing_changed);
    }
    Ok(propose::propose(EDIT.name, &[target], plan, environment, context))
}

fn numbered(edits: &[Replacement], index: usize, cause: String) -> String {
    if edits.len() == 1 { cause } else { format!("edit {}: {cause}", index + 1) }
}

fn plan(target: &Target, edits: &[Replacement], context: &Context) -> Result<ChangePlan, PlanError> {
    let before = file::load_current(&target.path, context.editor.as_deref()).map_err(|error| target.error(error))?;
    let text = Text::new(before.as_deref().unwrap_or_default());
    if before.is_none() && !edits[0].creates_file() {
        return Err(PlanError::missing(target));
    }
    if file::is_binary(&text.plain) {
        return Err(target.error("it is a binary file.").into());
    }
    let Edited { content, notes } = apply(&text.plain, edits).map_err(|cause| target.error(cause))?;
    let after = Some(text.change(&content).map_err(|cause| target.error(cause))?);
    let change = FileChange { target: target.clone(), before, after, mode: None };
    Ok(ChangePlan { changes: vec![change], notes: notes.into_iter().collect(), moved: Vec::new() })
}

struct Edited {
    content: Vec<u8>,
    notes: BTreeSet<String>,
}

/// Each edit works on the result of the one before it, as in Claude Code.
fn apply(original: &[u8], edits: &[Replacement]) -> Result<Edited, String> {
    let mut content = Cow::from(original);
    let mut notes = BTreeSet::new();
    for (index, edit) in edits.iter().enumerate() {
        let changed = match edit.find(&content) {
            Ok(Matches { splices, note }) => {
                notes.extend(note.map(str::to_owned));
                let mut count = 0_usize;
                let changed = splice(&content, splices.inspect(|_| count += 1));
                // Such as a swap of two names, which leaves only one of them.
                if index > 0 && count > 1 && (1..count).contains(&edit.count(original)) {
                    notes.insert(format!("edit {} also replaced text that an earlier edit wrote", index + 1));
                }
                changed
            }
            Err(mismatch) if index == 0 => Err(edit.explain(mismatch, original)),
            Err(mismatch) => match apply_at_once(original, edits) {
                Some(edited) => return Ok(edited),
                None => Err(explain_later_edit(edit, mismatch, original, &content)),
            },
        };
        content = changed.map_err(|cause| numbered(edits, index, cause))?.into();
    }
    Ok(Edited { content: content.into_owned(), notes })
}

/// Each edit goes to its one place in the original, as in pi, if no two overlap. So new text cannot make a later edit
/// ambiguous.
fn apply_at_once(original: &[u8], edits: &[Replacement]) -> Option<Edited> {
    let mut all: Vec<Splice> = Vec::new();
    let mut notes = BTreeSet::new();
    for edit in edits {
        let Matches { mut splices, note } = edit.find(original).ok()?;
        all.push(splices.next().filter(|_| splices.next().is_none())?);
        notes.extend(note.map(str::to_owned));
    }
    all.sort_by_key(|(range, _)| range.start);
    if all.windows(2).any(|pair| pair[0].0.end > pair[1].0.start) {
        return None;
    }
    Some(Edited { content: splice(original, all.into_iter()).ok()?, notes })
}

/// The file stays as it is, so lines are named as they are there wherever that can be done.
fn explain_later_edit(edit: &Replacement, mismatch: Mismatch, original: &[u8], edited: &[u8]) -> String {
    match (mismatch, edit.find(original)) {
        (Mismatch::NotFound, Ok(_) | Err(Mismatch::Count(..))) => {
            "old_string overlaps text that an earlier edit replaces. Merge the two.".into()
        }
        (Mismatch::NotFound, Err(in_file))
        | (Mismatch::Nesting, Err(in_file @ Mismatch::Nesting))
        | (Mismatch::Count(..), Err(in_file @ Mismatch::Count(..))) => edit.explain(in_file, original),
        (mismatch, _) => format!("after the edits before it, {}", edit.explain(mismatch, edited)),
    }
}
