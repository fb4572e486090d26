//! The HTTP, SSE and WebSocket server. It turns requests into calls on the engine, and events into frames.

mod api;
mod guard;
mod journal;
mod routes;
mod server;
mod stream;
pub mod tidebreak;
mod traffic;
mod users;
mod web;
mod wire;

pub use server::{HttpServer, ServerOptions, bind, random_token};
pub use web::WebApp;
