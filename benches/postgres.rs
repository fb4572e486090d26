//! PostgreSQL for a benchmark.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use tidecode_loadtest::{Scratch, Tree};

pub const TOKEN: &str = "scratch-token-0123456789abcdefghijklmnop";

/// A server of its own, with default settings.
pub struct Postgres {
    folder: tempfile::TempDir,
    url: String,
}

impl Postgres {
    pub fn start() -> Result<Self> {
        let folder = tempfile::tempdir_in("/tmp")?;
        let url = output(Command::new(script("start")).arg(folder.path()))?;
        Ok(Self { folder, url })
    }

    /// Puts the scratch home under the self_host profile, with one user, whose folder is the project.
    pub fn adopt(&self, scratch: &mut Scratch) -> Result<()> {
        let workspaces = scratch.root.join("workspaces");
        let tokens = scratch.write(scratch.root.join("tokens"), format!("bench {TOKEN} admin\n"))?;
        scratch.project = workspaces.join("bench");
        std::fs::create_dir_all(&scratch.project)?;
        scratch.env.extend([
            ("TIDECODE_MAX_USER_TURNS".into(), "10000".into()),
            ("TIDECODE_PROFILE".into(), "self_host".into()),
            ("TIDECODE_DATABASE_URL".into(), self.url.clone().into()),
            ("TIDECODE_AUTH_TOKENS_FILE".into(), tokens.into()),
            ("TIDECODE_AUTH_TOKEN".into(), TOKEN.into()),
            ("TIDECODE_WORKSPACE_ROOT".into(), workspaces.into()),
        ]);
        Ok(())
    }

    pub fn tree(&self) -> Result<Tree> {
        let lock = std::fs::read_to_string(self.folder.path().join("data/postmaster.pid"))?;
        Ok(Tree(lock.lines().next().unwrap_or_default().parse()?))
    }

    /// The size of the database, and how much has been logged.
    pub fn bytes(&self) -> Result<Vec<f64>> {
        let query = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'";
        output(Command::new("psql").args([&self.url, "-XAtc", query]))?.split('|').map(|it| Ok(it.parse()?)).collect()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = output(Command::new(script("stop")).arg(self.folder.path()).arg("immediate"));
    }
}

fn script(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/postgres").join(name)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
