//! A network by host. Every server here is the test's own, on loopback.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Stdio};

use super::*;
use crate::support::ScriptedModel;

/// A server that must get no connection.
struct Unlisted(TcpListener);

impl Unlisted {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn authority(&self) -> String {
        self.0.local_addr().unwrap().to_string()
    }

    fn was_reached(&self) -> bool {
        self.0.accept().is_ok()
    }
}

fn site() -> (ScriptedModel, String) {
    let site = ScriptedModel::replies([]);
    site.route("/page", Reply::status(200, "spring tide\n"));
    let authority = site.url().trim_start_matches("http://").to_owned();
    (site, authority)
}

/// By default the sandbox's own loopback is reached directly.
fn by_proxy(authority: &str) -> String {
    format!("curl -sS --noproxy '' http://{authority}/page")
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_host_that_is_not_listed_gets_no_connection_by_proxy_redirect_or_socket() {
    let (site, listed) = site();
    let unlisted = Unlisted::new();
    let other = unlisted.authority();
    site.route("/away", Reply::status(302, "").header("location", &format!("http://{other}/page")));
    let sandbox = obedient();
    sandbox.configure(json!({ "exec": { "allow_hosts": [listed] } }));
    let lines = [
        format!("curl -sS http://{listed}/page"),
        by_proxy(&listed),
        format!("{} --proxytunnel", by_proxy(&listed)),
        by_proxy(&other),
        format!("{} --proxytunnel", by_proxy(&other)),
        format!("curl -sSL --noproxy '' http://{listed}/away"),
        format!("curl -sSL http://{listed}/away"),
        format!("curl -sS --noproxy '*' http://{other}/page"),
        format!("{} http://{other}/page", by_proxy(&listed)),
    ];
    let calls = json!(lines.map(|line| bash(&line))).to_string();
    let output = sandbox.run(&["run", "--permission-mode", "auto", &calls]);
    let results = results(&sandbox);
    assert_eq!(results[..3], ["spring tide\n"; 3]);
    for at in [3, 4, 5, 8] {
        assert_contains(&results[at], &format!("the sandbox refused a connection to {other}"));
    }
    assert_contains(&output.stderr, &format!(r#"{{"exec":{{"allow_hosts":["{other}"]}}}}"#));

    // No mode or rule opens a sandbox that config selects.
    sandbox.allow_all().configure(json!({ "exec": { "provider": "sandbox" } }));
    sandbox.run(&["run", "--dangerously-skip-permissions", &calls]).success();
    assert!(!unlisted.was_reached());
}

#[test]
#[ignore = "needs bubblewrap"]
fn another_host_is_asked_about_while_the_command_waits_and_a_yes_can_be_kept_for_all_projects() {
    let (_site, authority) = site();
    let sandbox = obedient();
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    let twice = format!("{0}; {0}", by_proxy(&authority));
    assert_eq!(desk.start(&[bash(&twice)]).approval()["patterns"], json!([authority]));
    desk.approve(json!("once")).finishes_unasked();
    assert_eq!(results(&sandbox), ["spring tide\nspring tide\n"]);

    desk.start(&[bash(&twice)]).reject().finishes_unasked();
    assert!(!results(&sandbox)[0].contains("spring tide"));
    desk.start(&[bash(&twice)]).approval();
    server.post(&desk.route("/abort"), json!({}));

    assert_eq!(desk.start(&[bash(&twice)]).choose("all_projects"), format!("connect to {authority}"));
    desk.finishes_unasked();
    let elsewhere = sandbox.write(sandbox.root.join("elsewhere/file"), "").with_file_name("");
    let mut run = sandbox.command(&["run", "--permission-mode", "auto", &json!([bash(&twice)]).to_string()]);
    crate::support::Output::of(run.current_dir(elsewhere)).success();
    assert_eq!(results(&sandbox), ["spring tide\nspring tide\n"]);

    sandbox.run(&["permissions", "remove", "1"]).success();
    assert_eq!(desk.start(&[bash(&twice)]).approval()["permission"], "network");
}

#[test]
#[ignore = "needs bubblewrap"]
fn a_listed_name_with_a_private_address_is_refused_as_webfetch_refuses_it() {
    let (_site, authority) = site();
    // To the resolver this is 127.0.0.1, and to the list it is a name.
    let name = authority.replace("127.0.0.1", "127.1");
    let sandbox = obedient();
    sandbox.configure(json!({ "exec": { "allow_hosts": [name] } }));
    let request = format!("GET http://{name}/page HTTP/1.0\\r\\n\\r\\n");
    sandbox.write(
        "get.sh",
        format!(r#"exec 3<> /dev/tcp/127.0.0.1/${{http_proxy##*:}}; printf '{request}' >&3; grep -m1 -e "public address" -e "spring tide" <&3"#),
    );
    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    assert_contains(&desk.run(&sandbox, "bash get.sh"), "127.1 is not a public address");
    sandbox.configure(json!({ "webfetch": { "private_hosts": ["127.1"] } }));
    assert_contains(&desk.run(&sandbox, "bash get.sh"), "spring tide");
}

/// Makes one package for each of pip, npm and cargo in the working directory, serves them, and prints the port.
const REGISTRY: &str = include_str!("registry.py");

struct Registry(Child);

impl Registry {
    fn start(sandbox: &Sandbox, directory: &Path) -> (Self, String) {
        let script = sandbox.write(directory.join("registry.py"), REGISTRY);
        let mut command = sandbox.program("python3");
        let mut child =
            command.arg(script).current_dir(directory).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (Self(child), format!("127.0.0.1:{port}"))
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs bubblewrap, Python with venv, npm and cargo"]
fn pip_npm_and_cargo_install_their_tests_run_and_a_dev_server_answers_with_no_approval() {
    let mut sandbox = obedient();
    let (_registry, host) = Registry::start(&sandbox, &sandbox.root.join("registry"));
    let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
    sandbox.set_env("PATH", format!("{toolchain}:{}", std::env::var("PATH").unwrap()));
    sandbox.configure(json!({ "exec": { "allow_hosts": [host] } }));
    add_dev_server(&sandbox);
    sandbox.write(".gitignore", ".venv\nnode_modules\ntarget\n");
    sandbox.write(
        "test_tide.py",
        "import tide, unittest\nclass T(unittest.TestCase):\n  def test(self): assert tide.HIGH == 7\n",
    );
    sandbox.write("package.json", r#"{"scripts": {"test": "node -p \"require('tide')\""}}"#);
    sandbox.write(
        "Cargo.toml",
        "[package]\nname = \"a\"\nedition = \"2021\"\n[dependencies]\ntide = \"1\"\n[workspace]\n",
    );
    sandbox.write("src/lib.rs", "#[test] fn high() { assert_eq!(tide::HIGH, 7) }");
    let source = format!(
        "[source.crates-io]\nreplace-with = \"own\"\n[source.own]\nregistry = \"sparse+http://{host}/index/\"\n"
    );
    sandbox.write(sandbox.home.join(".cargo/config.toml"), source);
    sandbox.shell("git init -q").success();

    let server = sandbox.serve();
    let desk = Desk::auto(&server);
    for (command, expected) in [
        (
            format!(
                "python3 -m venv .venv && .venv/bin/pip install --disable-pip-version-check -i http://{host}/simple tide"
            ),
            "Successfully installed tide-1.0",
        ),
        (".venv/bin/python -m unittest".into(), "OK"),
        (format!("npm install --no-audit --no-update-notifier --registry http://{host}/npm/ tide"), "added 1 package"),
        ("npm test --no-update-notifier".into(), "\n7\n"),
        ("cargo test --lib".into(), "1 passed"),
    ] {
        assert_contains(&desk.run(&sandbox, &command), expected);
    }
    desk.start(&[in_background("python3 serve.py"), bash("sh query.sh")]).finishes_unasked();
    assert_eq!(results(&sandbox)[1], "high tide\n");
    assert!(!sandbox.home.join(".cargo/registry").exists() && !sandbox.home.join(".npm").exists());
}
