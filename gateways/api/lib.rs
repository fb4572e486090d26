//! The HTTP API's types, which the server, the client, the command line and the terminal UI share.
//! Sessions, events and asks travel as the types of `tidecode-core`.

pub mod mcp;
pub mod outputs;
pub mod settings;
pub mod setup;
pub mod trust;
pub mod usage;
