//! The e2b back end, against a mock written from version 2.52 of E2B's JavaScript SDK. The mock's sandboxes are
//! scratch directories, and it runs their commands here.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Chat, bash, read, repository, results, write};
use crate::support::{Sandbox, Server, assert_contains};

const KEY: &str = "e2b_not_a_real_key";

#[derive(Clone)]
struct Mock {
    dir: PathBuf,
    /// Each request's method and path, and a file's name.
    log: Arc<Mutex<Vec<String>>>,
    started: Arc<Mutex<HashMap<u32, std::process::Child>>>,
}

impl Mock {
    fn start(sandbox: &Sandbox) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        sandbox.configure(json!({ "exec": { "provider": "e2b", "e2b_api_url": url, "e2b_sandbox_url": url } }));
        let mock = Self { dir: sandbox.root.join("e2b"), log: Arc::default(), started: Arc::default() };
        let shared = mock.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mock = shared.clone();
                thread::spawn(move || mock.serve(stream));
            }
        });
        mock
    }

    fn take(&self, start: &str) -> Vec<String> {
        let mut found: Vec<_> = self.log.lock().unwrap().extract_if(.., |line| line.starts_with(start)).collect();
        found.sort();
        found.into_iter().map(|line| line[start.len()..].to_owned()).collect()
    }

    fn serve(&self, mut stream: TcpStream) {
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        let head: Vec<String> =
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let header =
            |name: &str| head.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default();
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        reader.read_exact(&mut body).unwrap();
        let words: Vec<&str> = head[0].split(' ').collect();
        let url = reqwest::Url::parse(&format!("http://mock{}", words[1])).unwrap();
        let file =
            url.query_pairs().find(|(name, _)| name == "path").map(|(_, path)| path.into_owned()).unwrap_or_default();
        let route = format!("{} {}", words[0], url.path());
        self.log.lock().unwrap().push(format!("{route}{}", file.trim_start_matches("/home/user/workspace")));

        let place = self.dir.join(file.trim_start_matches('/'));
        let is_daemon = (header("e2b-sandbox-id"), header("e2b-sandbox-port"), header("x-access-token"))
            == ("one", "49983", "token");
        let (status, answer) = match (route.as_str(), header("x-api-key") == KEY, is_daemon) {
            ("POST /v2/sandboxes", true, _) => {
                let wanted: Value = serde_json::from_slice(&body).unwrap();
                assert_eq!(
                    (&wanted["templateID"], &wanted["allow_internet_access"]),
                    (&json!("code-interpreter-v1"), &json!(false))
                );
                fs::create_dir_all(self.dir.join("home/user")).unwrap();
                (
                    201,
                    json!({ "sandboxID": "one", "envdAccessToken": "token", "envdVersion": "0.6.2" })
                        .to_string()
                        .into(),
                )
            }
            ("POST /v2/sandboxes/one/connect", true, _) => (if self.dir.exists() { 200 } else { 404 }, b"{}".to_vec()),
            ("DELETE /sandboxes/one", true, _) => (fs::remove_dir_all(&self.dir).map_or(404, |()| 204), Vec::new()),
            ("GET /files", false, true) => (200, fs::read(place).unwrap()),
            ("POST /files", false, true) => {
                let boundary = header("content-type").strip_prefix("multipart/form-data; boundary=").unwrap();
                let start = body.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4;
                fs::create_dir_all(place.parent().unwrap()).unwrap();
                fs::write(place, body[start..].strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes()).unwrap())
                    .unwrap();
                (200, b"[]".to_vec())
            }
            ("POST /process.Process/Start", false, true) if header("content-type") == "application/connect+json" => {
                return self.run(&serde_json::from_slice::<Value>(&body[5..]).unwrap()["process"], stream);
            }
            ("POST /process.Process/SendSignal", false, true) => {
                let pid = serde_json::from_slice::<Value>(&body).unwrap()["process"]["pid"].as_u64().unwrap();
                self.started.lock().unwrap().get_mut(&(pid as u32)).unwrap().kill().unwrap();
                (200, b"{}".to_vec())
            }
            _ => (401, br#"{"code":401,"message":"Invalid API key"}"#.to_vec()),
        };
        write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n", answer.len()).unwrap();
        stream.write_all(&answer).unwrap();
    }

    fn run(&self, process: &Value, mut stream: TcpStream) {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let mut command = Command::new(text(&process["cmd"]));
        command
            .args(process["args"].as_array().unwrap().iter().map(text))
            .current_dir(self.dir.join(&text(&process["cwd"])[1..]));
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", &self.dir);
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let pipes: [(_, Box<dyn Read>); 2] =
            [("stdout", Box::new(child.stdout.take().unwrap())), ("stderr", Box::new(child.stderr.take().unwrap()))];
        let pid = child.id();
        self.started.lock().unwrap().insert(pid, child);
        stream.write_all(b"HTTP/1.1 200 \r\nconnection: close\r\n\r\n").unwrap();
        let mut send = |flags: u8, message: Value| {
            let message = message.to_string();
            let _ =
                stream.write_all(&[&[flags][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
        };
        send(0, json!({ "event": { "start": { "pid": pid } } }));
        send(0, json!({ "event": { "keepalive": {} } }));
        for (name, mut pipe) in pipes {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                send(0, json!({ "event": { "data": { name: BASE64_STANDARD.encode(&buffer[..count]) } } }));
            }
        }
        let mut child = self.started.lock().unwrap().remove(&pid).unwrap();
        let end = match child.wait().unwrap().code() {
            Some(0) => json!({ "exited": true }),
            code => json!({ "exited": code.is_some(), "exitCode": code.unwrap_or(-1) }),
        };
        send(0, json!({ "event": { "end": end } }));
        send(2, json!({}));
    }
}

fn serve(sandbox: &Sandbox, key: &str) -> Server {
    let server = sandbox.serve();
    sandbox.run_with_stdin(&["settings", "exec", "set-key", "e2b", "--attach"], key).success();
    server
}

#[test]
fn changed_files_go_there_and_come_back() {
    let sandbox = repository(
        "echo one | tee a b > c; echo 'echo ran' > run; chmod 755 run; printf 'build/\\noutput/\\n' > .gitignore",
    );
    sandbox.write(".env", "secret");
    sandbox.configure(json!({ "permission": { "allow": ["bash", "edit", "destructive-shell"] } }));
    sandbox.write("build/x", "ignored");
    let mock = Mock::start(&sandbox);
    let server = serve(&sandbox, KEY);
    let chat = Chat::new(&server);
    chat.turn(&[bash(
        "./run; echo err >&2; echo two > a; rm b; mkdir build output; echo x | tee build/y > output/r.md; exit 3",
    )]);
    assert_eq!(results(&sandbox), ["ran\nerr\n[exit code 3]"]);
    assert_eq!(mock.take("POST /files/"), [".gitignore", "a", "b", "c", "run"]);
    assert_eq!(mock.take("GET /files/"), ["a", "output/r.md"]);
    assert_eq!((sandbox.read("a").as_str(), sandbox.path("b").exists()), ("two\n", false));
    assert_eq!(chat.get("/output")["deliverables"][0]["filename"], "r.md");

    fs::remove_file(sandbox.path("run")).unwrap();
    chat.turn(&[read("c"), write("c", "here"), bash("cat c build/y; ls")]);
    assert_eq!(results(&sandbox)[2], "herex\na\nbuild\nc\noutput\n");
    assert_eq!(mock.take("POST /files/"), ["c"]);

    // The sandbox expires, and the next command gets another.
    fs::remove_dir_all(&mock.dir).unwrap();
    chat.turn(&[bash("cat a")]);
    assert_eq!(results(&sandbox), ["two\n"]);
    super::saved_output::check_back_end(&sandbox, &chat);
    server.delete(&chat.route(""));
    assert!(!mock.dir.exists());
}

#[test]
fn guarded_files_and_changes_made_here_are_not_overwritten() {
    let sandbox = repository("echo one > a; mkdir ../outside; ln -s ../outside link");
    let _mock = Mock::start(&sandbox);
    let server = serve(&sandbox, KEY);
    let meanwhile = format!("echo mine > {}", sandbox.path("a").display());
    Chat::new(&server)
        .turn(&[bash(&format!("{meanwhile}; mkdir link .tidecode; echo x | tee a link/x .tidecode/x tidecode.json"))]);
    assert_eq!(results(&sandbox)[0].matches("was not brought back").count(), 4);
    assert_eq!(sandbox.read("a"), "mine\n");
    assert!(["link/x", ".tidecode/x", "tidecode.json"].iter().all(|name| !sandbox.path(name).exists()));
}

#[test]
fn a_timeout_kills_the_command_and_a_bad_key_runs_nothing() {
    let sandbox = repository("echo one > a");
    let mock = Mock::start(&sandbox);
    let mut server = serve(&sandbox, "wrong");
    let chat = Chat::new(&server);
    chat.turn(&[bash("echo two > a")]);
    assert_contains(&results(&sandbox)[0], "Not run: e2b refused the key");
    assert_eq!(sandbox.read("a"), "one\n");

    server.put("/setup/settings/exec/keys/e2b", json!({ "key": KEY }));
    chat.turn(&[
        json!(["bash", { "command": "exec sleep 600", "timeout": 1000 }]),
        json!(["bash", { "command": "true", "background": true }]),
    ]);
    assert_eq!(
        results(&sandbox),
        ["[timed out after 1000 ms]", "Not run: on e2b, no command can run in the background."]
    );
    assert_eq!(mock.take("POST /process.Process/SendSignal").len(), 1);
    server.stop();
    assert!(!mock.dir.exists());
}
