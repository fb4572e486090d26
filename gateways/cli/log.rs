//! Where spans and events go: a rotated file under the data directory, or JSON on stderr.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use tidecode_sys::{self as sys, env};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::{Registry, fmt, reload};

const FILE_BYTES_MAX: u64 = 8 << 20;
const OLD_FILES_KEPT: u32 = 3;

pub struct Log {
    filter: reload::Handle<Targets, Registry>,
    /// From `TIDECODE_LOG_LEVEL`, which overrides config.
    level: Option<LevelFilter>,
}

pub fn path(data: &Path) -> PathBuf {
    data.join("logs/tidecode.log")
}

impl Log {
    /// Opens no file until there is something to write.
    pub fn start(data: &Path) -> Result<Self> {
        let level = env::var("LOG_LEVEL").map(|level| parse_level(&level)).transpose()?;
        let (file, stderr) = match env::var("LOG").map(|place| place.to_lowercase()).as_deref() {
            None | Some("file") => (Some(Mutex::new(Rotated { path: path(data), file: None })), None),
            Some("stderr" | "json") => (None, Some(io::stderr)),
            Some(other) => bail!("TIDECODE_LOG is `{other}`; set it to `file`, or to `stderr` for JSON there"),
        };
        // Write errors, as on a full disk, would be printed over the terminal UI.
        let file = file.map(|file| fmt::layer().log_internal_errors(false).with_writer(file));
        let stderr = stderr.map(|stderr| fmt::layer().json().with_writer(stderr));
        let (targets, filter) = reload::Layer::new(targets(level.unwrap_or(LevelFilter::INFO)));
        tracing::subscriber::set_global_default(Registry::default().with(targets).with(file).with(stderr))?;
        Ok(Self { filter, level })
    }

    /// Applies config's `logLevel`.
    pub fn set_level(&self, level: &str) -> Result<()> {
        Ok(self.filter.reload(targets(self.level.unwrap_or(parse_level(level)?)))?)
    }
}

fn parse_level(level: &str) -> Result<LevelFilter> {
    level
        .parse()
        .ok()
        .with_context(|| format!("`{level}` is not a log level: use off, error, warn, info, debug or trace"))
}

/// Libraries stay at warnings: below that, some of them print headers.
fn targets(level: LevelFilter) -> Targets {
    Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("tidecode", level)
}

/// Every process on the data directory appends to the same file, and whichever finds it full moves it aside.
struct Rotated {
    path: PathBuf,
    file: Option<File>,
}

impl Rotated {
    fn open(&mut self) -> io::Result<&File> {
        if let Some(file) = self.file.take() {
            let open = file.metadata()?;
            if open.len() < FILE_BYTES_MAX && sys::fs::link_count(&open) > 0 {
                return Ok(self.file.insert(file));
            }
        }
        if fs::metadata(&self.path).is_ok_and(|current| current.len() >= FILE_BYTES_MAX) {
            let old =
                |age: u32| if age == 0 { self.path.clone() } else { self.path.with_added_extension(age.to_string()) };
            for age in (0..OLD_FILES_KEPT).rev() {
                // The older files may not exist yet.
                let _ = fs::rename(old(age), old(age + 1));
            }
        }
        fs::create_dir_all(self.path.with_file_name(""))?;
        Ok(self.file.insert(sys::fs::private_options().create(true).append(true).open(&self.path)?))
    }
}

impl Write for Rotated {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.open()?.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
