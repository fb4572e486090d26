//! Permission rules, and the decision that they give on a call.

mod approval;
mod check;
mod choices;
mod glob;
mod host;
mod name;
mod policy;
mod secret;
pub mod spelling;
mod types;

pub use check::{ParsedCall, Places, RuleCheck, Uncertainty};
pub use choices::{ApprovalChoice, Lifetime, NewRules};
pub use glob::{escape, fixed_start, matches};
pub use host::{Destination, HostPattern, HostRuling};
pub use name::Permission;
pub use policy::{FilterKey, GUARDED_NAMES, Policy, ProjectRules, forbids, refusal_of_tool};
pub use secret::{CREDENTIALS, PACKAGE_DIRECTORIES, is_in_packages, is_secret_file, is_secret_path};
pub use types::*;
