//! Running git. No program that a repository names is run, and no key reaches those that the user's config names.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use tidecode_sys::jail::{ISOLATION, Jail, within};
use tidecode_sys::quota::QuotaLaunch;
use tidecode_sys::signal::Signal;
use tidecode_sys::sync::lock;
use tidecode_sys::{advice, process, threads};

use crate::repository::Repository;

const OUTPUT_BYTES_MAX: usize = 256 << 20;
const STDERR_BYTES_MAX: usize = 16 << 20;
const TIME_MAX: Duration = Duration::from_secs(120);
/// A git that takes longer may be waiting on a named pipe.
const SUSPECT_AFTER: Duration = Duration::from_millis(500);
const CHECKOUT_TIME_MAX: Duration = Duration::from_secs(3600);
const KEPT_VARIABLES: [&str; 6] =
    ["PATH", "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"];

/// The keys that name a program which git, or LFS as its filter, may run to read or write a file.
const PROGRAM_KEYS: &str = "^(filter\\..*\\.(clean|smudge|process)\
    |lfs\\.extension\\..*\\.(clean|smudge)\
    |lfs\\.customtransfer\\..*\\.path\
    |core\\.(sshcommand|askpass)\
    |credential\\.(.*\\.)?helper)$";

pub(crate) struct Git<'a> {
    jail: Option<&'a Jail>,
    directory: &'a Path,
    time_max: Duration,
    /// They override every config file.
    settings: BTreeMap<String, String>,
}

impl<'a> Git<'a> {
    pub fn at(jail: Option<&'a Jail>, directory: &'a Path) -> Self {
        Self { jail, directory, time_max: TIME_MAX, settings: BTreeMap::new() }
    }

    /// For a command that reads or writes the checkout's files. Where the repository's own config names a program,
    /// the user's is run in its place, or none.
    pub fn without_own_programs(mut self) -> io::Result<Self> {
        let list = self.matches(&["config", "--show-scope", "-z", "--get-regexp", PROGRAM_KEYS])?;
        let list = String::from_utf8(list).map_err(|_| io::Error::other("a filter in git's config is not UTF-8"))?;
        let mut users = BTreeMap::new();
        let mut fields = list.split('\0');
        while let (Some(scope), Some(setting)) = (fields.next(), fields.next()) {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
            if matches!(scope, "system" | "global") {
                users.insert(key, value);
                continue;
            }
            self.settings.insert(key.to_owned(), users.get(key).copied().unwrap_or_default().to_owned());
            if let Some(filter) = filter_of(key).filter(|_| !users.contains_key(key)) {
                self.settings.insert(format!("filter.{filter}.required"), "false".to_owned());
            }
        }
        Ok(self)
    }

    /// The filters that `without_own_programs` has turned off.
    pub fn skipped_filters(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().filter(|key| key.ends_with(".required")).filter_map(|key| filter_of(key))
    }

    /// A checkout may take long, as when LFS downloads files. A shared server does not wait for that.
    pub fn for_checkout(self) -> Self {
        Self { time_max: if self.jail.is_some() { TIME_MAX } else { CHECKOUT_TIME_MAX }, ..self }
    }

    pub fn within(self, time_max: Duration) -> Self {
        Self { time_max, ..self }
    }

    /// For a command that exits with 1 when it finds nothing.
    pub fn matches(&self, arguments: &[&str]) -> io::Result<Vec<u8>> {
        let output = self.output(arguments)?;
        let has_none = output.status.code() == Some(1) && output.stderr.is_empty();
        if has_none { Ok(Vec::new()) } else { success(output) }
    }

    pub fn run(&self, arguments: &[&str]) -> io::Result<String> {
        Ok(String::from_utf8_lossy(&success(self.output(arguments)?)?).into_owned())
    }

