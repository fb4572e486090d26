//! A text of the session's own that `read` and `grep` take as a path: an attachment, or a saved output. It lies in
//! the database, and opening it needs no permission.

use std::io;

use tidecode_core::permission::Intent;
use tidecode_core::tool::{OUTPUT_SCHEME, Preview, SavedOutput, folded_lines};
use tidecode_workspace::attachments::SCHEME;

use crate::{Context, Documents};

pub struct Document {
    pub name: String,
    documents: Option<Documents>,
}

impl Document {
    /// `None` for the path of a file.
    pub fn named(path: &str, context: &Context) -> Option<Self> {
        let is_document = [SCHEME, OUTPUT_SCHEME].iter().any(|scheme| path.starts_with(scheme));
        // A file may have such a name too, but it never hides a saved output.
        (SavedOutput::is_name(path.trim()) || is_document && !context.directory.join(path).exists())
            .then(|| Self { name: path.trim().to_owned(), documents: context.documents.clone() })
    }

    pub fn intent(&self, tool: &str) -> Intent {
        Intent { tool: tool.into(), needs: Vec::new(), preview: Preview::Path { path: self.name.clone().into() } }
    }

    /// No command reaches a document, so a long line is folded where a file's would be cut, and no NUL makes it
    /// count as binary. Blocks.
    pub fn text(&self) -> io::Result<String> {
        let found = self.documents.as_ref().and_then(|documents| documents(&self.name));
        let bytes = found.unwrap_or_else(|| Err(io::Error::other("this session has no such document")))?;
        let mut text = String::with_capacity(bytes.len());
        for line in folded_lines(&String::from_utf8_lossy(&bytes)) {
            text.extend([line.strip_suffix('\n').unwrap_or(line), "\n"]);
        }
        Ok(text.replace('\0', " "))
    }
}
