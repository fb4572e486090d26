//! The route table: the one list from which both the router and the OpenAPI document are made.

use std::collections::BTreeMap;

use actix_web::http::{Method, StatusCode, header};
use actix_web::{FromRequest, Handler, HttpRequest, HttpResponse, Resource, Responder, ResponseError, Route, web};

use super::ranks::guarded;
use super::{ApiError, Describe, Operation};

/// Routes under this share one pattern, so the rest of their path is only compared, not matched.
const SESSION: &str = "/session/{id}";

#[derive(Default)]
pub struct Routes(pub(super) BTreeMap<&'static str, Vec<Entry>>);

pub(super) struct Entry {
    pub method: Method,
    pub summary: &'static str,
    pub describe: fn(&mut Operation<'_>),
    route: Route,
}

macro_rules! verbs {
    ($($name:ident $method:ident),*) => {$(
        pub fn $name<F, Args>(&mut self, path: &'static str, handler: F, summary: &'static str)
        where
            F: Handler<Args, Output: Responder + Describe + 'static>,
            Args: FromRequest + Describe + 'static,
        {
            let route = guarded(&Method::$method, path, web::method(Method::$method).to(handler));
            let describe = <(Args, F::Output)>::describe;
            self.0.entry(path).or_default().push(Entry { method: Method::$method, summary, describe, route });
        }
    )*};
}

impl Routes {
    verbs!(get GET, post POST, put PUT, patch PATCH, delete DELETE);

    /// Whether a path, given without its leading slash, starts as one of the routes does.
    pub fn owns(&self, path: &str) -> bool {
        !path.is_empty() && self.0.keys().any(|route| route.split('/').nth(1) == path.split('/').next())
    }

    /// A fixed path wins over a pattern, as `/session/status` does over `/session/{id}`.
    pub fn mount(self, config: &mut web::ServiceConfig) {
        let mut session = web::scope(SESSION);
        let mut patterns = Vec::new();
        // `{` sorts after the letters, so the table's order puts fixed segments first too.
        for (path, entries) in self.0 {
            if let Some(rest) = path.strip_prefix(SESSION) {
                session = session.service(resource(rest, entries));
            } else if path.contains('{') {
                patterns.push(resource(path, entries));
            } else {
                config.service(resource(path, entries));
            }
        }
        config.service(session).service(patterns).default_service(web::to(no_route));
    }
}

fn resource(path: &str, entries: Vec<Entry>) -> Resource {
    let allowed = entries.iter().map(|entry| entry.method.as_str()).collect::<Vec<_>>().join(", ");
    let resource = web::resource(path).default_service(web::to(move |request| no_method(request, allowed.clone())));
    entries.into_iter().fold(resource, |resource, entry| resource.route(entry.route))
}

pub async fn no_route(request: HttpRequest) -> HttpResponse {
    ApiError::not_found(format!("there is no route {}; /openapi.json lists them", request.path())).error_response()
}

async fn no_method(request: HttpRequest, allowed: String) -> impl Responder {
    let message = format!("{} does not take {}; /openapi.json lists what does", request.path(), request.method());
    let response = ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowedError", message).error_response();
    response.customize().insert_header((header::ALLOW, allowed))
}
