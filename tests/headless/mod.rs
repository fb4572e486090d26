//! `run` and `-p`, through the binary and its pipes.

mod driver;
mod ending;
mod input;
mod output_schema;
mod print;
mod refusals;
mod run;
mod run_asks;
mod sessions;
mod streaming;
mod terminal;
mod trust;

use serde_json::{Value, json};

use crate::support::{Process, Reply, bash};

const PLAN: &str = "1. Read the importer. 2. Write the new one beside it. 3. Switch over and delete the old one.";

fn write(path: &str) -> Reply {
    Reply::call("write", json!({"file_path": path, "content": "new\n"}))
}

fn propose_plan() -> Reply {
    Reply::call("plan_exit", json!({"title": "Rewrite the importer", "plan": PLAN}))
}

fn questions() -> Value {
    json!([{"id":"target","question":"Which environment?","header":"","question_type":"single","allow_free_form":true,"options":[{"id":"staging","label":"Staging"}]}])
}

fn ask_questions() -> Reply {
    Reply::call("question", json!({ "questions": questions() }))
}

/// The type of a line of `run`, of a line for a driver, or of a journal frame.
fn kind(line: &Value) -> &str {
    line["type"].as_str().or(line["event"]["type"].as_str()).unwrap()
}

fn all<'a>(lines: &'a [Value], wanted: &str) -> Vec<&'a Value> {
    lines.iter().filter(|line| kind(line) == wanted).collect()
}

#[track_caller]
fn next(process: &mut Process, wanted: &str) -> Value {
    process.json_until(|line| kind(line) == wanted).pop().unwrap()
}

/// The id that `run` or `-p` names on stderr.
#[track_caller]
fn session_in(stderr: &str) -> &str {
    stderr.split_whitespace().find(|word| word.starts_with("ses_")).expect("stderr names the session")
}
