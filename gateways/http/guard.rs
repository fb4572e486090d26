//! What every request passes before it is routed: the checks of its host, its token and its origin.

use std::net::IpAddr;

use actix_web::body::BoxBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use actix_web::http::uri::Authority;
use actix_web::http::{Method, StatusCode};
use actix_web::middleware::Next;
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use secrecy::ExposeSecret;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use crate::api::{ApiError, App, Query};

const COOKIE: &str = "tidecode_auth";

/// A browser's WebSocket can set no header but the list of subprotocols.
const TOKEN_PROTOCOL: &str = "tidebreak-token.";

/// How a request showed the token.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Proof {
    /// In a header that only code which knows the token can set.
    Header,
    Query,
    /// A browser may add Basic credentials by itself, and needs none for a server without a token.
    Ambient,
    Cookie,
}

pub async fn guard(request: ServiceRequest, next: Next<BoxBody>) -> actix_web::Result<ServiceResponse> {
    let app = App::of(request.request()).clone();
    let origin = request.headers().get(header::ORIGIN).filter(|origin| is_loopback_origin(origin)).cloned();
    let admitted = admit(&app, request.request());
    let mut response = match admitted.and_then(|admitted| check_database(&app, request.path()).map(|()| admitted)) {
        Err(refusal) => request.into_response(refusal.error_response()),
        Ok(None) => {
            let answer = preflight(request.headers());
            request.into_response(answer)
        }
        Ok(Some(proof)) => {
            let mut response = next.call(request).await?;
            if let (Proof::Query, Some(token)) = (proof, &app.options.token) {
                let token = utf8_percent_encode(token.expose_secret(), NON_ALPHANUMERIC);
                let cookie = format!("{}={token}; Path=/; HttpOnly; SameSite=Strict", cookie_name(response.request()));
                response.headers_mut().insert(header::SET_COOKIE, HeaderValue::try_from(cookie)?);
            }
            response
        }
    };

    // The path alone is logged: the query may hold the token.
    let (status, request) = (response.status(), response.request());
    match response.response().error().filter(|_| status.is_server_error()) {
        Some(error) => tracing::error!(method = %request.method(), path = request.path(), %error, "request failed"),
        None => tracing::debug!(method = %request.method(), path = request.path(), status = status.as_u16(), "request"),
    }
    app.traffic.count(status);

    let headers = response.headers_mut();
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("Retry-After"));
    }
    Ok(response)
}

/// An operator can still watch a node, and stop it, while its database is away.
fn check_database(app: &App, path: &str) -> Result<(), ApiError> {
    if matches!(path, "/metrics" | "/global/dispose") { Ok(()) } else { Ok(app.engine.check_database()?) }
}

/// `None` admits a CORS preflight, which carries no token.
fn admit(app: &App, request: &HttpRequest) -> Result<Option<Proof>, ApiError> {
    let host = text(request, &header::HOST);
    // A page can make its own name resolve to this machine, but it cannot change the name that it sends.
    if app.is_loopback && !host.is_none_or(is_loopback_host) {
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

    let proof = match &app.options.token {
        None => Proof::Ambient,
        Some(token) => prove(request, token.expose_secret()).ok_or_else(|| {
            let message = "the server's token is missing or wrong: send the one that `tidecode serve` printed as \
                `Authorization: Bearer TOKEN` (commands read it from TIDECODE_SERVER_TOKEN, or find it with --attach)";
            ApiError::new(StatusCode::UNAUTHORIZED, "UnauthorizedError", message)
        })?,
    };

    let is_same_origin = match origin {
        Some(origin) => authority(origin).zip(host).is_some_and(|(origin, host)| origin.eq_ignore_ascii_case(host)),
        // A browser names the origin of each write, or at least its relation to ours.
        None => text(request, &HeaderName::from_static("sec-fetch-site")).is_none_or(|site| site == "same-origin"),
    };
    let is_read = request.method().is_safe() && !request.headers().contains_key(header::UPGRADE);
    let may_write = match proof {
        Proof::Header | Proof::Query => true,
        Proof::Ambient => is_same_origin || is_loopback,
        Proof::Cookie => is_same_origin,
    };
    if is_read || may_write {
        Ok(Some(proof))
    } else {
        Err(ApiError::forbidden("a page of another origin must send the token as `Authorization: Bearer TOKEN`"))
    }
}

/// Any one form will do, so a cookie from an earlier launch does not spoil a good link.
fn prove(request: &HttpRequest, token: &str) -> Option<Proof> {
    #[derive(Deserialize)]
    struct TokenQuery {
        auth_token: Option<String>,
    }

    let is_token = |shown: &[u8]| bool::from(shown.ct_eq(token.as_bytes()));
    let is_password = |encoded: &str| {
        // A `+` that was put into a query as it is comes out as a space.
        let pair = BASE64_STANDARD.decode(encoded.replace(' ', "+")).unwrap_or_default();
        pair.splitn(2, |&byte| byte == b':').nth(1).is_some_and(is_token)
    };
    let credentials = |scheme: &str| {
        let (named, credentials) = text(request, &header::AUTHORIZATION)?.split_once(' ')?;
        named.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
    };
    let mut protocols =
        items(request, header::SEC_WEBSOCKET_PROTOCOL, ',').filter_map(|name| name.strip_prefix(TOKEN_PROTOCOL));
    if credentials("Bearer").is_some_and(|shown| is_token(shown.as_bytes()))
        || protocols.any(|shown| is_token(shown.as_bytes()))
    {
        return Some(Proof::Header);
    }
    let is_ticket = |shown: &str| {
        let web = App::of(request).options.web.as_ref();
        web.is_some_and(|web| web.redeem(|ticket| shown.as_bytes().ct_eq(ticket.as_bytes()).into()))
    };
    let query = Query::parse(request).ok().and_then(|Query(TokenQuery { auth_token })| auth_token);
    if query.is_some_and(|shown| is_token(shown.as_bytes()) || is_password(&shown) || is_ticket(&shown)) {
        return Some(Proof::Query);
    }
    if credentials("Basic").is_some_and(is_password) {
        return Some(Proof::Ambient);
    }
    let name = cookie_name(request);
    let mut cookies =
        items(request, header::COOKIE, ';').filter_map(|pair| pair.strip_prefix(&name)?.strip_prefix('='));
    cookies.any(|shown| is_token(&percent_decode_str(shown).collect::<Vec<_>>())).then_some(Proof::Cookie)
}

/// A host's ports share their cookies, and the web app runs beside other servers.
fn cookie_name(request: &HttpRequest) -> String {
    match App::of(request).options.web {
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
fn text<'a>(request: &'a HttpRequest, name: &HeaderName) -> Option<&'a str> {
    request.headers().get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or_default())
}

/// The items of a header that holds a list.
pub fn items(request: &HttpRequest, name: HeaderName, separator: char) -> impl Iterator<Item = &str> {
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
