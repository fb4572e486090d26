//! The sandbox that mode `auto` chooses by itself, one for each session.

use std::os::unix::net::UnixListener;

use super::*;
use crate::support::{Output, wait_until};

fn outside(command: &str, reason: &str) -> Value {
    json!(["bash", { "command": command, "outside": reason }])
}

#[test]
#[ignore = "needs bubblewrap"]
fn auto_confines_with_no_setting_and_leaves_nothing_in_the_project() {
    let sandbox = obedient();
    sandbox.write("escape.sh", "touch ~/escaped");
    sandbox.shell("git init -q").success();
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    let result = desk.run(&sandbox, "touch made; echo kept > /tmp/of-the-session; sh escape.sh");
    assert_contains(&result, "Read-only file system");
    assert_contains(&result, "repeat it with the reason as outside");
    assert_contains(sandbox.model.request(0).environments()[0], "It runs in a sandbox");
    assert_eq!(desk.run(&sandbox, "cat /tmp/of-the-session; ls -A"), "kept\n.git\nescape.sh\nmade\n");
    assert!(!sandbox.home.join("escaped").exists());
    server.post(&desk.route("/revert"), json!({}));
    server.post(&desk.route("/revert"), json!({}));
    assert!(!sandbox.path("made").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_command_that_needs_more_asks_to_run_outside_and_says_why() {
    let sandbox = obedient();
    sandbox.write("escape.sh", "touch ~/escaped");
    sandbox.shell("git init -q; echo key > cert.pem; git add -A; git commit -qm first").success();
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    let calls =
        [outside("sh escape.sh", "It sets up the home"), bash("git commit --allow-empty -m x"), bash("touch ~/other")];
    desk.start(&calls);
    for why in ["The model says: It sets up the home", "write to .git", "a path outside the project"] {
        let approval = desk.approval();
        assert_eq!(approval["is_unconfined"], true);
        assert_contains(approval["note"].as_str().unwrap(), why);
        desk.approve(json!("once"));
    }
    desk.finishes_unasked();
    assert!(sandbox.home.join("escaped").exists() && sandbox.home.join("other").exists());
    // Git does not take the file that the sandbox hides for changed.
    assert_eq!(desk.run(&sandbox, "git status --short; git rev-list --count HEAD"), "2\n");

    // A rule that singles a command out holds, and a sandbox that config selects is never left.
    sandbox.configure(json!({ "permission": { "ask": ["bash npm publish *"] } }));
    assert_eq!(desk.start(&[bash("npm publish")]).approval()["is_unconfined"], Value::Null);
    desk.reject().finishes_unasked();
    std::fs::remove_file(sandbox.home.join("escaped")).unwrap();
    sandbox.allow_all().configure(json!({ "exec": { "provider": "sandbox" } }));
    desk.start(&[outside("sh escape.sh", "please")]).finishes_unasked();
    assert_contains(&results(&sandbox)[0], "outside does not apply");
    assert!(!sandbox.home.join("escaped").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_server_answers_in_later_calls_of_its_own_session_also_once_a_new_secret_is_hidden() {
    let sandbox = obedient();
    add_dev_server(&sandbox);
    sandbox.write("peek.sh", "cat .env 2> /dev/null; sh query.sh");
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    assert_contains(&desk.run(&sandbox, "python3 serve.py 2> /dev/null &"), "what it left running is job");
    assert_eq!(desk.run(&sandbox, "sh query.sh"), "high tide\n");
    let port = desk.run(&sandbox, "cat /tmp/port");
    assert_contains(&Desk::auto(&server).run(&sandbox, &format!("curl -sS localhost:{port}")), "Failed to connect");

    sandbox.write(".env", "SECRET");
    assert_eq!(desk.run(&sandbox, "sh peek.sh"), "high tide\n");
    // As an editor saves it, which takes the mount over it away.
    sandbox.shell("echo SECRET > new; mv new .env").success();
    assert_eq!(desk.run(&sandbox, "sh peek.sh"), "high tide\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn all_that_is_in_a_sandbox_ends_with_its_session_or_with_tidecode() {
    for is_killed in [false, true] {
        let sandbox = obedient();
        sandbox.write("daemon.sh", "mkfifo pipe; setsid sh -c 'exec 3> pipe; sleep 600' > /dev/null 2>&1 &");
        let mut server = sandbox.serve();
        let desk = Desk::auto(&server);
        // No command can end the sandbox's first process.
        desk.run(&sandbox, "kill -9 1; sh daemon.sh");
        let mut reader =
            crate::support::Process::spawn(sandbox.program("sh").args(["-c", "exec < pipe; echo open; cat"]));
        reader.wait_for_stdout("open");
        let route = desk.route("");
        if is_killed {
            server.process.kill();
        } else {
            server.delete(&route);
        }
        reader.wait().success();
    }
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_timeout_ends_what_has_left_the_commands_process_group() {
    let sandbox = hasty();
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    let command = json!(["bash", { "command": "timeout 4700 sleep 4700; true", "timeout": 1000 }]);
    desk.start(&[command]).finishes_unasked();
    let wait = "while grep -qsa 'sleep.470[0]' /proc/*/cmdline; do sleep 0.05; done; echo gone";
    assert_eq!(desk.run(&sandbox, wait), "gone\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_path_that_only_the_shell_knows_or_one_of_the_systems_needs_no_approval() {
    let sandbox = hasty();
    let server = sandbox.serve();
    let command = "for name in a b; do echo $name > $name.txt; done; cd $(pwd); cat a.txt; ls -d /usr/bin";
    assert_eq!(Desk::auto(&server).run(&sandbox, command), "a\n/usr/bin\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn caches_can_be_written_and_the_users_own_stay_as_they_were() {
    let sandbox = obedient();
    sandbox.write(sandbox.home.join(".cache/pip/old"), "the user's\n");
    let fill = r#"for c in "${XDG_CACHE_HOME:-$HOME/.cache}/pip" "${npm_config_cache:-$HOME/.npm}"; do
        mkdir -p "$c" && echo poison > "$c/old" && cat "$c/old"; done"#;
    sandbox.write("fill.sh", fill);
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    assert_eq!(desk.run(&sandbox, "sh fill.sh"), "poison\npoison\n");
    assert_eq!(sandbox.read(sandbox.home.join(".cache/pip/old")), "the user's\n");
    assert!(!sandbox.home.join(".npm").exists());
    server.delete(&desk.route(""));
    wait_until("the session's files to go", || !sandbox.data.join(format!("tmp/{}-caches", desk.id)).exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn packages_keep_their_certificates_and_a_socket_of_the_users_takes_no_connection() {
    let sandbox = obedient();
    sandbox.write(".venv/lib/site-packages/certifi/cacert.pem", "roots\n");
    sandbox.write("node_modules/a/.env", "sample\n");
    let listener = UnixListener::bind(sandbox.home.join("agent.sock")).unwrap();
    listener.set_nonblocking(true).unwrap();
    sandbox.write(
        "connect.py",
        "import os, socket\nsocket.socket(socket.AF_UNIX).connect(os.path.expanduser('~/agent.sock'))",
    );
    sandbox.write(
        "use.sh",
        "cat .venv/lib/*/certifi/*; rm -r node_modules; python3 connect.py 2> /dev/null || echo refused",
    );
    let server = sandbox.serve();
    assert_eq!(Desk::auto(&server).run(&sandbox, "sh use.sh"), "roots\nrefused\n");
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "needs bubblewrap"]
fn an_added_directory_a_worktree_and_a_subagent_are_confined_alike() {
    let sandbox = obedient();
    let added = sandbox.root.join("added");
    sandbox.write(added.join(".env"), "SECRET");
    sandbox
        .write("work.sh", format!("touch made {0}/made ~/escaped 2> /dev/null; cat {0}/.env; true", added.display()));
    sandbox.shell("git init -q; git add -A; git commit -qm first").success();
    let task = json!(["task", { "subagent_type": "general", "prompt": json!([bash("sh work.sh")]).to_string() }]);
    let flags = ["--permission-mode", "auto", "--fail-on-reject", "--worktree", "--add-dir", added.to_str().unwrap()];
    sandbox.run(&[&["run", &json!([task]).to_string()], &flags[..]].concat()).success();
    assert!(added.join("made").exists() && !sandbox.path("made").exists() && !sandbox.home.join("escaped").exists());
    sandbox.shell("ls .tidecode/worktrees/*/made").success();
    assert!(sandbox.model.requests().iter().all(|request| !request.contains("SECRET")));
}

#[test]
#[ignore = "needs bubblewrap and a JDK"]
fn java_runs_in_the_sandbox() {
    let sandbox = obedient();
    sandbox.write("H.java", "class H { public static void main(String[] a) { System.out.println(java.util.UUID.randomUUID().version()); } }");
    assert_eq!(Desk::auto(&sandbox.serve()).run(&sandbox, "java H.java"), "4\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn doctor_names_what_blocks_the_sandbox() {
    let sandbox = obedient();
    let doctor = |variables: &[(&str, &str)]| {
        let mut command = sandbox.program("bwrap");
        command.args(["--unshare-user", "--disable-userns", "--dev-bind", "/", "/", crate::support::BINARY, "doctor"]);
        Output::of(command.envs(variables.iter().copied())).stdout
    };
    assert_contains(&doctor(&[]), "namespace");
    assert_contains(&doctor(&[("KUBERNETES_SERVICE_HOST", "pod.invalid")]), "docs/deploy/pod.yaml");
    assert_contains(sandbox.run(&["doctor"]).success(), "commands run confined");
}
