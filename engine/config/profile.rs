//! The `self_host` profile: several users and several nodes on one PostgreSQL database.

use std::path::PathBuf;

use secrecy::SecretString;

use super::{Error, Paths, var};

#[derive(Clone, Debug)]
pub struct SelfHost {
    /// It may hold a password.
    pub database_url: SecretString,
    pub tokens_file: PathBuf,
    /// Each user's directories lie in a folder of this one.
    pub workspace_root: PathBuf,
    /// Encrypts stored provider keys.
    pub secret_key: Option<SecretString>,
}

impl SelfHost {
    /// `None` under the `desktop` profile.
    pub fn from_env(paths: &Paths) -> Result<Option<Self>, Error> {
        match var("PROFILE").map(|profile| profile.trim().to_lowercase()).as_deref() {
            None | Some("desktop") => return Ok(None),
            Some("self_host") => {}
            Some(other) => return Err(Error(format!("TIDECODE_PROFILE is `{other}`; set it to desktop or self_host"))),
        }
        let required = |name: &str, what: &str| {
            var(name).ok_or_else(|| Error(format!("the self_host profile needs TIDECODE_{name}: set it to {what}")))
        };
        Ok(Some(Self {
            database_url: required("DATABASE_URL", "postgres://USER:PASSWORD@HOST/DATABASE")?.into(),
            tokens_file: required("AUTH_TOKENS_FILE", "a file with a line `USER TOKEN` for each user")?.into(),
            workspace_root: var("WORKSPACE_ROOT").map_or_else(|| paths.data.join("workspaces"), PathBuf::from),
            secret_key: var("SECRET_KEY").map(SecretString::from),
        }))
    }
}
