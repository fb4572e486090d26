//! Searching a document, through a copy on disk that lasts for the call.

use std::io::{self, Write};

use tempfile::NamedTempFile;
use tidecode_core::tool::Outcome;
use tidecode_exec::CallControl;

use super::{FileSearch, SearchOutput};
use crate::document::Document;
use crate::{Job, Prepared};

impl FileSearch {
    pub(super) fn into_document_call(
        mut self,
        document: Document,
        tool: &str,
        title: String,
        search: impl FnOnce(&Self, &CallControl) -> SearchOutput + Send + 'static,
    ) -> Prepared {
        let intent = document.intent(tool);
        let job = Job::blocking(move |run| {
            let outcome = match self.copy(&document) {
                Ok(copy) => {
                    self.root.path = copy.path().to_owned();
                    self.shown_as = Some(document.name);
                    Outcome::completed(search(&self, &run).output)
                }
                Err(error) => Outcome::failed(self.root.error(error)),
            };
            Outcome { title, ..outcome }
        });
        Prepared { intent, job }
    }

    /// In the data directory, which no other tool and no confined command sees.
    fn copy(&self, document: &Document) -> io::Result<NamedTempFile> {
        let text = document.text()?;
        let mut copy = NamedTempFile::new_in(&self.environment.secret_dir)?;
        copy.write_all(text.as_bytes())?;
        Ok(copy)
    }
}
