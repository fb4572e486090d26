//! Which plugins a directory has, and the processes that its sessions share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use actix::{Arbiter, ArbiterHandle};
use futures::FutureExt;
use futures::future::{self, BoxFuture, Shared, join_all};
use serde_json::{Value, json};
use tidecode_config::{Paths, PluginConfig};
use tidecode_exec::OutputLimits;
use tidecode_extension::Project;
use tidecode_sys::sync::lock;
use tidecode_tools::Tool;

use super::Plugin;
use super::hooks::HookDispatcher;
use crate::companions::{Capacity, Occupant};
use crate::{Engine, Error};

const PROCESSES_MAX: usize = 512;
const USER_PROCESSES_MAX: usize = 128;
/// One that failed to start is left alone for this long, so that it does not hold up every turn.
const RETRY_AFTER: Duration = Duration::from_secs(30);

type PluginStart = Shared<BoxFuture<'static, Result<Arc<Plugin>, String>>>;

pub struct Plugins {
    arbiter: ArbiterHandle,
    paths: Paths,
    capacity: Capacity,
    table: Mutex<PluginTable>,
    pub(super) dispatcher: HookDispatcher,
}

#[derive(Default)]
struct PluginTable {
    /// By directory and name.
    slots: HashMap<(PathBuf, String), PluginSlot>,
    /// What clients have loaded, with its options, or unloaded in each directory. It outranks config.
    changes: HashMap<PathBuf, BTreeMap<String, Option<Value>>>,
}

struct PluginSlot {
    options: Value,
    start: PluginStart,
    started: Instant,
    used: Instant,
    /// The directory of the user that it counts for.
    user: Option<PathBuf>,
    /// Each lease holds a clone.
    in_use: Arc<()>,
}

/// Keeps some plugins from being stopped to make room, or because their directory is gone.
#[derive(Default)]
pub struct PluginLease(Vec<Arc<()>>);

impl PluginSlot {
    fn is_busy(&self) -> bool {
        Arc::strong_count(&self.in_use) > 1
    }

    fn needs_restart(&self) -> bool {
        match self.start.peek() {
            Some(Ok(plugin)) => plugin.link.has_ended(),
            Some(Err(_)) => self.started.elapsed() >= RETRY_AFTER,
            None => false,
        }
    }

    async fn dispose(self) {
        if let Ok(plugin) = self.start.await {
            plugin.dispose().await;
        }
    }
}

/// Some plugins, in the order of config. Two are equal while they are the same processes.
#[derive(Clone, Default)]
pub struct PluginSet(pub Vec<Arc<Plugin>>);

impl PartialEq for PluginSet {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().map(Arc::as_ptr).eq(other.0.iter().map(Arc::as_ptr))
    }
}

impl PluginSet {
    pub fn lease(&self) -> PluginLease {
        PluginLease(self.0.iter().filter_map(|plugin| plugin.in_use.upgrade()).collect())
    }

    pub fn tools(&self, limits: OutputLimits) -> impl Iterator<Item = Arc<dyn Tool>> {
        self.0.iter().flat_map(move |plugin| plugin.tools(limits))
    }
}

impl Plugins {
    /// Starts none. They will run on this thread.
    pub fn new(paths: Paths) -> Result<Self, Error> {
        let arbiter = Arbiter::current();
        let capacity = Capacity::from_env("PLUGIN", PROCESSES_MAX, USER_PROCESSES_MAX)?;
        Ok(Self { dispatcher: HookDispatcher::new(arbiter.clone()), arbiter, paths, capacity, table: Mutex::default() })
    }

