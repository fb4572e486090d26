//! What the model sees of a long conversation, and what that costs.

mod caches;
mod carried;
mod compaction;
mod keep_alive;
mod masking;
mod prefix;

use serde_json::{Value, json};

use crate::support::{Reply, Request, Sandbox, wants_summary};

const SUMMARY: &str = "Colourless green ideas sleep furiously.";

/// Its model makes the calls in order, one a step, and ends a turn at each `None` and when they are used up.
/// It counts four bytes a token, and has Claude's prices. Files `f0.txt` to `f{files}.txt` have 6 KB each.
fn worker(files: usize, calls: Vec<Option<(&'static str, Value)>>) -> Sandbox {
    let mut calls = calls.into_iter();
    let sandbox = Sandbox::script(move |request| {
        let reply = match wants_summary(request) {
            true => Reply::text(SUMMARY),
            false => calls.next().flatten().map_or(Reply::text("Done."), |(tool, input)| Reply::call(tool, input)),
        };
        reply.usage(request.body.len() as u64 / 4, 20)
    });
    sandbox.allow_all();
    set_model(&sandbox, json!({"cost": {"input": 5, "output": 25, "cache_read": 0.5, "cache_write": 6.25}}));
    for number in 0..files {
        let filler = "the quick brown fox jumps over the lazy dog again and again\n".repeat(100);
        sandbox.write(format!("f{number}.txt"), format!("{}\n{filler}", text_of(number)));
    }
    sandbox
}

fn set_model(sandbox: &Sandbox, model: Value) {
    sandbox.configure(json!({"provider": {"mock": {"models": {"scripted": model}}}}));
}

/// What only this file says.
fn text_of(number: usize) -> String {
    format!("CONTENT-{number}-")
}

fn read(number: usize) -> Option<(&'static str, Value)> {
    Some(("read", json!({"file_path": format!("f{number}.txt")})))
}

fn reads(numbers: std::ops::Range<usize>) -> Vec<Option<(&'static str, Value)>> {
    numbers.map(read).collect()
}

#[track_caller]
fn work(sandbox: &Sandbox, arguments: &[&str]) {
    sandbox.run(&[&["run", "--max-iterations", "1000"], arguments].concat()).success();
}

fn has_file(request: &Request, number: usize) -> bool {
    request.contains(&text_of(number))
}

fn latest(sandbox: &Sandbox) -> std::sync::Arc<Request> {
    sandbox.model.requests().pop().unwrap()
}

/// Whether `later` starts with all of `earlier`, message for message, and has the same tools.
fn continues(earlier: &Request, later: &Request) -> bool {
    later.messages().starts_with(&earlier.messages()) && later.declarations().eq(earlier.declarations())
}

/// How many requests do not start with the one before.
fn cache_misses(sandbox: &Sandbox) -> usize {
    sandbox.model.requests().windows(2).filter(|pair| !continues(&pair[0], &pair[1])).count()
}
