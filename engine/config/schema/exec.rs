//! Config of where commands run.

use std::path::PathBuf;

use serde::Deserialize;
use tidecode_core::permission::HostPattern;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ExecConfig {
    pub provider: ExecProvider,
    /// Whether mode `auto` puts the commands of the `local` back end in the sandbox.
    pub auto_sandbox: bool,
    /// Lets confined commands reach the whole network.
    pub network: bool,
    /// The hosts that sandboxed commands reach without asking.
    pub allow_hosts: Vec<HostPattern>,
    /// On a shared server, what the sandbox shows beside the system's directories.
    pub read_paths: Vec<PathBuf>,
    /// Variables that commands and hooks get although they hold secrets.
    pub env_from: Vec<String>,
    /// By default `docker` if its engine answers, or else `podman`.
    pub container_program: Option<String>,
    pub container_image: String,
    pub e2b_template: String,
    pub e2b_api_url: String,
    pub e2b_sandbox_url: String,
}

impl Default for ExecConfig {
    fn default() -> Self {
        Self {
            provider: ExecProvider::Local,
            auto_sandbox: true,
            network: false,
            allow_hosts: Vec::new(),
            read_paths: Vec::new(),
            env_from: Vec::new(),
            container_program: None,
            container_image: "docker.io/library/debian:stable-slim".into(),
            e2b_template: "code-interpreter-v1".into(),
            e2b_api_url: "https://api.e2b.app".into(),
            e2b_sandbox_url: "https://sandbox.e2b.app".into(),
        }
    }
}

impl ExecConfig {
    /// Those of `env_from` that are set, with their values.
    pub fn forwarded(&self) -> Vec<(String, String)> {
        self.env_from.iter().filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
    }

    /// Whether mode `auto` chooses the sandbox by itself, so that a command can also run outside it.
    pub fn has_auto_sandbox(&self) -> bool {
        self.provider == ExecProvider::Local && self.auto_sandbox
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum ExecProvider {
    Local,
    Sandbox,
    Docker,
    E2b,
    /// No command runs.
    Off,
}

impl ExecProvider {
    pub const ALL: [Self; 5] = [Self::Local, Self::Sandbox, Self::Docker, Self::E2b, Self::Off];

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Sandbox => "sandbox",
            Self::Docker => "docker",
            Self::E2b => "e2b",
            Self::Off => "off",
        }
    }

    pub fn encloses(self) -> bool {
        matches!(self, Self::Sandbox | Self::Docker | Self::E2b)
    }
}

impl TryFrom<String> for ExecProvider {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|provider| provider.name().eq_ignore_ascii_case(&name));
        found.ok_or_else(|| format!("{name:?} is not an exec back end; use local, sandbox, docker, e2b or off"))
    }
}
