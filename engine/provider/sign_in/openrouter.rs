//! OpenRouter's sign-in, which ends in an ordinary key.

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::{challenge, origin, page, unguessable};
use crate::tokens::ask_issuer;
use crate::{TokenError, http_client};

pub const PROVIDER: &str = "openrouter";
const SERVER: &str = "https://openrouter.ai";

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
