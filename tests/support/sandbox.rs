//! A scratch home and project, and commands that can see nothing else.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tidecode_loadtest::Scratch;

use super::{
    Output, PROVIDER, Postgres, Process, Reply, Request, ScriptedModel, ScriptedProtocol, Server, parse, wait_for,
};

pub const BINARY: &str = env!("CARGO_BIN_EXE_tidecode");

/// The directories (`root`, `home`, `project`, `config`, `data`) and `dead_url` are fields of its [`Scratch`].
pub struct Sandbox {
    pub model: ScriptedModel,
    pub postgres: Option<Postgres>,
    scratch: Scratch,
}

impl std::ops::Deref for Sandbox {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Sandbox {
    /// The default model, `mock/scripted`, gives these replies in order.
    pub fn replies(replies: impl IntoIterator<Item = Reply>) -> Self {
        Self::new(ScriptedModel::replies(replies))
    }

    /// The default model answers with `script`.
    pub fn script(script: impl FnMut(&Request) -> Reply + Send + 'static) -> Self {
        Self::new(ScriptedModel::new(script))
    }

    pub fn new(model: ScriptedModel) -> Self {
        let sandbox = Self::unconfigured(model);
        sandbox.configure(sandbox.model.config(ScriptedProtocol::Chat));
        sandbox.provider_options(json!({ "retryDelayMs": 5 }));
        sandbox
    }

    /// No config file and no model to be found.
    pub fn bare() -> Self {
        Self::unconfigured(ScriptedModel::replies([]))
    }

    /// No config file: the test says how the binary finds the model.
    pub fn unconfigured(model: ScriptedModel) -> Self {
        let mut sandbox = Self { model, postgres: None, scratch: Scratch::new().unwrap() };
        sandbox.set_env("TIDECODE_KEYCHAIN_MOCK", "1").set_env("GIT_CONFIG_NOSYSTEM", "1");
        for role in ["AUTHOR", "COMMITTER"] {
            sandbox.set_env(&format!("GIT_{role}_NAME"), "Test");
            sandbox.set_env(&format!("GIT_{role}_EMAIL"), "test@example.invalid");
        }
        sandbox
    }

    /// Applies a JSON merge patch to the user's `config.json`.
    pub fn configure(&self, patch: Value) -> &Self {
        let path = self.config.join("config.json");
        let mut config = fs::read_to_string(&path).map_or(Value::Null, |text| parse(&text));
        merge(&mut config, patch);
        // A running server must never see half of the file.
        let staged = self.root.join("staged-config");
        fs::write(&staged, format!("{config:#}")).unwrap();
        fs::rename(staged, path).unwrap();
        self
    }

    /// Adds to the scripted provider's `options`.
    pub fn provider_options(&self, options: Value) -> &Self {
        self.configure(json!({ "provider": { PROVIDER: { "options": options } } }))
    }

    /// Makes the scripted provider speak another protocol.
    pub fn speak(&self, protocol: ScriptedProtocol) -> &Self {
        self.configure(json!({ "provider": { PROVIDER: { "npm": protocol.npm() } } }))
    }

    /// Lets every call run without an ask.
    pub fn allow_all(&self) -> &Self {
        self.configure(json!({ "permission": { "allow": ["*"] } }))
    }

    /// Sets a variable for every later command.
    pub fn set_env(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.scratch.env.insert(name.to_owned(), value.as_ref().to_owned());
        self
    }

    pub fn remove_env(&mut self, name: &str) -> &mut Self {
        self.scratch.env.remove(name);
        self
    }

    /// A path in the project. An absolute one stays as it is.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.project.join(path)
    }

    /// Writes a file and the directories above it.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        self.scratch.write(path, content).unwrap()
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.path(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Waits for a command to write a process id, as the last line of this file.
    #[track_caller]
    pub fn process_id(&self, file: &str) -> u32 {
        wait_for("a process id", || {
            fs::read_to_string(self.path(file)).ok()?.strip_suffix('\n')?.lines().last()?.parse().ok()
        })
    }

    /// Any program, in the project and with the sandbox's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        self.scratch.command(program)
    }

    /// The binary, to adjust and hand to [`Output::of`], [`Process::spawn`] or [`Server::start`].
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(BINARY);
        command.args(args);
        command
    }

    /// Runs the binary to its end, with nothing on stdin.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Output {
        Output::of(&mut self.command(args))
    }

    #[track_caller]
    pub fn run_with_stdin(&self, args: &[&str], stdin: impl AsRef<[u8]>) -> Output {
        let mut process = self.spawn(args);
        process.write(stdin);
        process.finish()
    }

    /// Runs a bash script in the project, where `$BINARY` is the binary.
    #[track_caller]
    pub fn shell(&self, script: &str) -> Output {
        Output::of(self.program("bash").env("BINARY", BINARY).args(["-c", script]))
    }

    /// Starts the binary with its stdin open.
    pub fn spawn(&self, args: &[&str]) -> Process {
        Process::spawn(&mut self.command(args))
    }

    /// Starts `serve` on a free port and waits until it listens.
    #[track_caller]
    pub fn serve(&self) -> Server {
        Server::start(&mut self.command(&["serve"]))
    }

    /// For a server that comes back at the same address. See [`super::own_port`].
    #[track_caller]
    pub fn serve_on(&self, port: &str) -> Server {
        Server::start(&mut self.command(&["serve", "--port", port]))
    }
}

fn merge(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { serde_json::Map::new() };
    for (key, value) in patch {
        if value.is_null() {
            fields.shift_remove(&key);
        } else {
            merge(fields.entry(key).or_insert(Value::Null), value);
        }
    }
    *target = fields.into();
}
