//! Commands in the sandbox and in a container. Those that need bubblewrap or Podman are ignored by default.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use super::{Chat, bash, obedient, repository, results};
use crate::support::{Sandbox, assert_contains, wait_until};

/// A repository with secrets in it and around it, whose commands go to `backend`.
fn guarded(backend: &str) -> Sandbox {
    let mut sandbox = repository("echo one > a; printf '.env\\ndata/\\n' > .gitignore");
    let denied = json!({ "vault/*": "deny", "data/deep/*.db": "deny", "~/private/*": "deny" });
    sandbox.configure(
        json!({ "exec": { "provider": backend }, "permission": { "allow": null, "bash": "allow", "read": denied } }),
    );
    for name in ["SOME_API_KEY", "AWS_SECRET_ACCESS_KEY", "STRIPE_KEY", "PGPASSWORD", "MYSQL_PWD"] {
        sandbox.set_env(name, "SECRET variable");
    }
    sandbox.set_env("ORDERS_URL", "postgres://user:SECRET@db.invalid/orders");
    let in_home = [".ssh/id", ".netrc", "private/diary"].map(|name| sandbox.home.join(name));
    let in_project = [".env", "vault/a", "data/deep/a,\"b.db"].map(|name| sandbox.path(name));
    for path in in_home.into_iter().chain(in_project).chain([sandbox.data.join("note"), sandbox.config.join("note")]) {
        sandbox.write(&path, format!("SECRET {}\n", path.display()));
    }
    std::os::unix::fs::symlink(sandbox.write("data/values", "SECRET behind a link"), sandbox.path(".env.local"))
        .unwrap();
    sandbox.write(sandbox.home.join("plain"), "plain\n");
    sandbox
}

/// Runs a script from a file, so that only the back end stands in its way, and gives what it printed.
fn script(sandbox: &Sandbox, chat: &Chat, text: &str) -> String {
    sandbox.write("script", text);
    chat.turn(&[bash("sh script")]);
    results(sandbox).remove(0)
}

fn check_confinement(sandbox: &Sandbox) {
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let (home, data, config) = (sandbox.home.display(), sandbox.data.display(), sandbox.config.display());
    assert_eq!(
        script(sandbox, &chat, "echo two > a; echo kept > /tmp/t; echo out; echo err >&2; exit 3"),
        "out\nerr\n[exit code 3]"
    );
    assert_eq!(script(sandbox, &chat, "cat a /tmp/t"), "two\nkept\n");
    super::saved_output::check_back_end(sandbox, &chat);
    assert_contains(sandbox.model.request(0).environments()[0], " without network.");
    assert_eq!(script(sandbox, &Chat::new(&server), "test -e /tmp/t || echo private"), "private\n");

    let writes = format!(
        "for f in .git/x .git/config .tidecode/x {home}/x {home}/plain vault/x; do (echo x >> $f) 2>/dev/null && echo wrote $f; done"
    );
    assert_eq!(script(sandbox, &chat, &format!("{writes}; echo tried")), "tried\n");
    assert_eq!(
        (sandbox.read(sandbox.home.join("plain")).as_str(), sandbox.home.join("x").exists()),
        ("plain\n", false)
    );

    script(sandbox, &chat, "mv data/deep data/moved; mv data elsewhere");
    let seen = script(
        sandbox,
        &chat,
        &format!("env; grep -r SECRET . {home} {data} {config} 2>/dev/null | grep -v ^./script; echo looked"),
    );
    assert!(seen.ends_with("looked\n") && !seen.contains("SECRET"), "{seen}");

    // Undo covers it, and an abort ends it with all that it started.
    script(sandbox, &chat, "echo three > a");
    chat.undo();
    assert_eq!(sandbox.read("a"), "two\n");
    sandbox.shell("mkfifo pipe").success();
    sandbox.write("script", "trap '' TERM; (trap '' TERM; exec 3> pipe; sleep 600) & wait");
    server.prompt_async(&chat.id, &json!([bash("sh script")]).to_string());
    let mut reader = crate::support::Process::spawn(sandbox.program("sh").args(["-c", "exec < pipe; echo open; cat"]));
    reader.wait_for_stdout("open");
    server.post(&chat.route("/abort"), json!({}));
    reader.wait().success();

    server.delete(&chat.route(""));
    wait_until("the private directory to go", || !sandbox.data.join("tmp").join(&chat.id).exists());
}

