//! From a server's config to how it is reached. Sessions whose launches are equal share one connection.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use tidecode_config::{CommandLine, GatewayConfig, McpConfig, McpOAuthSetting};
use tidecode_core::session::SessionId;
use tidecode_extension::redact_arguments;
use tidecode_permission::simple_words;
use tidecode_sys::env::is_secret_variable;

pub const TIMEOUT_DEFAULT_MS: u64 = 60_000;
/// A shorter value, such as `1` or `debug`, is no secret, and hiding it would garble the text.
const SECRET_BYTES_MIN: usize = 8;

/// Has no `Debug`, because it holds secrets.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct McpLaunch {
    pub name: String,
    /// The one session that may use it, if it is not for all.
    pub owner: Option<SessionId>,
    /// The project that its process runs for, unless all projects share one.
    pub project: Option<PathBuf>,
    /// The directory of its user. Users share no connection, so that no question of a server reaches the wrong one.
    pub user: Option<PathBuf>,
    /// For each request, the handshake included.
    pub timeout: Duration,
    pub transport: Transport,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Transport {
    Stdio { argv: Vec<String>, cwd: PathBuf, env: BTreeMap<String, String>, hidden_env: Vec<String> },
    Http { url: Url, headers: BTreeMap<String, String>, uses_oauth: bool },
}

/// What a launch takes from its project.
pub struct LaunchContext<'a> {
    pub root: &'a Path,
    /// Where a program starts.
    pub dir: &'a Path,
    /// The directory of the project's user.
    pub user: Option<&'a Path>,
    pub gateway: Option<&'a GatewayConfig>,
    pub hidden_env: &'a [String],
}

impl McpLaunch {
    pub fn new(name: &str, config: &McpConfig, context: &LaunchContext) -> Result<Self, String> {
        let transport = match (&config.command, &config.url, &config.gateway_endpoint) {
            (Some(command), None, None) => stdio(command, config, context)?,
            (None, Some(url), None) => http(url, config, config.bearer_token_env.as_deref())?,
            (None, None, Some(slug)) => {
                let gateway = context.gateway.ok_or("no gateway is set: add the config key gateway.url")?;
                let url = format!("{}/mcp/{slug}", gateway.url.trim_end_matches('/'));
                http(&url, config, config.bearer_token_env.as_deref().or(gateway.token_env.as_deref()))?
            }
            _ => return Err("give exactly one of command, url and gateway_endpoint".into()),
        };
        let timeout = Duration::from_millis(config.timeout.unwrap_or(TIMEOUT_DEFAULT_MS));
        let is_program = matches!(transport, Transport::Stdio { .. });
        let is_shared = context.dir == context.root && config.cwd.as_ref().is_some_and(|cwd| cwd.is_absolute());
        let project = (is_program && !is_shared).then(|| context.root.to_owned());
        let user = context.user.map(Path::to_owned);
        Ok(Self { name: name.into(), owner: None, project, user, timeout, transport })
    }

    pub fn is_program(&self) -> bool {
        matches!(self.transport, Transport::Stdio { .. })
    }

    /// Of its sign-in, in the key store. It covers the address, so that no project's server of the same name gets it.
    pub fn token_name(&self) -> Option<String> {
        let Transport::Http { url, uses_oauth: true, .. } = &self.transport else { return None };
        let address = digest(&SHA256, url.as_str().as_bytes());
        Some(format!("mcp/{}@{}", self.name, BASE64_URL_SAFE_NO_PAD.encode(&address.as_ref()[..18])))
    }

    /// `text`, which the server or a library wrote, without the secrets that the server was given.
    pub fn redact(&self, text: &str) -> String {
        let secrets: Vec<&str> = match &self.transport {
            Transport::Stdio { argv, env, .. } => {
                let mut shown = argv.clone();
                redact_arguments(&mut shown);
                let hidden = argv.iter().zip(shown).filter(|(word, shown)| *word != shown).map(|(word, _)| word);
                env.values().chain(hidden).map(String::as_str).collect()
            }
            Transport::Http { url, headers, .. } => {
                let tokens = headers.values().filter_map(|value| value.rsplit(' ').next());
                tokens.chain([url.as_str()]).chain(url.query()).chain(url.password()).collect()
            }
        };
        redact(text, &secrets)
    }
}

/// Whether a name in the key store belongs to a sign-in of `server`, finished or not, at any address.
pub fn is_token_of(stored: &str, server: &str) -> bool {
    stored.strip_prefix("mcp/").and_then(|rest| rest.rsplit_once('@')).is_some_and(|(name, _)| name == server)
}

/// `text` without `secrets`, and without those of the environment, which config may have put in it.
pub fn redact(text: &str, secrets: &[&str]) -> String {
    let variables = std::env::vars_os().filter(|(name, value)| is_secret_variable(name, value));
    let values: Vec<String> = variables.filter_map(|(_, value)| value.into_string().ok()).collect();
    hide(text, secrets.iter().copied().chain(values.iter().map(String::as_str)))
}

pub fn hide<'a>(text: &str, secrets: impl IntoIterator<Item = &'a str>) -> String {
    secrets
        .into_iter()
        .filter(|secret| secret.len() >= SECRET_BYTES_MIN)
        .fold(text.into(), |text, secret| text.replace(secret, "[hidden]"))
}

fn stdio(command: &CommandLine, config: &McpConfig, context: &LaunchContext) -> Result<Transport, String> {
    let cwd = config.cwd.as_ref().map_or_else(|| context.dir.to_owned(), |cwd| context.dir.join(cwd));
    let mut argv = match command {
        CommandLine::Words(words) => words.clone(),
        // A string is a whole command line, unless it is a program's path that happens to hold a space.
        CommandLine::Text(text) if config.args.is_empty() && text.contains(' ') && !cwd.join(text).is_file() => {
            simple_words(text).ok_or("its command needs a shell: write it as [\"sh\", \"-c\", \"...\"]")?
        }
        CommandLine::Text(program) => vec![program.clone()],
    };
    argv.extend(config.args.iter().cloned());
    let mut env = config.env.clone();
    // This also gives each project a process of its own.
    if context.dir != context.root {
        env.insert("TIDECODE_DIRECTORY".into(), context.root.to_string_lossy().into_owned());
    }
    for name in &config.env_from {
        env.insert(name.clone(), variable(name)?);
    }
    Ok(Transport::Stdio { argv, cwd, env, hidden_env: context.hidden_env.to_vec() })
}

fn http(url: &str, config: &McpConfig, token_env: Option<&str>) -> Result<Transport, String> {
    if config.kind.as_deref() == Some("sse") {
        return Err("the older SSE transport is not supported: use the server's streamable HTTP address".into());
    }
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut headers: BTreeMap<_, _> =
        config.headers.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
    if let Some(name) = token_env {
        headers.insert("authorization".into(), format!("Bearer {}", variable(name)?.trim()));
    }
    let uses_oauth = !headers.contains_key("authorization") && config.oauth != Some(McpOAuthSetting::Enabled(false));
    Ok(Transport::Http { url: url.ok_or("its url is not an http or https address")?, headers, uses_oauth })
}

fn variable(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|_| format!("the variable {name} is not set where tidecode runs"))
}
