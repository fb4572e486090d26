//! What goes into a permission decision and what comes out.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilterKey, Lifetime, Permission, Policy};
use crate::session::CallId;
use crate::tool::Preview;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Rule {
    pub permission: String,
    pub pattern: String,
    pub action: Action,
}

impl Rule {
    pub fn allow(permission: Permission, pattern: String) -> Self {
        Self { permission: permission.to_string(), pattern, action: Action::Allow }
    }

    /// Among a project's saved rules, this says that its new sessions start in mode `auto`.
    pub fn auto_mode() -> Self {
        Self { permission: "mode".into(), pattern: "auto".into(), action: Action::Allow }
    }

    /// How far it reaches once it is saved.
    pub fn lifetime(&self) -> Lifetime {
        if self.is_for_all_projects() { Lifetime::AllProjects } else { Lifetime::Project }
    }

    /// A host is saved for all projects, and any other rule for its own.
    pub fn is_for_all_projects(&self) -> bool {
        self.permission == Permission::Network
    }
}

impl fmt::Display for Rule {
    /// As config spells it, without the action.
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} {}", self.permission, self.pattern)
    }
}

/// Rules written together, such as one map of glob to action. The last match is the set's answer,
/// and a set that answers deny is final, whatever other sets say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuleSet(pub Vec<Rule>);

/// Settles what the rules leave to ask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Ask,
    Auto,
    Allow,
    Plan,
}

/// What one session may do, on top of its project's rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rights {
    pub agent: Vec<RuleSet>,
    pub session: Vec<Rule>,
    /// Allows that were granted with an approval.
    pub grants: Vec<Rule>,
    pub mode: Mode,
    /// `--dangerously-skip-permissions`: every ask is answered with yes.
    pub skip_asks: bool,
    /// Directories that count as part of the project.
    pub extra_dirs: Vec<PathBuf>,
    /// A subagent has at most these rights.
    pub parent: Option<Arc<Rights>>,
}

/// Something that a call needs permission for. Paths are absolute, with symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Need {
    Read(PathBuf),
    Edit(PathBuf),
    /// The path that the call gave for the previous need, if that path goes through a symlink.
    Symlink {
        path: PathBuf,
        edits: bool,
    },
    Command {
        line: String,
        cwd: PathBuf,
        /// Why the model wants it to run outside the sandbox of mode `auto`.
        outside: Option<String>,
    },
    /// Any other tool, by its permission's name.
    Use {
        permission: Permission,
        pattern: String,
    },
    /// Needs no allow, but a deny stops it.
    NoDeny {
        permission: Permission,
        pattern: String,
    },
}

/// What a call is about to do.
#[derive(Clone, Debug, PartialEq)]
pub struct Intent {
    pub tool: String,
    pub needs: Vec<Need>,
    pub preview: Preview,
}

impl Need {
    /// Its permission, unless that is one of those that pass by default.
    pub fn guarded_permission(&self) -> Option<Permission> {
        match self {
            Self::Read(_) | Self::Symlink { .. } | Self::NoDeny { .. } => None,
            Self::Edit(_) => Some(Permission::Edit),
            Self::Command { .. } => Some(Permission::Bash),
            Self::Use { permission, .. } => Some(*permission).filter(|permission| !permission.is_harmless()),
        }
    }
}

impl Intent {
    /// The intent of a call that needs one named permission, and is shown by its arguments.
    pub fn of_use(tool: &str, permission: Permission, pattern: String, arguments: serde_json::Value) -> Self {
        Self {
            tool: tool.into(),
            needs: vec![Need::Use { permission, pattern }],
            preview: Preview::Arguments { arguments },
        }
    }
}

pub enum Verdict {
    Allow(Clearance),
    Ask(Box<Approval>),
    /// The reason goes to the model.
    Deny(String),
}

/// The terms on which a call may run.
#[derive(Clone)]
pub struct Clearance {
    pub readable: ReadFilter,
    /// It is a command line that is known to do nothing but read the project.
    pub only_reads: bool,
    /// The rules that let it through.
    pub policy: Policy,
}

/// Tells a search, or a sandboxed command, which of the files that it meets it may open.
#[derive(Clone)]
pub struct ReadFilter {
    pub allows: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    /// For a sandboxed command: the paths at which the rules that deny reading start.
    pub denied_roots: Vec<PathBuf>,
    /// For a sandboxed command: no rule denies reading, so only secret files are hidden.
    pub only_secrets: bool,
    /// For a sandboxed command: all that the answers depend on.
    pub cache_key: Option<Arc<FilterKey>>,
}

impl ReadFilter {
    pub fn new(allows: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self { allows: Arc::new(allows), denied_roots: Vec::new(), only_secrets: false, cache_key: None }
    }

    pub fn everything() -> Self {
        Self::new(|_| true)
    }
}

/// A call that waits for a yes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub tool: String,
    pub permission: String,
    pub patterns: Vec<String>,
    /// The rules that "always" saves for the project.
    pub always: Vec<Rule>,
    pub grants: Vec<Grant>,
    pub preview: Preview,
    /// What the preview does not tell, such as why a command would run outside the sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// A yes runs the command outside the sandbox of mode `auto`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_unconfined: bool,
    /// The grant that is most likely to be wanted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proposed: Option<GrantScope>,
    /// The start of the command, which the user may edit into a grant of their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefix: Option<String>,
    /// Set if the answer may switch the session and its project to mode `auto`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub auto: Option<AutoOffer>,
    /// The later calls of the same reply that need approval too. One answer can cover them all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<OtherCall>,
}

/// What mode `auto` would let run without asking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AutoOffer {
    Edits,
    EditsAndCommands,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OtherCall {
    pub call_id: CallId,
    /// It offers no choices of its own.
    pub approval: Approval,
}

/// A wider yes that an approval offers for the session or the project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Grant {
    #[serde(rename = "rung")]
    pub scope: GrantScope,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Rung")]
pub enum GrantScope {
    ExactAction,
    CommandPrefix { tokens: usize },
    PathPrefix { segments: usize },
    WholeTool,
}
