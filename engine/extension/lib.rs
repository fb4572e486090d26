//! What people add to the agent: agents, skills, commands, instructions and plugins.

mod agent;
mod catalog;
mod command;
mod front_matter;
mod instructions;
mod markdown;
pub mod plugin;
mod project;
mod skill;
mod system_prompt;
mod task;
mod template;

pub use agent::Agent;
pub(crate) use catalog::Catalog;
pub use command::SlashCommand;
pub use instructions::DirInstructions;
pub(crate) use instructions::Instructions;
pub use project::{Origin, Project, Sources, redact_arguments, redacted_key};
pub use skill::Skill;
