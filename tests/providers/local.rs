//! Provider `local`, as far as it can be tested without llama.cpp. `tests/real-model/run` has the rest.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::stand_in::{Answer, StandIn};
use crate::support::{DEADLINE, Reply, Sandbox, assert_contains, is_running, wait_for, wait_until};

const FILE: &str = "/acme/tiny-GGUF/resolve/main/tiny-Q4_K_M.gguf";
const TREE: &str = "/api/models/acme/tiny-GGUF/tree/main";
/// Of "hello world".
const SHA256: &str = "b94d27b9934d3e08a52e52d7da7dabfac484efe37a5380ee9088f7ace2efcde9";

/// The scripted server stands in for the hub, and `llama-server` is this script.
fn with_program(script: &str) -> Sandbox {
    let mut sandbox = Sandbox::bare();
    let program = sandbox.write(sandbox.root.join("bin/llama-server"), format!("#!/bin/bash\n{script}\n"));
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let (path, hub) =
        (format!("{}/bin:{}", sandbox.root.display(), std::env::var("PATH").unwrap()), sandbox.model.url());
    sandbox.set_env("PATH", path).set_env("HF_ENDPOINT", hub);
    let file = |path: &str| json!({"type": "file", "path": path, "size": 11, "lfs": {"oid": SHA256}});
    let files = ["README.md", "mmproj-Q4_K_M.gguf", "tiny-IQ4_K_M.gguf", "tiny-Q4_K_M.gguf", "../up-Q2_K.gguf"];
    sandbox.model.route(TREE, Reply::json(Value::from_iter(files.map(file))));
    sandbox
}

/// Prints the model's file and fails, which shows the user what it printed.
const SHOW_MODEL: &str = r#"cat "${@: -1}"; exit 1"#;

#[test]
fn a_missing_llama_server_is_named_before_anything_is_downloaded() {
    let mut sandbox = with_program("");
    let output = sandbox.set_env("PATH", "/nowhere").run(&["run", "-m", "local", "Hi"]);
    assert_contains(output.failure(), "brew install llama.cpp");
    assert!(sandbox.model.other_requests().is_empty());
}

#[test]
fn a_repository_is_downloaded_once_with_progress() {
    let sandbox = with_program(SHOW_MODEL);
    sandbox.model.route(FILE, Reply::status(302, "").header("location", "/cdn"));
    sandbox.model.route("/cdn", Reply::status(200, "hello world"));
    let run = || sandbox.run(&["run", "-m", "local/acme/tiny-GGUF", "Hi"]);
    let first = run();
    assert_contains(first.failure(), "downloading tiny-Q4_K_M.gguf: 0%");
    assert_contains(first.failure(), "hello world");
    assert_contains(run().failure(), "hello world");
    assert_eq!(sandbox.model.other_requests().len(), 3);
}

