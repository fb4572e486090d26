//! What the conversation shows.

use super::*;
use crate::support::Gate;

const MARKDOWN: &str = "# Title\n\nSome *text* that runs on.\n\n1. one\n\n2. two\n   - inner\n\n| a | b |\n|-|-:|\n| x | 10 |\n\n\
    ```rust\nfn main() {}\n\nfn other() {}\n```\n\n> quoted\n\nThe end";

#[test]
fn markdown_that_streams_looks_as_it_will_when_whole() {
    let gate = Gate::new();
    let letters = Reply::paced(MARKDOWN.len(), std::time::Duration::from_millis(5), |at| MARKDOWN[at..=at].to_owned());
    let sandbox = Sandbox::replies([letters.then(Reply::hold(&gate))]);
    let pty = open(&sandbox);
    let above_the_end = || pty.text().split("The end").next().unwrap().to_owned();
    pty.enter("go").sees("The end");
    let streamed = above_the_end();
    gate.open();
    pty.sees("Ask anything");
    assert_eq!(streamed, above_the_end());
}

#[test]
fn a_failure_stays_open_and_long_output_folds_with_its_true_count() {
    let read = |name: &str, file: &str| Reply::call("read", json!({ name: file }));
    let sandbox = Sandbox::replies([
        bash("seq 12; exit 3"),
        bash("seq 500000"),
        Reply::text("over"),
        bash("seq 5000; exit 4"),
        Reply::text("finished"),
        read("path", "one.txt"),
        read("filePath", "two.txt"),
        Reply::text("neither"),
    ]);
    let pty = open(sandbox.allow_all());
    pty.turn("go", "over").sees("✗ Ran seq 12; exit 3  exit 3 · ").sees("│ 7\n");
    pty.sees("│ 2\n").sees("… 500000 lines in all").sees("│ 500000\n");
    pty.send(ctrl('t')).sees("bash seq 500000").enter("/499990").sees("   499990 ").sees("n next");
    pty.send("\x1b[D").sees("[exit code 3]").send("q").sees("over");
    pty.turn("again", "finished").send(ctrl('t')).enter("/2500").sees("   2500 ").sees(" of 5001");
    pty.send("G").sees("[exit code 4]").send("q").sees("finished");
    pty.turn("read", "neither").sees("Read one.txt").sees("Read two.txt");
}

#[test]
fn tasks_and_subagents_show_as_they_work() {
    let gate = Gate::new();
    let todos = json!({ "todos": [
        { "content": "Look", "status": "completed", "priority": "high" },
        { "content": "Leap", "status": "in_progress", "priority": "high" },
    ] });
    let last = Reply::hold(&gate).then(Reply::text("found it"));
    let sandbox =
        Sandbox::replies([Reply::call("todowrite", todos), task("scout"), bash("echo hi"), last, Reply::text("over")]);
    let pty = open(sandbox.allow_all());
    pty.enter("go")
        .sees("Tasks 1/2")
        .sees("▸ Leap")
        .sees("Delegate scout")
        .sees("│ ✓ Ran echo hi")
        .sees("general · 1 call");
    pty.send(leader('j')).sees("┃ scout").sees("│ hi").send(leader('k')).sees("general · 1 call");
    gate.open();
    pty.sees("✓ Delegated scout").sees("over");
}

#[test]
fn a_cut_answer_is_replaced_and_enter_retries_now() {
    let gate = Gate::new();
    let cut = Reply::text("half an answ").then(Reply::hold(&gate)).then(Reply::cut());
    let sandbox = Sandbox::replies([cut, Reply::text("a whole one")]);
    sandbox.provider_options(json!({ "retryDelayMs": 600_000 }));
    let pty = open(&sandbox);
    pty.enter("go").sees("half an answ");
    gate.open();
    pty.sees("Retry 1 in").sees(&sandbox.model.url()).sees("enter retries now").send(ENTER).sees("a whole one");
    pty.lacks("half an answ");
}

