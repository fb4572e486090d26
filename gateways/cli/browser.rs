//! The user's browser, and its step of an OAuth sign-in: there and back to a port on loopback (RFC 8252).

use std::collections::HashMap;
use std::io::{self, BufRead, Read};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use secrecy::SecretString;
use tidecode_sys::host::BROWSER_LAUNCHER;
use tidecode_sys::{env, process};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use url::Url;

use super::output::notify;

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECTIONS_MAX: usize = 32;
/// Of a request's head, and of all that is pasted.
const INPUT_BYTES_MAX: u64 = 64 << 10;

/// Opens `url` with `$BROWSER`, or else the system's opener. The caller has printed it.
pub fn open(url: &str) {
    let program = std::env::var_os("BROWSER").filter(|program| !program.is_empty());
    let mut command = Command::new(program.unwrap_or_else(|| BROWSER_LAUNCHER.into()));
    command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    for (name, _) in std::env::vars_os().filter(|(name, value)| env::is_secret_variable(name, value)) {
        command.env_remove(name);
    }
    // In a group of its own, the browser outlives a Ctrl-C that is meant for tidecode.
    process::detach(&mut command);
    std::thread::spawn(move || {
        if !command.status().is_ok_and(|status| status.success()) {
            notify("no browser could be started; open the address above in one");
        }
    });
}

/// What the browser brought back.
pub struct Authorization {
    pub code: SecretString,
    /// The redirect's other parameters, such as `iss`. There are none if the code was pasted alone.
    pub parameters: HashMap<String, String>,
}

/// Where the browser comes back to.
pub struct LoopbackCallback {
    listener: TcpListener,
    url: Url,
}

impl LoopbackCallback {
    /// Listens on 127.0.0.1: at `port`, or at any free one if that is 0 or taken. `path` starts with a slash.
    pub async fn bind(port: u16, path: &str) -> Result<Self> {
        let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Ok(listener) => listener,
            Err(_) => TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")?,
        };
        let url = Url::parse(&format!("http://{}{path}", listener.local_addr()?))?;
        Ok(Self { listener, url })
    }

    pub fn redirect_uri(&self) -> &Url {
        &self.url
    }

    /// Sends the user to `page`, and waits for the browser's return, or for its address or the code on stdin.
    /// A redirect counts only if it has this `state`. Without one, the callback's path should be hard to guess.
    pub async fn authorize(self, page: &Url, state: Option<&str>) -> Result<Authorization> {
        // An opener would run whatever program another scheme names.
        if !matches!(page.scheme(), "http" | "https") {
            bail!("the sign-in page is not an http:// or https:// address");
        }
        notify(&format!(
            "to sign in, open this address in a browser:\n\n  {page}\n\n\
             If the browser is on another machine, it ends at a page that does not load. \
             Paste that page's address here, and press Enter."
        ));
        open(page.as_str());
        let minutes = SIGN_IN_TIMEOUT.as_secs() / 60;
        let waited = timeout(SIGN_IN_TIMEOUT, self.wait(state)).await;
        waited.map_err(|_| anyhow!("nobody signed in within {minutes} minutes; run the command again"))?
    }

    async fn wait(&self, state: Option<&str>) -> Result<Authorization> {
        let mut pasted = pasted_lines();
        // Side by side, since a browser opens connections that it never uses.
        let mut requests = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = self.listener.accept(), if requests.len() < CONNECTIONS_MAX => {
                    let (connection, _) = accepted.context("cannot take the browser's connection")?;
                    requests.push(timeout(REQUEST_TIMEOUT, self.answer(connection, state)));
                }
                Some(answered) = requests.next() => {
                    if let Ok(Some(outcome)) = answered {
                        return outcome;
                    }
                }
                Some(line) = pasted.recv() => match read_pasted(line.trim(), state) {
                    Some(outcome) => return outcome,
                    None => notify("that is not from this sign-in; paste the whole address of the browser's last page"),
                },
            }
        }
    }

    /// `None` for any request but this sign-in's redirect, so that no other page can end it.
    async fn answer(&self, mut connection: TcpStream, state: Option<&str>) -> Option<Result<Authorization>> {
        let mut head = BufReader::new((&mut connection).take(INPUT_BYTES_MAX)).lines();
        let request = head.next_line().await.ok()??;
        // Closing with headers unread would reset the connection, and the browser would show an error.
        while !head.next_line().await.ok()??.is_empty() {}
        let target = request.strip_prefix("GET ").and_then(|rest| self.url.join(rest.split(' ').next()?).ok());
        let outcome = target.filter(|url| url.path() == self.url.path()).and_then(|url| read_redirect(&url, state));
        let (status, text) = match &outcome {
            Some(Ok(_)) => ("200 OK", "You can close this page, and go back to tidecode in the terminal."),
            Some(Err(_)) => ("200 OK", "The sign-in failed. tidecode says why in the terminal."),
            None => ("404 Not Found", "This is not the sign-in that tidecode is waiting for."),
        };
        let response = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain; charset=utf-8\r\ncontent-length: {}\r\n\
             cache-control: no-store\r\nconnection: close\r\n\r\n{text}",
            text.len()
        );
        // The code counts even if the browser has gone.
        let _ = connection.write_all(response.as_bytes()).await;
        outcome
    }
}

/// The lines of stdin that are not blank. Its end leaves the browser as the only way.
fn pasted_lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(1);
    std::thread::spawn(move || {
        for line in io::stdin().lock().take(INPUT_BYTES_MAX).lines().map_while(Result::ok) {
            if !line.trim().is_empty() && sender.blocking_send(line).is_err() {
                return;
            }
        }
    });
    receiver
}

fn read_pasted(line: &str, state: Option<&str>) -> Option<Result<Authorization>> {
    // An address bar may leave the scheme out.
    if let Some((_, query)) = line.split_once('?') {
        return read_redirect(&Url::parse(&format!("http://localhost/?{query}")).ok()?, state);
    }
    let is_code = !line.contains("://") && line.bytes().all(|byte| byte.is_ascii_graphic());
    is_code.then(|| Ok(Authorization { code: line.into(), parameters: HashMap::new() }))
}

fn read_redirect(url: &Url, state: Option<&str>) -> Option<Result<Authorization>> {
    let mut parameters: HashMap<String, String> = url.query_pairs().into_owned().collect();
    if state.is_some_and(|state| parameters.get("state").is_none_or(|given| given != state)) {
        return None;
    }
    if let Some(error) = parameters.get("error") {
        let detail = parameters.get("error_description").map(|text| format!(": {text}")).unwrap_or_default();
        let cause = format!("{error}{detail}").replace(char::is_control, " ");
        return Some(Err(anyhow!("the sign-in was refused ({cause})")));
    }
    let code = parameters.remove("code").filter(|code| !code.is_empty())?;
    Some(Ok(Authorization { code: code.into(), parameters }))
}
