//! The `glob` tool.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::permission::Permission;
use tidecode_core::tool::{Class, Label, Parameters, ToolKind, add_note, parse_arguments};
use tidecode_exec::CallControl;
use tidecode_sys::sync::lock;
use tidecode_workspace::Skip;
use tidecode_workspace::walk::Visit;

use super::pattern::Pattern;
use super::{FileSearch, SearchOutput};
use crate::toolbox::Definition;
use crate::{Context, Environment, Prepared};

const FILES_MAX: usize = 1000;

pub const GLOB: Definition = Definition {
    name: "glob",
    summary: "Find files, newest first.",
    advice: "*.rs matches at any depth.",
    aliases: &[],
    permission: Permission::Read,
    label: Label::new(ToolKind::Search, "Find", ["List", "Listed"], "pattern"),
    parameters: Parameters::of::<Arguments>,
    class: Class::ReadOnly,
    prepare,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct Arguments {
    pattern: String,
    #[schemars(extend("aliases" = ["dir_path"]))]
    path: Option<String>,
    #[schemars(extend("unlisted" = true, "aliases" = ["head_limit", "max_count"]))]
    limit: Option<usize>,
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { pattern, path, limit } = parse_arguments(arguments)?;
    let most = limit.filter(|&count| count > 0).unwrap_or(FILES_MAX).min(FILES_MAX);
    // Plain directories at the pattern's start join the root: less is walked, and `../` or `/` is judged as a path.
    let (directories, glob) = Pattern::after_directories(&pattern)?;
    let root = Path::new(path.as_deref().unwrap_or_default()).join(directories);
    let mut search = FileSearch::new(&root.to_string_lossy(), Some(glob), environment, context)?;
    search.starts_at_either = directories.is_empty();
    Ok(search.into_call(GLOB.name, pattern, move |search, run| list(search, most, run)))
}

/// The newest files so far, with the oldest on top, and how many there were in all.
#[derive(Default)]
struct Newest {
    files: BinaryHeap<(Reverse<SystemTime>, PathBuf)>,
    total: usize,
}

fn list(search: &FileSearch, most: usize, run: &CallControl) -> SearchOutput {
    let newest = Mutex::<Newest>::default();
    search.visit(run, || {
        |Visit { path, .. }: &Visit| {
            let modified = path.symlink_metadata().and_then(|it| it.modified()).map_err(|_| Skip::Unreadable)?;
            let file = (Reverse(modified), path.clone());
            let mut newest = lock(&newest);
            newest.total += 1;
            if newest.files.len() < most {
                newest.files.push(file);
            } else if let Some(mut oldest) = newest.files.peek_mut().filter(|oldest| file < **oldest) {
                *oldest = file;
            }
            Ok(())
        }
    });
    let Newest { files, total } = newest.into_inner().unwrap_or_else(PoisonError::into_inner);
    let (mut output, shown) = search.fit(files.into_sorted_vec().iter().map(|(_, path)| search.label(path)));
    if total == 0 {
        add_note(&mut output, "no files");
    } else if shown < total {
        add_note(&mut output, format_args!("the newest {shown} of {total} files; narrow the pattern to see the rest"));
    }
    SearchOutput { output, is_empty: total == 0 }
}
