//! Resolves the file names that a model gives.

use std::path::{Path, PathBuf};

use tidecode_core::path::label;
use tidecode_workspace::file::{Target, lookalike};

use crate::{Context, Environment};

fn written_path(name: &str, environment: &Environment, context: &Context) -> PathBuf {
    let home = environment.jail.as_ref().map(|jail| jail.dir.clone()).or_else(std::env::home_dir);
    match (Path::new(name).strip_prefix("~"), home) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => context.directory.join(name),
    }
}

impl Environment {
    /// Finds what the model means by `name`, or else the one file whose name looks the same.
    pub fn locate(&self, name: &str, context: &Context) -> Result<Target, String> {
        let written = written_path(name, self, context);
        let exact = self.confined(name, &written, context)?;
        let near = lookalike::near_path(&written).map_err(|cause| format!("{name}: {cause}"))?;
        if near == written {
            return Ok(exact);
        }
        let mut target = self.confined(name, &near, context)?;
        let real_name = label(&near, &context.directory);
        target.note = Some(format!("the real name is {real_name:?}, with characters that look alike"));
        Ok(target)
    }

    /// The file of just this name, whether or not it exists.
    pub fn locate_exactly(&self, name: &str, context: &Context) -> Result<Target, String> {
        self.confined(name, &written_path(name, self, context), context)
    }

    /// Whether [`Self::locate`] finds a symlink by this name, and so gives the file that it points to.
    pub(crate) fn names_symlink(&self, name: &str, context: &Context) -> bool {
        lookalike::near_path(&written_path(name, self, context)).is_ok_and(|path| path.is_symlink())
    }

    /// Refuses the data directory, and any path outside a jail.
    fn confined(&self, name: &str, written: &Path, context: &Context) -> Result<Target, String> {
        let Some(jail) = &self.jail else {
            return Target::at(name, written, &context.directory, &self.secret_dir);
        };
        let path = jail.resolve(written).map_err(|error| format!("{name}: {error}"))?;
        Target::resolved(name, written, path, &context.directory)
    }
}
