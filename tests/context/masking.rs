//! Old results give way to notes, where that saves money.

use serde_json::json;

use super::*;
use crate::support::assert_contains;

/// 20,000 tokens.
const WINDOW_FILES: usize = 13;

#[test]
fn results_are_masked_in_rare_batches_and_the_newest_always_stay() {
    let sandbox = worker(95, reads(0..95));
    work(&sandbox, &["Read them all"]);
    for request in sandbox.model.requests() {
        let newest = request.index.saturating_sub(WINDOW_FILES)..request.index;
        assert!(newest.clone().all(|number| has_file(&request, number)), "request {}", request.index);
        assert!(request.contains("Read them all") && request.body.len() / 4 < 80_000, "request {}", request.index);
    }
    assert!((2..=4).contains(&cache_misses(&sandbox)), "{} misses", cache_misses(&sandbox));
    assert_eq!(latest(&sandbox).results()[0], "[Old text of f0.txt left out]");
}

#[test]
fn nothing_is_masked_for_money_with_keep_history_or_a_free_model() {
    let free = json!({"provider": {"mock": {"models": {"scripted": {"cost": {"input": 0, "cache_read": 0}}}}}});
    for config in [json!({"compaction": {"keep_history": true}}), free] {
        let sandbox = worker(60, reads(0..60));
        sandbox.configure(config);
        work(&sandbox, &["Go"]);
        assert_eq!(cache_misses(&sandbox), 0);
    }
}

#[test]
fn the_last_ten_steps_stay_however_large_their_results() {
    let calls =
        (0..36).map(|page| Some(("read", json!({"file_path": "big.txt", "offset": page * 400 + 1, "limit": 400}))));
    let sandbox = worker(0, calls.collect());
    sandbox.write("big.txt", (0..14_400).map(|line| format!("LINE-{line}- {}\n", "x".repeat(80))).collect::<String>());
    work(&sandbox, &["Go"]);
    for request in sandbox.model.requests() {
        let mut pages = request.index.saturating_sub(10)..request.index;
        assert!(pages.all(|page| request.contains(&format!("LINE-{}-", page * 400 + 200))), "{}", request.index);
    }
    assert!(!latest(&sandbox).contains("LINE-200-"));
}

#[test]
fn skills_instructions_and_the_text_of_a_file_being_edited_stay() {
    let mut calls = vec![Some(("skill", json!({"name": "tidy"}))), Some(("read", json!({"file_path": "sub/a.txt"})))];
    for number in 0..60 {
        calls.push(read(number));
        if number % 8 == 0 {
            let edit = json!({"file_path": "f0.txt", "old_string": text_of(0), "new_string": text_of(0) + "+"});
            calls.push(Some(("edit", edit)));
        }
    }
    calls.push(None);
    calls.extend(reads(60..160));
    let sandbox = worker(160, calls);
    let body = format!("{} SKILL-MIDDLE {}", "tidy ".repeat(2_000), "up ".repeat(4_000));
    sandbox.write(".claude/skills/tidy/SKILL.md", format!("---\nname: tidy\ndescription: Tidies\n---\n{body}"));
    sandbox.write("sub/a.txt", "a".repeat(500));
    sandbox.write("sub/AGENTS.md", "SUB-RULE");
    work(&sandbox, &["--trust", "Go"]);
    let has_edited_text = |request: &Request| {
        request
            .texts(crate::support::Role::Tool)
            .iter()
            .any(|result| result.contains(&text_of(0)) && result.len() > 6_000)
    };
    let last = latest(&sandbox);
    assert!(has_edited_text(&last) && !has_file(&last, 1));
    assert!(last.contains("SKILL-MIDDLE") && last.contains("SUB-RULE"));

    // Another process goes on, past a summary. The edits are over by then.
    work(&sandbox, &["--trust", "-c", "More"]);
    assert!(continues(&last, &sandbox.model.request(last.index + 1)));
    let last = latest(&sandbox);
    assert!(last.contains(SUMMARY) && last.contains("SKILL-MIDDLE") && last.contains("SUB-RULE"));
    assert!(!has_edited_text(&last));
}

