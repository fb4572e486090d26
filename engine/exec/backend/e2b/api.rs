//! E2B's HTTP interfaces: the one that makes sandboxes, and the daemon in each, which speaks Connect with JSON.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::{Value, json};
use tidecode_config::ExecConfig;
use tidecode_core::session::BlobId;
use tidecode_provider::{http_client, root_cause};

/// How long a sandbox lives after the start of its latest command. This also ends it if tidecode dies.
const LIFE_SECONDS: u64 = 900;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
const DAEMON_PORT: &str = "49983";
const MESSAGE_BYTES_MAX: usize = 16 << 20;
const END_OF_STREAM: u8 = 2;

pub struct RemoteSandbox {
    id: String,
    token: Option<SecretString>,
    key: SecretString,
    config: ExecConfig,
}

fn unreachable(error: reqwest::Error) -> String {
    format!("cannot reach e2b: {}", root_cause(error))
}

async fn accepted(response: reqwest::Result<Response>) -> Result<Response, String> {
    let response = response.map_err(unreachable)?;
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::UNAUTHORIZED => {
            Err("e2b refused the key; store another with `tidecode settings exec set-key e2b`".into())
        }
        status => {
            let body: Value = response.json().await.unwrap_or_default();
            Err(format!("e2b answered {status}: {:.300}", body["message"].as_str().unwrap_or_default()))
        }
    }
}

