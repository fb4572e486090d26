//! A child process whose output can be awaited.

use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tidecode_loadtest::ProcessTree;

use super::{DEADLINE, parse, wait_for};

/// How much of each pipe a failing test prints.
const SHOWN_BYTES: usize = 8000;

/// What a finished process left.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub signal: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Runs the command to its end, with nothing on stdin.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Process::start(command.stdin(Stdio::null())).wait()
    }

    /// Asserts exit code 0 and gives stdout.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "\n--- stdout\n{}\n--- stderr\n{}", self.stdout, self.stderr);
        &self.stdout
    }

    /// Asserts another exit code, with no panic, and gives stderr.
    #[track_caller]
    pub fn failure(&self) -> &str {
        let failed = self.code.is_some_and(|code| code != 0) && !self.stderr.contains("panicked at");
        assert!(
            failed,
            "expected an error, got {:?}\n--- stdout\n{}\n--- stderr\n{}",
            self.code, self.stdout, self.stderr
        );
        &self.stderr
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        parse(&self.stdout)
    }

    /// Stdout as one JSON value on each line.
    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }
}

pub struct Process {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Arc<Pipe>,
    stderr: Arc<Pipe>,
    /// How much of stdout `line` has given out.
    consumed: usize,
}

impl Process {
    /// Starts the command with pipes for all three streams.
    pub fn spawn(command: &mut Command) -> Self {
        Self::start(command.stdin(Stdio::piped()))
    }

    fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("the program starts");
        let (stdout, stderr) = (Pipe::drain(child.stdout.take().unwrap()), Pipe::drain(child.stderr.take().unwrap()));
        Self { stdin: child.stdin.take(), child, stdout, stderr, consumed: 0 }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to stdin. A process that has stopped reading shows that in its output, so it is no error here.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.stdin.as_mut().expect("stdin is open").write_all(bytes.as_ref());
    }

    /// Writes text or JSON, and a newline.
    pub fn send(&mut self, line: impl std::fmt::Display) {
        self.write(format!("{line}\n"));
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// The next line of stdout, or `None` at its end.
    #[track_caller]
    pub fn next_line(&mut self) -> Option<String> {
        let line = self.stdout.wait("a line on stdout", |bytes| {
            let rest = &bytes[self.consumed..];
            rest.iter().position(|byte| *byte == b'\n').map(|end| rest[..end].to_vec())
        })?;
        self.consumed += line.len() + 1;
        Some(String::from_utf8(line).expect("stdout is UTF-8"))
    }

    #[track_caller]
    pub fn line(&mut self) -> String {
        self.next_line().expect("stdout ended before the expected line")
    }

    #[track_caller]
    pub fn json_line(&mut self) -> Value {
        parse(&self.line())
    }

    /// JSON lines up to and including the first that matches.
    #[track_caller]
    pub fn json_until(&mut self, mut matches: impl FnMut(&Value) -> bool) -> Vec<Value> {
        let start = Instant::now();
        let mut lines = vec![self.json_line()];
        while !lines.last().is_some_and(&mut matches) {
            assert!(start.elapsed() < DEADLINE, "no line matched");
            lines.push(self.json_line());
        }
        lines
    }

    #[track_caller]
    pub fn wait_for_stdout(&self, text: &str) {
        self.stdout.wait_for_text(text);
    }

    #[track_caller]
    pub fn wait_for_stderr(&self, text: &str) {
        self.stderr.wait_for_text(text);
    }

    /// All of stdout so far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// All of stderr so far.
    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the process is still there");
    }

    /// `kill -9`, as in a crash: its children are left alone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for the exit, with stdin left as it is.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        for pipe in [&self.stdout, &self.stderr] {
            pipe.wait("the process to end", |_| None::<()>);
        }
        let status = wait_for("the process to exit", || self.child.try_wait().unwrap());
        Output { code: status.code(), signal: status.signal(), stdout: self.stdout(), stderr: self.stderr() }
    }

    /// Closes stdin and waits for the exit.
    #[track_caller]
    pub fn finish(&mut self) -> Output {
        self.close_stdin();
        self.wait()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            ProcessTree(self.id()).kill();
        }
        self.kill();
        if std::thread::panicking() {
            for (name, text) in [("stdout", self.stdout()), ("stderr", self.stderr())] {
                let tail = &text[text.floor_char_boundary(text.len().saturating_sub(SHOWN_BYTES))..];
                eprintln!("--- {name} of process {}\n{tail}", self.id());
            }
        }
    }
}

/// Whether the process exists and has not exited. One that nobody has reaped yet has exited.
pub fn is_running(id: u32) -> bool {
    match std::fs::read_to_string(format!("/proc/{id}/stat")) {
        Ok(stat) => !stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with('Z')),
        Err(_) => Pid::from_raw(id.cast_signed()).is_some_and(|id| rustix::process::test_kill_process(id).is_ok()),
    }
}

/// Everything read from a pipe so far, and whether it has ended.
#[derive(Default)]
struct Pipe {
    read: Mutex<(Vec<u8>, bool)>,
    changed: Condvar,
}

impl Pipe {
    fn drain(mut source: impl Read + Send + 'static) -> Arc<Self> {
        let pipe = Arc::new(Self::default());
        let filled = Arc::clone(&pipe);
        std::thread::spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(count @ 1..) = source.read(&mut buffer) {
                filled.read.lock().unwrap().0.extend_from_slice(&buffer[..count]);
                filled.changed.notify_all();
            }
            filled.read.lock().unwrap().1 = true;
            filled.changed.notify_all();
        });
        pipe
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.read.lock().unwrap().0).into_owned()
    }

    /// `None` if the pipe ended first.
    #[track_caller]
    fn wait<T>(&self, what: &str, find: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
        let pending = |(bytes, ended): &mut (Vec<u8>, bool)| !*ended && find(bytes).is_none();
        let (read, waited) = self.changed.wait_timeout_while(self.read.lock().unwrap(), DEADLINE, pending).unwrap();
        let found = find(&read.0);
        drop(read);
        assert!(!waited.timed_out(), "gave up waiting for {what}");
        found
    }

    #[track_caller]
    fn wait_for_text(&self, text: &str) {
        let found = self.wait(text, |bytes| String::from_utf8_lossy(bytes).contains(text).then_some(()));
        assert!(found.is_some(), "the output ended without {text:?}");
    }
}
