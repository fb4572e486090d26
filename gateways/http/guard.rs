//! What every request passes before it is routed: the checks of its host (against DNS rebinding), its token
//! and its origin (against CSRF).

use std::net::IpAddr;
use std::pin::pin;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use actix_web::http::uri::Authority;
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::Next;
use actix_web::{HttpMessage, HttpRequest, HttpResponse, ResponseError};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::future::{Either, select};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tidecode_actors::Engine;

use crate::api::{Api, ApiError, Query};
use crate::stream::revoked_goodbye;
use crate::users::Caller;

const COOKIE: &str = "tidecode_auth";

/// A browser's WebSocket can set no header but the list of subprotocols.
const TOKEN_PROTOCOL: &str = "tidebreak-token.";

const BAD_USER_TOKEN: &str = "your token is missing, wrong or revoked: send the one that the server's operator gave \
    you as `Authorization: Bearer TOKEN` (commands read it from TIDECODE_SERVER_TOKEN)";
const BAD_SERVER_TOKEN: &str = "the server's token is missing or wrong: send the one that `tidecode serve` printed as \
    `Authorization: Bearer TOKEN` (commands read it from TIDECODE_SERVER_TOKEN, or find it with --attach)";

/// How a request presented its token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TokenSource {
    /// In a header that only code which knows the token can set.
    Header,
    Query,
    /// A browser may add Basic credentials by itself, and needs none for a server without a token.
    Ambient,
    Cookie,
}

/// The result of authenticating a request.
struct Authenticated {
    source: TokenSource,
    /// On a shared server.
    caller: Option<Caller>,
    /// The token for the browser to keep, if it came in the query.
    cookie: Option<Vec<u8>>,
}

pub async fn guard(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let app = Api::of(request.request()).clone();
    let origin = request.headers().get(header::ORIGIN).filter(|origin| is_loopback_origin(origin)).cloned();
    let admitted = admit(&app, request.request());
    let mut response = match admitted.and_then(|admitted| check_database(&app, request.path()).map(|()| admitted)) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(None) => {
            let answer = preflight(request.headers());
            request.into_response(answer)
        }
        Ok(Some(Authenticated { caller, cookie, .. })) => {
            let mut response = match caller {
                None => next.call(request).await?,
                Some(caller) => call_as(caller, request, next).await?,
            };
            if let Some(token) = cookie {
                let name = cookie_name(response.request());
                let token = percent_encode(&token, NON_ALPHANUMERIC);
                let scheme = header_text(response.request(), &header::X_FORWARDED_PROTO);
                let secure = if scheme == Some("https") { "; Secure" } else { "" };
                let cookie = format!("{name}={token}; Path=/; HttpOnly; SameSite=Strict{secure}");
                response.headers_mut().insert(header::SET_COOKIE, HeaderValue::try_from(cookie)?);
            }
            response
        }
    };

    log(&response);
    app.traffic.count(response.status());

    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After"));
    }
    Ok(response)
}

/// The path alone is logged: the query may hold the token.
fn log(response: &ServiceResponse) {
    let request = response.request();
    let extensions = request.extensions();
    let user = extensions.get::<Engine>().and_then(Engine::log_name);
    let status = response.status();
    match response.response().error().filter(|_| status.is_server_error()) {
        Some(error) => {
            tracing::error!(user, method = %request.method(), path = request.path(), %error, "request failed")
        }
        None => {
            tracing::debug!(user, method = %request.method(), path = request.path(), status = status.as_u16(), "request")
        }
    }
}

/// An operator can still watch a node, and stop it, while its database is down.
fn check_database(app: &Api, path: &str) -> Result<(), ApiError> {
    if matches!(path, "/metrics" | "/global/dispose") { Ok(()) } else { Ok(app.engine.check_database()?) }
}

/// Serves the request as the caller's user, for as long as the token is valid.
async fn call_as(
    mut caller: Caller,
    request: ServiceRequest,
    next: Next<BoxBody>,
) -> actix_web::Result<ServiceResponse> {
    request.extensions_mut().insert(caller.engine.clone());
    let response = match select(pin!(next.call(request)), pin!(caller.revoked())).await {
        Either::Left((response, _)) => response?,
        Either::Right(_) => return Err(unauthorized("the token was revoked, or its rights changed").into()),
    };
    Ok(response.map_body(|head, body| {
        caller.limit(body, (head.status == StatusCode::SWITCHING_PROTOCOLS).then(revoked_goodbye))
    }))
}

fn unauthorized(message: &str) -> ApiError {
    ApiError::new(StatusCode::UNAUTHORIZED, "UnauthorizedError", message)
}

