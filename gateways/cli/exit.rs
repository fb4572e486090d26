//! How a command's result becomes the exit status.

use std::fmt;
use std::io;
use std::process::ExitCode;

use super::headless::{CallsRejected, Halt};
use super::output::notify;

/// A flag or an argument cannot be right. Exits with 2, as the parser's own errors do.
#[derive(Debug)]
pub struct BadUsage(String);

impl BadUsage {
    pub fn error(message: impl Into<String>) -> anyhow::Error {
        Self(message.into()).into()
    }
}

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}

pub fn code(result: anyhow::Result<ExitCode>) -> ExitCode {
    let error = match result {
        Ok(code) => return code,
        Err(error) => error,
    };
    // As in `tidecode session list | head -1`: a reader that closes the pipe early is no error.
    if is_broken_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    notify(&format!("{error:#}"));
    status(&error).into()
}

pub fn status(error: &anyhow::Error) -> u8 {
    if error.is::<BadUsage>() {
        2
    } else if error.is::<CallsRejected>() {
        5
    } else {
        error.downcast_ref().map_or(1, Halt::exit_code)
    }
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
