//! What the UI does on its own machine: the editor, a pasted image, and the file that it remembers things in.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tempfile::NamedTempFile;
use tidecode_core::image::{IMAGE_BYTES_MAX, image_type};
use tidecode_core::session::Content;
use tidecode_sys::fs;

use crate::app::UiMessage;
use crate::app::facts::Memory;

/// A missing or damaged file reads as empty.
pub fn recall(path: &Path) -> Memory {
    std::fs::read(path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

pub fn remember(path: &Path, change: impl Fn(&mut Memory)) -> Result<()> {
    let mut memory = recall(path);
    change(&mut memory);
    let write = || -> Result<()> {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(&serde_json::to_vec(&memory)?)?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub async fn edit(text: &str) -> Result<String> {
    let named =
        ["VISUAL", "EDITOR"].iter().find_map(|name| std::env::var(name).ok().filter(|it| !it.trim().is_empty()));
    let editor = named.unwrap_or_else(|| "vi".into());
    let mut file =
        tempfile::Builder::new().prefix("prompt-").suffix(".md").tempfile().context("cannot make a file to edit")?;
    file.write_all(text.as_bytes())?;
    // The variable is a command line, such as `code --wait`.
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", &format!("{editor} \"$1\""), "sh"]).arg(file.path()).kill_on_drop(true);
    let status = command.status().await.context("cannot start the editor")?;
    ensure!(status.success(), "`{editor}` ended with {status}, so the prompt is unchanged; $EDITOR names the editor");
    let text = std::fs::read(file.path()).context("cannot read what the editor saved")?;
    Ok(String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

pub fn attach(pasted: String) -> UiMessage {
    let path = path_in(&pasted);
    let Ok((mut file, metadata)) = path.canonicalize().and_then(|real| fs::open(&real)) else {
        return UiMessage::Pasted(pasted);
    };
    if metadata.len() > IMAGE_BYTES_MAX {
        return UiMessage::Failed(format!(
            "{} is larger than the {} MiB that an image may have",
            path.display(),
            IMAGE_BYTES_MAX >> 20
        ));
    }
    let mut bytes = Vec::new();
    let Some(mime) = file.read_to_end(&mut bytes).ok().and_then(|_| image_type(&bytes)) else {
        return UiMessage::Pasted(pasted);
    };
    let filename = path.file_name().map(|name| name.to_string_lossy().into_owned());
    UiMessage::Attached(Content::Image { mime: mime.into(), data: BASE64_STANDARD.encode(bytes), filename })
}

/// Terminals write a dropped file as a URL, in quotes, or with backslashes.
fn path_in(pasted: &str) -> PathBuf {
    let text = pasted.trim().trim_matches(['\'', '"']);
    match (text.strip_prefix("file://"), text.strip_prefix("~/").zip(std::env::home_dir())) {
        (Some(path), _) => percent_decode_str(path).decode_utf8_lossy().into_owned().into(),
        (None, Some((path, home))) => home.join(path.replace('\\', "")),
        (None, None) => text.replace('\\', "").into(),
    }
}
