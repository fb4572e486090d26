//! The file in the data directory that tells `--attach` where `serve` listens.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tidecode_config::Paths;
use tidecode_sys as sys;
use tidecode_workspace::file;

const LISTEN_FILE: &str = "listen.json";

#[derive(Serialize, Deserialize)]
pub struct Listen {
    pub base_url: String,
    /// Empty when the server asks for none.
    pub token: String,
}

/// Removes the file when dropped.
pub struct ListenFile(PathBuf);

impl Drop for ListenFile {
    fn drop(&mut self) {
        // A stale file is harmless: the next server replaces it.
        let _ = fs::remove_file(&self.0);
    }
}

impl Listen {
    /// Writes the file atomically, with mode 0600.
    pub fn write(&self, paths: &Paths) -> Result<ListenFile> {
        let path = paths.data.join(LISTEN_FILE);
        let write = || -> Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&paths.data)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.persist(&path)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write {}", path.display()))?;
        Ok(ListenFile(path))
    }

    pub fn read(paths: &Paths) -> Result<Self> {
        let path = paths.data.join(LISTEN_FILE);
        match path.canonicalize().and_then(|real| sys::fs::load(&real, file::FILE_BYTES_MAX)) {
            Ok(bytes) => serde_json::from_slice(&bytes)
                .with_context(|| format!("{} is damaged; restart `tidecode serve` to write it again", path.display())),
            Err(error) if error.kind() == ErrorKind::NotFound => bail!(
                "no server runs on {} (it has no {LISTEN_FILE}); start one with `tidecode serve`, or drop --attach",
                paths.data.display()
            ),
            Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
        }
    }
}
