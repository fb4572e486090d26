//! The permissions that rules can name.

use std::fmt;

use Permission::*;

/// What a call needs to be allowed to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Permission {
    #[default]
    Read,
    Edit,
    Bash,
    WebFetch,
    WebSearch,
    Mcp,
    /// A tool of a plugin, or of a program that embeds the engine.
    Plugin,
    Task,
    Worktree,
    Question,
    TodoWrite,
    PlanEnter,
    PlanExit,
    Skill,
    SecretRead,
    DestructiveShell,
    SecretShell,
    /// A path outside the project.
    ExternalDirectory,
    /// A sandboxed command's connection to a host. Config has `exec.allow_hosts` for it, and no rule.
    Network,
}

impl Permission {
    /// Those that stand for tools.
    pub const OF_TOOLS: [Self; 13] =
        [Read, Edit, Bash, WebFetch, WebSearch, Mcp, Plugin, Task, Worktree, Question, TodoWrite, PlanEnter, PlanExit];
    /// Those that a risky call needs on top of its tool's.
    pub const SECOND_CHECKS: [Self; 4] = [SecretRead, DestructiveShell, SecretShell, ExternalDirectory];

    /// As rules spell it.
    pub const fn name(self) -> &'static str {
        match self {
            Read => "read",
            Edit => "edit",
            Bash => "bash",
            WebFetch => "webfetch",
            WebSearch => "websearch",
            Mcp => "mcp",
            Plugin => "plugin",
            Task => "task",
            Worktree => "worktree",
            Question => "question",
            TodoWrite => "todowrite",
            PlanEnter => "plan_enter",
            PlanExit => "plan_exit",
            Skill => "skill",
            SecretRead => "secret-read",
            DestructiveShell => "destructive-shell",
            SecretShell => "secret-shell",
            ExternalDirectory => "external_directory",
            Network => "network",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::OF_TOOLS.into_iter().chain(Self::SECOND_CHECKS).chain([Skill, Network]).find(|known| known.name() == name)
    }

    /// Its tools change nothing outside the session, so it is allowed by default.
    pub fn is_harmless(self) -> bool {
        matches!(self, Read | Skill | Task | Question | TodoWrite | PlanEnter | PlanExit)
    }

    /// Its patterns are command lines.
    pub fn is_on_commands(self) -> bool {
        matches!(self, Bash | DestructiveShell | SecretShell)
    }

    /// Its patterns are paths.
    pub fn is_on_paths(self) -> bool {
        matches!(self, Read | Edit | SecretRead | ExternalDirectory)
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Rules and stored approvals hold a name, since a rule's may be a glob or a tool's.
impl PartialEq<Permission> for String {
    fn eq(&self, permission: &Permission) -> bool {
        self == permission.name()
    }
}
