//! `{file:PATH}` in config, which stands for that file's text.

use std::path::{Path, PathBuf};

use tidecode_core::permission::{Action, Rule, RuleSet, escape, is_secret_path};
use tidecode_sys::SetupError;
use tidecode_sys::fs::real_path;

use crate::layer::{Layer, is_in_rules};
use crate::substitution::{each_string, replace_braced};
use crate::{ConfigReader, Paths};

const OPEN: &str = "{file:";
/// All that one layer includes.
const TOTAL_BYTES_MAX: usize = 16 << 20;

/// Whether the value is sent to a service to sign in.
pub fn is_credential(key: &str) -> bool {
    [".apiKey", ".client_secret", ".clientSecret"].iter().any(|end| key.ends_with(end)) || key.contains(".headers.")
}

fn may_be_credential(key: &str) -> bool {
    is_credential(key) || key.starts_with("mcp.") && key.contains(".env.")
}

fn reaches_the_model(key: &str) -> bool {
    key.starts_with("agents.") || key.starts_with("command.")
}

/// Makes reading the file ask.
pub fn ask_before_reading(file: &Path) -> RuleSet {
    let pattern = escape(&file.to_string_lossy());
    RuleSet(vec![Rule { permission: "read".into(), pattern, action: Action::Ask }])
}

/// The real path of the file that `name` means in a config file of `dir`.
fn locate(paths: &Paths, dir: &Path, name: &str) -> Result<PathBuf, SetupError> {
    let named = paths.resolve(dir, Path::new(name.trim()));
    let file = real_path(&named).map_err(|error| SetupError::file(&named, error))?;
    if real_path(&paths.data).is_ok_and(|data| file.parent() == Some(&data)) {
        return Err(SetupError::file(&named, "is one of tidecode's own data files"));
    }
    Ok(file)
}

impl Layer {
    /// The texts that trust is pinned to, since they can change what is launched or where requests go.
    /// A credential can be replaced without that. Nothing is reported here: the layer may never count.
    pub fn included_texts(&self, reader: &mut ConfigReader, paths: &Paths) -> Vec<String> {
        let Some(dir) = &self.dir else { return Vec::new() };
        let mut texts = Vec::new();
        let mut bytes = 0;
        each_string(&mut self.value.clone(), "", &mut |key, text| {
            replace_braced(text, OPEN, &mut |name| {
                let file = locate(paths, dir, name).ok().filter(|file| !is_secret_path(file))?;
                if !is_credential(key) && bytes <= TOTAL_BYTES_MAX {
                    let text = reader.text(&file).ok()??;
                    bytes += text.len();
                    texts.push(text);
                }
                None
            });
        });
        texts
    }

    /// Puts each file's text in its place. Returns the files that hold credentials.
    pub fn include_files(&mut self, reader: &mut ConfigReader, paths: &Paths) -> Result<Vec<PathBuf>, SetupError> {
        let Self { written, value, warnings, dir, .. } = self;
        let mut credential_files = Vec::new();
        let mut bytes = 0;
        let mut include = |key: &str, name: &str, is_whole_value: bool| -> Result<Option<String>, SetupError> {
            let mut warn = |cause: String| warnings.push(written.about(key, cause).0);
            let Some(dir) = dir else {
                warn(format!("{OPEN}{name}}} is not read: on a shared server, only the operator's files may have it"));
                return Ok(None);
            };
            if is_in_rules(key) {
                return Err(SetupError("a rule cannot come from a file: write it out".into()));
            }
            let file = locate(paths, dir, name)?;
            if reaches_the_model(key) && is_secret_path(&file) {
                return Err(SetupError::file(&file, "is named like a secret, so it cannot be part of a prompt"));
            }
            match reader.text(&file)? {
                Some(text) => {
                    bytes += text.len();
                    if bytes > TOTAL_BYTES_MAX {
                        return Err(SetupError(format!("its files hold more than {} MiB", TOTAL_BYTES_MAX >> 20)));
                    }
                    if may_be_credential(key) {
                        credential_files.push(file);
                    }
                    Ok(Some(text.trim().to_owned()))
                }
                // Like an unset variable, it costs only the provider or the server that needs it.
                None if may_be_credential(key) => {
                    warn(format!("there is no file {}, so {OPEN}{name}}} is empty", file.display()));
                    Ok(Some(String::new()))
                }
                None if is_whole_value => Err(SetupError(format!("there is no file {}", file.display()))),
                // It may be code, as in `jq '{file:.path}'`.
                None => {
                    warn(format!("there is no file {}, so {OPEN}{name}}} stays as it is", file.display()));
                    Ok(None)
                }
            }
        };
        let mut failure = None;
        each_string(value, "", &mut |key, text| {
            *text = replace_braced(text, OPEN, &mut |name| {
                let is_whole_value = text.trim().len() == OPEN.len() + name.len() + 1;
                let is_code = !is_whole_value && name.starts_with([' ', '"', '\'', '$']);
                if is_code || failure.is_some() {
                    return None;
                }
                include(key, name, is_whole_value).unwrap_or_else(|error| {
                    failure = Some(written.about(key, format!("`{key}`: {error}")));
                    None
                })
            });
        });
        failure.map_or(Ok(credential_files), Err)
    }
}
