//! What goes into a permission decision and what comes out.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FilterKey, Permission};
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
    Allow(ReadFilter),
    Ask(Box<Approval>),
    /// The reason goes to the model.
    Deny(String),
}

/// Tells a search, or a sandboxed command, which of the files that it meets it may open.
#[derive(Clone)]
pub struct ReadFilter {
    pub allows: Arc<dyn Fn(&Path) -> bool + Send + Sync>,
    /// For a sandboxed command: the paths at which the rules that deny reading start.
    pub denied_roots: Vec<PathBuf>,
    /// For a sandboxed command: all that the answers depend on.
    pub cache_key: Option<Arc<FilterKey>>,
}

impl ReadFilter {
    pub fn new(allows: impl Fn(&Path) -> bool + Send + Sync + 'static) -> Self {
        Self { allows: Arc::new(allows), denied_roots: Vec::new(), cache_key: None }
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
}

/// A wider yes that an approval offers for the rest of the session.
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
