//! The `apply_patch` tool.

mod hunks;
mod parse;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, parse_arguments};
use tidecode_sys::fs;
use tidecode_workspace::file::{self, FileChange, Target, Text};

use crate::propose::{self, ChangePlan, PlanError};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};
use parse::FilePatch;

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
    advice: "Start each file with `*** Update File: PATH`, `*** Add File: PATH` or `*** Delete File: PATH`, each hunk \
             with `@@`, and each line with a space, - or +. Give three lines of context, without line numbers.",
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
            return Err(format!("{name} is a symlink. Only a shell command can move or remove it."));
        }
        for target in from.iter().chain(&to) {
            if !targets.contains(target) {
                targets.push(target.clone());
            }
        }
        files.push((file, from, to));
    }
    let plan = plan(&files, context).map_err(PlanError::with_nothing_changed);
    Ok(propose::propose(PATCH.name, &targets, plan, environment, context))
}

fn plan(files: &[LocatedPatch], context: &Context) -> Result<ChangePlan, PlanError> {
    let mut plan = ChangePlan::default();
    let mut deleted = Vec::new();
    for (patch, from, to) in files {
        let mut content = Vec::new();
        let mut mode = patch.mode;
        if let Some(from) = from {
            let change = plan.change(from, context)?;
            content = change.after.take().ok_or_else(|| PlanError::missing(from))?;
            if to.is_none() {
                if change.is_stale(&context.seen) {
                    return Err(from.error("it has changed since you read it. Read it again.").into());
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
                return Err(named.error("it is a binary file.").into());
            }
            let changed =
                hunks::apply(&text.plain, &patch.hunks, &mut plan.notes).map_err(|cause| named.error(cause))?;
            content = text.change(&changed).map_err(|cause| named.error(cause))?;
        } else if from == to && mode.is_none() {
            return Err(named.error("its patch has no hunk.").into());
        }
        if let Some(to) = to {
            let change = plan.change(to, context)?;
            if change.after.is_some() {
                return Err(to.error("the patch creates it, but it exists.").into());
            }
            // To delete a file and add it again is to write it.
            let rewrites = from.is_none() && deleted.contains(&to);
            change.after = Some(if rewrites { change.replacement(content, &context.seen)? } else { content });
            change.mode = mode.or(change.mode);
        }
    }
    plan.changes.retain(|change| change.before != change.after || change.mode.is_some());
    if plan.changes.is_empty() {
        return Err("The patch leaves every file as it is.".to_owned().into());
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
