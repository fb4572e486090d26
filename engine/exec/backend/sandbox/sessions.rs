//! The sandboxes that are running, and the gate of each session.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use tidecode_core::session::SessionId;
use tidecode_sys::process::Child;
use tidecode_sys::quota::Meter;
use tidecode_sys::sandbox::Link;
use tidecode_sys::sync::lock;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::backend::confinement::Probes;
use crate::backend::mounts::Mounts;
use crate::network::{Forwarders, Gate};

/// How many of a user's sandboxes wait for a next command. On a shared server they count against the user's limits.
const IDLE_MAX: usize = 8;

#[derive(Clone, Default)]
pub struct Sandboxes(Arc<Shared>);

#[derive(Default)]
pub struct Shared {
    sessions: Mutex<HashMap<SessionId, SessionSandboxes>>,
    pub(in crate::backend) probes: Probes,
    /// This bubblewrap, kernel or file system has refused an overlay.
    pub(super) lacks_overlays: AtomicBool,
}

struct SessionSandboxes {
    gate: Arc<Gate>,
    /// Oldest first. An earlier one lasts for as long as something runs in it.
    running: Vec<Arc<Instance>>,
    /// The directory of its user, on a shared server.
    jail: Option<PathBuf>,
    used: Instant,
    _ending: DropGuard,
    ended: CancellationToken,
}

/// A sandbox serves only the commands that would have been given the same.
#[derive(PartialEq)]
pub(super) struct Layout {
    pub mounts: Mounts,
    pub has_network: bool,
    pub read_paths: Vec<PathBuf>,
}

pub(super) struct Instance {
    pub link: Arc<Link>,
    pub layout: Layout,
    pub variables: Vec<(OsString, OsString)>,
    pub proxy: Option<u16>,
    pub meter: Option<Meter>,
    pub forwarders: tokio::sync::Mutex<Forwarders>,
    pub _layers: Option<File>,
}

impl std::ops::Deref for Sandboxes {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Sandboxes {
    /// That of a session that has a sandbox.
    pub fn gate(&self, session: &SessionId) -> Option<Arc<Gate>> {
        lock(&self.sessions).get(session).map(|known| Arc::clone(&known.gate))
    }

    pub fn end_session(&self, session: &SessionId) {
        lock(&self.sessions).remove(session);
    }

    /// The session's sandboxes end as soon as nothing runs in them.
    pub fn retire(&self, session: &SessionId) {
        for instance in self.of_session(session) {
            instance.link.retire();
        }
    }

    /// Oldest first.
    pub(super) fn of_session(&self, session: &SessionId) -> Vec<Arc<Instance>> {
        let mut sessions = lock(&self.sessions);
        let Some(known) = sessions.get_mut(session) else { return Vec::new() };
        known.used = Instant::now();
        known.running.clone()
    }

    /// Makes it the session's present sandbox, and keeps it until `bubblewrap` exits. `proxy` runs meanwhile.
    pub(super) fn keep(
        &self,
        (session, jail): (&SessionId, Option<PathBuf>),
        (instance, mut bubblewrap): (Arc<Instance>, Child),
        gate: Arc<Gate>,
        proxy: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut sessions = lock(&self.sessions);
        let mut others: Vec<_> =
            sessions.iter().filter(|(id, it)| it.jail == jail && *id != session).map(|it| it.1).collect();
        others.sort_by_key(|other| std::cmp::Reverse(other.used));
        for instance in others.into_iter().skip(IDLE_MAX - 1).flat_map(|it| &it.running) {
            instance.link.retire();
        }
        let ended = CancellationToken::new();
        let new = || SessionSandboxes {
            gate: Arc::clone(&gate),
            running: Vec::new(),
            jail,
            used: Instant::now(),
            _ending: ended.clone().drop_guard(),
            ended,
        };
        let known = sessions.entry(session.clone()).or_insert_with(new);
        let ended = known.ended.clone();
        let kept = Arc::downgrade(&instance);
        known.running.push(instance);
        known.gate = gate;
        let shared = Arc::downgrade(&self.0);
        let session = session.clone();
        tokio::spawn(async move {
            tokio::select! {
                _ = bubblewrap.wait() => {}
                () = ended.cancelled() => {}
                () = proxy => {}
            }
            forget(&shared, &session, &kept);
        });
    }
}

fn forget(shared: &Weak<Shared>, session: &SessionId, instance: &Weak<Instance>) {
    let Some(shared) = shared.upgrade() else { return };
    let mut sessions = lock(&shared.sessions);
    let Some(known) = sessions.get_mut(session) else { return };
    known.running.retain(|other| Arc::as_ptr(other) != instance.as_ptr());
    if known.running.is_empty() {
        sessions.remove(session);
    }
}
