//! The handlers, one module per subject. Each module's `routes` adds its own to the table.

mod admin;
mod asks;
mod console;
mod doctor;
mod events;
mod exec;
mod extensions;
mod files;
mod global;
mod mcp;
mod messages;
mod metrics;
mod outputs;
mod plugins;
mod project;
mod prompts;
mod provider_test;
mod providers;
mod sessions;
mod settings;
mod setup;
mod usage;
mod users;
mod workspace;

use crate::api::Routes;

pub fn table() -> Routes {
    let mut api = Routes::default();
    admin::routes(&mut api);
    asks::routes(&mut api);
    console::routes(&mut api);
    doctor::routes(&mut api);
    events::routes(&mut api);
    exec::routes(&mut api);
    extensions::routes(&mut api);
    files::routes(&mut api);
    global::routes(&mut api);
    mcp::routes(&mut api);
    messages::routes(&mut api);
    metrics::routes(&mut api);
    outputs::routes(&mut api);
    plugins::routes(&mut api);
    project::routes(&mut api);
    prompts::routes(&mut api);
    providers::routes(&mut api);
    sessions::routes(&mut api);
    settings::routes(&mut api);
    setup::routes(&mut api);
    usage::routes(&mut api);
    users::routes(&mut api);
    workspace::routes(&mut api);
    api
}
