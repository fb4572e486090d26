//! A home and a project that are thrown away, and an environment that points at nothing else.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use tempfile::TempDir;
use tokio::net::TcpSocket;

pub struct Scratch {
    /// Holds the home and the project.
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    /// The directory of tidecode's `config.json`.
    pub config: PathBuf,
    /// tidecode's data directory, which it creates.
    pub data: PathBuf,
    /// A URL that refuses connections. Its port stays bound, so that nothing else can answer there.
    pub dead_url: String,
    /// All that a [`Self::command`] sees. It holds no key, and finds no local model server and no keychain.
    pub env: BTreeMap<String, OsString>,
    _dead_port: TcpSocket,
    _dir: TempDir,
}

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("tidecode-").tempdir()?;
        let root = dir.path().canonicalize()?;
        let home = root.join("home");
        let project = root.join("project");
        let config = home.join(".config/tidecode");
        let data = home.join(".local/share/tidecode");
        for dir in [&config, &project, &root.join("tmp")] {
            fs::create_dir_all(dir)?;
        }
        let dead_port = TcpSocket::new_v4()?;
        dead_port.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let dead_url = format!("http://{}", dead_port.local_addr()?);
        let env = environment(&root, &home, &dead_url);
        Ok(Self { root, home, project, config, data, dead_url, env, _dead_port: dead_port, _dir: dir })
    }

    /// Writes a file and the directories above it. A relative path is in the project.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> io::Result<PathBuf> {
        let path = self.project.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.project))?;
        fs::write(&path, content)?;
        Ok(path)
    }

    /// Writes tidecode's user config.
    pub fn configure(&self, config: &serde_json::Value) -> io::Result<()> {
        fs::write(self.config.join("config.json"), config.to_string())
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.project);
        command
    }
}

fn environment(root: &Path, home: &Path, dead_url: &str) -> BTreeMap<String, OsString> {
    let mut env = BTreeMap::<String, OsString>::new();
    let mut set = |name: &str, value: &dyn AsRef<OsStr>| env.insert(name.to_owned(), value.as_ref().to_owned());
    set("PATH", &std::env::var_os("PATH").unwrap_or_default());
    set("HOME", &home);
    set("TMPDIR", &root.join("tmp"));
    set("XDG_CONFIG_HOME", &home.join(".config"));
    set("XDG_DATA_HOME", &home.join(".local/share"));
    set("XDG_CACHE_HOME", &home.join(".cache"));
    set("XDG_STATE_HOME", &home.join(".local/state"));
    set("TIDECODE_PORT", &"0");
    for server in ["OLLAMA", "VLLM", "LMSTUDIO", "LLAMACPP"] {
        set(&format!("TIDECODE_{server}_HOST"), &dead_url);
    }
    // No cloud's metadata service is ever asked for credentials.
    set("AWS_EC2_METADATA_DISABLED", &"true");
    set("GCE_METADATA_HOST", &dead_url.trim_start_matches("http://"));
    set("AZURE_POD_IDENTITY_AUTHORITY_HOST", &dead_url);
    set("TIDECODE_SIGN_IN_URL", &dead_url);
    set("DBUS_SESSION_BUS_ADDRESS", &format!("unix:path={}/no-bus", root.display()));
    set("GIT_CEILING_DIRECTORIES", &root);
    env
}
