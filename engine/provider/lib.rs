//! Model providers: their wire protocols behind one request and one event type.

mod catalog;
mod decode;
mod download;
mod encode;
mod entry;
mod fault;
mod http;
mod key_lock;
mod keys;
mod listing;
mod model;
mod protocol;
mod setup;
mod sse;
mod token_store;
mod tokens;
mod vault;

pub use catalog::{ModelInfo, ProviderKind};
pub use decode::Decoder;
pub use download::Weights;
pub use encode::{Preamble, RequestBody, RequestEncoder, Tuning};
pub use fault::{Fault, RETRIES_MAX};
pub use http::{client_for, http_builder, http_client, read_some, root_cause, streaming_client};
pub use keys::{KeyError, KeyLookup, KeyStore};
pub use listing::{ListError, list_models};
pub use model::{Endpoint, Model, Price, Thinking};
pub use protocol::Protocol;
pub use setup::{ApiKey, KeyOrigin, Provider, TokenLimits, setup_failure};
pub use token_store::TokenStore;
pub use tokens::{TokenError, TokenSet};
pub use vault::Vault;
