//! A server's `WWW-Authenticate` header (RFC 6750, section 3).

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

#[derive(Clone, Debug, Default)]
pub struct BearerChallenge {
    pub error: Option<String>,
    pub scope: Option<String>,
    pub resource_metadata: Option<String>,
}

impl BearerChallenge {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for mut rest in headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|value| value.to_str().ok()) {
            while let Some((before, after)) = rest.split_once('=') {
                let (value, next) = split_value(after.trim_start());
                let name = before.trim_end().rsplit([' ', ',']).next().unwrap_or_default();
                match name.to_ascii_lowercase().as_str() {
                    "error" => challenge.error = Some(value),
                    "scope" => challenge.scope = Some(value),
                    "resource_metadata" => challenge.resource_metadata = Some(value),
                    _ => {}
                }
                rest = next;
            }
        }
        challenge
    }
}

/// A token or a quoted string, and what follows it.
fn split_value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (value, rest) = text.split_once([',', ' ']).unwrap_or((text, ""));
        return (value.to_owned(), rest);
    };
    let mut value = String::new();
    let mut characters = quoted.chars();
    while let Some(character) = characters.next().filter(|character| *character != '"') {
        value.extend(if character == '\\' { characters.next() } else { Some(character) });
    }
    (value, characters.as_str())
}
