//! What arrives on stdin: a terminal's bytes, and a driver's lines.

use serde_json::{Value, json};
use tidecode_tui::input::{Code, InputDecoder, Key, NONE, TerminalInput};

use super::{Mutator, fuzz, keep};
use crate::support::{Reply, Sandbox};

const TYPED: &str =
    "aé\r\x1b[A\x1b[13;2u\x1b[27;5;13~\x1b[<64;1;1M\x1b[200~a\r\nb\x1b[201~\x1b]11;rgb\x07\x1bOQ\x1bx\x7f";
const SEQUENCES: &[&str] =
    &["\x1b", "\x1b[", "\x1bO", "\x1b]", "\x1b\\", "\x1b[200~", "\x1b[201~", ";", ":", "u", "55296"];

#[test]
fn a_terminals_bytes_mean_the_same_however_they_are_split_and_never_jam_the_keyboard() {
    fuzz(1_000, || {
        |random: &mut Mutator| {
            let bytes = random.bytes(TYPED.as_bytes(), SEQUENCES);
            let [whole, split] = [vec![&bytes[..]], random.reads(&bytes)].map(|reads| {
                let mut decoder = InputDecoder::default();
                let mut inputs: Vec<_> = reads.into_iter().flat_map(|read| decoder.feed(read)).collect();
                inputs.extend(decoder.patience().map(|_| decoder.flush()).into_iter().flatten());
                assert_eq!(decoder.feed(b"z").pop(), Some(TerminalInput::Key(Key(NONE, Code::Char('z')))));
                inputs
            });
            assert_eq!(whole, split);
        }
    });
}

#[test]
fn a_drivers_line_that_is_no_decision_gets_one_error_and_decides_nothing() {
    let words = ["approval", "plan", "questions", "approve", "reject", "accept", "grant", "call_id", "{", "[", ","];
    let samples = [
        json!({"type": "approval", "call_id": "another", "decision": "approve", "grant": {"command_prefix": {"tokens": 1}}}),
        json!({"type": "approval", "decision": "yes", "reason": "é"}),
        json!({"type": "plan", "decision": "accept", "permission_mode": "allow"}),
        json!({"type": "questions", "answers": [{"question_id": "a", "selected_option_ids": ["b"]}]}),
    ];
    fuzz(500, || {
        let sandbox = Sandbox::replies([Reply::call("bash", json!({ "command": "touch ran" }))]);
        let mut run = sandbox.spawn(&["-p", "go", "--output-format", "json"]);
        run.json_until(|line| line["type"] == "approval_request");
        move |random: &mut Mutator| {
            let mut sample = random.pick(&samples).clone();
            random.json(&mut sample, &words);
            let line = sample.to_string();
            let mut line = if random.bool() { line.into_bytes() } else { random.bytes(line.as_bytes(), &words) };
            line.retain(|byte| *byte != b'\n');
            let text = String::from_utf8_lossy(&line);
            let read: Value = serde_json::from_str(text.trim_start_matches('\u{feff}').trim()).unwrap_or_default();
            let verdict = read["decision"].to_string();
            let may_decide = read["call_id"].is_null() && ["approve", "reject"].iter().any(|it| verdict.contains(it));
            if !may_decide && !text.replace('\u{feff}', "").trim().is_empty() {
                keep(&line);
                run.write([&line[..], b"\n"].concat());
                assert_eq!(run.json_line()["type"], "error");
                assert!(!sandbox.path("ran").exists());
            }
        }
    });
}