/// `None` admits a CORS preflight, which carries no token.
fn admit(app: &Api, request: &HttpRequest) -> Result<Option<Authenticated>, ApiError> {
    let host = header_text(request, &header::HOST);
    // DNS rebinding: a page can make its host name resolve to this machine, but cannot change the `Host` header.
    // A shared server stands behind a proxy under any name, and always asks for a token.
    if app.is_loopback && app.users.is_none() && !host.is_none_or(is_loopback_host) {
        return Err(ApiError::forbidden(
            "this server answers only to localhost; set TIDECODE_HOST to serve other names",
        ));
    }
    let origin = request.headers().get(header::ORIGIN);
    let is_loopback = origin.is_some_and(is_loopback_origin);
    if request.method() == Method::OPTIONS && request.headers().contains_key(header::ACCESS_CONTROL_REQUEST_METHOD) {
        return if is_loopback {
            Ok(None)
        } else {
            Err(ApiError::forbidden("only pages on localhost may call this server"))
        };
    }

    let pass = match (&app.users, &app.options.token) {
        (Some(users), _) => {
            let check = |presented: &[u8]| users.find(presented).map(Some);
            authenticate(request, None, check).ok_or_else(|| unauthorized(BAD_USER_TOKEN))?
        }
        (None, Some(token)) => {
            let token = token.expose_secret().as_bytes();
            let check = |presented: &[u8]| bool::from(presented.ct_eq(token)).then_some(None);
            authenticate(request, Some(token), check).ok_or_else(|| unauthorized(BAD_SERVER_TOKEN))?
        }
        (None, None) => Authenticated { source: TokenSource::Ambient, caller: None, cookie: None },
    };

    let is_same_origin = match origin {
        Some(origin) => authority(origin).zip(host).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host)),
        // A browser that sends no `Origin` with a write still sends `Sec-Fetch-Site`.
        None => {
            header_text(request, &HeaderName::from_static("sec-fetch-site")).is_none_or(|site| site == "same-origin")
        }
    };
    let is_read = request.method().is_safe() && !request.headers().contains_key(header::UPGRADE);
    let may_write = match pass.source {
        TokenSource::Header | TokenSource::Query => true,
        TokenSource::Ambient => is_same_origin || is_loopback,
        TokenSource::Cookie => is_same_origin,
    };
    if is_read || may_write {
        Ok(Some(pass))
    } else {
        Err(ApiError::forbidden("a page of another origin must send the token as `Authorization: Bearer TOKEN`"))
    }
}

/// Any one form will do, so a cookie from an earlier launch does not spoil a good link. `check` gives `Some` for a
/// valid token. The web app's one-time ticket is exchanged for the token `ticket_for`.
fn authenticate(
    request: &HttpRequest,
    ticket_for: Option<&[u8]>,
    check: impl Fn(&[u8]) -> Option<Option<Caller>>,
) -> Option<Authenticated> {
    #[derive(Deserialize)]
    struct TokenQuery {
        auth_token: Option<String>,
    }

    let pass = |source: TokenSource, presented: &[u8]| {
        Some(Authenticated {
            source,
            caller: check(presented)?,
            cookie: (source == TokenSource::Query).then(|| presented.to_vec()),
        })
    };
    let password = |source: TokenSource, encoded: &str| {
        // A `+` that was put into a query as it is comes out as a space.
        let pair = BASE64_STANDARD.decode(encoded.replace(' ', "+")).ok()?;
        pass(source, pair.splitn(2, |&byte| byte == b':').nth(1)?)
    };
    let credentials = |scheme: &str| {
        let (named, credentials) = header_text(request, &header::AUTHORIZATION)?.split_once(' ')?;
        named.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
    };
    let ticket = |presented: &str| {
        let (token, web) = ticket_for.zip(Api::of(request).options.web.as_ref())?;
        web.redeem(|ticket| presented.as_bytes().ct_eq(ticket.as_bytes()).into())
            .then(|| pass(TokenSource::Query, token))?
    };
    let in_query = || {
        let presented = Query::<TokenQuery>::parse(request).ok()?.0.auth_token?;
        pass(TokenSource::Query, presented.as_bytes())
            .or_else(|| password(TokenSource::Query, &presented))
            .or_else(|| ticket(&presented))
    };
    let in_cookie = || {
        let name = cookie_name(request);
        let mut cookies =
            header_items(request, header::COOKIE, ';').filter_map(|pair| pair.strip_prefix(&name)?.strip_prefix('='));
        cookies.find_map(|presented| pass(TokenSource::Cookie, &percent_decode_str(presented).collect::<Vec<_>>()))
    };
    let protocols =
        header_items(request, header::SEC_WEBSOCKET_PROTOCOL, ',').filter_map(|name| name.strip_prefix(TOKEN_PROTOCOL));
    let in_header =
        credentials("Bearer").into_iter().chain(protocols).find_map(|it| pass(TokenSource::Header, it.as_bytes()));
    in_header.or_else(in_query).or_else(|| password(TokenSource::Ambient, credentials("Basic")?)).or_else(in_cookie)
}

/// Browsers share cookies between a host's ports, so the web app's cookie has the port in its name.
fn cookie_name(request: &HttpRequest) -> String {
    let app = Api::of(request);
    // The nodes behind one proxy may each have another port.
    match app.options.web.as_ref().filter(|_| app.users.is_none()) {
        Some(_) => format!("{COOKIE}_{}", request.app_config().local_addr().port()),
        None => COOKIE.to_owned(),
    }
}

fn preflight(request: &HeaderMap) -> HttpResponse {
    let mut response = HttpResponse::NoContent();
    response.insert_header((header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, PATCH, DELETE"));
    response.insert_header((header::ACCESS_CONTROL_MAX_AGE, 600));
    if let Some(names) = request.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        response.insert_header((header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone()));
    }
    response.finish()
}

/// A header that is there but is not text reads as empty.
fn header_text<'a>(request: &'a HttpRequest, name: &HeaderName) -> Option<&'a str> {
    request.headers().get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or_default())
}

/// The items of a header that holds a list.
pub fn header_items(request: &HttpRequest, name: HeaderName, separator: char) -> impl Iterator<Item = &str> {
    let lines = request.headers().get_all(name).filter_map(|value| std::str::from_utf8(value.as_bytes()).ok());
    lines.flat_map(move |line| line.split(separator)).map(str::trim)
}

fn authority(origin: &HeaderValue) -> Option<&str> {
    let origin = origin.to_str().ok()?;
    origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"))
}

fn is_loopback_origin(origin: &HeaderValue) -> bool {
    authority(origin).is_some_and(is_loopback_host)
}

fn is_loopback_host(authority: &str) -> bool {
    authority.parse().is_ok_and(|authority: Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
