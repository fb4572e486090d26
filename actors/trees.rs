//! The limit on a tree of sessions: a session, its subagents, and theirs.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use tidecode_core::session::SessionId;
use tidecode_store as store;
use tidecode_sys::sync::lock;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

use crate::Error;
use crate::factory::SessionFactory;
use crate::load::TurnSlot;

/// A tree starts this many sessions at a time, so that a wide one does not crowd out other sessions.
const STARTING_MAX: usize = 4;

/// The trees that are growing now, by their root.
#[derive(Default)]
pub struct Trees(Mutex<HashMap<SessionId, Weak<Tree>>>);

struct Tree {
    /// How many sessions it had when it was looked up.
    stored: OnceCell<usize>,
    /// Those added or reserved since.
    added: AtomicUsize,
    starting: Arc<Semaphore>,
}

/// Room for one more session in a tree. Unless it is used, dropping it frees the room.
pub struct Reservation {
    pub root: SessionId,
    tree: Arc<Tree>,
    is_used: bool,
    permit: Option<OwnedSemaphorePermit>,
    /// Kept for the session's first turn.
    pub slot: Option<TurnSlot>,
}

impl Reservation {
    /// Waits until few of the tree's sessions are starting. This one counts among them until it is dropped.
    pub async fn wait_for_turn(&mut self) {
        self.permit = Arc::clone(&self.tree.starting).acquire_owned().await.ok();
    }

    pub fn mark_used(&mut self) {
        self.is_used = true;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_used {
            self.tree.added.fetch_sub(1, Ordering::Relaxed);
        }
    }
}

impl Trees {
    fn get(&self, root: &SessionId) -> Arc<Tree> {
        let mut trees = lock(&self.0);
        if let Some(tree) = trees.get(root).and_then(Weak::upgrade) {
            return tree;
        }
        trees.retain(|_, tree| tree.strong_count() > 0);
        let starting = Arc::new(Semaphore::new(STARTING_MAX));
        let tree = Arc::new(Tree { stored: OnceCell::new(), added: AtomicUsize::new(0), starting });
        trees.insert(root.clone(), Arc::downgrade(&tree));
        tree
    }
}

pub fn full(tree_max: usize) -> Error {
    Error::Invalid(format!(
        "a session and its subagents may be {tree_max} sessions in all; start a new session, or raise TIDECODE_MAX_TREE"
    ))
}

impl SessionFactory {
    /// Room for a child of `parent`. The error of a full tree is [`Error::Invalid`].
    pub async fn reserve_child(&self, parent: &SessionId) -> Result<Reservation, Error> {
        let mut root = parent.clone();
        while let Some(above) = self.sessions.read(&root, |state| state.summary.parent.clone()).await? {
            root = above;
        }
        let tree = self.trees.get(&root);
        let counted = root.clone();
        let count = || self.sessions.storage.read(move |connection| store::trees::size(connection, &counted));
        let stored = *tree.stored.get_or_try_init(count).await?;
        let size = stored + tree.added.fetch_add(1, Ordering::Relaxed);
        let reservation = Reservation { root, tree, is_used: false, permit: None, slot: None };
        if size >= self.load.tree_max {
            return Err(full(self.load.tree_max));
        }
        Ok(reservation)
    }
}
