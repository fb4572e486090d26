//! Configuration: where it lives, how its layers merge, and what it means.

mod document;
pub mod includes;
pub mod layer;
mod lenient;
mod mcp_file;
pub mod mcp_servers;
mod paths;
mod profile;
mod reader;
mod rules;
mod schema;
mod shared;
pub mod substitution;
mod tokens;
mod tool_lists;
pub mod trust;

pub use document::{Document, join};
pub use layer::check_saved;
pub use mcp_file::{McpDefinition, read_mcp_file};
pub use paths::{Paths, work_tree};
pub use profile::SelfHost;
pub use reader::{ConfigReader, Stamps, read_text};
pub use schema::*;
pub use shared::key_for_admins;
pub use tokens::{Account, TokenHash, TokensFile};
pub use tool_lists::only_tools;
