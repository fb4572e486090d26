//! OpenRouter's sign-in, which ends in an ordinary key.

use std::io;
use std::path::Path;

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{challenge, origin, page, unguessable};
use crate::tokens::ask_issuer;
use crate::{TokenError, http_client};

pub const PROVIDER: &str = "openrouter";
const SERVER: &str = "https://openrouter.ai";
/// In the data directory. It holds a hash of the key that the last sign-in gave.
const ISSUED_FILE: &str = "openrouter-sign-in";

/// Notes that a key came from a sign-in, since it is stored like any other. Blocks.
pub fn note_issued(data: &Path, key: &SecretString) -> io::Result<()> {
    std::fs::write(data.join(ISSUED_FILE), challenge(key.expose_secret().trim()))
}

/// Whether it is the key that the last sign-in gave. Blocks.
pub fn was_issued(data: &Path, key: &SecretString) -> bool {
    std::fs::read_to_string(data.join(ISSUED_FILE)).is_ok_and(|hash| hash == challenge(key.expose_secret()))
}

pub struct OpenRouterSignIn {
    /// Where the user goes. Its redirect carries no state.
    pub page: Url,
    verifier: String,
}

impl OpenRouterSignIn {
    pub fn start(callback: &Url) -> Result<Self, TokenError> {
        let verifier = unguessable();
        let query = [
            ("callback_url", callback.as_str()),
            ("code_challenge", &challenge(&verifier)),
            ("code_challenge_method", "S256"),
        ];
        Ok(Self { page: page(&format!("{}/auth", origin(SERVER)), &query)?, verifier })
    }

    pub async fn finish(self, code: &SecretString) -> Result<SecretString, TokenError> {
        let url = format!("{}/api/v1/auth/keys", origin(SERVER));
        let code = code.expose_secret();
        let body = json!({"code": code, "code_verifier": self.verifier, "code_challenge_method": "S256"});
        let answer = ask_issuer(http_client(&url).post(&url).json(&body), &[code, &self.verifier]).await?;
        answer["key"]
            .as_str()
            .map(SecretString::from)
            .ok_or_else(|| TokenError::Refused("the answer has no key".into()))
    }
}
