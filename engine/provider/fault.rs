//! What went wrong with one request, and whether to send it again.

use std::time::{Duration, SystemTime};

use reqwest::header::HeaderMap;
use serde_json::Value;
use tidecode_core::model::ModelKey;
use tidecode_core::session::{Failure, FailureKind};

use crate::http::causes;
use crate::{Model, RequestBody, root_cause};

pub const RETRIES_MAX: u32 = 5;
/// The delay doubles up to this many times the first one: from 2 s to 30 s by default.
const BACKOFF_FACTOR_MAX: u32 = 15;
/// A provider that asks for a longer wait has run out of quota, and the user should know now.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(300);
const QUOTE_CHARS_MAX: usize = 600;

/// How providers and local servers say that a request is too long, in lower case.
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context size",
    "context window",
    "context limit",
    "maximum model length",
    "maximum prompt length",
    "max_model_len",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "input token count",
    "exceeded model token limit",
    "reduce the length of the messages",
    "request_too_large",
    "range of input length",
    "exceeds max length",
    "maximum allowed input length",
    "model_max_prompt_tokens_exceeded",
    "prompt token count",
];
/// How OpenAI says that one request has more tokens than the rate limit allows in a minute.
const NEVER_FITS: &[&str] = &["request too large"];
const OUT_OF_CREDIT: &[&str] =
    &["insufficient_quota", "usage_limit_reached", "billing_error", "credit balance", "insufficient balance"];
/// Z.ai's code for a plan whose quota is spent.
const QUOTA_SPENT_CODE: &str = "1308";
/// How hosts refuse a request that lacks one of their quirks.
const WRONG_FAMILY: &[&str] = &["reasoning_content", "tool call id"];
/// OpenAI gives summaries of some models' reasoning only to organizations that it has verified.
const NO_SUMMARY: &str = "verified to generate reasoning summaries";
/// Ollama says this, with status 500, of a model that does not fit with the context that is asked for.
const NO_MEMORY: &str = "requires more system memory";
/// Rate limits that no short wait lifts.
const LONG_LIMIT: &[&str] = &["perday", "per day", "per-day", "daily", "weekly", "monthly", " days"];
/// Google and xAI refuse a key with status 400.
const BAD_KEY: &[&str] =
    &["api_key_invalid", "api key not valid", "incorrect api key", "invalid_api_key", "authentication_error"];
/// Claude ties its thinking to every byte before it, and OpenAI its reasoning to the account.
const BAD_SIGNATURE: &[&str] =
    &["signature", "encrypted_content", "encrypted content", "`thinking`", "type 'reasoning'"];
const RATE_LIMIT: &[&str] = &["rate_limit", "rate limit", "too many requests", "resource_exhausted"];
const BAD_REQUEST: &[&str] = &["invalid_", "_policy", "permission_error", "not_found_error"];

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub kind: FailureKind,
    pub retry: bool,
    /// How long the provider asks to be left alone.
    pub retry_after: Option<Duration>,
    status: Option<u16>,
    /// An event of the stream could not be parsed.
    is_garbled: bool,
    /// Follows the provider's name. May hold a key until it becomes a `Failure`.
    what: String,
}

impl Fault {
    fn new(kind: FailureKind, retry: bool, what: impl Into<String>) -> Self {
        Self { kind, retry, retry_after: None, status: None, is_garbled: false, what: what.into() }
    }

    /// Something that another try may get past.
    pub fn broken(what: impl Into<String>) -> Self {
        Self::new(FailureKind::Transient, true, what)
    }

    pub fn refused(what: impl Into<String>) -> Self {
        Self::new(FailureKind::Provider, false, what)
    }

    pub fn overflow(what: impl Into<String>) -> Self {
        Self::new(FailureKind::Overflow, false, what)
    }

    pub(crate) fn bad_signature(what: impl Into<String>) -> Self {
        Self::new(FailureKind::BadSignature, false, what)
    }

    pub(crate) fn garbled(error: &serde_json::Error) -> Self {
        Self { is_garbled: true, ..Self::broken(format!("sent an event that cannot be read: {error}")) }
    }

    pub(crate) fn is_garbled(&self) -> bool {
        self.is_garbled
    }

