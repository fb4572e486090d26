//! What a call would touch: its command line parsed, and its paths resolved.

mod command;
mod links;
mod reach;
mod read_only;
mod request;
mod shell;

pub use links::{follow_links, guards_a_path};
pub use request::parse_call;
pub use shell::{GitUse, git_use, line_paths, simple_words};
