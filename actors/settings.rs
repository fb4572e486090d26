//! What users save in the database: a layer of config, trust in directories, and the rules of "always".

use std::path::Path;
use std::sync::Arc;

use actix::Addr;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidecode_config::{check_saved, key_for_admins};
use tidecode_core::permission::Rule;
use tidecode_extension::{Project, redacted_key};
use tidecode_store::{self as store, Connection, settings};

use crate::projects::{self, Projects};
use crate::storage::Storage;
use crate::{Engine, Error, UserRole};

const CONFIG: &str = "config";

fn trust_key(dir: &Path) -> String {
    format!("trust:{}", dir.display())
}

fn always_key(root: &Path) -> String {
    format!("always:{}", root.display())
}

fn read<T: DeserializeOwned>(connection: &mut Connection, name: &str) -> Result<Option<T>, store::Error> {
    Ok(settings::get(connection, name)?.as_deref().map(serde_json::from_str).transpose()?)
}

pub fn config(connection: &mut Connection) -> Result<Value, store::Error> {
    Ok(read(connection, CONFIG)?.unwrap_or_else(|| json!({})))
}

/// The fingerprint that the user trusted in this directory, or else at the project's root.
pub fn trusted(connection: &mut Connection, project: &Project) -> Result<Option<String>, store::Error> {
    match settings::get(connection, &trust_key(&project.directory))? {
        None if project.root != project.directory => settings::get(connection, &trust_key(&project.root)),
        own => Ok(own),
    }
}

/// The fingerprint that was trusted nearest above `directory`, which is nearly always what [`trusted`] will give.
pub fn likely_trusted(connection: &mut Connection, directory: &Path) -> Result<Option<String>, store::Error> {
    directory.ancestors().find_map(|dir| settings::get(connection, &trust_key(dir)).transpose()).transpose()
}

pub fn always(connection: &mut Connection, root: &Path) -> Result<Vec<Rule>, store::Error> {
    Ok(read(connection, &always_key(root))?.unwrap_or_default())
}

/// Adds to the rules that are saved for the project. Doing it twice does no harm.
pub fn add_always(connection: &mut Connection, root: &Path, rules: &[Rule]) -> Result<(), store::Error> {
    settings::lock(connection)?;
    let mut saved = always(connection, root)?;
    for rule in rules {
        if !saved.contains(rule) {
            saved.push(rule.clone());
        }
    }
    settings::put(connection, &always_key(root), &serde_json::to_string(&saved)?)
}

/// RFC 7396.
fn merge_patch(target: &mut Value, patch: Value) {
    let Value::Object(patch) = patch else { return *target = patch };
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Default::default() };
    for (name, value) in patch {
        match value {
            Value::Null => drop(fields.shift_remove(&name)),
            value => merge_patch(fields.entry(name).or_insert(Value::Null), value),
        }
    }
    *target = fields.into();
}

impl Engine {
    /// The directory's config, agents and instructions as they are now. With `trust`, its own files count.
    pub async fn project(&self, directory: &Path, trust: bool) -> Result<Arc<Project>, Error> {
        self.check_trust(trust)?;
        projects::load(&self.projects, directory, trust).await
    }

    /// Applies a JSON merge patch to the saved layer. One that would not load is refused.
    pub async fn save_config(&self, patch: Value) -> Result<(), Error> {
        if let Some(key) = key_for_admins(&patch) {
            self.require(UserRole::Admin, format!("this change to `{key}`"))?;
        }
        if let Some(key) = redacted_key(&patch) {
            return Err(Error::Invalid(format!(
                "`{key}` holds the mark of a hidden secret, which would replace the secret; send only the keys that change"
            )));
        }
        let save = move |connection: &mut Connection| {
            settings::lock(connection)?;
            let mut saved = config(connection)?;
            merge_patch(&mut saved, patch.clone());
            match check_saved(&saved) {
                Ok(_) => settings::put(connection, CONFIG, &saved.to_string()).map(Ok),
                Err(error) => Ok(Err(error)),
            }
        };
        Ok(self.storage.journal.write(save).await??)
    }

    /// Trusts the directory's config as it is now, or stops trusting it and forgets its "always" answers.
    /// `shown` is the fingerprint of the config that the user was asked about.
    pub async fn set_trust(&self, directory: &Path, trusted: bool, shown: Option<&str>) -> Result<(), Error> {
        let project = self.project(directory, false).await?;
        if shown.is_some_and(|shown| shown != project.fingerprint) {
            return Err(Error::Invalid(
                "the project's config has changed since you were asked; look at it again".into(),
            ));
        }
        save_trust(&self.storage, &self.projects, project, trusted).await
    }
}

pub async fn save_trust(
    storage: &Storage,
    projects: &Addr<Projects>,
    project: Arc<Project>,
    trusted: bool,
) -> Result<(), Error> {
    let at_root = projects::load(projects, &project.root, false).await?;
    let set = move |connection: &mut Connection| {
        let own = trust_key(&project.directory);
        let root = trust_key(&project.root);
        settings::delete(connection, &own)?;
        match trusted {
            // Trust given in a subdirectory covers the project, unless the subdirectory has config of its own.
            true if at_root.fingerprint == project.fingerprint => {
                settings::put(connection, &root, &project.fingerprint)
            }
            true => settings::put(connection, &own, &project.fingerprint),
            false => {
                settings::delete(connection, &always_key(&project.root))?;
                settings::delete(connection, &root)
            }
        }
    };
    storage.journal.write(set).await
}
