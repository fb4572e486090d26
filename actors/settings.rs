//! What users save in the database: a layer of config, trust in directories, and the rules of "always".

use std::path::Path;
use std::sync::Arc;

use actix::Addr;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidecode_config::{check_saved, key_for_admins};
use tidecode_core::permission::{Mode, Rule};
use tidecode_extension::{Project, redacted_key};
use tidecode_store::{self as store, Connection, settings};

use crate::projects::{self, Projects};
use crate::storage::Storage;
use crate::{Engine, Error, UserRole};

const CONFIG: &str = "config";
const FOR_ALL_PROJECTS: &str = "always";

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

/// The rules that were saved for the project, then those for all projects.
pub fn always(connection: &mut Connection, root: &Path) -> Result<Vec<Rule>, store::Error> {
    let own: Vec<Rule> = read(connection, &always_key(root))?.unwrap_or_default();
    Ok([own, read(connection, FOR_ALL_PROJECTS)?.unwrap_or_default()].concat())
}

/// Changes the list in which `rule` belongs.
fn change_saved<T>(
    connection: &mut Connection,
    root: &Path,
    rule: &Rule,
    change: impl FnOnce(&mut Vec<Rule>) -> T,
) -> Result<T, store::Error> {
    let key = if rule.is_for_all_projects() { FOR_ALL_PROJECTS.to_owned() } else { always_key(root) };
    settings::lock(connection)?;
    let mut saved = read(connection, &key)?.unwrap_or_default();
    let result = change(&mut saved);
    settings::put(connection, &key, &serde_json::to_string(&saved)?).map(|()| result)
}

/// Doing it twice does no harm.
pub fn add_always(connection: &mut Connection, root: &Path, rules: &[Rule]) -> Result<(), store::Error> {
    for same_list in rules.chunk_by(|one, next| one.is_for_all_projects() == next.is_for_all_projects()) {
        change_saved(connection, root, &same_list[0], |saved| {
            for rule in same_list {
                if !saved.contains(rule) {
                    saved.push(rule.clone());
                }
            }
        })?;
    }
    Ok(())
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
        self.storage.journal.write(save).await??;
        self.settle_all_covered(None);
        Ok(())
    }

    /// The permission mode in which a new session in this directory starts.
    pub async fn starting_mode(&self, directory: &Path) -> Result<Mode, Error> {
        Ok(self.factory.starting_mode(directory).await?.unwrap_or_default())
    }

    /// What answers have saved for the directory's project, and for all projects.
    pub async fn saved_rules(&self, directory: &Path) -> Result<Vec<Rule>, Error> {
        let root = self.project(directory, false).await?.root.clone();
        self.store(move |connection| always(connection, &root)).await
    }

    pub async fn remove_saved_rule(&self, directory: &Path, rule: Rule) -> Result<(), Error> {
        if !self.saved_rules(directory).await?.contains(&rule) {
            return Err(Error::NotFound(format!("no rule `{rule}` is saved")));
        }
        let root = self.project(directory, false).await?.root.clone();
        let remove = move |connection: &mut Connection| {
            change_saved(connection, &root, &rule, |saved| saved.retain(|other| *other != rule))
        };
        self.storage.journal.write(remove).await?;
        // A load hands the rules to the project's broker, so turns that are running lose the rule too.
        self.project(directory, false).await.map(drop)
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
        let root = project.root.clone();
        save_trust(&self.storage, &self.projects, project, trusted).await?;
        self.settle_all_covered(Some(root));
        Ok(())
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