    /// A request that got no answer.
    pub fn unreachable(error: reqwest::Error, address: &str) -> Self {
        let at_proxy = causes(&error).any(|cause| cause.starts_with("tunnel error") || cause.ends_with("socks proxy"));
        let cause = root_cause(error);
        let is_unusable =
            ["proxy authorization", "credentials not accepted"].iter().any(|refusal| cause.contains(refusal));
        if at_proxy || is_unusable {
            let what = format!(
                "cannot be reached at {address} through the proxy: {cause}. \
                 Check HTTPS_PROXY or ALL_PROXY, which takes http://USER:PASSWORD@HOST:PORT or socks5h://…"
            );
            return if is_unusable { Self::new(FailureKind::Setup, false, what) } else { Self::broken(what) };
        }
        if cause.contains("certificate") {
            let fix = match &cause {
                cause if cause.contains("not valid for name") => "Put a name that the certificate has in the baseURL",
                cause if cause.contains("expired") => "Renew the certificate, or correct this machine's clock",
                _ => "Install the system's CA certificates, or name the server's or its CA's in SSL_CERT_FILE",
            };
            return Self::new(FailureKind::Setup, false, format!("cannot be trusted at {address}: {cause}. {fix}"));
        }
        Self::broken(format!(
            "cannot be reached at {address}: {cause}. Check that it is running and that its baseURL is right"
        ))
    }

    /// An answer whose status is not a success.
    pub fn answered(status: u16, headers: &HeaderMap, body: &[u8]) -> Self {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::trim);
        let after = header("retry-after-ms")
            .and_then(|millis| seconds(millis.parse::<f64>().ok()? / 1000.0))
            .or_else(|| retry_after(header("retry-after")?));
        let mut fault = classify(Some(status), after, body);
        fault.retry &= header("x-should-retry") != Some("false");
        fault
    }

    /// An error inside a stream that began well.
    pub(crate) fn in_stream(event: impl AsRef<[u8]>) -> Self {
        classify(None, None, event.as_ref())
    }

    pub(crate) fn not_a_stream(body: &[u8]) -> Self {
        match serde_json::from_slice::<Value>(body) {
            Ok(json) if !error_of(&json)["message"].is_null() || !json["error"].is_null() => Self::in_stream(body),
            _ => Self::refused(format!(
                "did not answer with an event stream; check its baseURL. It sent: {}",
                String::from_utf8_lossy(body)
            )),
        }
    }

    /// The wait before retry number `attempt`, from 1. `jitter` is any random number.
    pub fn delay(&self, attempt: u32, first: Duration, jitter: u32) -> Duration {
        self.retry_after.unwrap_or_else(|| {
            let factor = 2u32.saturating_pow(attempt.saturating_sub(1)).min(BACKOFF_FACTOR_MAX);
            first.mul_f64(f64::from(factor) * (0.75 + f64::from(jitter) / f64::from(u32::MAX) / 2.0))
        })
    }

    /// Names the provider, the cause and the fix, and holds no key or control character.
    pub fn failure(&self, model: &Model, body: &RequestBody) -> Failure {
        let endpoint = &model.endpoint;
        let what = endpoint.redact(&self.what);
        let words = what.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let what: String = words.collect::<Vec<_>>().join(" ").chars().take(QUOTE_CHARS_MAX).collect();
        let kind = match self.kind {
            FailureKind::BadImage if !body.has_images => FailureKind::Provider,
            FailureKind::Overflow if body.has_images && self.status == Some(413) => FailureKind::BadImage,
            kind => kind,
        };
        let fix = match (kind, self.status) {
            (FailureKind::Auth, _) => format!(". {}", endpoint.key_advice),
            (FailureKind::Setup, Some(_)) => format!(
                ". Check the model `{}` against `tidecode models`, and the address {}",
                model.key,
                endpoint.address()
            ),
            (FailureKind::RateLimited, _) if !self.retry => {
                ". Check the account's credit and limits, or choose another model".into()
            }
            (FailureKind::Provider, _) => config_advice(&what, model).unwrap_or_default(),
            _ => String::new(),
        };
        let message = format!("{} {}{fix}", endpoint.provider, what.trim_end_matches('.'));
        Failure { kind, message, status: self.status }
    }
}

