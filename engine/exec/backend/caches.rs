//! Package managers' caches, which confined commands can write without changing the user's own.

use std::ffi::OsString;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tidecode_core::tool::hash;

use super::BackendSettings;
use super::mounts::Mounts;

/// The variable that moves each cache, and its usual place in the home directory.
const CACHES: [(&str, &str); 9] = [
    ("XDG_CACHE_HOME", ".cache"),
    ("npm_config_cache", ".npm"),
    ("PNPM_HOME", ".local/share/pnpm"),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry"),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache"),
    ("CARGO_HOME", ".cargo"),
    ("GOMODCACHE", "go/pkg/mod"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("MAVEN_ARGS", ".m2"),
];
/// What a moved `CARGO_HOME` takes over from the user's.
const CARGO_SETTINGS: [&str; 2] = ["config.toml", "config"];
/// On macOS these do not look at `XDG_CACHE_HOME`.
const BELOW_XDG: [(&str, &str); 2] = [("PIP_CACHE_DIR", "pip"), ("GOCACHE", "go-build")];

pub struct Caches {
    /// The user's own, which commands see under an overlay that takes their changes.
    pub overlaid: Vec<PathBuf>,
    /// Holds the others, for all the project's sessions.
    pub private: PathBuf,
    moved: Vec<(&'static str, PathBuf)>,
}

impl Caches {
    /// Blocks.
    pub fn plan(site: &BackendSettings, mounts: &Mounts, may_overlay: bool) -> io::Result<Self> {
        let private = site.paths.data.join("caches").join(hash(site.root.as_os_str().as_encoded_bytes()));
        fs::create_dir_all(&private)?;
        let mut caches = Self { overlaid: Vec::new(), private: private.canonicalize()?, moved: Vec::new() };
        for (variable, usual) in CACHES {
            let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            let own = named.unwrap_or_else(|| site.paths.home.join(usual));
            let real = own.canonicalize().ok().filter(|real| real.is_dir());
            let is_apart = |real: &PathBuf| {
                let others = [&site.root, &caches.private].into_iter().chain(&caches.overlaid);
                others.into_iter().all(|other| !other.starts_with(real) && !real.starts_with(other))
            };
            match real {
                Some(real) if real.starts_with(&site.root) => {}
                Some(real) if may_overlay && is_apart(&real) => caches.overlaid.push(real),
                _ => caches.moved.push((variable, own)),
            }
        }
        // A command may have put anything in the copy's place, which must not keep the next from starting.
        let _ = caches.copy_cargo_settings(mounts);
        Ok(caches)
    }

    fn copy_cargo_settings(&self, mounts: &Mounts) -> io::Result<()> {
        let Some((name, own)) = self.moved.iter().find(|(name, _)| *name == "CARGO_HOME") else { return Ok(()) };
        let is_shown = |file: &&&str| own.join(file).canonicalize().is_ok_and(|it| it.is_file() && !mounts.hides(&it));
        for file in CARGO_SETTINGS.iter().filter(is_shown) {
            // A command may have put a symlink in the way, so each step replaces what is there and follows nothing.
            let home = self.private.join(name);
            if !home.is_symlink() {
                fs::create_dir_all(&home)?;
                let mut copy = tempfile::NamedTempFile::new_in(&self.private)?;
                io::copy(&mut fs::File::open(own.join(file))?, &mut copy)?;
                copy.persist(home.join(file))?;
            }
        }
        Ok(())
    }

    /// `private` is where commands see [`Self::private`].
    pub fn variables(&self, private: &Path) -> Vec<(OsString, OsString)> {
        let mut variables = Vec::new();
        for &(name, _) in &self.moved {
            let place = private.join(name);
            match name {
                "MAVEN_ARGS" => {
                    let own = std::env::var(name).unwrap_or_default();
                    variables.push((name.into(), format!("{own} -Dmaven.repo.local={}", place.display()).into()));
                }
                "XDG_CACHE_HOME" => {
                    variables.extend(BELOW_XDG.map(|(name, below)| (name.into(), place.join(below).into())));
                    variables.push((name.into(), place.into()));
                }
                _ => variables.push((name.into(), place.into())),
            }
        }
        variables
    }
}
