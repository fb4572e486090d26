//! The actor that keeps each directory's config loaded, and each project's broker running.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use actix::{Actor, ActorFutureExt, Addr, Context, Handler, Message, ResponseActFuture, WrapFuture};
use tidecode_config::Paths;
use tidecode_core::permission::{Places, Rule};
use tidecode_extension::{Project, Sources};
use tidecode_store::Connection;

use crate::broker::{PermissionBroker, SetSavedRules};
use crate::setup::ToolSets;
use crate::storage::Storage;
use crate::{Error, settings};

const DIRECTORIES_MAX: usize = 256;

pub struct Projects {
    storage: Storage,
    paths: Arc<Paths>,
    loaded: HashMap<(PathBuf, bool), (Arc<Loaded>, Instant)>,
    /// By the project's root.
    brokers: HashMap<PathBuf, Addr<PermissionBroker>>,
    loads: u64,
}

pub struct Loaded {
    pub project: Arc<Project>,
    pub tool_sets: ToolSets,
    places: Places,
    /// What the database held when it was loaded.
    saved: serde_json::Value,
    trusted: Option<String>,
}

impl Actor for Projects {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Result<(Arc<Loaded>, Addr<PermissionBroker>), Error>")]
pub struct LoadProject {
    pub directory: PathBuf,
    pub trust: bool,
}

impl Handler<LoadProject> for Projects {
    type Result = ResponseActFuture<Self, Result<(Arc<Loaded>, Addr<PermissionBroker>), Error>>;

    fn handle(&mut self, LoadProject { directory, trust }: LoadProject, _: &mut Context<Self>) -> Self::Result {
        let key = (directory.clone(), trust);
        let known = self.loaded.get(&key).map(|(loaded, _)| Arc::clone(loaded));
        let was_known = known.is_some();
        let storage = self.storage.clone();
        let paths = Arc::clone(&self.paths);
        self.loads += 1;
        let version = self.loads;
        let read = move |connection: &mut _| Ok(refresh(connection, &paths, &directory, trust, known.clone()));
        let fresh = async move { storage.read(read).await? };
        Box::pin(fresh.into_actor(self).map(move |fresh, projects, _| {
            let (mut loaded, always) = fresh?;
            // Of many sessions that open a directory at once, all share the first one's copy.
            if let Some((first, _)) = projects.loaded.get(&key).filter(|_| !was_known)
                && first.saved == loaded.saved
                && first.trusted == loaded.trusted
            {
                loaded = Arc::clone(first);
            }
            projects.keep(key, Arc::clone(&loaded));
            let start = || PermissionBroker::new(loaded.places.clone(), loaded.project.jail.clone()).start();
            let broker = projects.brokers.entry(loaded.project.root.clone()).or_insert_with(start).clone();
            broker.do_send(SetSavedRules { rules: always, version });
            Ok((loaded, broker))
        }))
    }
}

/// The directory's config, agents and instructions as they are now. With `trust`, its own files count.
pub async fn load(projects: &Addr<Projects>, directory: &Path, trust: bool) -> Result<Arc<Project>, Error> {
    let (loaded, _) =
        projects.send(LoadProject { directory: directory.to_owned(), trust }).await.map_err(Error::lost)??;
    Ok(Arc::clone(&loaded.project))
}

impl Projects {
    pub fn new(storage: Storage, paths: Paths) -> Self {
        Self { storage, paths: Arc::new(paths), loaded: HashMap::new(), brokers: HashMap::new(), loads: 0 }
    }

    fn keep(&mut self, key: (PathBuf, bool), loaded: Arc<Loaded>) {
        self.loaded.insert(key, (loaded, Instant::now()));
        if self.loaded.len() > DIRECTORIES_MAX {
            let oldest = self.loaded.values().map(|(_, used)| *used).min();
            self.loaded.retain(|_, (_, used)| Some(*used) != oldest);
            self.brokers.retain(|root, _| self.loaded.values().any(|(loaded, _)| loaded.project.root == *root));
        }
    }
}

/// The project as its files and the database have it now, and its saved rules.
fn refresh(
    connection: &mut Connection,
    paths: &Paths,
    directory: &Path,
    trust_now: bool,
    known: Option<Arc<Loaded>>,
) -> Result<(Arc<Loaded>, Vec<Rule>), Error> {
    let saved = settings::config(connection)?;
    let load = |trusted: Option<String>| -> Result<_, Error> {
        let project =
            Project::load(Sources { paths, directory, saved: &saved, trusted: trusted.as_deref(), trust_now })?;
        let places = paths.places(project.root.clone());
        Ok(Arc::new(Loaded {
            project: Arc::new(project),
            tool_sets: ToolSets::default(),
            places,
            saved: saved.clone(),
            trusted,
        }))
    };
    // Trust is kept by the project's root, which only a load finds. A good guess saves a second one.
    let mut loaded = match known.filter(|known| known.saved == saved && !known.project.is_stale()) {
        Some(known) => known,
        None => load(settings::likely_trusted(connection, directory)?)?,
    };
    let trusted = settings::trusted(connection, &loaded.project)?;
    if trusted != loaded.trusted {
        loaded = load(trusted)?;
    }
    let always = settings::always(connection, &loaded.project.root)?;
    Ok((loaded, always))
}
