//! What the model gets of a long result, and how it finds the rest.

use serde_json::json;

use super::*;
use crate::workspace::saved_output::saved_path;

#[test]
fn output_that_fits_is_whole_and_one_line_more_gives_a_short_excerpt() {
    let agent = Agent::new();
    assert_eq!(agent.bash("seq 2000").lines().count(), 2000);
    let result = agent.bash("seq 2001; exit 1");
    let path = saved_path(&result);
    let numbers = |first, last| (first..=last).map(|number: u32| format!("{number}\n")).collect::<String>();
    let marker = format!("[lines 21 to 1941 of 2001 cut; use read or grep on the path {path}]");
    assert_eq!(result, format!("{}{marker}\n{}[exit code 1]", numbers(1, 20), numbers(1942, 2001)));
    let page = agent.call("read", json!({ "file_path": path, "offset": 21, "limit": 2 }));
    assert_eq!(page, "21→21\n22\n[lines 21 to 22 of 2001; read on with offset 23]");
    assert_contains(&agent.bash(&format!("tail {path}")), "give it as the path to read or grep");
}

#[test]
fn no_file_takes_a_saved_outputs_place() {
    let agent = Agent::new();
    let path = saved_path(&agent.bash("seq 5000"));
    assert_contains(&agent.call("write", json!({ "file_path": path, "content": "x" })), "names a saved output");
    assert!(!agent.path(&path).exists());
    agent.bash(&format!("echo mine > {path}"));
    assert_eq!(agent.call("grep", json!({ "pattern": "^2500$", "path": path })), format!("{path}:2500:2500\n"));
    assert_contains(&agent.call("read", json!({ "file_path": format!("./{path}") })), "mine");
}

#[test]
fn a_saved_copy_that_is_cut_says_so() {
    let agent = Agent::new();
    let result = agent.bash("seq -f '%099.0f' 100000");
    assert_contains(&result, "it was too long, so its middle is not saved]");
    let found = agent.call("grep", json!({ "pattern": "not saved|^0+(4|99999|50000)$", "path": saved_path(&result) }));
    let found: Vec<_> = found.lines().map(|line| line.rsplit(':').next().unwrap().trim_start_matches('0')).collect();
    assert!(matches!(found[..], ["4", gap, "99999"] if gap.ends_with("bytes were not saved]")), "{found:?}");
}

#[test]
fn a_sessions_saved_outputs_are_bounded() {
    let mut sandbox = obedient();
    sandbox.set_env("TIDECODE_MAX_SESSION_MB", "4").allow_all();
    let agent = Agent::in_sandbox(sandbox);
    saved_path(&agent.bash("seq 100000"));
    assert_contains(&agent.bash("seq 100001"), "cut and not saved: a session's saved outputs may hold 1 MiB]");
}

#[test]
fn a_job_and_an_interrupted_command_save_theirs_too() {
    let agent = Agent::new();
    let started = agent.call("bash", json!({ "command": "seq 5000", "background": true }));
    let id: u32 = started.trim_matches(|it: char| !it.is_ascii_digit()).parse().unwrap();
    let of_job = agent.call("job", json!({ "id": id, "wait": 50_000 }));
    agent.start("bash", json!({ "command": "seq 6000; echo $$ > started; sleep 600" }));
    agent.process_id("started");
    agent.server.post(&format!("/session/{}/abort", agent.session), json!({}));
    for result in [of_job, agent.result()] {
        let path = saved_path(&result);
        assert_eq!(agent.call("grep", json!({ "pattern": "^2500$", "path": path })), format!("{path}:2500:2500\n"));
    }
}

#[test]
fn a_result_of_one_long_line_can_be_searched_and_read_to_its_end() {
    let agent = Agent::with(json!({ "mcp": { "a": mcp_client::server(&["canned"]) } }));
    agent.write("list.json", json!({ "tools": [{ "name": "dump", "inputSchema": { "type": "object" } }] }).to_string());
    let items: Vec<_> = (0..9000).map(|number| format!("item-{number}")).collect();
    agent.write("result.json", json!({ "content": [{ "type": "text", "text": items.join(",") }] }).to_string());
    let result = agent.call("mcp__a__dump", json!({}));
    assert!(result.len() < 4300 && result.starts_with("item-0,") && result.ends_with(",item-8999"), "{result}");

    let path = saved_path(&result);
    let found = agent.call("grep", json!({ "pattern": "item-4567,", "path": path }));
    let line: u32 = found.split(':').nth(2).unwrap().parse().unwrap();
    assert_contains(&agent.call("read", json!({ "file_path": path, "offset": line, "limit": 1 })), "item-4567,");
    let pages = [1, 24].map(|offset| agent.call("read", json!({ "file_path": path, "offset": offset, "limit": 23 })));
    let pages = pages.join("\n");
    let read: String =
        pages.lines().filter(|line| !line.starts_with('[')).filter_map(|line| line.rsplit('→').next()).collect();
    assert_eq!(read, items.join(","));
}

#[test]
fn folds_are_announced_and_split_no_word() {
    let agent = Agent::new();
    let result = agent.bash("printf 'item_%s;' $(seq 10000 19999)");
    assert_contains(&result, "; long lines are folded at about 2000 bytes");
    // This word lies across byte 2,000.
    let found = agent.call("grep", json!({ "pattern": "^item_10181;", "path": saved_path(&result) }));
    assert_contains(&found, ":2:item_10181;");
}

#[test]
fn nothing_is_saved_of_a_result_that_a_hook_rewrote() {
    let hook = json!({ "tool.execute.after": r#"echo '{"output":"withheld"}'"# });
    let agent = Agent::with(json!({ "hooks": hook }));
    assert_eq!(agent.bash("seq 5000"), "withheld");
    let events = until(&mut journal(&agent.server, &agent.session), "tool_call_completed");
    let outcome = events.last().unwrap().to_string();
    assert!(outcome.contains("withheld") && !outcome.contains("blob"), "{outcome}");
}

#[test]
fn the_model_gets_nothing_that_a_hook_has_not_seen() {
    let hook = json!({ "tool.execute.after": r#"if grep -q SECRET-42; then echo '{"output":"redacted"}'; fi"# });
    let agent = Agent::with(json!({ "hooks": hook }));
    let result = agent.bash("seq 2500; echo SECRET-$((6 * 7)); seq 2500; exit 1");
    assert_contains(&result, "\n1000\n[");
    assert_contains(&result, " bytes cut]\n1501\n");
    assert!(result.ends_with("\n2500\n[exit code 1]"), "{result}");

    let events = until(&mut journal(&agent.server, &agent.session), "tool_call_completed");
    let blob = events.last().unwrap()["saved"]["blob"].as_str().unwrap();
    let found = agent.call("grep", json!({ "pattern": "SECRET", "path": format!("output:{}", &blob[..8]) }));
    assert_contains(&found, "no such document");
    let printed = agent.server.request(Method::GET, &format!("/session/{}/printed/{blob}", agent.session));
    assert_contains(&Response::of(printed).text, "2500\nSECRET-42\n1\n");

    assert_eq!(agent.bash("seq 500; echo SECRET-$((6 * 7)); seq 5000"), "redacted");
}
