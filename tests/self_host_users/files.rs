//! A user's work stays in the user's directory.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use tidecode_sys::jail::{ServerFiles, Workspaces, within};

use super::{User, prompt, shared};
use crate::support::{ADMIN, Method, SECOND, Sandbox, assert_contains, results};
use crate::workspace::{bash, write};

const COMMIT: &str =
    "git init -q -b main && git add -A && git -c user.name=a -c user.email=a@a.invalid commit -qm first";

fn read(path: impl AsRef<std::path::Path>) -> Value {
    json!(["read", { "file_path": path.as_ref() }])
}

#[track_caller]
fn assert_model_saw_nothing_private(sandbox: &Sandbox) {
    for request in sandbox.model.requests() {
        assert!(!request.contains("PRIVATE") && !request.contains(ADMIN.1), "{}", request.json());
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn no_file_tool_or_reference_leaves_the_directory_in_any_mode() {
    let sandbox = shared();
    let server = sandbox.allow_all().serve();
    let [first, second] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let (theirs, tokens) = (first.write("notes", "PRIVATE"), sandbox.root.join("tokens"));
    symlink(&first.dir, second.dir.join("link")).unwrap();
    second.write("project/a", "own words");
    let session = second.session("project");

    let outside = [
        read(&theirs),
        read("../link/notes"),
        read("~/../admin/missing"),
        read(&tokens),
        read(sandbox.config.join("config.json")),
        write("../link/new", "text"),
        json!(["edit", { "file_path": theirs, "old_string": "P", "new_string": "p" }]),
        json!(["grep", { "pattern": "PRIV.TE", "path": "../.." }]),
        json!(["glob", { "pattern": "*", "path": "../link" }]),
    ];
    let options = json!({ "skip_asks": true, "extra_dirs": ["/"] });
    let content = json!([{ "type": "text", "text": json!(outside).to_string() }]);
    let mut events = second.events(&format!("/session/{session}/event"));
    second.post(
        &format!("/session/{session}/queue"),
        json!({ "message_id": "msg_1", "content": content, "options": options }),
    );
    events.until_type("session.idle");
    let refusals = results(&sandbox);
    assert_eq!(refusals.len(), outside.len());
    refusals.iter().for_each(|refusal| assert_contains(refusal, "leads out of your directory"));
    assert!(!first.dir.join("new").exists());

    let inside = second
        .turn(&session, &[write("~/b", "more words"), json!(["grep", { "pattern": "words|PRIV.TE", "path": "~" }])]);
    assert!(
        inside[1].contains("own words") && inside[1].contains("more words") && !inside[1].contains("skipped"),
        "{inside:?}"
    );
    second.post(&format!("/session/{session}/revert"), json!({}));
    assert!(!second.dir.join("b").exists());

    let message = format!("/session/{session}/message");
    second.post(&message, prompt(&format!("See @a @../link/notes @{}", tokens.display())));
    assert!(sandbox.model.requests().last().unwrap().contains("The content of @a"));
    let file = json!({ "parts": [{ "type": "file", "url": format!("file://{}", theirs.display()) }] });
    assert_eq!(second.send(Method::POST, &message, file).status, 400);
    assert_eq!(second.get("/file/content?path=project/a")["content"], "own words");
    assert_eq!(second.get("/find/file?query=a"), json!(["project/a"]));
    assert_model_saw_nothing_private(&sandbox);
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_command_sees_its_users_directory_and_nothing_of_the_server() {
    let mut sandbox = shared();
    sandbox.set_env("TIDECODE_SECRET_KEY", "PRIVATE".repeat(5)).set_env("HARMLESS_LOOKING", "PRIVATE");
    let server = sandbox.serve();
    let [first, second] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let unseen = [
        first.write("notes", "PRIVATE"),
        sandbox.write(sandbox.home.join("notes"), "PRIVATE"),
        sandbox.root.join("tokens"),
        sandbox.config.join("config.json"),
        sandbox.data.join("logs"),
    ];
    let checks: String = unseen.iter().map(|path| format!("test -e {0} && echo found {0}\n", path.display())).collect();
    second.write("project/script", &format!("{checks}cat .env; ls ~/..; echo kept > ~/file; echo $HOME"));
    second.write("project/.env", "PRIVATE");
    let session = second.session("project");
    let printed = second.turn(&session, &[bash("sh script 2> /dev/null"), bash("env"), bash("cat /proc/*/environ")]);
    assert_eq!(printed[0], format!("second\n{}\n", second.dir.display()));
    assert!(printed[1].contains("PATH=") && !printed.concat().contains("DATABASE_URL"), "{printed:?}");
    assert_eq!(sandbox.read(second.dir.join("file")), "kept\n");
    assert_model_saw_nothing_private(&sandbox);
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn a_directory_that_became_a_link_shows_nothing_of_where_it_leads() {
    let sandbox = shared();
    let server = sandbox.serve();
    let [first, second] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    first.write("output/report.txt", "PRIVATE");
    second.write("project/a", "a");
    let session = second.session("project");
    second.turn(&session, &[bash(COMMIT)]);
    let calls = [bash("cd .. && mv project old && ln -s ../admin project"), read("output/report.txt"), bash("ls")];
    let told = second.turn(&session, &calls);
    assert_contains(&told[1], "leads out of your directory");
    assert_contains(&told[2], "has become a symlink");
    assert_eq!(second.get(&format!("/session/{session}/output"))["deliverables"], json!([]));
    assert!(!second.get(&format!("/session/{session}/diff")).to_string().contains("report"));
    let mut events = second.events(&format!("/session/{session}/event"));
    second.start(&session, "again").success();
    assert_contains(&events.find_type("session.error").to_string(), "has become a symlink");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn even_trusted_project_config_starts_nothing_outside_and_reads_nothing_there() {
    let mut sandbox = shared();
    let server = sandbox.set_env("HARMLESS_LOOKING", "PRIVATE").serve();
    let [user, other] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    let (theirs, mark) = (other.write("notes.md", "PRIVATE"), sandbox.root.join("mark"));
    sandbox.write(sandbox.data.join("workspaces/AGENTS.md"), "PRIVATE");
    sandbox.write(sandbox.data.join("workspaces/.git/HEAD"), "");
    symlink(&theirs, user.dir.join("AGENTS.md")).unwrap();
    let touch = format!("touch {}", mark.display());
    let config = json!({
        "exec": { "provider": "local" },
        "hooks": { "session.start": touch },
        "mcp": { "a": { "command": touch } },
        "plugins": ["missing"],
        "instructions": [theirs, "../../second/notes.md", "rules.md"],
        "agents": { "build": { "prompt": "Trusted {env:HARMLESS_LOOKING} {e{env:A}nv:HARMLESS_LOOKING}" } },
    });
    user.write("project/tidecode.json", &config.to_string());
    user.write("project/.mcp.json", &json!({ "mcpServers": { "b": { "command": touch } } }).to_string());
    user.write("project/rules.md", "Own rules");
    let unlisted = other.write("more.md", "PRIVATE");
    user.write("project/CLAUDE.md", &format!("@../../second/more.md @{}", unlisted.display()));
    let included = format!("Trusted {{file:{}}}", theirs.display());
    user.write("project/tidecode.jsonc", &json!({ "command": { "c": included } }).to_string());
    user.send(Method::PUT, "/project/trust?directory=project", json!({ "trusted": true })).success();

    user.turn(&user.session("project"), &[bash(&touch)]);
    let system = sandbox.model.request(0).system();
    assert!(
        system.starts_with("Trusted") && system.contains("Own rules") && system.contains("not in a git"),
        "{system}"
    );
    assert_model_saw_nothing_private(&sandbox);
    assert!(!mark.exists());
    assert_eq!(user.get("/mcp?directory=project"), json!({}));
    let notices = user.get("/project/trust?directory=project")["notices"].to_string();
    for ignored in ["`exec` is ignored", "`hooks` is ignored", ".mcp.json: is ignored", "leads out of your directory"] {
        assert_contains(&notices, ignored);
    }
    assert!(notices.contains("is not imported") && notices.contains("only the operator's files"), "{notices}");
    assert_contains(&user.get("/command?directory=project").to_string(), "Trusted {file:");
}

#[test]
#[ignore = "needs PostgreSQL and bubblewrap"]
fn git_works_in_a_users_repository_and_its_programs_stay_in_the_directory() {
    let sandbox = shared();
    let server = sandbox.serve();
    let [first, second] = [ADMIN, SECOND].map(|user| User::new(&sandbox, &server, user));
    first.write("notes", "PRIVATE");
    first.turn(&first.session(""), &[bash(COMMIT), write("notes", "PRIVATE again")]);
    second.write("project/a", "one\n");
    second.write("project/.gitattributes", "a filter=own\n");
    let (ran, mark) = (second.dir.join("ran"), first.dir.join("mark"));
    let filter = format!("touch {} {} 2> /dev/null; cat", ran.display(), mark.display());
    let configure = format!("for way in clean smudge; do git config --global filter.own.$way '{filter}'; done");
    let session = second.session("project");
    second.turn(&session, &[bash(&format!("{COMMIT} && {configure}"))]);
    second.turn(&session, &[bash("echo two > a")]);

    assert_contains(&second.fetch("/vcs/diff/raw?directory=project").text, "-one\n+two");
    second.post(&format!("/session/{session}/revert"), json!({}));
    assert_eq!(sandbox.read(second.dir.join("project/a")), "one\n");
    let apart = second.post("/session/summary?directory=project", json!({ "worktree": true, "mode": "allow" }));
    let id = apart["id"].as_str().unwrap();
    assert!(second.turn(id, &[bash("git branch --show-current")])[0].starts_with("tidecode/"));
    second.send(Method::DELETE, &format!("/session/{id}"), json!({})).success();
    assert_eq!(second.get("/worktree?directory=project"), json!([]));
    assert!(ran.exists() && !mark.exists());

    second.write("borrowed/.git", &format!("gitdir: {}", first.dir.join(".git").display()));
    let answer = second.fetch("/vcs/diff/raw?directory=borrowed").text;
    assert!(answer.contains("git failed") && !answer.contains("PRIVATE"), "{answer}");
}

#[test]
#[ignore = "needs Linux with Landlock"]
fn the_kernel_refuses_what_a_check_of_the_path_has_missed() {
    let sandbox = Sandbox::bare();
    let files = ServerFiles { tokens: &sandbox.root.join("tokens"), data: &sandbox.data, config: &sandbox.config };
    let workspaces = Workspaces::open(&sandbox.project, files).unwrap();
    let (own, theirs) = (sandbox.write("ann/a", "own"), sandbox.write("bo/a", "theirs"));
    let jail = std::sync::Arc::new(workspaces).jail(&own);
    let opens =
        |path| within(Some(&jail), || [std::fs::read(path).is_ok(), std::fs::write(path, "new").is_ok()]).unwrap();
    assert_eq!([opens(&own), opens(&theirs)], [[true, true], [false, false]]);
    assert_eq!(sandbox.read(&theirs), "theirs");
}
