//! The requests of streamable HTTP. rmcp's own client gives no access to a body, which must be mended, nor to a 401.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_LAST_EVENT_ID, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use sse_stream::{Sse, SseStream};
use tidecode_core::lenient_json::mend;
use tidecode_provider::client_for;

use super::launch::hide;
use super::oauth::Authorizer;

/// For the whole answer to one request, with its notifications. A stream that ends here is opened again.
const ANSWER_BYTES_MAX: usize = 64 << 20;
const REDIRECTS_MAX: usize = 5;

type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

/// Headers hold secrets, so they stay within the origin.
pub fn within_origin(attempt: Attempt) -> Action {
    let target = attempt.url().origin();
    if attempt.previous().first().is_none_or(|first| first.origin() != target) {
        let origin = target.ascii_serialization();
        attempt.error(format!("it redirects to another origin, {origin}; if you trust that, give its address instead"))
    } else if attempt.previous().len() > REDIRECTS_MAX {
        attempt.error(format!("it redirects more than {REDIRECTS_MAX} times"))
    } else {
        attempt.follow()
    }
}

/// Any other redirect would turn a POST into a GET.
fn keeping_the_method(attempt: Attempt) -> Action {
    match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => within_origin(attempt),
        status => {
            let target = attempt.url().origin().ascii_serialization() + attempt.url().path();
            attempt.error(format!("it redirects with {status}, which loses the request; try {target} as its address"))
        }
    }
}

#[derive(Clone)]
pub struct HttpClient {
    client: Client,
    authorizer: Option<Authorizer>,
}

/// A response, and the access token that it must not repeat.
struct Reply(Response, Option<SecretString>);

impl HttpClient {
    pub fn new(url: &Url, authorizer: Option<Authorizer>) -> Self {
        let client = client_for(Some(url), |builder| builder.redirect(Policy::custom(keeping_the_method)));
        Self { client, authorizer }
    }

    fn request(&self, method: Method, uri: &str, session: Option<&str>, headers: Headers) -> RequestBuilder {
        let accepted = format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}");
        let request = self.client.request(method, uri).header(ACCEPT, accepted).headers(headers.into_iter().collect());
        match session {
            Some(session) => request.header(HEADER_SESSION_ID, session),
            None => request,
        }
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply, Error> {
        let Some(authorizer) = &self.authorizer else { return Ok(Reply(request.send().await?, None)) };
        let (response, token) = authorizer.send(request).await?;
        Ok(Reply(response, token))
    }
}

impl Reply {
    fn header(&self, name: impl reqwest::header::AsHeaderName) -> Option<&str> {
        self.0.headers().get(name)?.to_str().ok()
    }

    fn is_stream(&self) -> bool {
        let is_events = |media_type: &str| media_type.to_ascii_lowercase().starts_with(EVENT_STREAM_MIME_TYPE);
        self.0.status().is_success() && self.header(CONTENT_TYPE).is_some_and(is_events)
    }

    fn events(self) -> Events {
        let Self(response, token) = self;
        let clean = move |data: &str| mend(&hide(data, token.as_ref().map(ExposeSecret::expose_secret)));
        let events = SseStream::from_bytes_stream(bounded(response));
        events.map_ok(move |event| Sse { data: event.data.as_deref().map(&clean), ..event }).boxed()
    }

    async fn text(self) -> io::Result<String> {
        let body = bounded(self.0).try_collect::<Vec<_>>().await?.concat();
        Ok(hide(&String::from_utf8_lossy(&body), self.1.as_ref().map(ExposeSecret::expose_secret)))
    }
}

fn bounded(response: Response) -> impl Stream<Item = io::Result<Bytes>> {
    let mut total = 0;
    response.bytes_stream().map_err(io::Error::other).map(move |bytes| {
        total += bytes.as_ref().map_or(0, Bytes::len);
        if total > ANSWER_BYTES_MAX {
            return Err(io::Error::other(format!("its answer has more than {} MB", ANSWER_BYTES_MAX >> 20)));
        }
        bytes
    })
}

fn unexpected(status: StatusCode, body: &str) -> Error {
    Error::UnexpectedServerResponse(format!("HTTP {status}: {body}").into())
}

impl StreamableHttpClient for HttpClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        let reply = self.send(self.request(Method::POST, &uri, session.as_deref(), headers).json(&message)).await?;
        let status = reply.0.status();
        let new_session = reply.header(HEADER_SESSION_ID).map(str::to_owned);
        let request = match message {
            _ if status == StatusCode::NOT_FOUND && session.is_some() => return Err(Error::SessionExpired),
            JsonRpcMessage::Request(request) if !matches!(status.as_u16(), 202 | 204) => request,
            _ if status.is_success() => return Ok(StreamableHttpPostResponse::Accepted),
            _ => return Err(unexpected(status, &reply.text().await?)),
        };
        if reply.is_stream() {
            return Ok(StreamableHttpPostResponse::Sse(reply.events(), new_session));
        }
        let body = reply.text().await?;
        let mended = mend(&body);
        let answer = match status {
            _ if status.is_success() => serde_json::from_str(&mended).ok(),
            // Errors of the protocol come with these, often without the request's id.
            StatusCode::BAD_REQUEST | StatusCode::NOT_FOUND => {
                let error = serde_json::from_str::<Value>(&mended).unwrap_or_default()["error"].clone();
                serde_json::from_value(error).ok().map(|error| ServerJsonRpcMessage::error(error, Some(request.id)))
            }
            _ => None,
        };
        Ok(StreamableHttpPostResponse::Json(answer.ok_or_else(|| unexpected(status, &body))?, new_session))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.send(self.request(Method::DELETE, &uri, Some(&session), headers)).await.map(drop)
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Events, Error> {
        let mut request = self.request(Method::GET, &uri, session.as_deref(), headers);
        if let Some(id) = last_event {
            request = request.header(HEADER_LAST_EVENT_ID, id);
        }
        let reply = self.send(request).await?;
        match reply.0.status() {
            _ if reply.is_stream() => Ok(reply.events()),
            StatusCode::METHOD_NOT_ALLOWED => Err(Error::ServerDoesNotSupportSse),
            StatusCode::NOT_FOUND if session.is_some() => Err(Error::SessionExpired),
            status => Err(unexpected(status, "it is no event stream")),
        }
    }
}
