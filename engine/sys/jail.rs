//! Under the `self_host` profile, the directory that holds all of a user's files, and what keeps work inside it.

use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_core::session::{SessionId, UserName};

use crate::fs::{self, real_path};
use crate::quota::{Allowance, QuotaLaunch, Quotas};
use crate::{SetupError, threads};

/// All that a user's programs see of the machine. The rest of `/etc` is where servers keep their secrets.
const SYSTEM: &[&str] = &[
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/sbin",
    "/usr",
    "/etc/R",
    "/etc/alternatives",
    "/etc/fonts",
    "/etc/gitconfig",
    "/etc/group",
    "/etc/hosts",
    "/etc/ld.so.cache",
    "/etc/localtime",
    "/etc/maven/logging",
    "/etc/maven/m2.conf",
    "/etc/mime.types",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/perl",
    "/etc/pki/ca-trust",
    "/etc/pki/tls/certs",
    "/etc/protocols",
    "/etc/resolv.conf",
    "/etc/services",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/texmf",
    "/var/lib/texmf",
];
const INHERITED: [&str; 4] = ["PATH", "LANG", "LC_ALL", "TZ"];

/// The workspace root, which holds each user's directory.
pub struct Workspaces {
    /// With symlinks resolved.
    pub root: PathBuf,
    /// Where Debian keeps the settings without which a JDK or PHP does not run.
    settings: Vec<PathBuf>,
    /// The workspace root, and the directories of the server's own files.
    private: Vec<PathBuf>,
    /// The server's own directories that lie among the system's, and those with a JDK's passwords.
    hidden: Vec<PathBuf>,
    copies: PathBuf,
    pub quotas: Arc<Quotas>,
}

impl fmt::Debug for Workspaces {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Workspaces").field("root", &self.root).finish_non_exhaustive()
    }
}

impl PartialEq for Workspaces {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root
    }
}

impl Eq for Workspaces {}

#[derive(Clone, Debug)]
pub struct Jail {
    /// With symlinks resolved. Its user cannot rename or replace it.
    pub dir: PathBuf,
    workspaces: Arc<Workspaces>,
}

/// What users must not see.
pub struct ServerFiles<'a> {
    pub tokens: &'a Path,
    pub data: &'a Path,
    pub config: &'a Path,
}

impl Workspaces {
    /// Makes the root. Refuses one in which a user's directory could hold the server's own files.
    pub fn open(root: &Path, ServerFiles { tokens, data, config }: ServerFiles) -> Result<Self, SetupError> {
        let real = |path: &Path| real_path(path).map_err(|error| SetupError::file(path, error));
        let [root, tokens, data, config] = [real(root)?, real(tokens)?, real(data)?, real(config)?];
        let copies = data.join("copies");
        if let Some(exposed) = [&tokens, &data, &config].into_iter().find(|path| path.starts_with(&root)) {
            let fix = "set TIDECODE_WORKSPACE_ROOT to a directory that holds nothing else";
            return Err(SetupError::file(
                exposed,
                format!("lies among the users' directories in {}; {fix}", root.display()),
            ));
        }
        make_dir(&root).and_then(|()| make_dir(&copies))?;
        let quotas = Quotas::start(&data)?;
        let private = vec![root.clone(), tokens.with_file_name(""), data, config];
        let mut hidden = private.clone();
        hidden.retain(|dir| dir.is_dir() && SYSTEM.iter().any(|shown| dir.starts_with(shown)));
        let java = java_settings();
        hidden.extend(java.iter().map(|dir| dir.join("management")).filter(|dir| dir.is_dir()));
        // One that lies in another is hidden with it.
        hidden.sort();
        hidden.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(Self { root, settings: [java, php_settings()].concat(), private, hidden, copies, quotas })
    }

    /// The user's directory, which is made if there is none.
    pub fn dir_of(&self, user: &UserName) -> Result<PathBuf, SetupError> {
        let dir = self.root.join(user.as_str());
        make_dir(&dir).map(|()| dir)
    }

    /// The jail around a directory, by its path as written: a symlink that has taken its place does not move the jail.
    pub fn jail(self: &Arc<Self>, directory: &Path) -> Jail {
        // No user's name starts with a dot, so a directory outside the root is in nobody's directory.
        let below = directory.strip_prefix(&self.root).unwrap_or(Path::new(".nobody"));
        Jail { dir: self.root.iter().chain(below.iter().take(1)).collect(), workspaces: Arc::clone(self) }
    }
}

fn java_settings() -> Vec<PathBuf> {
    let entries = std::fs::read_dir("/etc").into_iter().flatten().flatten();
    let is_jdk = |name: &str| name.starts_with("java-") && name.ends_with("-openjdk");
    entries.filter(|entry| entry.file_name().to_str().is_some_and(is_jdk)).map(|entry| entry.path()).collect()
}

/// Those of its command line, and not of the servers that run it.
fn php_settings() -> Vec<PathBuf> {
    let versions = std::fs::read_dir("/etc/php").into_iter().flatten().flatten();
    versions.flat_map(|version| ["cli", "mods-available"].map(|name| version.path().join(name))).collect()
}

