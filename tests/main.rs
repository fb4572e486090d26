//! The test suite. Each module is one subject.

mod acp;
mod approvals;
mod bill;
mod commands;
mod context;
mod endurance;
mod extensions;
mod fixtures;
mod fuzz;
mod headless;
mod http;
mod large;
mod layers;
mod library;
mod loadtest;
mod manual;
mod permissions;
mod providers;
mod scripted_model;
mod self_host_users;
mod sessions;
mod store;
pub mod support;
mod terminal;
mod tools;
mod usage;
mod workspace;
