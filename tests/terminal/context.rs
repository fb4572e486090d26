//! `/context`, and the meter in the status bar.

use super::*;
use crate::usage::{cached, priced};

#[test]
fn the_context_page_shows_what_fills_the_window_and_each_miss() {
    let read = Reply::call("read", json!({ "file_path": "notes.txt" })).usage(10_000, 0);
    let sandbox = priced(Sandbox::replies([read, cached(12_000, 10_000), cached(12_000, 2_000)]));
    sandbox.write("notes.txt", numbered(200));
    sandbox.write("AGENTS.md", "Be kind.\n".repeat(100));
    let pty = open(&sandbox);
    pty.turn("one", "ok").enter("two").status("$23.20").sees("Ask anything");

    pty.enter("/context").sees("What fills the window");

    for text in ["System prompt", "Instructions", "Tools", "Your messages", "Tool results", "read notes.txt", "Free"] {
        pty.sees(text);
    }
    pty.sees("Cache misses: 1, which cost $9.0000").sees("10k tokens: nothing changed, so the provider dropped");
}

#[test]
fn after_a_compaction_the_meter_still_counts_the_system_prompt_and_the_tools() {
    let sandbox = Sandbox::script(|_| Reply::text("ok").usage(90_000, 0));
    sandbox.write("AGENTS.md", "Be kind.\n".repeat(4_500));
    let pty = open(&sandbox);
    pty.turn("one", "ok").status("90k/1.0M");

    pty.enter("/compact").status("k/1.0M 1%");
}