/// The config that mends a refusal, where the provider's words point to a setting.
fn config_advice(what: &str, model: &Model) -> Option<String> {
    let what = what.to_lowercase();
    let ModelKey { provider, model } = &model.key;
    if what.contains(NO_MEMORY) {
        return Some(format!(
            ". Set a smaller provider.{provider}.models.{model}.limit.context in the config, free some memory, \
             or choose a smaller model"
        ));
    }
    if what.contains(NO_SUMMARY) {
        return Some(format!(". To go without them, set provider.{provider}.quirks.no_reasoning_summary to true"));
    }
    WRONG_FAMILY.iter().any(|phrase| what.contains(phrase)).then(|| {
        format!(
            ". Say which model this is in provider.{provider}.models.{model}.family, such as `deepseek` or `mistral`"
        )
    })
}

/// The object that describes the error, wherever this provider puts it.
fn error_of(json: &Value) -> &Value {
    let json = json.get(0).unwrap_or(json);
    let places = [&json["error"], &json["response"]["error"], &json["choices"][0]["error"]];
    places.into_iter().find(|error| error.is_object()).unwrap_or(json)
}

fn classify(status: Option<u16>, after: Option<Duration>, body: &[u8]) -> Fault {
    let text = String::from_utf8_lossy(body);
    let json: Value = serde_json::from_str(&text).unwrap_or_default();
    let error = error_of(&json);
    // Only the error is searched: a failed response also repeats the request's own words.
    let lower = if error.is_object() { error.to_string() } else { text.to_string() }.to_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| lower.contains(phrase));
    let code = status.or_else(|| error["code"].as_u64()?.try_into().ok().filter(|code| (400..600).contains(code)));
    let retry_after = after.or_else(|| wait_in_body(error));

    let (kind, retry) = match code {
        Some(401) => (FailureKind::Auth, false),
        _ if says(BAD_KEY) => (FailureKind::Auth, false),
        // A ChatGPT plan, or the share of it that the user gave tidecode, is used up.
        _ if says(&["usage_limit_exceeded"]) => (FailureKind::RateLimited, false),
        Some(402) => (FailureKind::RateLimited, false),
        _ if says(OUT_OF_CREDIT) || error["code"] == QUOTA_SPENT_CODE => (FailureKind::RateLimited, false),
        None | Some(429) if says(NEVER_FITS) => (FailureKind::Overflow, false),
        Some(429) => (FailureKind::RateLimited, !says(LONG_LIMIT)),
        Some(413) => (FailureKind::Overflow, false),
        _ if says(&[NO_MEMORY]) => (FailureKind::Provider, false),
        _ if says(OVERFLOW) => (FailureKind::Overflow, false),
        Some(403) => (FailureKind::Auth, false),
        None if says(RATE_LIMIT) => (FailureKind::RateLimited, !says(LONG_LIMIT)),
        None | Some(400) if says(BAD_SIGNATURE) => (FailureKind::BadSignature, false),
        None | Some(400..=500) if says(&["image", "multimodal"]) => (FailureKind::BadImage, false),
        Some(300..=399 | 404 | 405) => (FailureKind::Setup, false),
        Some(408 | 409 | 500 | 502..=599) => (FailureKind::Transient, true),
        None if !says(BAD_REQUEST) => (FailureKind::Transient, true),
        _ => (FailureKind::Provider, false),
    };

    let said = [&error["metadata"]["raw"], &error["message"], &error["error"], &error["detail"]];
    let said = said.into_iter().find_map(Value::as_str).unwrap_or(text.trim());
    let too_long = retry_after.filter(|&wait| retry && wait > RETRY_AFTER_MAX);
    let mut what = status.map_or_else(|| "reported an error".to_owned(), |status| format!("answered {status}"));
    if let Some(wait) = too_long {
        what += &format!(" and takes no request for {}", span(wait));
    }
    if !said.is_empty() {
        what += &format!(": {said}");
    }
    Fault { kind, retry: retry && too_long.is_none(), retry_after, status: code, is_garbled: false, what }
}

/// Google gives the wait as a `RetryInfo` detail, and ChatGPT plans as `resets_in_seconds`.
fn wait_in_body(error: &Value) -> Option<Duration> {
    let delay = error["details"].as_array().into_iter().flatten().find_map(|detail| detail["retryDelay"].as_str());
    seconds(delay.and_then(|delay| delay.trim_end_matches('s').parse().ok()).or(error["resets_in_seconds"].as_f64())?)
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    match value.parse() {
        Ok(number) => seconds(number),
        Err(_) => httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

fn seconds(seconds: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(seconds).ok()
}

fn span(wait: Duration) -> String {
    match wait.as_secs() {
        seconds @ ..7200 => format!("{} minutes", seconds / 60),
        seconds @ ..172_800 => format!("{} hours", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}
