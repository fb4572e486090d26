//! Permission rules, and the decision that they give on a call.

mod approval;
mod check;
mod choices;
mod glob;
mod name;
mod policy;
mod secret;
pub mod spelling;
mod types;

pub use check::{ParsedCall, Places, RuleCheck, Uncertainty};
pub use choices::ApprovalChoice;
pub use glob::{escape, fixed_start, matches};
pub use name::Permission;
pub use policy::{FilterKey, GUARDED_NAMES, Policy, ProjectRules, forbids, refusal_of_tool};
pub use secret::{CREDENTIALS, is_secret_file, is_secret_path};
pub use types::*;
