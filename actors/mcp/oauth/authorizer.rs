//! Sends a server's requests with its stored token, and says what to do when that is not enough.

use std::{fmt, io};

use reqwest::{RequestBuilder, Response, StatusCode};
use rmcp::transport::streamable_http_client::StreamableHttpError;
use secrecy::{ExposeSecret, SecretString};
use tidecode_core::session::Millis;
use tidecode_provider::{TokenError, TokenSet, TokenStore};

use super::challenge::BearerChallenge;
use super::client::{OAuthClient, refresh};
use crate::mcp::launch::McpLaunch;

type Error = StreamableHttpError<reqwest::Error>;

#[derive(Clone)]
pub struct Authorizer {
    tokens: TokenStore,
    token_name: String,
    server: String,
    /// An editor named the server, so the command line does not know it.
    is_unsaved: bool,
    /// Under `self_host`, where only an admin may sign in.
    needs_admin: bool,
}

/// A request was refused by the server, or not sent, and therefore had no effect.
#[derive(Clone, Debug)]
pub struct SignInNeeded {
    message: String,
    pub challenge: BearerChallenge,
    pub at: Millis,
}

impl fmt::Display for SignInNeeded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SignInNeeded {}

impl Authorizer {
    pub fn of(launch: &McpLaunch, tokens: &TokenStore) -> Option<Self> {
        let token_name = launch.token_name()?;
        Some(Self {
            tokens: tokens.clone(),
            token_name,
            server: launch.name.clone(),
            is_unsaved: launch.owner.is_some(),
            needs_admin: launch.user.is_some(),
        })
    }

    /// The response, and the token that it was given for. The token is read each time, so that a sign-in, a refresh
    /// or a logout in another process counts at once.
    pub async fn send(&self, request: RequestBuilder) -> Result<(Response, Option<SecretString>), Error> {
        let again = request.try_clone();
        // Without a sign-in it is sent all the same: the server may need none.
        let mut token = self.token(None).await?;
        let mut response = with_token(request, token.as_ref()).send().await?;
        if response.status() == StatusCode::UNAUTHORIZED
            && let (Some(again), Some(refused)) = (again, token.clone())
        {
            token = self.token(Some(&refused)).await?;
            if token.is_some() {
                response = with_token(again, token.as_ref()).send().await?;
            }
        }
        let challenge = BearerChallenge::of(response.headers());
        let lacks_scope = challenge.error.as_deref() == Some("insufficient_scope");
        let message = match (response.status(), token) {
            (StatusCode::FORBIDDEN, _) if lacks_scope => {
                self.advice("it needs more rights", challenge.scope.as_deref())
            }
            (StatusCode::UNAUTHORIZED, None) => self.advice("it needs a sign-in", None),
            (StatusCode::UNAUTHORIZED, Some(_)) => self.advice("it refuses the sign-in", None),
            (_, token) => return Ok((response, token)),
        };
        Err(io::Error::other(SignInNeeded { message, challenge, at: tidecode_sys::now() }).into())
    }

    /// A sign-in that cannot be used is an error: without its token, the server might run the request anonymously.
    async fn token(&self, refused: Option<&SecretString>) -> io::Result<Option<SecretString>> {
        let cause = match self.tokens.fresh(&self.token_name, refused, refresh).await {
            Ok(tokens) => return Ok(tokens.map(|tokens: TokenSet| tokens.access)),
            Err(TokenError::Refused(cause)) => cause,
            Err(cause) => return Err(io::Error::other(format!("the sign-in cannot be used just now: {cause}"))),
        };
        let stored = self.tokens.get(&self.token_name).await.ok().flatten();
        let challenge = stored.as_ref().and_then(OAuthClient::of).map(|client| client.challenge()).unwrap_or_default();
        let message = self.advice(&format!("the sign-in has ended ({cause})"), None);
        Err(io::Error::other(SignInNeeded { message, challenge, at: tidecode_sys::now() }))
    }

    fn advice(&self, problem: &str, scope: Option<&str>) -> String {
        // The server wrote the scopes, and the user will paste them into a shell.
        let is_plain = |scope: &&str| scope.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:/@".contains(c));
        let scopes = scope.into_iter().flat_map(str::split_whitespace).filter(is_plain);
        let flags: String = scopes.map(|scope| format!(" --scope={scope}")).collect();
        // `add` takes fewer names than an editor may give.
        let first = if self.is_unsaved { "save it under this name in tidecode's config, and " } else { "" };
        let name = shlex::try_quote(&self.server).unwrap_or_default();
        let arguments =
            if self.server.starts_with('-') { format!("{flags} -- {name}") } else { format!(" {name}{flags}") };
        if self.needs_admin {
            let command = format!("`tidecode mcp-server login --server URL{arguments}`");
            format!("{problem}; an admin must {first}run {command}, with the URL of this tidecode server")
        } else {
            let command = format!("`tidecode mcp-server login{arguments}`");
            format!("{problem}; on the machine that runs tidecode, {first}run {command} in a terminal")
        }
    }
}

fn with_token(request: RequestBuilder, token: Option<&SecretString>) -> RequestBuilder {
    match token {
        Some(token) => request.bearer_auth(token.expose_secret()),
        None => request,
    }
}