fn make_dir(dir: &Path) -> Result<(), SetupError> {
    fs::create_private_dir(dir).map_err(|error| SetupError::file(dir, format!("cannot create the directory: {error}")))
}

impl Jail {
    /// Where `path` really leads. The error tells nothing of what lies outside. Blocks.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        real_path(path).ok().filter(|real| real.starts_with(&self.dir)).ok_or_else(|| {
            io::Error::new(ErrorKind::PermissionDenied, format!("leads out of your directory, {}", self.dir.display()))
        })
    }

    /// Whether a directory that was real and inside still is. Blocks.
    pub fn holds(&self, directory: &Path) -> bool {
        self.resolve(directory).is_ok_and(|real| real == directory)
    }

    /// Where snapshots keep their nameless copies.
    pub fn copies(&self) -> &Path {
        &self.workspaces.copies
    }

    fn user(&self) -> &str {
        self.dir.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn allowance(&self) -> Allowance {
        self.workspaces.quotas.allowance
    }

    /// How to start bubblewrap under the user's limits. Blocks.
    pub fn launch(&self) -> io::Result<QuotaLaunch> {
        self.workspaces.quotas.launch(self.user())
    }

    /// The private `/tmp` of a session's commands.
    pub fn tmp_of(&self, session: &SessionId) -> PathBuf {
        self.workspaces.quotas.tmp_of(self.user(), session)
    }

    /// Blocks.
    pub fn remove_tmp(&self, session: &SessionId) -> io::Result<()> {
        self.workspaces.quotas.remove_tmp(self.user(), session)
    }

    /// Bubblewrap's options for a file system of this machine's programs and the user's directory. Without a directory
    /// for it, `/tmp` is in memory.
    pub fn mounts(&self, tmp: Option<&Path>, also_shown: &[PathBuf]) -> Vec<OsString> {
        let Workspaces { settings, hidden, quotas, .. } = &*self.workspaces;
        let mut words: Vec<OsString> = ["--dev", "/dev", "--proc", "/proc"].map(Into::into).into();
        words.extend(quotas.tmpfs("/dev/shm"));
        for shown in SYSTEM.iter().map(Path::new).chain(settings.iter().chain(also_shown).map(PathBuf::as_path)) {
            words.extend(["--ro-bind-try".into(), shown.into(), shown.into()]);
        }
        words.extend(hidden.iter().flat_map(|dir| ["--tmpfs".into(), dir.into()]));
        match tmp {
            Some(directory) => words.extend(["--bind".into(), directory.into(), "/tmp".into()]),
            None => words.extend(quotas.tmpfs("/tmp")),
        }
        words.extend(["--bind".into(), (&self.dir).into(), (&self.dir).into()]);
        // Each of these is a tmpfs of half the machine's memory.
        for tmpfs in hidden.iter().map(PathBuf::as_path).chain(["/dev", "/"].map(Path::new)) {
            words.extend(["--remount-ro".into(), tmpfs.into()]);
        }
        words
    }

    /// An error if showing this path to commands would show them other users' files, or the server's. Blocks.
    pub fn check_shown(&self, path: &Path) -> io::Result<()> {
        let real = real_path(path)?;
        match self.workspaces.private.iter().find(|private| private.starts_with(&real) || real.starts_with(private)) {
            Some(_) => Err(io::Error::other(format!("{} would show the server's own files", path.display()))),
            None => Ok(()),
        }
    }

    /// The whole environment of the user's programs.
    pub fn environment(&self) -> impl Iterator<Item = (OsString, OsString)> {
        let inherited = INHERITED.into_iter().filter_map(|name| Some((name.into(), std::env::var_os(name)?)));
        inherited.chain([("HOME".into(), self.dir.clone().into())])
    }

    #[cfg(target_os = "linux")]
    fn restrict_thread(&self) -> Result<(), landlock::RulesetError> {
        use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};
        let all = AccessFs::from_all(ABI::V3);
        let rules = path_beneath_rules([&self.dir, &self.workspaces.copies], all);
        Ruleset::default().handle_access(all)?.create()?.add_rules(rules)?.restrict_self().map(drop)
    }
}

/// Does work on a user's files. A command of theirs could put a symlink in place between the check of a path and its
/// use, so the work gets a thread on which a kernel with Landlock opens nothing outside the jail. It can start no
/// program. An error means that the process is out of threads or descriptors, and the work was not done.
pub fn within<T: Send>(jail: Option<&Jail>, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    match jail {
        #[cfg(target_os = "linux")]
        Some(jail) => std::thread::scope(|scope| {
            let restricted = || match jail.restrict_thread() {
                Ok(()) => Ok(work()),
                Err(error) => {
                    let message = format!("cannot confine the work to your directory; try again shortly ({error})");
                    Err(io::Error::new(ErrorKind::WouldBlock, message))
                }
            };
            threads::spawn(scope, restricted).and_then(threads::join)
        }),
        _ => Ok(work()),
    }
}

/// Bubblewrap's options for new namespaces, no capabilities, and death with the parent.
pub const ISOLATION: [&str; 4] = ["--die-with-parent", "--unshare-all", "--cap-drop", "ALL"];
