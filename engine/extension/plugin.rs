//! The plugins that are installed: executables in the config directory or on `PATH`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::{env, io};

use tidecode_config::Paths;
use tidecode_sys::{self as sys, SetupError, advice};

const PATH_PREFIX: &str = "tidecode-plugin-";

fn dir(paths: &Paths) -> PathBuf {
    paths.config.join("plugins")
}

/// Each directory that is searched, in order, with how a plugin's file name starts there.
fn places(paths: &Paths) -> Vec<(PathBuf, &'static str)> {
    let path = env::var_os("PATH").unwrap_or_default();
    // A relative entry would find a file of whichever project is open.
    let on_path = env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| (dir, PATH_PREFIX));
    [(dir(paths), "")].into_iter().chain(on_path).collect()
}

fn check_name(name: &str) -> Result<(), SetupError> {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(plain) {
        return Ok(());
    }
    Err(SetupError(format!("`{name}` is not a plugin's name: use letters, digits, `-`, `_` and `.`, and no path")))
}

pub fn find(paths: &Paths, name: &str) -> Result<PathBuf, SetupError> {
    check_name(name)?;
    let mut files = places(paths).into_iter().map(|(dir, prefix)| dir.join(format!("{prefix}{name}")));
    files
        .find(|file| file.is_file())
        .ok_or_else(|| SetupError(format!("it is not installed; run `tidecode plugin install {name} --from PATH`")))
}

/// By name.
pub fn installed(paths: &Paths) -> BTreeMap<String, PathBuf> {
    let mut found = BTreeMap::new();
    for (dir, prefix) in places(paths) {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if let Some(name) = entry.file_name().to_str().and_then(|name| name.strip_prefix(prefix))
                && check_name(name).is_ok()
                && entry.path().is_file()
            {
                found.entry(name.to_owned()).or_insert(entry.path());
            }
        }
    }
    found
}

/// Replaces any of the same name in one step, so one that is running goes on.
pub fn install(paths: &Paths, name: &str, from: &Path) -> Result<PathBuf, SetupError> {
    check_name(name)?;
    let unreadable = |error| SetupError::file(from, advice::on_path(&error));
    if !fs::metadata(from).map_err(unreadable)?.is_file() {
        return Err(SetupError::file(from, "is not a file: a plugin is one executable"));
    }
    let mut source = File::open(from).map_err(unreadable)?;
    let dir = dir(paths);
    let file = dir.join(name);
    let mut copy = || -> io::Result<()> {
        fs::create_dir_all(&dir)?;
        let mut staged = tempfile::NamedTempFile::new_in(&dir)?;
        io::copy(&mut source, &mut staged)?;
        staged.as_file().set_permissions(sys::fs::permissions(0o755))?;
        Ok(staged.persist(&file).map(drop)?)
    };
    copy().map_err(|error| SetupError::file(&file, advice::on_path(&error)))?;
    Ok(file)
}

pub fn uninstall(paths: &Paths, name: &str) -> Result<PathBuf, SetupError> {
    check_name(name)?;
    let file = dir(paths).join(name);
    match fs::remove_file(&file) {
        Ok(()) => Ok(file),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(match find(paths, name) {
            Ok(other) => SetupError::file(&other, "is on PATH, and was not installed by tidecode; delete it yourself"),
            Err(_) => SetupError(format!("no plugin `{name}` is installed; `tidecode plugin list` names them")),
        }),
        Err(error) => Err(SetupError::file(&file, error)),
    }
}
