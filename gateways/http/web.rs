//! The web app: its files, and the page that every other address leads to.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use actix_web::http::{Method, header};
use actix_web::{HttpRequest, HttpResponse, web};
use bytes::Bytes;
use secrecy::{ExposeSecret, SecretString};

use crate::api::{Api, ApiError, no_route};
use crate::routes;

const INDEX: &str = "index.html";

macro_rules! bundle {
    ($($name:literal),*) => { [$(($name, include_bytes!(concat!("../web/dist/", $name)))),*] };
}

const BUNDLE: [(&str, &[u8]); 6] =
    bundle!("index.html", "app.js", "app.css", "highlight.js", "icon.svg", "licenses.txt");

/// Only the app's own files run, and nothing comes from another host. Inline styles are for the previews of HTML
/// outputs, which inherit this policy.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub struct WebApp {
    /// Read on each request, in place of the bundle.
    dir: Option<PathBuf>,
    /// Signs one browser in. A launcher gets it instead of the token, since other users can read a command line.
    ticket: Mutex<Option<SecretString>>,
}

impl WebApp {
    pub fn new(dir: Option<PathBuf>, ticket: SecretString) -> Result<Self, String> {
        match dir {
            Some(dir) if !dir.join(INDEX).is_file() => Err(format!("{} has no {INDEX}", dir.display())),
            dir => Ok(Self { dir, ticket: Mutex::new(Some(ticket)) }),
        }
    }

    /// Uses up the one-time ticket, if `matches` accepts it.
    pub(crate) fn redeem(&self, matches: impl FnOnce(&str) -> bool) -> bool {
        self.ticket.lock().is_ok_and(|mut ticket| ticket.take_if(|ticket| matches(ticket.expose_secret())).is_some())
    }

    async fn file(&self, name: &str) -> Option<Bytes> {
        match &self.dir {
            None => BUNDLE.iter().find(|(known, _)| *known == name).map(|(_, bytes)| Bytes::from_static(bytes)),
            Some(_) if name.split('/').any(|segment| segment.is_empty() || segment.starts_with('.')) => None,
            Some(dir) => {
                let path = dir.join(name);
                web::block(|| std::fs::read(path)).await.ok()?.ok().map(Bytes::from)
            }
        }
    }
}

/// Mounts the API. The app replaces the console at `/`, and is the fallback for paths that have no route.
pub fn mount(config: &mut web::ServiceConfig) {
    config.route("/", web::get().to(serve));
    config.route("/", web::head().to(serve));
    routes::table().mount(config, web::to(serve));
}

async fn serve(app: Api, request: HttpRequest) -> Result<HttpResponse, ApiError> {
    let path = request.path().trim_start_matches('/');
    let is_read = [Method::GET, Method::HEAD].contains(request.method());
    let Some(web) = app.options.web.as_ref().filter(|_| is_read && !routes::table().owns(path)) else {
        return Ok(no_route(request).await);
    };
    let (name, extension) = match Path::new(path).extension().and_then(|extension| extension.to_str()) {
        Some(extension) => (path, extension),
        None => (INDEX, "html"),
    };
    let body = web.file(name).await.ok_or_else(|| ApiError::not_found(format!("the web app has no file {name}")))?;
    Ok(HttpResponse::Ok()
        .content_type(media_type(extension))
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::REFERRER_POLICY, "same-origin"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(body))
}

fn media_type(extension: &str) -> &'static str {
    match extension {
        "html" => "text/html; charset=utf-8",
        "js" | "mjs" => "text/javascript; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "svg" => "image/svg+xml",
        "txt" => "text/plain; charset=utf-8",
        "png" => "image/png",
        "json" | "map" => "application/json",
        _ => "application/octet-stream",
    }
}
