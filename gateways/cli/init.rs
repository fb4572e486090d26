//! `tidecode init`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Map, Value, json};
use tidecode_client::Client;
use tidecode_core::model::ModelKey;

use super::output::printable;
use super::{Global, connect};

/// The rest can still be named in full.
const MODELS_SHOWN_MAX: usize = 30;

/// Choose a default model and plugins, and save them
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode init")]
pub struct Init {}

impl Init {
    pub async fn run(self, global: &Global) -> Result<ExitCode> {
        let named = global.model_key()?;
        let client = connect(global).await?;
        let config: Value = client.get("/config").await?;
        let mut change = Map::new();
        let model = match named {
            Some(model) => Some(model),
            None => choose_model(&client, &config).await?,
        };
        change.extend(model.map(|model| ("model".to_owned(), model.to_string().into())));
        change.extend(choose_plugins(&client, &config).await?.map(|plugins| ("plugins".to_owned(), plugins)));
        if change.is_empty() {
            return finish("Nothing to change.");
        }
        let answer = ask(&format!("Save {}? [y/N]", json!(change)))?;
        if !["y", "yes"].contains(&answer.to_lowercase().as_str()) {
            return finish("Nothing was saved.");
        }
        client.patch::<Value>("/config", &change).await?;
        finish("Saved. `tidecode debug config` shows what is in force.")
    }
}

async fn choose_model(client: &Client, config: &Value) -> Result<Option<ModelKey>> {
    let known: Value = client.get("/config/providers").await?;
    let providers = known["providers"].as_array().into_iter().flatten();
    let keys = providers.flat_map(|provider| {
        let models = provider["models"].as_object().into_iter().flat_map(Map::keys);
        models.filter_map(|model| Some(format!("{}/{model}", provider["id"].as_str()?)))
    });
    let keys: Vec<_> = keys.take(MODELS_SHOWN_MAX).collect();
    if keys.is_empty() {
        say("No model was found. Start a local model server, or store a key with `tidecode provider set-key`.")?;
    }
    offer(&keys)?;
    let current = config["model"].as_str().unwrap_or("the first available");
    let answer = ask(&format!("Default model, as a number or provider/model [{current}]:"))?;
    let key = numbered(&keys, &answer).unwrap_or(&answer);
    match key.parse::<ModelKey>() {
        _ if key.is_empty() => Ok(None),
        Ok(key) if !key.model.is_empty() => Ok(Some(key)),
        _ => bail!("`{key}` is neither a number from the list nor provider/model; nothing was saved"),
    }
}

async fn choose_plugins(client: &Client, config: &Value) -> Result<Option<Value>> {
    let installed: Vec<Value> = client.get("/plugin/registry").await?;
    let names: Vec<_> = installed.iter().filter_map(|plugin| Some(plugin["name"].as_str()?.to_owned())).collect();
    if names.is_empty() {
        return Ok(None);
    }
    offer(&names)?;
    let answer = ask("Plugins to use, as numbers or names, or `none` [as they are]:")?;
    if answer.is_empty() {
        return Ok(None);
    }
    // Config is shown without its secrets, so a plugin's options cannot be written back.
    if config["plugins"].as_array().is_some_and(|plugins| plugins.iter().any(Value::is_array)) {
        bail!("a plugin has options in config, which a new list would drop; edit `plugins` there. Nothing was saved");
    }
    let choices = answer.split([',', ' ']).filter(|choice| !choice.is_empty() && *choice != "none");
    let chosen = choices.map(|choice| match numbered(&names, choice).or(names.iter().find(|name| *name == choice)) {
        Some(name) => Ok(name.as_str()),
        None => bail!("no plugin `{choice}` is installed; nothing was saved"),
    });
    chosen.collect::<Result<Value>>().map(Some)
}

fn offer(choices: &[String]) -> io::Result<()> {
    for (number, choice) in (1..).zip(choices) {
        say(&format!("{number:3}. {choice}"))?;
    }
    Ok(())
}

fn numbered<'a>(choices: &'a [String], answer: &str) -> Option<&'a String> {
    choices.get(answer.parse::<usize>().ok()?.checked_sub(1)?)
}

/// The end of input is an empty answer.
fn ask(question: &str) -> io::Result<String> {
    write!(io::stdout(), "{} ", printable(question))?;
    io::stdout().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim_start_matches('\u{feff}').trim().to_owned())
}

fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", printable(line))
}

fn finish(line: &str) -> Result<ExitCode> {
    say(line)?;
    Ok(ExitCode::SUCCESS)
}
