//! Who may use which route of a shared server.

use actix_web::body::BoxBody;
use actix_web::dev::ServiceRequest;
use actix_web::http::Method;
use actix_web::middleware::{Next, from_fn};
use actix_web::{ResponseError, Route};
use tidecode_actors::UserRole;

use super::{Api, ApiError};

/// For routes that change something, by how their path starts. The first match counts.
const WRITE_ROLES: [(&str, UserRole); 11] = [
    ("/session", UserRole::Member),
    ("/permission/", UserRole::Member),
    ("/question/", UserRole::Member),
    ("/worktree/", UserRole::Member),
    ("/provider/retry", UserRole::Member),
    ("/config", UserRole::Steward),
    ("/global/config", UserRole::Steward),
    ("/auth/", UserRole::Steward),
    ("/setup/providers/", UserRole::Steward),
    ("/setup/roles/", UserRole::Steward),
    ("/setup/settings/web-search", UserRole::Steward),
];

/// A change that is not listed needs an admin, so a new route is closed until somebody opens it.
fn required_role(method: &Method, path: &str) -> UserRole {
    match path {
        "/metrics" | "/admin/session" | "/users" => UserRole::Admin,
        _ if method.is_safe() => UserRole::Member,
        _ => WRITE_ROLES.iter().find(|(start, _)| path.starts_with(start)).map_or(UserRole::Admin, |(_, role)| *role),
    }
}

/// The route, behind the check of its role. A refused request's body is not read.
pub(super) fn guarded(method: &Method, path: &'static str, route: Route) -> Route {
    let role = required_role(method, path);
    if role == UserRole::Member {
        return route;
    }
    route.wrap(from_fn(move |request: ServiceRequest, next: Next<BoxBody>| async move {
        let what = format!("{} {path}", request.method());
        match Api::of_caller(request.request()).and_then(|app| Ok(app.engine.require(role, what)?)) {
            Ok(()) => next.call(request).await,
            Err(refusal) => Ok(request.into_response(ApiError::error_response(&refusal))),
        }
    }))
}
