//! The test suite. Each module is one subject.

pub mod support;

mod acp;

mod scripted_model;

mod tools;

mod endurance;
mod fixtures;
mod fuzz;
mod large;
mod loadtest;
mod manual;

mod permissions;

mod headless;

mod providers;

mod terminal;

mod http;

mod commands;
mod self_host_users;
mod sessions;
mod store;

mod extensions;
mod workspace;