    fn output(&self, arguments: &[&str]) -> io::Result<Output> {
        let Self { jail, directory, .. } = *self;
        let (pipe, repository) = within(jail, || {
            // Outside a repository too, git reads the user's config.
            let repository = Repository::open(Repository::find(directory, jail).unwrap_or(directory), jail, None);
            (repository.named_pipe(), repository)
        })?;
        if let Some(pipe) = pipe {
            return Err(io::Error::other(format!("git cannot read {}: it is a named pipe", pipe.display())));
        }
        let launch = jail.map(Jail::launch).transpose().map_err(cannot_run)?;
        let mut git = self.command(launch.as_ref());
        git.env("GIT_NO_LAZY_FETCH", "1").env("GIT_CONFIG_COUNT", self.settings.len().to_string());
        for (number, (key, value)) in self.settings.iter().enumerate() {
            git.env(format!("GIT_CONFIG_KEY_{number}"), key).env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        for setting in ["core.fsmonitor=false", "core.hooksPath=/dev/null", "core.quotePath=false"] {
            git.args(["-c", setting]);
        }
        git.arg("--no-optional-locks").args(arguments);
        git.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::detach(&mut git);
        let child = git.spawn().map_err(|error| cannot_run(advice::on_program(&error)))?;
        let meter = launch.map(|launch| launch.started(child.id(), None)).transpose();
        let mut output = bounded_output(child, self.time_max, &repository).map_err(cannot_run)?;
        if let Some(meter) = meter? {
            meter.finish(!output.status.success());
            for note in meter.take_notes() {
                output.stderr.extend(format!("[{note}]\n").bytes());
            }
        }
        Ok(output)
    }

    fn command(&self, launch: Option<&QuotaLaunch>) -> Command {
        if let Some((jail, launch)) = self.jail.zip(launch) {
            let mut git = Command::new(&launch.argv[0]);
            git.args(&launch.argv[1..]);
            git.env_clear().envs(jail.environment()).args(ISOLATION).arg("--new-session");
            git.args(jail.mounts(None, &[])).arg("--chdir").arg(self.directory);
            git.args(["--", "timeout", "-s", "KILL", &self.time_max.as_secs().to_string(), "git"]);
            return git;
        }
        let kept = std::env::vars_os().filter(|(name, _)| KEPT_VARIABLES.iter().any(|kept| name == kept));
        let mut git = Command::new("git");
        git.env_clear().envs(kept).current_dir(self.directory);
        git
    }
}

fn cannot_run(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("cannot run git: {cause}"))
}

fn filter_of(key: &str) -> Option<&str> {
    Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0)
}

fn success(output: Output) -> io::Result<Vec<u8>> {
    if !output.status.success() {
        return Err(io::Error::other(format!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(output.stdout)
}

/// Returns once git has closed its output, which ends `done`, or else with the reason to kill it.
fn supervise(done: Receiver<()>, time_max: Duration, repository: &Repository) -> Result<(), String> {
    let started = Instant::now();
    let done = Mutex::new(done);
    let runs_after = |time| lock(&done).recv_timeout(time) == Err(RecvTimeoutError::Timeout);
    // Each wait doubles the time so far, so a git that is merely slow costs few searches.
    while runs_after(started.elapsed().max(SUSPECT_AFTER).min(time_max.saturating_sub(started.elapsed()))) {
        if started.elapsed() >= time_max {
            return Err(format!("it took over {} s", time_max.as_secs()));
        }
        let find = || repository.find_blocking_file(&|| runs_after(Duration::ZERO));
        if let Ok(Some(path)) = within(repository.jail.as_ref(), find) {
            return Err(format!("it waits on {}: it is a named pipe or a device; remove it", path.display()));
        }
    }
    Ok(())
}

/// A filter can print without end: past a limit its pipe is closed, which ends it.
fn bounded_output(mut child: Child, time_max: Duration, repository: &Repository) -> io::Result<Output> {
    fn read(pipe: Option<impl Read>, limit: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if let Some(pipe) = pipe {
            pipe.take(limit as u64).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }
    let group = child.id();
    let out = child.stdout.take();
    let err = child.stderr.take();
    let (verdict, stdout, stderr) = std::thread::scope(|scope| {
        let (reading, done) = channel::<()>();
        let stdout = threads::spawn(scope, move || {
            let _reading = reading;
            read(out, OUTPUT_BYTES_MAX)
        });
        let stderr = threads::spawn(scope, || read(err, STDERR_BYTES_MAX));
        let verdict = match stdout.as_ref().and(stderr.as_ref()) {
            Ok(_) => supervise(done, time_max, repository),
            Err(no_thread) => Err(no_thread.to_string()),
        };
        if verdict.is_err() {
            Signal::Kill.send_to_group(group);
        }
        let [stdout, stderr] = [stdout, stderr].map(|thread| thread.and_then(threads::join));
        (verdict, stdout, stderr)
    });
    let output = Output { status: child.wait()?, stdout: stdout?, stderr: stderr? };
    verdict.map_err(io::Error::other)?;
    if output.stdout.len() == OUTPUT_BYTES_MAX {
        return Err(io::Error::other(format!("it printed over {} MiB; commit some changes", OUTPUT_BYTES_MAX >> 20)));
    }
    Ok(output)
}
