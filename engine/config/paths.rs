//! Where config and data live, and where a project starts.

use std::env;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use tidecode_core::permission::Places;
use tidecode_sys::env::var;
use tidecode_sys::jail::{Jail, Workspaces};
use tidecode_sys::{SetupError, fs};

/// All are absolute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    pub home: PathBuf,
    pub config: PathBuf,
    pub data: PathBuf,
    /// Once an engine has started under the `self_host` profile.
    pub workspaces: Option<Arc<Workspaces>>,
}

impl Paths {
    /// Touches no file.
    pub fn from_env() -> Result<Self, SetupError> {
        let home = env::home_dir().ok_or_else(|| SetupError("there is no home directory: set HOME".into()))?;
        let home = absolute(&home)?;
        let locate = |own: &str, xdg: &str, default: &str| match var(own) {
            Some(path) => absolute(Path::new(&path)),
            None => {
                // The XDG specification says to ignore a relative path.
                let base = env::var_os(xdg).map(PathBuf::from).filter(|base| base.is_absolute());
                Ok(base.unwrap_or_else(|| home.join(default)).join("tidecode"))
            }
        };
        let config = locate("CONFIG_DIR", "XDG_CONFIG_HOME", ".config")?;
        let data = locate("DATA_DIR", "XDG_DATA_HOME", ".local/share")?;
        Ok(Self { home, config, data, workspaces: None })
    }

    /// The jail that confines work in `directory`, under the `self_host` profile.
    pub fn jail(&self, directory: &Path) -> Option<Jail> {
        self.workspaces.as_ref().map(|workspaces| workspaces.jail(directory))
    }

    /// Makes the data directory, for its owner alone. Refuses one that belongs to Tidebreak.
    pub fn create_data(&self) -> Result<(), SetupError> {
        let fix = "set TIDECODE_DATA_DIR to another directory";
        let failed = |cause: String| SetupError::file(&self.data, format!("{cause}; {fix}"));
        if self.data.join("tidebreak.lock").exists() {
            return Err(failed("holds tidebreak.lock, so it is Tidebreak's data".into()));
        }
        fs::create_private_dir(&self.data)
            .map_err(|error| failed(format!("cannot create the data directory: {error}")))?;
        fs::check_writable(&self.data).map_err(|error| failed(format!("cannot write to the data directory: {error}")))
    }

    /// `path` as config means it: `~` is the home directory, and a relative path starts at `base`.
    pub fn resolve(&self, base: &Path, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| base.join(path), |rest| self.home.join(rest))
    }

    /// For a session at the top of the project `root`. Blocks.
    pub fn places(&self, root: PathBuf) -> Places {
        let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let home = self.jail(&root).map_or_else(|| real(&self.home), |jail| jail.dir);
        let home = home.to_string_lossy().into_owned();
        Places { directory: root.clone(), root, home, config: real(&self.config), data: real(&self.data) }
    }

    /// The root of the project of a session's directory, found without reading any config. Blocks.
    pub fn project_root(&self, directory: &Path) -> PathBuf {
        let jail = self.jail(directory);
        let top = jail.as_ref().map_or(Path::new("/"), |jail| &jail.dir);
        work_tree(directory, top).unwrap_or(directory).to_owned()
    }
}

/// The top of the git working tree that holds `directory`, looking no higher than `top`. Blocks.
pub fn work_tree<'a>(directory: &'a Path, top: &Path) -> Option<&'a Path> {
    directory.ancestors().take_while(|above| above.starts_with(top)).find(|above| above.join(".git").exists())
}

fn absolute(path: &Path) -> Result<PathBuf, SetupError> {
    path::absolute(path).map_err(|error| SetupError::file(path, error))
}
