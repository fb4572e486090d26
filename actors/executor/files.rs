//! Recording what a call did to files: for undo, and as outputs.

use std::path::PathBuf;
use std::sync::Arc;

use tidecode_core::permission::{Intent, Need, Permission, ReadFilter};
use tidecode_core::session::machine::{CallUpdate, FilesUpdate};
use tidecode_core::session::{MessageId, Millis, PathChange, Producer, SessionId, State, Step, changes_of};
use tidecode_core::tool::{Class, Detail, Outcome, add_note};
use tidecode_permission::line_paths;
use tidecode_store as store;
use tidecode_sys::fs::Directory;
use tidecode_sys::jail::within;
use tidecode_sys::now;
use tidecode_workspace::outputs::{self, OutputScan};
use tidecode_workspace::{Baseline, Changes, directory};

use super::CallContext;
use crate::{Error, blocking, workspace};

/// What a call may change.
pub enum Reach {
    Nothing,
    Files(Vec<PathBuf>),
    /// Anything in the project. A command comes with its line and working directory.
    Project(Option<(String, PathBuf)>),
    /// Its child session keeps the record.
    Subagent,
}

impl Reach {
    pub fn of(intent: &Intent, class: Class) -> Self {
        if class == Class::Wait {
            return Self::Project(None);
        }
        let mut files = Vec::new();
        for need in &intent.needs {
            match need {
                Need::Command { line, cwd, .. } => return Self::Project(Some((line.clone(), cwd.clone()))),
                Need::Use { permission: Permission::Mcp | Permission::Plugin, .. } => return Self::Project(None),
                Need::Use { permission: Permission::Task, .. } => return Self::Subagent,
                Need::Edit(path) => files.push(path.clone()),
                Need::Read(_) | Need::Symlink { .. } | Need::Use { .. } | Need::NoDeny { .. } => {}
            }
        }
        if files.is_empty() { Self::Nothing } else { Self::Files(files) }
    }
}

pub struct Recording {
    baseline: Option<Baseline>,
    directory: Option<Directory>,
    /// A file tool changes all its files or none, so after its failure any change is someone else's.
    all_or_nothing: bool,
    producer: Producer,
    readable: ReadFilter,
    since: Millis,
}

impl CallContext {
    pub(super) async fn start_recording(&self, reach: Reach, readable: &ReadFilter) -> Option<Recording> {
        let (producer, all_or_nothing) = match reach {
            Reach::Nothing => return None,
            Reach::Subagent => (Producer::Subagent, false),
            Reach::Files(_) => (Producer::Agent, true),
            Reach::Project(_) => (Producer::Agent, false),
        };
        let baseline = if producer == Producer::Agent { self.baseline(reach).await } else { None };
        let directory = baseline.as_ref().and_then(|_| Directory::open(&self.context.directory).ok());
        Some(Recording { baseline, directory, all_or_nothing, producer, readable: readable.clone(), since: now() })
    }

    /// Tells the user what undo will not cover, before they are asked to approve the call.
    pub(super) async fn warn_before_asking(&self, reach: Reach) {
        if matches!(reach, Reach::Project(_)) {
            self.baseline(reach).await;
        }
    }

    /// The files' state before the call. Also warns of what undo will not cover.
    async fn baseline(&self, reach: Reach) -> Option<Baseline> {
        if !self.setup.project.config.snapshot {
            return None;
        }
        let services = self.services.clone();
        let project = Arc::clone(&self.setup.project);
        let editor = self.context.editor.clone();
        let take = blocking(move || {
            let jail = project.jail.as_ref();
            let whole = || services.snapshots.baseline(&project.root, &services.paths.data, jail);
            let home = jail.map_or(&services.paths.home, |jail| &jail.dir);
            within(jail, || match reach {
                _ if project.has_moved() => None,
                Reach::Files(files) => Some(Baseline::of_files(&files, editor)),
                Reach::Project(Some((line, cwd))) => {
                    Some(whole()?.before_line(&line, line_paths(&line, &home.to_string_lossy()), &cwd))
                }
                _ => whole(),
            })
        });
        let taken = self.cancel.run_until_cancelled(take).await?.and_then(|taken| taken.map_err(Error::unavailable));
        let baseline = taken.map_err(|error| self.report_files(Err(error))).ok()?;
        let warning =
            self.services.snapshots.warning(baseline.as_ref(), &self.setup.project.root, &self.context.session);
        if let Some(warning) = warning.filter(|_| baseline.is_some() || !self.setup.project.in_git) {
            self.report_files(Ok(FilesUpdate { warnings: vec![warning], ..FilesUpdate::default() }));
        }
        baseline
    }

