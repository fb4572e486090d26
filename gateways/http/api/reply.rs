//! A handler's answers.

use std::marker::PhantomData;

use actix_web::body::BoxBody;
use actix_web::http::header::ContentType;
pub use actix_web::web::Json;
use actix_web::{HttpRequest, HttpResponse, Responder};
use schemars::JsonSchema;
use serde::Serialize;

use super::{ApiError, Describe, Operation};

pub type ApiResult<T> = Result<Json<T>, ApiError>;

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<T>("application/json");
    }
}

/// JSON that is already encoded, because the value borrows data that does not outlive the handler.
pub struct Encoded<T>(Vec<u8>, PhantomData<fn() -> T>);

impl<T> Encoded<T> {
    /// `value` must be a `T`, of any lifetime. `T` only documents the route.
    pub fn new(value: &impl Serialize) -> Self {
        Self(serde_json::to_vec(value).expect("wire types are JSON"), PhantomData)
    }
}

impl<T> Responder for Encoded<T> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::Ok().content_type(ContentType::json()).body(self.0)
    }
}

impl<T: JsonSchema> Describe for Encoded<T> {
    fn describe(operation: &mut Operation<'_>) {
        Json::<T>::describe(operation);
    }
}

pub struct NoContent;

impl Responder for NoContent {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::NoContent().finish()
    }
}

impl Describe for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.status(204, "Done");
    }
}

pub struct PlainText(pub String);

impl Responder for PlainText {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::Ok().content_type(ContentType::plaintext()).body(self.0)
    }
}

impl Describe for PlainText {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<String>("text/plain");
    }
}

/// A file's bytes. A browser saves them and never runs them, since a model or a stranger wrote them.
pub struct Download {
    pub filename: String,
    pub media_type: String,
    pub bytes: Vec<u8>,
}

impl Responder for Download {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        let name = percent_encoding::utf8_percent_encode(&self.filename, percent_encoding::NON_ALPHANUMERIC);
        HttpResponse::Ok()
            .content_type(self.media_type)
            .insert_header(("content-disposition", format!("attachment; filename*=UTF-8''{name}")))
            .insert_header(("content-security-policy", "sandbox"))
            .insert_header(("x-content-type-options", "nosniff"))
            .body(self.bytes)
    }
}

impl Describe for Download {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<String>("application/octet-stream");
    }
}