#[test]
fn llama_cpp_s_combined_program_serves_too() {
    let mut sandbox = with_program(r#"echo "arguments: $*"; exit 1"#);
    let programs = sandbox.root.join("bin");
    fs::rename(programs.join("llama-server"), programs.join("llama")).unwrap();
    sandbox.set_env("PATH", programs).write("tiny.gguf", "");
    assert_contains(
        sandbox.run(&["run", "-m", "local/tiny.gguf", "Hi"]).failure(),
        "arguments: serve --host 127.0.0.1",
    );
}

#[test]
fn every_page_of_a_list_is_read_with_the_token_of_the_hub_s_own_login() {
    let mut sandbox = with_program(SHOW_MODEL);
    let next = format!("link: <{}{TREE}?cursor=2>; rel=\"next\"\r\n", sandbox.dead_url);
    let hub = StandIn::start(move |asked| match asked.path.split_once('?') {
        Some((_, "cursor=2")) => Answer::new(200, json!([{"path": "tiny-Q4_K_M.gguf", "size": 11}])),
        Some(_) => Answer { headers: next.clone(), ..Answer::new(200, json!([{"path": "tiny-F16.gguf", "size": 99}])) },
        None => Answer::new(200, "hello world"),
    });
    sandbox.write(sandbox.home.join(".cache/huggingface/token"), "hf_saved\n");
    sandbox.set_env("HF_ENDPOINT", hub.url());
    assert_contains(sandbox.run(&["run", "-m", "local/acme/tiny-GGUF", "Hi"]).failure(), "hello world");
    sandbox.set_env("HF_TOKEN", "hf_variable").run(&["run", "-m", "local/acme/tiny-GGUF:Q2_K", "Hi"]).failure();
    let tokens: Vec<_> = hub.asked().into_iter().filter_map(|asked| asked.authorization).collect();
    assert_eq!(tokens, [&["Bearer hf_saved"; 3][..], &["Bearer hf_variable"; 2]].concat());
}

#[test]
fn a_sound_copy_in_the_hub_s_own_cache_spares_the_download() {
    for (content, downloads) in [("hello world", 0), ("hello w0rld", 1)] {
        let sandbox = with_program(SHOW_MODEL);
        sandbox.model.route(FILE, Reply::status(200, "hello world"));
        let snapshot = sandbox.home.join(".cache/huggingface/hub/models--acme--tiny-GGUF/snapshots/abc");
        let copy = sandbox.write(snapshot.join("tiny-Q4_K_M.gguf"), content);
        let run = || {
            assert_contains(sandbox.run(&["run", "-m", "local/acme/tiny-GGUF", "Hi"]).failure(), "hello world");
            sandbox.model.other_requests().iter().filter(|request| request.path == FILE).count()
        };
        assert_eq!([run(), run()], [downloads; 2]);
        fs::remove_file(copy).unwrap();
        assert_eq!(run(), 1);
    }
}

#[test]
fn a_cut_download_goes_on_and_a_damaged_one_is_deleted() {
    let sandbox = with_program(SHOW_MODEL);
    let steps = [
        (Reply::status(200, "hello w0rld"), "arrived damaged"),
        (Reply::status(200, "hello"), "Try again to go on"),
        (Reply::status(206, " world"), "hello world"),
    ];
    for (reply, outcome) in steps {
        sandbox.model.route(FILE, reply);
        assert_contains(sandbox.run(&["run", "-m", "local/acme/tiny-GGUF:q4_k_m", "Hi"]).failure(), outcome);
    }
    assert_eq!(sandbox.model.other_requests().pop().unwrap().header("range"), Some("bytes=5-"));
}

#[test]
fn an_abort_stops_the_download() {
    let sandbox = with_program(SHOW_MODEL);
    let cdn = TcpListener::bind("127.0.0.1:0").unwrap();
    let location = format!("http://{}/file", cdn.local_addr().unwrap());
    sandbox.model.route(FILE, Reply::status(302, "").header("location", &location));
    let server = sandbox.configure(json!({ "model": "local/acme/tiny-GGUF" })).serve();
    let session = server.create_session();
    server.prompt_async(&session, "Hi");

    cdn.set_nonblocking(true).unwrap();
    let (mut download, _) = wait_for("the download", || cdn.accept().ok());
    download.set_nonblocking(false).and_then(|()| download.set_read_timeout(Some(DEADLINE / 3))).unwrap();
    download.read_exact(&mut [0; 3]).unwrap();
    download.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 11\r\n\r\nhello").unwrap();
    server.post(&format!("/session/{session}/abort"), json!({}));
    let ending = download.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(ending, Ok(_) | Err(std::io::ErrorKind::ConnectionReset)), "{ending:?}");
}

#[test]
fn a_wrong_name_says_what_there_is() {
    let sandbox = with_program(SHOW_MODEL);
    let cases = [
        ("local/acme/tiny-GGUF:Q2_K", "only tiny-IQ4_K_M, tiny-Q4_K_M"),
        ("local/acme/missing", "404"),
        ("local/models/gone.gguf", "there is no file"),
        ("local/../up", "there is no file"),
    ];
    for (model, advice) in cases {
        assert_contains(sandbox.run(&["run", "-m", model, "Hi"]).failure(), advice);
    }
}

#[test]
fn the_server_listens_on_loopback_holds_no_key_of_ours_and_dies_with_us() {
    let mut sandbox = with_program(r#"echo "$* $OPENAI_API_KEY" > started; echo $$ > pid; exec sleep 600"#);
    let file = sandbox.set_env("OPENAI_API_KEY", super::KEY).write("tiny.gguf", "");
    let mut run = sandbox.spawn(&["run", "--no-stdin", "-m", "local/tiny.gguf", "Hi"]);
    let pid = sandbox.process_id("pid");
    run.wait_for_stderr("loading");
    let started = sandbox.read("started");
    assert!(
        started.starts_with("--host 127.0.0.1 --port") && started.trim_end().ends_with(file.to_str().unwrap()),
        "{started}"
    );
    run.kill();
    wait_until("the server to end", || !is_running(pid));
}
