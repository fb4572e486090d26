//! A prompt as a client writes it.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_core::session::{AttachmentId, Content, MessageId, Prompt, PromptKind, PromptOptions, SessionId};
use tidecode_sys::Generate;
use tidecode_workspace::{Dir, attachments};

use super::session::ModelInput;
use crate::api::{Api, ApiError};

/// The limit on a request's body does not bound `file:` parts, since each short URL stands for a whole file.
const FILES_BYTES_MAX: usize = 128 << 20;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PromptInput {
    parts: Vec<PartInput>,
    model: Option<ModelInput>,
    agent: Option<String>,
    /// A prompt that is sent again under the same id is accepted once.
    #[serde(rename = "messageID")]
    message_id: Option<MessageId>,
    /// Appended to the system prompt.
    system: Option<String>,
    /// Joins the history, and gets no reply.
    no_reply: Option<bool>,
    /// Joins the running turn at its next step.
    steer: Option<bool>,
    /// A tool mapped to `false` is not offered.
    tools: Option<BTreeMap<String, bool>>,
    /// Without them, the prompt takes whatever was attached since the last.
    attachments: Option<Vec<AttachmentId>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
enum PartInput {
    Text { text: String, synthetic: Option<bool> },
    File(FileInput),
}

/// An image or a text file. Its bytes say which, whatever its `mime` claims.
#[derive(Deserialize, JsonSchema)]
struct FileInput {
    /// `data:`, or `file:` inside the session's directory.
    url: String,
    filename: Option<String>,
}

impl PromptInput {
    pub async fn prompt(self, app: &Api, session: &SessionId) -> Result<Prompt, ApiError> {
        let mut content = Vec::with_capacity(self.parts.len());
        let mut files_bytes = 0;
        for part in self.parts {
            content.push(match part {
                PartInput::Text { text, synthetic: Some(true) } => Content::Note { text },
                PartInput::Text { text, .. } => Content::Text { text },
                PartInput::File(file) => {
                    let directory = app.engine.summary(session).await?.directory;
                    let file = app.in_dir(directory, |dir| file.content(dir)).await?;
                    files_bytes += match &file {
                        Content::Text { text } | Content::Note { text } => text.len(),
                        Content::Image { data, .. } => data.len(),
                    };
                    if files_bytes > FILES_BYTES_MAX {
                        let message = format!("a prompt's files may have at most {} MiB in all", FILES_BYTES_MAX >> 20);
                        return Err(ApiError::too_large(message));
                    }
                    file
                }
            });
        }
        let kind = match (self.no_reply, self.steer) {
            (Some(true), _) => PromptKind::NoReply,
            (_, Some(true)) => PromptKind::Steer,
            _ => PromptKind::Turn,
        };
        let options = PromptOptions {
            kind,
            model: self.model.map(ModelInput::key).transpose()?,
            agent: self.agent,
            system: self.system,
            tools: self.tools.unwrap_or_default(),
            attachments: self.attachments,
            ..PromptOptions::default()
        };
        Ok(Prompt { message_id: self.message_id.unwrap_or_else(MessageId::generate), content, options })
    }
}

impl FileInput {
    fn content(self, dir: &Dir) -> io::Result<Content> {
        let (bytes, filename) = if let Some(url) = self.url.strip_prefix("file://") {
            let path = percent_decode_str(url.split(['?', '#']).next().unwrap_or(url)).decode_utf8_lossy();
            (dir.read(Path::new(&*path))?, self.filename.or(Some(path.into_owned())))
        } else {
            (decode(&self.url)?, self.filename)
        };
        attachments::inline(&bytes, filename).map_err(invalid)
    }
}

fn decode(url: &str) -> io::Result<Vec<u8>> {
    let Some((header, data)) = url.strip_prefix("data:").and_then(|url| url.split_once(',')) else {
        return Err(invalid("a file's url must start with data: or file://; the server downloads nothing"));
    };
    let data: Vec<u8> = percent_decode_str(data).collect();
    if !header.ends_with(";base64") {
        return Ok(data);
    }
    // `base64` breaks its output into lines unless it is told not to.
    let data: Vec<u8> = data.into_iter().filter(|byte| !byte.is_ascii_whitespace()).collect();
    BASE64_STANDARD.decode(data).map_err(|error| invalid(format!("a file's data is not base64: {error}")))
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message.into())
}