fn request(method: Method, base: &str, path: &str, secret: (&'static str, Option<&SecretString>)) -> RequestBuilder {
    let request = http_client(base).request(method, format!("{}{path}", base.trim_end_matches('/')));
    secret.1.into_iter().fold(request, |request, value| request.header(secret.0, value.expose_secret()))
}

impl RemoteSandbox {
    pub async fn create(config: &ExecConfig, key: SecretString) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Created {
            #[serde(rename = "sandboxID")]
            id: String,
            #[serde(rename = "envdAccessToken")]
            token: Option<String>,
        }
        let mut sandbox = Self { id: String::new(), token: None, key, config: config.clone() };
        let body = json!({ "templateID": config.e2b_template, "timeout": LIFE_SECONDS, "allow_internet_access": config.network });
        let response = accepted(sandbox.api(Method::POST, "/v2/sandboxes").json(&body).send().await).await?;
        let Created { id, token } = response.json().await.map_err(unreachable)?;
        sandbox.id = id;
        sandbox.token = token.map(Into::into);
        Ok(sandbox)
    }

    /// Renews its life. False if it has expired, or was made with other settings.
    pub async fn renew(&self, config: &ExecConfig) -> Result<bool, String> {
        if self.config != *config {
            self.delete().await;
            return Ok(false);
        }
        let request = self.api(Method::POST, &format!("/v2/sandboxes/{}/connect", self.id));
        match request.json(&json!({ "timeout": LIFE_SECONDS })).send().await {
            Ok(response) if response.status() == StatusCode::NOT_FOUND => Ok(false),
            response => accepted(response).await.map(|_| true),
        }
    }

    /// If this fails, it still ends when its time is up.
    pub async fn delete(&self) {
        let _ =
            self.api(Method::DELETE, &format!("/sandboxes/{}", self.id)).timeout(Duration::from_secs(5)).send().await;
    }

    fn api(&self, method: Method, path: &str) -> RequestBuilder {
        request(method, &self.config.e2b_api_url, path, ("X-API-Key", Some(&self.key))).timeout(REQUEST_TIMEOUT)
    }

    fn daemon(&self, method: Method, path: &str) -> RequestBuilder {
        let request = request(method, &self.config.e2b_sandbox_url, path, ("X-Access-Token", self.token.as_ref()));
        request.header("E2b-Sandbox-Id", &self.id).header("E2b-Sandbox-Port", DAEMON_PORT)
    }

    /// Missing directories are made.
    pub async fn upload(&self, path: &str, bytes: &[u8]) -> Result<(), String> {
        // The boundary must not occur in the file, and no file holds its own hash.
        let boundary = BlobId::of(bytes);
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"file\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        );
        let body = [head.as_bytes(), bytes, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let request = self.daemon(Method::POST, "/files").query(&[("path", path)]).timeout(REQUEST_TIMEOUT);
        let request = request.header("content-type", format!("multipart/form-data; boundary={boundary}"));
        accepted(request.body(body).send().await).await.map(drop)
    }

    pub async fn download(&self, path: &str, bytes_max: u64) -> Result<Vec<u8>, String> {
        let request = self.daemon(Method::GET, "/files").query(&[("path", path)]).timeout(REQUEST_TIMEOUT);
        let mut response = accepted(request.send().await).await?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            bytes.extend(chunk);
            if bytes.len() as u64 > bytes_max {
                return Err(format!("it has more than {} MiB", bytes_max >> 20));
            }
        }
        Ok(bytes)
    }

    /// Starts bash with these arguments.
    pub async fn start(
        &self,
        arguments: &[&str],
        cwd: &str,
        env: &[(String, String)],
    ) -> Result<RemoteProcess, String> {
        let process =
            json!({ "cmd": "/bin/bash", "args": arguments, "cwd": cwd, "envs": Value::from_iter(env.iter().cloned()) });
        let message = json!({ "process": process, "stdin": false }).to_string();
        let body = [&[0][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
        let request =
            self.daemon(Method::POST, "/process.Process/Start").header("content-type", "application/connect+json");
        let request = request.header("connect-protocol-version", "1").header("keepalive-ping-interval", "50");
        let sent = tokio::time::timeout(REQUEST_TIMEOUT, request.body(body).send()).await;
        let response = accepted(sent.map_err(|_| "e2b did not answer")?).await?;
        Ok(RemoteProcess { response, unread: Vec::new(), pid: None })
    }

    /// The stdout of a short script of our own.
    pub async fn script(&self, script: &str, cwd: &str, arguments: &[&str]) -> Result<Vec<u8>, String> {
        let mut process = self.start(&[&["-c", script, "bash"], arguments].concat(), cwd, &[]).await?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let gather = async {
            while stdout.len() + stderr.len() <= 4 * MESSAGE_BYTES_MAX {
                match process.next().await? {
                    ProcessEvent::Stdout(bytes) => stdout.extend(bytes),
                    ProcessEvent::Stderr(bytes) => stderr.extend(bytes),
                    ProcessEvent::Exit(0) => return Ok(std::mem::take(&mut stdout)),
                    ProcessEvent::Exit(_) => {
                        let cause = String::from_utf8_lossy(&stderr);
                        return Err(format!("e2b's files cannot be kept in step: {cause:.300}"));
                    }
                }
            }
            Err("e2b's sandbox has too many files to list".to_owned())
        };
        tokio::time::timeout(REQUEST_TIMEOUT, gather).await.map_err(|_| "e2b did not answer")?
    }

    pub async fn kill(&self, process: &RemoteProcess) {
        let Some(pid) = process.pid else { return };
        let request = self.daemon(Method::POST, "/process.Process/SendSignal").header("connect-protocol-version", "1");
        let body = json!({ "process": { "pid": pid }, "signal": "SIGNAL_SIGKILL" });
        let _ = request.json(&body).timeout(Duration::from_secs(2)).send().await;
    }
}

pub enum ProcessEvent {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Exit(i32),
}

pub struct RemoteProcess {
    response: Response,
    unread: Vec<u8>,
    pid: Option<u64>,
}

impl RemoteProcess {
    /// Safe to cancel.
    pub async fn next(&mut self) -> Result<ProcessEvent, String> {
        loop {
            let (flags, message) = self.message().await?;
            if flags & END_OF_STREAM != 0 {
                let cause = message["error"]["message"].as_str().unwrap_or("no reason given");
                return Err(format!("e2b ended the command: {cause:.300}"));
            }
            let event = &message["event"];
            self.pid = self.pid.or(event["start"]["pid"].as_u64());
            let data = |name: &str| event["data"][name].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
            // A field that has its default value, such as an exit code of 0, is left out.
            let exit = event.get("end").map(|end| ProcessEvent::Exit(end["exitCode"].as_i64().unwrap_or(0) as i32));
            if let Some(piece) =
                data("stdout").map(ProcessEvent::Stdout).or(data("stderr").map(ProcessEvent::Stderr)).or(exit)
            {
                return Ok(piece);
            }
        }
    }

    /// Each has a byte of flags and four of length before it.
    async fn message(&mut self) -> Result<(u8, Value), String> {
        loop {
            if let Some(&[flags, ref length @ ..]) = self.unread.first_chunk::<5>() {
                let end = 5 + u32::from_be_bytes(*length) as usize;
                if end > MESSAGE_BYTES_MAX {
                    return Err("e2b's answer is not a Connect stream".into());
                }
                if let Some(text) = self.unread.get(5..end) {
                    let message =
                        serde_json::from_slice(text).map_err(|error| format!("e2b's answer is not JSON: {error}"))?;
                    self.unread.drain(..end);
                    return Ok((flags, message));
                }
            }
            let chunk = self.response.chunk().await.map_err(unreachable)?;
            self.unread.extend(chunk.ok_or("e2b closed the connection before the command ended")?);
        }
    }
}
