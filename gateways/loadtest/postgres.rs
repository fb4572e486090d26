//! A PostgreSQL server that is thrown away, with default settings.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;
use tidecode_sys::signal::Signal;
use tidecode_sys::{self as sys, process};

use crate::{ProcessTree, Scratch};

/// The users of the self_host profile. The first is the admin.
pub const USERS: [&str; 2] = ["ordinary", "neighbour"];
/// PostgreSQL refuses to run as root, so root starts it as this user and group.
const NOBODY: u32 = 65534;
const START_MAX: Duration = Duration::from_secs(60);

pub struct Postgres {
    pub url: String,
    /// One for each of [`USERS`].
    pub tokens: [String; 2],
    process: Child,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        // Not under TMPDIR: a socket's path must be short, and `NOBODY` must be able to reach it.
        let dir = tempfile::Builder::new().prefix("tidecode-postgres-").tempdir_in("/tmp")?;
        let path = dir.path();
        fs::set_permissions(path, sys::fs::permissions(0o700))?;
        if process::account().0 == 0 {
            process::give_to(path, NOBODY)?;
        }
        let mut initdb = program("initdb", path);
        initdb.args(["-D", "data", "-U", "tidecode", "-A", "trust", "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync"]);
        let made = initdb.output().context("cannot run initdb; install PostgreSQL, or put its programs on PATH")?;
        ensure!(made.status.success(), "initdb failed: {}", String::from_utf8_lossy(&made.stderr));

        let tokens = [token()?, token()?];
        let url = format!("postgres://tidecode@/postgres?host={}", path.display());
        let mut server = program("postgres", path);
        server.args(["-D", "data", "-h", "", "-k"]).arg(path);
        server.stdout(Stdio::null()).stderr(fs::File::create(path.join("log"))?);
        let process = server.spawn().context("cannot run postgres")?;
        let mut postgres = Self { url, tokens, process, dir };
        postgres.wait_until_ready()?;
        Ok(postgres)
    }

    fn wait_until_ready(&mut self) -> Result<()> {
        let began = Instant::now();
        while !self.is_ready() {
            let log = fs::read_to_string(self.dir.path().join("log"))?;
            let is_starting = self.process.try_wait()?.is_none() && began.elapsed() < START_MAX;
            ensure!(is_starting, "PostgreSQL did not start: {log}");
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    /// The eighth line of the lock file is the server's status.
    fn is_ready(&self) -> bool {
        let Ok(lock) = fs::File::open(self.dir.path().join("data/postmaster.pid")) else { return false };
        matches!(BufReader::new(lock).lines().nth(7), Some(Ok(status)) if status.trim() == "ready")
    }

    /// Puts the scratch home under the self_host profile. The project becomes the first user's directory.
    pub fn adopt(&self, scratch: &mut Scratch) -> Result<()> {
        let workspaces = scratch.root.join("workspaces");
        let lines = format!("{} {} admin\n{} {}\n", USERS[0], self.tokens[0], USERS[1], self.tokens[1]);
        let tokens = scratch.write(scratch.root.join("tokens"), lines)?;
        scratch.project = workspaces.join(USERS[0]);
        fs::create_dir_all(&scratch.project)?;
        scratch.env.extend([
            ("TIDECODE_PROFILE".into(), "self_host".into()),
            ("TIDECODE_DATABASE_URL".into(), self.url.clone().into()),
            ("TIDECODE_AUTH_TOKENS_FILE".into(), tokens.into()),
            ("TIDECODE_WORKSPACE_ROOT".into(), workspaces.into()),
        ]);
        Ok(())
    }

    pub fn tree(&self) -> ProcessTree {
        ProcessTree(self.process.id())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        if matches!(self.process.try_wait(), Ok(None)) {
            // Its immediate shutdown. SIGKILL would leave its shared memory behind.
            Signal::Quit.send(self.process.id());
            let _ = self.process.wait();
        }
    }
}

fn program(name: &str, dir: &Path) -> Command {
    // Debian keeps the server's programs off the PATH.
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let debian = versions.map(|version| version.path().join("bin").join(name)).filter(|path| path.exists()).max();
    let mut command = Command::new(debian.unwrap_or_else(|| PathBuf::from(name)));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.current_dir(dir).stdin(Stdio::null());
    if process::account().0 == 0 {
        process::run_as(&mut command, NOBODY);
    }
    command
}

fn token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot make a token: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}