#[test]
fn a_failed_turn_says_why() {
    let sandbox = Sandbox::replies([Reply::error(400, "no such parameter")]);
    open(&sandbox).enter("go").sees("✗ ").sees("no such parameter").sees("Ask anything");
}

#[test]
fn resizing_keeps_the_place() {
    let sandbox = Sandbox::replies([Reply::text(numbered(80))]);
    let pty = open(&sandbox);
    pty.turn("go", "line 80.").resize(SMALL).status("build").sees("line 80.").sees("─╮\n");
    let top = |pty: &Pty| pty.text().lines().next().unwrap().to_owned();
    let before = top(pty.send(PAGE_UP.repeat(3)).sees("line 30."));
    pty.resize((10, 3)).sees("larger").resize(SIZE).status("build");
    assert_eq!(top(&pty), before);
}

#[test]
fn code_has_colours_unless_no_color_is_set() {
    let mut sandbox = Sandbox::script(|_| Reply::text("```rust\nfn main() {}\n```"));
    let colour_of_fn = |pty: &Pty| {
        let row = pty.turn("go", "fn main").text().lines().position(|row| row.starts_with(" │ fn")).unwrap();
        pty.look(|seen| seen.screen().cell(row as u16, 3).unwrap().fgcolor())
    };
    assert_eq!(colour_of_fn(&open(&sandbox)), vt100::Color::Idx(134));
    assert_eq!(colour_of_fn(&open(sandbox.configure(json!({ "theme": "light" })))), vt100::Color::Idx(90));
    let pty = open(sandbox.set_env("NO_COLOR", "1"));
    assert_eq!(colour_of_fn(&pty), vt100::Color::Default);
    assert!(!pty.look(|seen| seen.raw().contains("38;5")));
}

/// WCAG's relative luminance of one of the terminal's colours from 16 on.
fn luminance(colour: u8) -> f64 {
    let step = |step: u8| if step == 0 { 0 } else { 55 + 40 * step };
    let levels = match colour - 16 {
        grey @ 216.. => [8 + 10 * (grey - 216); 3],
        cube => [cube / 36, cube / 6 % 6, cube % 6].map(step),
    };
    let [red, green, blue] = levels.map(|level| ((f64::from(level) / 255.0 + 0.055) / 1.055).powf(2.4));
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[test]
fn the_default_colours_can_be_read_on_white_and_on_dark_grey() {
    let code = Reply::text("```rust\nlet a = \"b\";\n```");
    let edit = Reply::call("edit", json!({ "file_path": "a", "old_string": "one", "new_string": "two" }));
    let sandbox = Sandbox::replies([code.then(edit)]);
    sandbox.write("a", "one\n");
    let raw = open(&sandbox).enter("go").armed().look(|seen| seen.raw());
    let colours = raw.split("38;5;").skip(1).filter_map(|rest| rest.split_once('m')?.0.parse().ok());
    let colours: std::collections::BTreeSet<u8> = colours.collect();
    assert_eq!(colours.len(), 7, "{colours:?}");
    for (colour, background) in colours.into_iter().flat_map(|colour| [(colour, 231), (colour, 234)]) {
        let ratio = (luminance(colour) + 0.05) / (luminance(background) + 0.05);
        assert!(ratio.max(1.0 / ratio) >= 3.5, "{colour} on {background}: {ratio}");
    }
}

#[test]
fn the_status_bar_shows_context_and_cost() {
    let sandbox = Sandbox::replies([Reply::text("ok").usage(50_000, 0)]);
    let model = json!({ "limit": { "context": 200_000, "output": 1000 }, "cost": { "input": 3, "output": 15 } });
    sandbox.configure(json!({ "provider": { "mock": { "models": { "scripted": model } } } }));
    open(&sandbox).turn("go", "ok").status("50k/200k 25% · $0.15");
}
