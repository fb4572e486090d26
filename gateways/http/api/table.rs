//! The route table: the one list from which both the router and the OpenAPI document are made.

use std::collections::BTreeMap;
use std::rc::Rc;

use actix_service::{Service, ServiceFactory, fn_service};
use actix_web::dev::ServiceRequest;
use actix_web::http::{Method, StatusCode, header};
use actix_web::{FromRequest, Handler, HttpRequest, HttpResponse, Responder, ResponseError, Route, web};

use super::roles::guarded;
use super::{ApiError, Describe, Operation};

#[derive(Default)]
pub struct Routes(pub(super) BTreeMap<&'static str, Vec<RouteEntry>>);

pub(super) struct RouteEntry {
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
            let route = guarded(&Method::$method, path, web::to(handler));
            let describe = <(Args, F::Output)>::describe;
            self.0.entry(path).or_default().push(RouteEntry { method: Method::$method, summary, describe, route });
        }
    )*};
}

impl Routes {
    verbs!(get GET, post POST, put PUT, patch PATCH, delete DELETE);

    /// Whether a path, given without its leading slash, starts as one of the routes does.
    pub fn owns(&self, path: &str) -> bool {
        !path.is_empty() && self.0.keys().any(|route| route.split('/').nth(1) == path.split('/').next())
    }

    /// Serves these routes, and `fallback` at any other path. The framework's own router would compile a regular
    /// expression for each pattern, in each worker: which adds 40% to a short command.
    pub fn mount(self, config: &mut web::ServiceConfig, fallback: Route) {
        let shared = Rc::new((self, fallback));
        config.default_service(fn_service(move |mut request: ServiceRequest| {
            let (routes, fallback) = &*shared;
            let service = match routes.at_path(&mut request) {
                None => fallback.new_service(()),
                Some(entries) => match entries.iter().find(|entry| entry.method == served_as(request.method())) {
                    Some(entry) => entry.route.new_service(()),
                    None => {
                        let allowed = entries.iter().map(|entry| entry.method.as_str()).collect::<Vec<_>>().join(", ");
                        web::to(move |request| no_method(request, allowed.clone())).new_service(())
                    }
                },
            };
            async move { service.await.expect("a handler needs no setting up").call(request).await }
        }));
    }

    /// Gives the request its path's parameters too. `{` sorts after the letters, so by the table's order a fixed
    /// segment wins over a parameter, as `/session/status` does over `/session/{id}`.
    fn at_path(&self, request: &mut ServiceRequest) -> Option<&[RouteEntry]> {
        let path = request.match_info().as_str();
        let (parameters, entries) =
            self.0.iter().find_map(|(pattern, entries)| Some((parameters(pattern, path)?, entries)))?;
        for (name, value) in parameters {
            request.match_info_mut().add_static(name, value);
        }
        Some(entries)
    }
}

/// The server leaves out the body of the answer to `HEAD`.
fn served_as(method: &Method) -> &Method {
    if method == Method::HEAD { &Method::GET } else { method }
}

/// What stands in `path` for each `{name}` of `pattern`, if they match. A parameter is one whole segment.
fn parameters(pattern: &'static str, path: &str) -> Option<Vec<(&'static str, String)>> {
    if !path.starts_with(pattern.split('{').next()?) {
        return None;
    }
    let mut segments = path.split('/');
    let mut found = Vec::new();
    for wanted in pattern.split('/') {
        let segment = segments.next()?;
        match wanted.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
            Some(name) if !segment.is_empty() => found.push((name, segment.to_owned())),
            None if wanted == segment => {}
            _ => return None,
        }
    }
    segments.next().is_none().then_some(found)
}

pub async fn no_route(request: HttpRequest) -> HttpResponse {
    ApiError::not_found(format!("there is no route {}; /openapi.json lists them", request.path())).error_response()
}

async fn no_method(request: HttpRequest, allowed: String) -> impl Responder {
    let message = format!("{} does not take {}; /openapi.json lists what does", request.path(), request.method());
    let response = ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowedError", message).error_response();
    response.customize().insert_header((header::ALLOW, allowed))
}