    pub(super) async fn finish_recording(&self, recording: Option<Recording>, outcome: &mut Outcome) {
        let Some(Recording { baseline, directory, all_or_nothing, producer, readable, since }) = recording else {
            return;
        };
        // A comparison would take every file for deleted.
        if directory.is_some_and(|directory| directory::was_renamed(&directory, &self.context.directory)) {
            return self.report_files(Err(Error::Invalid("the session's directory was renamed meanwhile".into())));
        }
        let baseline = baseline.filter(|_| !all_or_nothing || matches!(outcome.detail, Some(Detail::Edit { .. })));
        // One `stat` here is cheaper than the trip to another thread, and spares most calls that trip.
        let has_outputs = self.context.directory.join(outputs::DIR).is_dir();
        if baseline.is_none() && !has_outputs {
            return;
        }
        let directory = self.context.directory.clone();
        let known = Arc::clone(&self.outputs);
        let services = self.services.clone();
        let look = move || {
            let mut changes = baseline.map(|it| services.snapshots.changes(it, since)).unwrap_or_default();
            let look = OutputScan { directory: &directory, known: &known, readable: &readable, producer, since };
            (if has_outputs { look.publish(&mut changes.blobs) } else { Default::default() }, changes)
        };
        let project = Arc::clone(&self.setup.project);
        let look =
            move || if project.has_moved() { Ok(Default::default()) } else { within(project.jail.as_ref(), look) };
        let recorded = async {
            let (found, Changes { files, blobs, warning, uncovered }) =
                blocking(look).await?.map_err(Error::unavailable)?;
            self.services.sessions.storage.put_blobs(&self.context.session, blobs).await?;
            for refusal in &found.refusals {
                add_note(&mut outcome.output, refusal);
            }
            let warnings = warning.into_iter().chain(found.refusals).collect();
            Ok(FilesUpdate { changes: files, uncovered, publications: found.publications, warnings })
        };
        self.report_files(recorded.await);
    }

    /// Makes what a subagent's turn did to files a part of this call, so that undo covers it.
    pub(super) async fn adopt_changes(&self, child: &SessionId, turn: MessageId) {
        let directory = self.context.directory.clone();
        let project = Arc::clone(&self.setup.project);
        let gather = move |state: &State| {
            let steps = || state.steps().filter(|step| step.turn_id == turn);
            let changes = changes_of(steps());
            let mut uncovered = workspace::uncovered(steps().flat_map(Step::calls), &project);
            let its_directory = &state.summary.directory;
            if *its_directory == directory || changes.is_empty() {
                return (changes, uncovered);
            }
            uncovered.push(format!("what a subagent did in {} is not taken back", its_directory.display()));
            (Vec::new(), uncovered)
        };
        let adopted = async {
            let (changes, uncovered) = self.services.sessions.read(child, gather).await?;
            let session = self.context.session.clone();
            let blobs = changes.iter().flat_map(PathChange::blobs).collect::<Vec<_>>();
            if !blobs.is_empty() {
                let journal = &self.services.sessions.storage.journal;
                journal.write(move |connection| store::blobs::share(connection, &session, &blobs)).await?;
            }
            Ok(FilesUpdate { changes, uncovered, ..FilesUpdate::default() })
        };
        if self.setup.project.config.snapshot {
            self.report_files(adopted.await);
        }
    }

    fn report_files(&self, update: Result<FilesUpdate, Error>) {
        self.report(CallUpdate::Files(update.unwrap_or_else(|error| FilesUpdate {
            uncovered: vec!["a call's changes could not be recorded, so they stay".into()],
            warnings: vec![format!("what this call did to files is not recorded, and cannot be undone: {error}")],
            ..FilesUpdate::default()
        })));
    }
}
