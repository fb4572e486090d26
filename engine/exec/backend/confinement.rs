//! Seeing for ourselves that a back end confines commands.

use std::collections::HashMap;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io};

use tempfile::TempDir;
use tidecode_sys::sandbox::PROBE_PASSED;
use tidecode_sys::sync::lock;

/// After this, a back end that failed is tried again: the user may have mended it.
const FAILURE_KEPT: Duration = Duration::from_secs(10);

type Finding = Option<(Result<(), String>, Instant)>;

/// What the probes of this process have found, by the name of what each tried.
#[derive(Default)]
pub struct Probes(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Finding>>>>);

impl Probes {
    pub async fn once(&self, name: String, probe: impl AsyncFnOnce() -> Result<(), String>) -> Result<(), String> {
        let finding = Arc::clone(lock(&self.0).entry(name).or_default());
        let mut finding = finding.lock().await;
        match &*finding {
            Some((found, at)) if found.is_ok() || at.elapsed() < FAILURE_KEPT => found.clone(),
            _ => finding.insert((probe().await, Instant::now())).0.clone(),
        }
    }
}

/// A directory that any command could write to, and a port that any could connect to, if nothing confined it.
pub struct Bait {
    directory: TempDir,
    listener: TcpListener,
}

impl Bait {
    pub fn new(data: &Path) -> io::Result<Self> {
        let parent = data.join("tmp");
        fs::create_dir_all(&parent)?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        Ok(Self { directory: tempfile::tempdir_in(parent.canonicalize()?)?, listener })
    }

    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn file(&self) -> PathBuf {
        self.directory().join("written")
    }

    pub fn port(&self) -> u16 {
        self.listener.local_addr().map_or(0, |address| address.port())
    }

    /// `printed` is the output of the command that tried both.
    pub fn judge(self, printed: Result<String, String>) -> Result<(), String> {
        match printed {
            _ if self.file().exists() => Err("a probe could write outside the project".into()),
            _ if self.listener.accept().is_ok() => Err("a probe could connect to this machine".into()),
            Ok(printed) if printed.ends_with(PROBE_PASSED) => Ok(()),
            Ok(printed) => Err(format!("a probe did not see both a write and a connection refused ({printed})")),
            Err(fault) => Err(fault),
        }
    }
}
