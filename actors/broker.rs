//! The actor that decides on every call of a project.

use std::path::PathBuf;
use std::sync::Arc;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use tidecode_core::permission::{Intent, Need, Places, Policy, ProjectRules, Rights, Rule, Verdict};
use tidecode_permission::parse_call;
use tidecode_sys::jail::Jail;

pub struct PermissionBroker {
    places: Places,
    jail: Option<Jail>,
    /// The allows that were saved for the project.
    always: Arc<Vec<Rule>>,
    /// Which load of the project read them, so that an older one is ignored.
    version: u64,
}

impl PermissionBroker {
    pub fn new(places: Places, jail: Option<Jail>) -> Self {
        Self { places, jail, always: Arc::default(), version: 0 }
    }
}

impl Actor for PermissionBroker {
    type Context = Context<Self>;
}

#[derive(Message)]
#[rtype(result = "Verdict")]
pub struct Decide {
    pub project: Arc<ProjectRules>,
    pub directory: PathBuf,
    pub rights: Arc<Rights>,
    pub intent: Intent,
    /// The call has been approved, so only deny rules are checked.
    pub approved: bool,
}

impl Handler<Decide> for PermissionBroker {
    type Result = ResponseFuture<Verdict>;

    fn handle(&mut self, message: Decide, _: &mut Context<Self>) -> Self::Result {
        let Decide { project, directory, rights, intent, approved } = message;
        let policy = Policy { project, rights, always: Arc::clone(&self.always) };
        let places = Places { directory, ..self.places.clone() };
        // Parsing a command line may take long, and following paths reads the disk.
        let may_block = intent.needs.iter().any(|need| matches!(need, Need::Command { .. }));
        let jail = self.jail.clone();
        let judge = move || {
            let request = parse_call(&policy, intent, places, jail.as_ref());
            if approved { policy.confirm(request) } else { policy.decide(request) }
        };
        Box::pin(async move {
            if !may_block {
                return judge();
            }
            let verdict = tokio::task::spawn_blocking(judge).await;
            verdict.unwrap_or_else(|error| Verdict::Deny(format!("The command's paths could not be checked: {error}")))
        })
    }
}

/// The project's saved rules, as the database had them at a load. Loads may finish out of order.
#[derive(Message)]
#[rtype(result = "()")]
pub struct SetSavedRules {
    pub rules: Vec<Rule>,
    pub version: u64,
}

impl Handler<SetSavedRules> for PermissionBroker {
    type Result = ();

    fn handle(&mut self, SetSavedRules { rules, version }: SetSavedRules, _: &mut Context<Self>) {
        if version > self.version {
            self.always = Arc::new(rules);
            self.version = version;
        }
    }
}

/// Gives the allows that were saved for the project.
#[derive(Message)]
#[rtype(result = "Arc<Vec<Rule>>")]
pub struct SavedRules;

impl Handler<SavedRules> for PermissionBroker {
    type Result = Arc<Vec<Rule>>;

    fn handle(&mut self, _: SavedRules, _: &mut Context<Self>) -> Self::Result {
        Arc::clone(&self.always)
    }
}
