//! The one shape of an error answer.

use std::{fmt, io};

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use schemars::JsonSchema;
use serde::Serialize;
use tidecode_actors::Error;

const RETRY_AFTER_SECONDS: u32 = 1;

#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    name: &'static str,
    message: String,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename = "Error")]
pub struct ErrorBody<'a> {
    name: &'a str,
    data: ErrorData<'a>,
    #[serde(rename = "_tag")]
    tag: &'a str,
    message: &'a str,
    /// The message again, where tinycode's clients look for it.
    error: &'a str,
}

#[derive(Serialize, JsonSchema)]
struct ErrorData<'a> {
    message: &'a str,
}

impl ApiError {
    pub fn new(status: StatusCode, name: &'static str, message: impl fmt::Display) -> Self {
        Self { status, name, message: message.to_string() }
    }

    pub fn body(&self) -> ErrorBody<'_> {
        let name = self.name;
        let message = self.message.as_str();
        ErrorBody { name, data: ErrorData { message }, tag: name, message, error: message }
    }

    pub fn bad_request(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "BadRequest", message)
    }

    pub fn forbidden(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "ForbiddenError", message)
    }

    pub fn not_found(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFoundError", message)
    }

    pub fn too_large(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "PayloadTooLargeError", message)
    }

    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "UnknownError", message)
    }

    /// Gives a 404 the name of the thing that is missing.
    pub fn missing_as(self, name: &'static str) -> Self {
        if self.status == StatusCode::NOT_FOUND { Self { name, ..self } } else { self }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => Self::bad_request(message),
            Error::Forbidden(message) => Self::forbidden(message),
            Error::NotFound(message) => Self::not_found(message),
            Error::Busy(message) => Self::new(StatusCode::CONFLICT, "SessionBusyError", message),
            Error::Overloaded(message) => Self::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequestsError", message),
            Error::Damaged(message) => Self::new(StatusCode::INTERNAL_SERVER_ERROR, "DamagedError", message),
            Error::Unavailable(message) => Self::new(StatusCode::SERVICE_UNAVAILABLE, "UnavailableError", message),
        }
    }
}

/// For a file that the client named.
impl From<io::Error> for ApiError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::not_found(error),
            io::ErrorKind::FileTooLarge => Self::too_large(error),
            io::ErrorKind::WouldBlock => Error::Unavailable(error.to_string()).into(),
            io::ErrorKind::Other => Self::internal(error),
            _ => Self::bad_request(error),
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl ResponseError for ApiError {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.insert_header((header::RETRY_AFTER, RETRY_AFTER_SECONDS));
        } else if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(self.body())
    }
}
