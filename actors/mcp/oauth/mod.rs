//! OAuth for servers over HTTP: signing in, and sending the token.

mod authorizer;
mod challenge;
mod client;
mod discovery;
mod login;

pub use authorizer::{Authorizer, SignInNeeded};
pub use login::{McpAuthorization, McpLoginPage};
