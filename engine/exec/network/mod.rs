//! The way from a sandbox to the network: a proxy, and the gate that decides on each connection.

mod address;
mod forward;
mod gate;
mod proxy;

pub use address::{is_public, resolve};
pub(crate) use forward::{Forwarders, Target};
pub use gate::Gate;
pub(crate) use proxy::{serve as serve_proxy, variables as proxy_variables};