/// Whether a command gets through to a listener of the test's own. `connect` has `PORT` in it.
fn reaches_listener(sandbox: &Sandbox, connect: &str) -> bool {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let server = sandbox.serve();
    script(sandbox, &Chat::new(&server), &connect.replace("PORT", &listener.local_addr().unwrap().port().to_string()));
    listener.accept().is_ok()
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_confines_writes_and_hides_secrets() {
    check_confinement(&guarded("sandbox"));
}

#[test]
#[ignore = "needs bubblewrap"]
#[cfg(target_os = "linux")]
fn bubblewrap_reads_a_directory_again_only_after_it_or_the_rules_have_changed() {
    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

    let sandbox = guarded("sandbox");
    sandbox.configure(json!({ "snapshot": false })).write("src/deep/notes", "notes\n");
    let server = sandbox.serve();
    let chat = Chat::new(&server);
    let look = || script(&sandbox, &chat, "cat src/deep/notes src/deep/.env src/deep/id.key 2>/dev/null; echo end");
    // A directory is trusted once its last change is a tick of the clock old.
    let settle = || {
        wait_until("a command that does not list the directory", || {
            let watch = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
            inotify::add_watch(&watch, sandbox.path("src/deep"), WatchFlags::ACCESS).unwrap();
            script(&sandbox, &chat, "true");
            rustix::io::read(&watch, &mut [0; 4096]).is_err()
        });
    };
    settle();
    sandbox.write("src/deep/.env", "SECRET");
    assert_eq!(look(), "notes\nend\n");

    settle();
    sandbox.write("other/.env", "SECRET");
    sandbox
        .shell("cp src/deep/notes other; mv src/deep old; mv other src/deep; echo SECRET > src/deep/id.key")
        .success();
    assert_eq!(look(), "notes\nend\n");

    settle();
    let denied = json!([{ "permission": "read", "pattern": "src/deep/notes", "action": "deny" }]);
    server.patch(&chat.route(""), json!({ "permission": denied }));
    assert_eq!(look(), "end\n");
    assert_eq!(script(&sandbox, &Chat::new(&server), "cat src/deep/notes"), "notes\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_has_no_network_unless_config_gives_it() {
    let sandbox = guarded("sandbox");
    let connect = "bash -c ': > /dev/tcp/127.0.0.1/PORT'";
    assert!(!reaches_listener(&sandbox, connect));
    assert!(reaches_listener(sandbox.configure(json!({ "exec": { "network": true } })), connect));

    let dir = tempfile::tempdir_in("/tmp").unwrap();
    let _socket = UnixListener::bind(dir.path().join("socket")).unwrap();
    let look = format!("test -e {}/socket || echo absent; cat {}/plain", dir.path().display(), sandbox.home.display());
    assert_eq!(script(&sandbox, &Chat::new(&sandbox.serve()), &look), "absent\nplain\n");
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_runs_jobs_and_git_in_a_worktree_and_hides_the_checkout_around_it() {
    let sandbox = guarded("sandbox");
    let server = sandbox.serve();
    let session = server.post("/session", json!({ "worktree": true }));
    let chat = Chat { server: &server, id: session["id"].as_str().unwrap().to_owned() };
    let directory = std::path::Path::new(session["directory"].as_str().unwrap());
    sandbox.write(
        directory.join("script"),
        "echo two > a; git diff --name-only; cat ../../../vault/a 2>/dev/null || echo hidden",
    );
    chat.turn(&[bash("sh script"), json!(["bash", { "command": "sleep 0.1; touch b", "background": true }])]);
    assert_eq!(results(&sandbox)[0], "a\nhidden\n");
    wait_until("the job to write", || directory.join("b").exists());
}

#[test]
#[ignore = "needs bubblewrap"]
fn bubblewrap_lets_mode_auto_run_ordinary_commands_unasked() {
    let ran = |exec: Value, mode: &str, command: &str| {
        let sandbox = obedient();
        sandbox.configure(json!({ "exec": exec }));
        sandbox.run(&["-p", &json!([bash(command)]).to_string(), "--permission-mode", mode]);
        sandbox.path("ran").exists()
    };
    let confined = || json!({ "provider": "sandbox" });
    assert!(ran(confined(), "auto", "touch ran"));
    assert!(!ran(confined(), "auto", "touch ran; rm -rf old"));
    assert!(!ran(confined(), "ask", "touch ran"));
    assert!(!ran(json!({ "auto_sandbox": false }), "auto", "touch ran"));
    assert!(!ran(json!({ "provider": "sandbox", "network": true }), "auto", "touch ran"));
}

/// Podman keeps its images in the scratch directory. The image is Debian's static busybox.
#[test]
#[ignore = "needs Podman and busybox-static"]
fn podman_confines_writes_and_hides_secrets() {
    let mut sandbox = guarded("docker");
    let root = sandbox.root.display().to_string();
    let storage = sandbox.write(
        sandbox.root.join("storage.conf"),
        format!("[storage]\ndriver = \"vfs\"\ngraphroot = \"{root}/images\"\nrunroot = \"{root}/run\"\n"),
    );
    // Podman's defaults ask for higher limits than a CI job has, and crun cannot use hybrid control groups.
    let settings = format!(
        "[containers]\ndefault_ulimits = [\"nofile=1024:1024\", \"nproc=1024:1024\"]\n[engine]\nruntime = \"runc\"\ntmp_dir = \"{root}/podman\"\nevents_logger = \"none\"\n"
    );
    let settings = sandbox.write(sandbox.root.join("containers.conf"), settings);
    sandbox.set_env("CONTAINERS_STORAGE_CONF", storage).set_env("CONTAINERS_CONF", settings);
    sandbox
        .set_env("TIDEBREAK_CONTAINER_IMAGE", "localhost/tiny")
        .configure(json!({ "exec": { "container_program": "podman" } }));
    let build = "set -e; cd ..; mkdir -p image/bin; cp /bin/busybox image/bin; for p in $(busybox --list | grep -vx busybox); do ln -s busybox image/bin/$p; done; tar -C image -c . | podman import -q - localhost/tiny";
    sandbox.shell(build).success();
    check_confinement(&sandbox);
    sandbox.configure(json!({ "permission": { "bash": null } }));
    sandbox
        .run(&["run", "--permission-mode", "auto", "--fail-on-reject", &json!([bash("touch probed")]).to_string()])
        .success();
    sandbox.configure(json!({ "permission": { "bash": "allow" } }));
    assert!(!reaches_listener(&sandbox, "nc 127.0.0.1 PORT < /dev/null"));
    wait_until("every container to go", || sandbox.shell("podman ps -aq").success().is_empty());
}

#[test]
fn a_back_end_that_is_unavailable_is_an_error_and_nothing_runs() {
    let cases = [
        ("sandbox", "needs bubblewrap"),
        ("docker", "no container engine"),
        ("e2b", "e2b has no key"),
        ("off", "turned off"),
    ];
    for (backend, reason) in cases {
        let mut sandbox = obedient();
        let no_programs = sandbox.root.join("none");
        sandbox.set_env("PATH", no_programs).allow_all().configure(json!({ "shell": "/bin/sh" }));
        let selected = sandbox.run(&["settings", "exec", "select", backend, "--output-format", "json"]).json();
        assert_eq!(selected["available"], false);
        assert_contains(selected["unavailable_reason"].as_str().unwrap(), reason);
        sandbox.run(&["run", &json!([bash(": > ran")]).to_string()]);
        assert_contains(&results(&sandbox)[0], reason);
        assert_eq!(sandbox.path("ran").metadata().unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn settings_and_variables_select_the_back_end() {
    let mut sandbox = Sandbox::bare();
    let selected = |sandbox: &Sandbox| {
        sandbox.run(&["settings", "show", "--output-format", "json"]).json()["code_execution"]["config"].take()
    };
    assert_eq!((&selected(&sandbox)["provider"], &selected(&sandbox)["available"]), (&json!("local"), &json!(true)));
    assert_contains(
        sandbox.run(&["settings", "exec", "select", "cloud"]).failure(),
        "use local, sandbox, docker, e2b or off",
    );
    assert_contains(sandbox.run_with_stdin(&["settings", "exec", "set-key", "docker"], "key").failure(), "only e2b");
    let no_programs = sandbox.root.join("none");
    sandbox.set_env("PATH", no_programs).set_env("TIDEBREAK_CONTAINER_EXECUTION_ENABLED", "False");
    assert_eq!(selected(&sandbox)["provider"], "local");
    assert_eq!(selected(sandbox.set_env("TIDEBREAK_CONTAINER_EXECUTION_ENABLED", "true"))["provider"], "docker");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_result_says_that_the_sandbox_hides_a_file_that_git_takes_for_changed() {
    let sandbox = repository("echo key > cert.pem");
    sandbox.configure(json!({ "exec": { "provider": "sandbox" }, "permission": { "allow": ["bash"] } }));
    let server = sandbox.serve();
    assert_contains(&script(&sandbox, &Chat::new(&server), "git status -s"), "[the sandbox hides cert.pem;");
}