    fn table(&self) -> MutexGuard<'_, PluginTable> {
        lock(&self.table)
    }

    /// The project's plugins, started where they are not running. Each that fails adds why to `failures`.
    pub async fn running(&self, project: &Arc<Project>, failures: &mut Vec<String>) -> (PluginSet, PluginLease) {
        let mut lease = PluginLease::default();
        let (names, starts): (Vec<_>, Vec<_>) = self
            .wanted(project)
            .into_iter()
            .map(|(name, options)| (name.clone(), self.start(project, name, options, &mut lease)))
            .unzip();
        let mut running = PluginSet::default();
        for (name, started) in names.iter().zip(join_all(starts).await) {
            match started {
                Ok(plugin) => running.0.push(plugin),
                Err(cause) => failures.push(format!("plugin {name} did not start: {cause}")),
            }
        }
        (running, lease)
    }

    fn wanted(&self, project: &Project) -> Vec<(String, Value)> {
        let changes = self.table().changes.get(&project.directory).cloned().unwrap_or_default();
        let mut wanted: Vec<(String, Value)> = Vec::new();
        for plugin in project.config.plugins.iter().filter(|plugin| !changes.contains_key(plugin.name())) {
            wanted.retain(|(name, _)| name != plugin.name());
            wanted.push(match plugin.clone() {
                PluginConfig::Name(name) => (name, json!({})),
                PluginConfig::WithOptions(name, options) => (name, options),
            });
        }
        wanted.extend(changes.into_iter().filter_map(|(name, options)| Some((name, options?))));
        wanted
    }

    /// Adds the plugin to `lease`.
    fn start(&self, project: &Arc<Project>, name: String, options: Value, lease: &mut PluginLease) -> PluginStart {
        let key = (project.directory.clone(), name.clone());
        let now = Instant::now();
        let mut table = self.table();
        if let Some(slot) = table.slots.get_mut(&key).filter(|slot| slot.options == options && !slot.needs_restart()) {
            slot.used = now;
            lease.0.push(Arc::clone(&slot.in_use));
            return slot.start.clone();
        }
        let user = project.jail.as_ref().map(|jail| jail.dir.clone());
        let retired = match table.slots.remove(&key) {
            Some(replaced) => Some(replaced),
            None => match self.make_room(&mut table, user.as_deref()) {
                Ok(evicted) => evicted,
                Err(refusal) => return future::ready(Err(refusal)).boxed().shared(),
            },
        };
        let gone = retired.map(|slot| self.retire(slot));
        let in_use = Arc::new(());
        let start = Plugin::start(
            self.arbiter.clone(),
            self.paths.clone(),
            Arc::clone(project),
            name,
            options.clone(),
            Arc::downgrade(&in_use),
        );
        let start = join_all(gone).then(|_| start).boxed().shared();
        lease.0.push(Arc::clone(&in_use));
        table.slots.insert(key, PluginSlot { options, start: start.clone(), started: now, used: now, user, in_use });
        start
    }

    /// Takes out the plugin that must end before `user` starts one more, if any must.
    fn make_room(&self, table: &mut PluginTable, user: Option<&Path>) -> Result<Option<PluginSlot>, String> {
        let occupants = table.slots.iter().map(|(key, slot)| Occupant {
            key,
            user: slot.user.as_deref(),
            used: slot.used,
            is_busy: slot.is_busy(),
        });
        let oldest = self.capacity.make_room(user, &occupants.collect::<Vec<_>>())?;
        Ok(oldest.and_then(|key| table.slots.remove(&key)))
    }

    /// Stops the plugin, whether or not anyone waits for that.
    fn retire(&self, slot: PluginSlot) -> Shared<BoxFuture<'static, ()>> {
        let gone = slot.dispose().boxed().shared();
        self.arbiter.spawn(gone.clone());
        gone
    }

    /// The directories that have plugins running.
    pub fn directories(&self) -> BTreeSet<PathBuf> {
        self.table().slots.keys().map(|(directory, _)| directory.clone()).collect()
    }

    /// Stops a directory's plugins, but none that is in use.
    pub fn stop_idle(&self, directory: &Path) {
        for (_, slot) in self.table().slots.extract_if(|(own, _), slot| own == directory && !slot.is_busy()) {
            self.arbiter.spawn(slot.dispose());
        }
    }

    async fn stop(&self, directory: &Path, name: &str) {
        let slot = self.table().slots.remove(&(directory.to_owned(), name.to_owned()));
        if let Some(slot) = slot {
            slot.dispose().await;
        }
    }

    fn change(&self, directory: &Path, name: &str, options: Option<Value>) {
        self.table().changes.entry(directory.to_owned()).or_default().insert(name.to_owned(), options);
    }

    /// Lets the hooks that are due finish, and stops every plugin.
    pub async fn shutdown(&self) {
        self.dispatcher.finish().await;
        let slots = std::mem::take(&mut self.table().slots);
        // One that is still starting ends with this process.
        join_all(slots.into_values().filter(|slot| slot.start.peek().is_some()).map(PluginSlot::dispose)).await;
    }
}

impl Engine {
    /// The directory's plugins that work. Those that are not running are started.
    pub async fn loaded_plugins(&self, directory: &Path) -> Result<Vec<Arc<Plugin>>, Error> {
        let (plugins, _) = self.plugins.running(&self.project(directory, false).await?, &mut Vec::new()).await;
        Ok(plugins.0)
    }

    /// Starts an installed plugin, or starts it again, for the directory's sessions until this process ends.
    pub async fn load_plugin(&self, directory: &Path, name: &str, options: Option<Value>) -> Result<(), Error> {
        let project = self.project(directory, false).await?;
        let known = || self.plugins.wanted(&project).into_iter().find(|(known, _)| known == name);
        let options = options.or_else(|| Some(known()?.1)).unwrap_or_else(|| json!({}));
        self.plugins.stop(&project.directory, name).await;
        let mut lease = PluginLease::default();
        let started = self.plugins.start(&project, name.to_owned(), options.clone(), &mut lease).await;
        started.map_err(|cause| Error::Invalid(format!("plugin {name} is not loaded: {cause}")))?;
        self.plugins.change(&project.directory, name, Some(options));
        Ok(())
    }

    /// Keeps a plugin, named by its id or its name, from the directory's sessions until this process ends.
    pub async fn unload_plugin(&self, directory: &Path, id: &str) -> Result<(), Error> {
        let loaded = self.loaded_plugins(directory).await?;
        let plugin = loaded.iter().find(|plugin| plugin.id == id || plugin.name == id);
        let name = &plugin.ok_or_else(|| Error::NotFound(format!("no plugin {id} is loaded")))?.name;
        self.plugins.change(directory, name, None);
        self.plugins.stop(directory, name).await;
        Ok(())
    }
}
