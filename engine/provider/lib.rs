//! Model providers: their wire protocols behind one request and one event type.

mod catalog;
mod decode;
mod download;
mod encode;
mod entry;
mod fault;
mod http;
mod keys;
mod listing;
mod model;
mod protocol;
mod setup;
mod sse;
mod vault;

pub use catalog::{CatalogUpdate, ModelInfo, ProviderKind, Quirk, refresh_catalog, use_refreshed_catalog};
pub use decode::Decoder;
pub use download::Weights;
pub use encode::{Preamble, RequestBody, RequestEncoder, Tuning};
pub use fault::{Fault, RETRIES_MAX};
pub use http::{http_builder, http_client, read_some, root_cause, streaming_client};
pub use keys::{KeyError, KeyLookup, KeyStore};
pub use listing::{ListError, list_models};
pub use model::{Endpoint, Model, Price, Thinking};
pub use protocol::Protocol;
pub use setup::{ApiKey, KeyOrigin, Provider, TokenLimits, setup_failure};
pub use vault::Vault;
