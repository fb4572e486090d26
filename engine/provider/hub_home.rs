//! What Hugging Face's own tools keep on this machine: a token, and the files that they have downloaded.

use std::path::{Path, PathBuf};

use secrecy::SecretString;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// The path in a variable, where `~` is the home directory.
fn path_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(std::env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}

fn home() -> Option<PathBuf> {
    let cache = || path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(cache()?.join("huggingface")))
}

/// From a variable, or else the one that `hf auth login` saved.
pub(crate) async fn token() -> Option<SecretString> {
    let token = match variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")) {
        Some(token) => token,
        None => {
            let file = path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))?;
            tokio::fs::read_to_string(file).await.ok()?
        }
    };
    Some(token.trim()).filter(|token| !token.is_empty()).map(SecretString::from)
}

/// The directories in the cache that each hold files of one revision of the repository. Blocks.
pub(crate) fn snapshots(repository: &str) -> Vec<PathBuf> {
    let Some(cache) = path_in("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub"))) else { return Vec::new() };
    let folder = cache.join(format!("models--{}", repository.replace('/', "--"))).join("snapshots");
    let entries = Path::read_dir(&folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| std::path::absolute(entry.path()).ok()).collect()
}
