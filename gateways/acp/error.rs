//! The engine's refusals and failures as JSON-RPC errors.

use agent_client_protocol::v1::schema::StopReason;
use agent_client_protocol::{Error, ErrorCode, Result};
use tidecode_core::session::{Failure, FailureKind};

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::INVALID_PARAMS, message)
}

pub fn internal(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::INTERNAL_ERROR, message)
}

pub fn refused(error: tidecode_actors::Error) -> Error {
    use tidecode_actors::Error::{Busy, Damaged, Forbidden, Invalid, NotFound, Overloaded, Unavailable};
    match error {
        Invalid(message) | Forbidden(message) => invalid(message),
        NotFound(message) => Error::new(ErrorCode::RESOURCE_NOT_FOUND, message),
        Busy(message) | Overloaded(message) | Damaged(message) | Unavailable(message) => internal(message),
    }
}

/// Limits are reasons to stop, which the protocol has names for. Any other failure is an error.
pub fn stop_reason(failure: Failure) -> Result<StopReason> {
    let code = match failure.kind {
        FailureKind::Cancelled => return Ok(StopReason::Cancelled),
        FailureKind::OutputLength => return Ok(StopReason::MaxTokens),
        FailureKind::Limit => return Ok(StopReason::MaxTurnRequests),
        FailureKind::Auth => ErrorCode::AUTH_REQUIRED,
        _ => ErrorCode::INTERNAL_ERROR,
    };
    Err(Error::new(code, failure.message.clone()).data(serde_json::to_value(failure).ok()))
}
