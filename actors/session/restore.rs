//! Moving the files of an undo or a redo.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_core::permission::ReadFilter;
use tidecode_core::session::machine::RestoredFiles;
use tidecode_core::session::{Blobs, Millis, PathChange, Producer, Publication, PublishedFile, SessionId, State};
use tidecode_sys::jail::{Jail, within};
use tidecode_sys::now;
use tidecode_workspace::outputs::{self, OutputScan};
use tidecode_workspace::{directory, undo};

use super::SessionServices;
use crate::storage::Storage;
use crate::{Error, blocking};

pub struct Restore {
    storage: Storage,
    jail: Option<Jail>,
    session: SessionId,
    directory: PathBuf,
    outputs: Arc<Vec<PublishedFile>>,
    changes: Vec<PathChange>,
}

impl Restore {
    pub fn new(services: &SessionServices, state: &State, changes: Vec<PathChange>) -> Self {
        Self {
            storage: services.sessions.storage.clone(),
            jail: services.preparer.paths.jail(&state.summary.directory),
            session: state.id().clone(),
            directory: state.summary.directory.clone(),
            outputs: Arc::clone(&state.files.outputs),
            changes,
        }
    }

    pub async fn run(mut self) -> Result<RestoredFiles, Error> {
        let storage = self.storage.clone();
        let session = self.session.clone();
        let jail = self.jail.take();
        directory::check(&session, &self.directory, jail.as_ref()).map_err(Error::Invalid)?;
        let replay = move || {
            let since = now();
            let left = undo::replay(&self.changes, &self.directory, &|id| self.storage.read_blob(id));
            let mut blobs = Blobs::default();
            let publications = self.republish(since, &mut blobs);
            (RestoredFiles { left, publications }, blobs)
        };
        let (restored, blobs) = blocking(move || within(jail.as_ref(), replay)).await?.map_err(Error::unavailable)?;
        storage.put_blobs(&session, blobs).await?;
        Ok(restored)
    }

    fn republish(&self, since: Millis, blobs: &mut Blobs) -> Vec<Publication> {
        let directory = self.directory.join(outputs::DIR);
        let published = self.outputs.iter().map(|output| directory.join(&output.filename));
        let changed: HashSet<&Path> = self.changes.iter().map(|change| change.path.as_path()).collect();
        let moved: HashSet<PathBuf> = published.filter(|path| changed.contains(path.as_path())).collect();
        if moved.is_empty() {
            return Vec::new();
        }
        let readable = ReadFilter::new(move |path| moved.contains(path));
        let look = OutputScan {
            directory: &self.directory,
            known: &self.outputs,
            readable: &readable,
            producer: Producer::User,
            since,
        };
        look.publish(blobs).publications
    }
}
