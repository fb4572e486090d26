//! What goes into the ownership machine and what comes out.

use crate::Error;
use crate::permission::Rule;
use crate::session::machine as turn;
use crate::session::{Blobs, CallId, Command, MessageId, Millis, ProjectionKind, Record, Seq, State, Summary, Watcher};

/// A fencing token. It rises whenever the claim is taken, so the last holder's appends fail.
pub type Epoch = i64;

/// `C` stands for whoever waits for an answer.
pub enum Input<C> {
    Request(SessionRequest, C),
    /// The database may have new events: up to `seq`, if that is known. On a first load, the events from the time
    /// `since` on are broadcast.
    Wake {
        seq: Option<Seq>,
        since: Millis,
    },
    /// For the turn machine, from the work that it started.
    Turn(turn::TurnInput),
    /// An executor's update that waits for a go-ahead: with `durable`, until the update is committed.
    Call {
        id: CallId,
        update: turn::CallUpdate,
        durable: bool,
        client: C,
    },
    /// The answer to `Effect::Load` and `Effect::TakeClaim`. `None` if there is no such session.
    Loaded(Result<Option<Snapshot>, Error>),
    /// The answer to `Effect::Post`, `Effect::Delete` and `Effect::MarkDamaged`.
    Written(Result<(), Error>),
    /// The answer to `Effect::Release`: the commands that kept the claim from being released.
    Released(Result<Vec<InboxEntry>, Error>),
    /// The answer to `Effect::Append`: whether the claim was still good.
    Appended(Result<bool, Error>),
    Timer(Timer),
}

impl<C> Input<C> {
    pub fn wake() -> Self {
        Self::Wake { seq: None, since: Millis::MAX }
    }
}

pub enum SessionRequest {
    /// Answered with the last number before the command's events.
    Command(Command),
    Read,
    /// Answered once the prompt's turn has ended, or it is known to get none.
    Wait(MessageId),
    /// Answered with the session's last number. The watcher gets all later events.
    Watch {
        after: Option<Seq>,
        projection: ProjectionKind,
        watcher: Box<dyn Watcher>,
    },
    Delete,
    /// Finish the step, and start no other. Answered once the claim is released.
    Drain,
    /// Stop at once. Answered likewise.
    Cut,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// Look whether the session is still of use, or its owner has died.
    Tick,
    /// Store the deltas that have gathered.
    Flush,
}

/// Who holds a session's claim, and what is new in its journal and inbox.
pub struct Snapshot {
    /// On a first load: the fold of the events that nobody needs to be told of.
    pub base: Option<Box<State>>,
    pub records: Vec<Record>,
    pub inbox: Vec<InboxEntry>,
    pub holder: Holder,
}

/// Who has the claim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Or a process that has died.
    Nobody,
    ThisProcess(Epoch),
    AnotherProcess,
}

/// A command that a process has left for the holder of the claim.
#[derive(Clone, Debug)]
pub struct InboxEntry {
    pub number: i64,
    /// Or why this version cannot read it.
    pub command: Result<Command, String>,
}

#[derive(Debug)]
pub enum Effect {
    Turn(turn::TurnEffect),
    /// Read the inbox and the records after `after`. On a first load, fold those from before the time `since`.
    Load {
        after: Seq,
        since: Millis,
    },
    /// The same, and take the claim unless a live process has it.
    TakeClaim {
        after: Seq,
    },
    Post(Command),
    Append(Append),
    /// Remove the `drained` commands from the inbox and, unless it holds others, release the claim.
    Release {
        epoch: Epoch,
        drained: Vec<i64>,
        /// First store the state as it is now, so that a load can start from there.
        checkpoint: bool,
    },
    Delete,
    MarkDamaged,
    SetTimer {
        timer: Timer,
        after_ms: Millis,
    },
    /// The session may be unloaded, unless a request is on its way.
    Idle,
    /// This machine is ahead of the journal, or behind it. The next starts from the journal, as after a crash.
    Stop(Option<Error>),
}

/// All of it is stored, or none.
#[derive(Debug)]
pub struct Append {
    pub epoch: Epoch,
    pub records: Vec<Record>,
    /// The whole of the records that are abridged.
    pub blobs: Blobs,
    /// Set where what lists show has changed.
    pub summary: Option<Box<Summary>>,
    /// The commands of the inbox that have been carried out.
    pub drained: Vec<i64>,
    /// What "always" answers have chosen for the project.
    pub rules: Vec<Rule>,
}

/// The process around the machine: an actor, or the simulator. No method may block.
pub trait Host<C> {
    fn perform(&mut self, state: &State, effect: Effect);

    /// Shows the state to the client of a `Request::Read`, whose answer follows.
    fn show(&mut self, client: &mut C, state: &State);

    fn answer(&mut self, client: C, result: Result<Seq, Error>);

    fn is_waiting(&self, client: &C) -> bool;

    /// Sees each event that this process adds, apart from the pieces of a reply.
    fn observe(&mut self, state: &State, record: &Record);

    /// Refuses a command that would pass one of the process's limits.
    fn admit(&mut self, client: &mut C, state: &State, command: &Command) -> Result<(), Error>;

    fn is_closing(&self) -> bool;

    fn is_alive(&self, process: &str) -> bool;

    /// Whether background commands of the session run here.
    fn has_jobs(&self, state: &State) -> bool;
}
