//! Signing in to a provider with a browser: OAuth's code flow, with PKCE (RFC 7636).

pub mod chatgpt;
pub mod openrouter;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use reqwest::Url;
use ring::digest::{SHA256, digest};
use tidecode_sys::env;

use crate::TokenError;

/// A sign-in's name in the key store.
pub fn sign_in_name(provider: &str) -> String {
    format!("sign-in/{provider}")
}

/// 256 random bits, as text that a URL can hold.
pub fn unguessable() -> String {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).expect("the operating system gives random numbers");
    BASE64_URL_SAFE_NO_PAD.encode(bytes)
}

fn challenge(verifier: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.as_bytes()))
}

/// `TIDECODE_SIGN_IN_URL` stands in for a provider's own servers.
fn origin(own: &str) -> String {
    env::var("SIGN_IN_URL").map_or_else(|| own.to_owned(), |url| url.trim_end_matches('/').to_owned())
}

fn page(address: &str, query: &[(&str, &str)]) -> Result<Url, TokenError> {
    Url::parse_with_params(address, query).map_err(|_| TokenError::Refused("TIDECODE_SIGN_IN_URL is not a URL".into()))
}
