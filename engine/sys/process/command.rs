//! What to run, where, and with which environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use rustix::fs::{Access, access};

use crate::env::is_secret_variable;

/// Has no `Debug`, because its environment may hold keys.
#[derive(Clone)]
pub struct ProcessCommand {
    /// The program, looked up in this process's `PATH`, and its arguments.
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    /// The whole environment.
    pub env: BTreeMap<OsString, OsString>,
}

impl ProcessCommand {
    /// Inherits this process's environment, but for secrets and the `hidden` variables.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>, cwd: PathBuf, hidden: &[String]) -> Self {
        let inherited = std::env::vars_os()
            .filter(|(name, value)| !is_secret_variable(name, value) && !hidden.iter().any(|hidden| name == &**hidden));
        Self { argv: argv.into_iter().map(Into::into).collect(), cwd, env: inherited.collect() }
    }

    /// Looks the program up in the command's own `PATH` first, as a shell would. Not for a program that confines
    /// others, whose command's variables may be a user's.
    pub fn resolved(mut self) -> Self {
        if let Some(program) = self.argv.first_mut().filter(|program| !program.as_encoded_bytes().contains(&b'/'))
            && let Some(directories) = self.env.get(OsStr::new("PATH"))
        {
            let mut candidates =
                std::env::split_paths(directories).map(|directory| self.cwd.join(directory).join(&*program));
            if let Some(found) = candidates.find(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok()) {
                *program = found.into();
            }
        }
        self
    }

    /// The names of this process's variables that it does not get.
    pub fn withheld(&self) -> impl Iterator<Item = String> {
        let names = std::env::vars_os().map(|(name, _)| name);
        names.filter(|name| !self.env.contains_key(name)).filter_map(|name| name.into_string().ok())
    }

    pub fn with_env<N: Into<OsString>, V: Into<OsString>>(mut self, vars: impl IntoIterator<Item = (N, V)>) -> Self {
        self.env.extend(vars.into_iter().map(|(name, value)| (name.into(), value.into())));
        self
    }
}
