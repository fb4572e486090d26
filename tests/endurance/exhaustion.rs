//! No descriptor left, and no room on a real disk. `sessions::storage` meets a limit on the size of files.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use super::{bash, offer, texts};
use crate::support::{BINARY, DEADLINE, Gate, Method, Reply, Sandbox, Server, assert_contains, wait_for};

/// Lets the server open only descriptors below this number, or else any.
fn limit_descriptors(server: &Server, limit: Option<usize>) {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = limit.map(|limit| limit as u64).or(maximum);
    prlimit(Pid::from_raw(server.process.id() as i32), Resource::Nofile, Rlimit { current, maximum }).unwrap();
}

fn descriptors(server: &Server) -> usize {
    fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap().count()
}

#[test]
fn a_server_short_of_descriptors_says_so_keeps_every_prompt_and_heals() {
    let sandbox = Sandbox::script(|request| match (request.prompt().as_str(), request.results().pop()) {
        ("hello", _) => Reply::text("hi"),
        (text, None) => bash(&format!("echo {text} > file; echo done")),
        (_, Some(result)) => Reply::text(result.trim()),
    });
    sandbox.shell("git init -q; echo first > file").success();
    let server = sandbox.allow_all().serve();
    let session = server.create_session();
    server.prompt(&session, "hello");

    // With each one more, the turn gets a little further.
    let open = descriptors(&server);
    let limits = [0].into_iter().chain(open..open + 10);
    let answers: Vec<_> = limits
        .map(|limit| {
            limit_descriptors(&server, Some(limit));
            // This may be the first session on its thread, which needs descriptors of its own.
            server.create_session();
            (format!("limit{limit}"), server.prompt(&session, &format!("limit{limit}")))
        })
        .collect();
    limit_descriptors(&server, None);

    assert_contains(&answers[0].1.to_string(), "Too many open files");
    for (prompt, answer) in answers {
        let is_done = answer["parts"].as_array().unwrap().iter().any(|part| part["text"] == "done");
        assert!(is_done || answer.to_string().contains("Too many open files"), "{answer}");
        assert!(texts(&server, &session).contains(&prompt));
    }
    let (before, fresh) = (sandbox.read("file"), server.create_session());
    server.prompt(&fresh, "healed");
    assert_eq!(
        (texts(&server, &fresh), sandbox.read("file")),
        (vec!["healed".into(), "done".into()], "healed\n".into())
    );
    server.post(&format!("/session/{fresh}/revert"), json!({}));
    assert_eq!(sandbox.read("file"), before);
}

#[test]
fn a_client_that_connects_while_no_descriptor_is_left_is_served_once_there_is_one() {
    let sandbox = Sandbox::bare();
    let server = sandbox.serve();
    server.get("/global/health");
    limit_descriptors(&server, Some(0));
    let mut socket = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = format!("Host: localhost\r\nAuthorization: Bearer {}\r\nConnection: close", server.token);
    write!(socket, "GET /global/health HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
    // A connection that is open already goes on working.
    server.create_session();

    limit_descriptors(&server, None);
    let mut answer = String::new();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert_contains(&answer, "200 OK");
}

#[test]
fn a_project_is_not_loaded_without_the_files_that_could_not_be_opened() {
    let sandbox = Sandbox::bare();
    sandbox.write(sandbox.config.join("agents/careful.md"), "---\npermission:\n  bash: deny\n---\nBe careful.");
    sandbox.write("other/file", "");
    let server = sandbox.serve();
    server.get("/agent");

    limit_descriptors(&server, Some(0));
    let refusal = server.send(Method::GET, "/agent?directory=other", Value::Null);
    limit_descriptors(&server, None);

    assert_contains(&refusal.text, "Too many open files");
    assert_contains(&server.get("/agent?directory=other").to_string(), "careful");
}

#[test]
#[ignore = "needs unshare and user namespaces"]
fn a_disk_that_really_fills_up_loses_no_prompt_and_no_file_and_heals() {
    let gate = Gate::new();
    let held = gate.clone();
    let sandbox = Sandbox::script(move |request| match (request.prompt().as_str(), request.results().pop()) {
        ("write", None) => Reply::call("edit", json!({"file_path": "file", "old_string": "old", "new_string": "new"})),
        ("write", Some(result)) => Reply::text(result),
        (text, None) => Reply::hold(&held).then(bash(&format!("echo {text} >> ../log"))),
        (_, Some(_)) => Reply::text("done"),
    });
    fs::create_dir_all(&sandbox.data).unwrap();
    // The data directory and the project each get a small disk that only the server sees.
    let script = r#"for disk in "$1" "$PWD"; do mount -t tmpfs -o size=8m tmpfs "$disk"; done
        cd "$PWD"; echo old > file; exec "$0" serve"#;
    let mut command = sandbox.allow_all().program("unshare");
    let server = Server::start(command.args(["-rm", "bash", "-ec", script, BINARY]).arg(&sandbox.data));
    let inside = |path: PathBuf| format!("/proc/{}/root{}", server.process.id(), path.display());
    let fill =
        |filler: &str| assert_eq!(fs::write(filler, vec![1; 9 << 20]).unwrap_err().kind(), ErrorKind::StorageFull);
    let [writer, running, other] = [(); 3].map(|()| server.create_session());

    fill(&inside(sandbox.path("filler")));
    server.prompt(&writer, "write");
    assert_contains(&texts(&server, &writer)[1], "No space left on device");
    assert_eq!(fs::read_to_string(inside(sandbox.path("file"))).unwrap(), "old\n");

    server.prompt_async(&running, "early");
    sandbox.model.request(2);
    let filler = inside(sandbox.data.join("filler"));
    fill(&filler);
    let mut taken = vec!["early".to_owned()];
    let refusal = wait_for("a refusal", || {
        let text = format!("prompt{}", taken.len());
        let answer = offer(&server, &other, &text);
        taken.extend((answer.status == 204).then_some(text));
        (answer.status != 204).then_some(answer)
    });
    gate.open();
    assert!(refusal.status >= 500, "{refusal:?}");
    assert_contains(&refusal.text, "free some space");
    assert_eq!(server.get("/session").as_array().unwrap().len(), 3);

    fs::remove_file(filler).unwrap();
    taken.push("late".into());
    server.prompt(&other, "late");
    server.wait_until_idle(&running);
    let mut ran: Vec<_> = sandbox.read("../log").lines().map(str::to_owned).collect();
    let answered: Vec<_> = taken.iter().flat_map(|text| [text, "done"]).collect();
    assert_eq!([texts(&server, &running), texts(&server, &other)].concat(), answered);
    ran.sort();
    taken.sort();
    assert_eq!(ran, taken);
}
