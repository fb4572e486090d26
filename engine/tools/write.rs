//! The `write` tool.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, SavedOutput, ToolKind, parse_arguments};
use tidecode_workspace::file::{self, FileChange, Target};

use crate::propose::{self, ChangePlan, PlanError};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};

pub(crate) const WRITE: Definition = Definition {
    name: "write",
    summary: "Create or replace a file.",
    advice: "Makes its directories.",
    aliases: &[],
    permission: Permission::Edit,
    label: Label::new(ToolKind::Edit, "Write", ["Write", "Wrote"], "file_path"),
    parameters: Parameters::of::<Arguments>,
    class: Class::Effect,
    prepare,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct Arguments {
    #[schemars(extend("aliases" = ["path", "absolute_path"]))]
    file_path: String,
    #[schemars(extend("aliases" = ["file_text"]))]
    content: String,
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { file_path, content } = parse_arguments(arguments)?;
    if SavedOutput::is_name(file_path.trim()) {
        return Err(format!("{file_path} names a saved output, which cannot be changed. Nothing was written."));
    }
    let target = environment.locate(&file_path, context)?;
    let plan = plan(&target, content, context).map_err(PlanError::from);
    Ok(propose::propose(WRITE.name, &[target], plan, environment, context))
}

fn plan(target: &Target, content: String, context: &Context) -> Result<ChangePlan, String> {
    let before = file::load_current(&target.path, context.editor.as_deref()).map_err(|error| target.error(error))?;
    let mut change = FileChange { target: target.clone(), before, after: None, mode: None };
    let after = change.replacement(content.into_bytes(), &context.seen);
    change.after = Some(after.map_err(|reason| format!("{reason} Nothing was written."))?);
    Ok(ChangePlan { changes: vec![change], ..ChangePlan::default() })
}