#[test]
fn the_window_widens_when_the_model_keeps_fetching_masked_text() {
    let sandbox = worker(40, [reads(0..38), reads(3..5)].concat());
    work(&sandbox, &["Go"]);
    assert!(!has_file(&sandbox.model.request(39), 10), "one is chance");
    let results = latest(&sandbox).results().concat();
    assert!((3..38).all(|number| results.matches(&text_of(number)).count() == 1), "each is there once");
}

#[test]
fn an_undo_brings_back_the_results_that_are_the_newest_again() {
    let sandbox = worker(45, [reads(0..28), vec![None], reads(28..45)].concat());
    let server = sandbox.serve();
    let session = server.create_session();
    server.prompt(&session, "First");
    let second = server.prompt(&session, "Second")["info"]["parentID"].clone();
    assert!(!has_file(&latest(&sandbox), 15));
    server.post(&format!("/session/{session}/revert"), json!({"messageID": second}));
    server.prompt(&session, "Third");
    assert!((28 - WINDOW_FILES..28).all(|number| has_file(&latest(&sandbox), number)));
}

#[test]
fn results_are_masked_at_once_when_the_cache_is_gone_anyway() {
    for (lifetime_ms, is_masked) in [(1, true), (300_000, false)] {
        let sandbox = worker(22, reads(0..22));
        work(&sandbox, &["Go"]);
        assert!(has_file(&latest(&sandbox), 0));
        sandbox.provider_options(json!({"cacheLifetimeMs": lifetime_ms}));
        work(&sandbox, &["-c", "More"]);
        assert_eq!(!has_file(&latest(&sandbox), 0), is_masked);
    }
}

#[test]
fn a_masked_command_says_how_it_ended() {
    let sandbox = worker(45, [vec![Some(("bash", json!({"command": "seq 300; exit 3"})))], reads(0..45)].concat());
    work(&sandbox, &["Go"]);
    assert_contains(&latest(&sandbox).results()[0], "left out: 300 lines, exit code 3");
}

#[test]
fn a_request_stays_below_the_dearer_tier() {
    let mut steps = 0;
    let sandbox = Sandbox::script(move |request| {
        let reply = if wants_summary(request) {
            Reply::text(SUMMARY)
        } else if steps == 30 {
            Reply::text("Done.")
        } else {
            steps += 1;
            Reply::text("la ".repeat(20_000)).then(Reply::call("glob", json!({"pattern": format!("{steps}")})))
        };
        reply.usage(request.body.len() as u64 / 4, 20)
    });
    // Without masking, nothing else is summarised to save money.
    sandbox.configure(json!({"compaction": {"mask_observations": false}}));
    let provider = sandbox.model.provider(crate::support::ScriptedProtocol::Responses);
    sandbox.configure(json!({"model": "openai/gpt-5.6-sol", "provider": {"openai": {"options": provider["options"]}}}));
    work(&sandbox, &["Go"]);
    let largest = sandbox.model.requests().iter().map(|request| request.body.len() / 4).max().unwrap();
    assert!((200_000..272_000).contains(&largest), "{largest}");
}

#[test]
fn a_widened_window_shrinks_again_also_where_masking_is_for_room() {
    let sandbox = worker(190, [reads(0..38), reads(3..5), reads(38..190)].concat());
    set_model(&sandbox, json!({"limit": {"context": 200_000, "output": 32_000}}));
    work(&sandbox, &["Go"]);
    let sizes: Vec<_> = sandbox.model.requests().iter().map(|request| request.body.len() / 4).collect();
    assert!(sizes.iter().any(|size| *size > 100_000));
    assert!(sizes[sizes.len() - 50..].iter().any(|size| *size < 60_000), "{sizes:?}");
}
