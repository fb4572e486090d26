//! What every handler is made of: its inputs, its answers, and its line in the route table.
//!
//! A handler is an async function of extractors, such as [`App`], [`Directory`], [`Session`], [`Query`] and [`Body`],
//! that returns a [`Reply`]. Those types describe themselves, so adding it to [`Routes`] also documents it.

mod error;
mod extract;
mod openapi;
mod reply;
mod roles;
mod table;

pub use error::ApiError;
pub use extract::{Api, Body, Query, RequestDirectory, ServerState, SessionPath, blocking};
pub use openapi::{Describe, Operation};
pub use reply::{ApiResult, Download, Encoded, Json, NoContent, PlainText};
pub use table::{Routes, no_route};
