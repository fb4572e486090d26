//! The decision.

use std::iter;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check::{Fit, covers};
use super::{
    Action, Clearance, HostPattern, Mode, Need, ParsedCall, Permission, Places, ReadFilter, Rights, Rule, RuleCheck,
    RuleSet, Uncertainty, Verdict, approval, fixed_start, is_in_packages, is_secret_path,
};

/// Mode `auto` still asks before an edit under one of these names: they decide what runs.
pub const GUARDED_NAMES: &[&str] = &[
    ".git",
    ".tidecode",
    "tidecode.json",
    "tidecode.jsonc",
    ".mcp.json",
    ".claude",
    ".agents",
    ".tinycode",
    "tinycode.json",
    "tinycode.jsonc",
];

/// What is installed on the machine. A confined command may name it, since it cannot change it.
const SYSTEM_DIRECTORIES: [&str; 7] = ["/bin", "/etc", "/lib", "/opt", "/proc", "/sys", "/usr"];

/// What a project's config says about permissions.
#[derive(Clone, Debug, Default)]
pub struct ProjectRules {
    pub sets: Vec<RuleSet>,
    /// Commands run in a sandbox that hides what may not be read.
    pub is_sandboxed: bool,
    /// A probe has shown that commands can change nothing but the project, and reach no host unasked.
    pub is_confined: bool,
    /// Confined commands have a `/tmp` of their own.
    pub has_private_tmp: bool,
    pub allow_hosts: Vec<HostPattern>,
    /// Whether a user can add to those.
    pub asks_for_hosts: bool,
    /// The files from which config took a key or a token.
    pub credential_files: Vec<PathBuf>,
}

/// All the rules that apply to one session.
#[derive(Clone)]
pub struct Policy {
    pub project: Arc<ProjectRules>,
    pub rights: Arc<Rights>,
    /// The allows that were saved for the project.
    pub always: Arc<Vec<Rule>>,
}

impl PartialEq for Policy {
    fn eq(&self, other: &Self) -> bool {
        let Self { project, rights, always } = self;
        Arc::ptr_eq(project, &other.project) && *rights == other.rights && *always == other.always
    }
}

/// The cache key of a sandboxed command's read filter. Filters with equal keys agree on every path.
#[derive(PartialEq)]
pub struct FilterKey(Policy, Places);

/// What the rules say of one check. An error is the reason for a refusal.
type Ruling = Result<Action, String>;

impl Policy {
    pub fn decide(self, call: ParsedCall) -> Verdict {
        self.judge(call, true)
    }

    /// For a call that somebody has approved: only a deny can stop it.
    pub fn confirm(self, call: ParsedCall) -> Verdict {
        self.judge(call, false)
    }

    fn judge(self, call: ParsedCall, may_ask: bool) -> Verdict {
        let ParsedCall { intent, places, checks, .. } = &call;
        let mut open = Vec::new();
        for check in checks {
            match self.weigh(check, &intent.tool, places) {
                Err(reason) => return Verdict::Deny(reason),
                Ok(true) if may_ask => open.push(check),
                Ok(_) => {}
            }
        }
        if open.is_empty() {
            let only_reads = call.only_reads();
            Verdict::Allow(Clearance { policy: self.clone(), readable: self.read_filter(call), only_reads })
        } else {
            Verdict::Ask(Box::new(approval::build(&call, &open)))
        }
    }

    /// Whether the check needs approval. An error is the reason for a refusal.
    pub fn weigh(&self, check: &RuleCheck, tool: &str, places: &Places) -> Result<bool, String> {
        let mut asks = false;
        for rights in self.lineage() {
            let action = self.ruling(rights, check, tool, places)?;
            if rights.mode == Mode::Plan && check.changes {
                return Err(format!(
                    "Plan mode refuses `{} {}`: until a plan is accepted, only what is known to change nothing may \
                     run.\nread, grep and glob still work. So do plain commands such as ls, cat, git log and git diff.",
                    check.permission, check.names[0]
                ));
            }
            asks |= action == Action::Ask
                && !mode_allows(rights, check, places)
                && !self.passes_confined(rights, check, tool, places);
        }
        Ok(asks && !check.deny_only)
    }

    /// The session's rights, then those of each session above it.
    pub fn lineage(&self) -> impl Iterator<Item = &Rights> {
        iter::successors(Some(&*self.rights), |rights| rights.parent.as_deref())
    }

    /// The last rule of config, the agent or the session that matches. An error is the reason for a refusal.
    fn last_match<'a>(
        &'a self,
        rights: &'a Rights,
        check: &RuleCheck,
        tool: &str,
        places: &Places,
    ) -> Result<Option<&'a Rule>, String> {
        let configured = self.project.sets.iter().map(|set| ("the config's", &set.0[..]));
        let of_agent = rights.agent.iter().map(|set| ("the agent's", &set.0[..]));
        let of_session = rights.session.chunks(1).map(|set| ("the session's", set));
        let mut last = None;
        for (whose, set) in configured.chain(of_agent).chain(of_session) {
            match set.iter().rev().find_map(|rule| Some((rule, check.fit(rule, tool, &places.home)?))) {
                Some((rule, fit)) if rule.action == Action::Deny => return Err(refusal(check, whose, rule, fit)),
                Some((rule, _)) => last = Some(rule),
                None => {}
            }
        }
        Ok(last)
    }

    fn ruling(&self, rights: &Rights, check: &RuleCheck, tool: &str, places: &Places) -> Ruling {
        let added = |path: &Path| check.permission == Permission::ExternalDirectory && is_added(rights, path);
        let default = if check.permission.is_harmless() || check.only_reads { Action::Allow } else { Action::Ask };
        let action = self.last_match(rights, check, tool, places)?.map_or(default, |rule| rule.action);
        // A grant for a directory does not reach what decides which programs run, unless it names that.
        let is_config = |path: &Path| places.config.is_absolute() && path.starts_with(&places.config);
        let needs_naming = || {
            let is_sensitive = |path: &Path| is_config(path) || is_guarded(below_project(rights, path, places));
            check.permission == Permission::Edit && check.path.as_deref().is_some_and(is_sensitive)
        };
        let names_guarded = |rule: &Rule| {
            let pattern = Path::new(&rule.pattern);
            is_config(pattern) || is_guarded(below_project(rights, pattern, places))
        };
        let allows = |rule: &Rule| {
            rule.action == Action::Allow
                && check.fit(rule, tool, &places.home).is_some()
                && (!needs_naming() || names_guarded(rule))
        };
        // A person gave each grant, in whichever of the sessions it was asked for.
        let mut granted = self.lineage().flat_map(|rights| &rights.grants).chain(self.always.iter());
        let allowed = action == Action::Allow || check.path.as_deref().is_some_and(added) || granted.any(allows);
        Ok(if allowed { Action::Allow } else { Action::Ask })
    }

    /// A search cannot stop to ask about each file, so it leaves out those that would need more
    /// permission than the search itself had.
    fn read_filter(self, ParsedCall { intent, places, .. }: ParsedCall) -> ReadFilter {
        // A command is kept only from what is denied or secret, as its arguments are.
        let searches = intent.needs.iter().any(|need| matches!(need, Need::Read(_)));
        let is_sandboxed = self.project.is_sandboxed && matches!(intent.needs[..], [Need::Command { .. }]);
        let denies: Vec<&Rule> = if is_sandboxed { self.denies(Permission::Read).collect() } else { Vec::new() };
        let only_secrets = is_sandboxed && denies.is_empty();
        let start = |rule: &&Rule| Some(fixed_start(&rule.pattern, &places.root, places.home.as_ref())?.0);
        let denied_roots = denies.iter().filter_map(start).collect();
        let cache_key = is_sandboxed.then(|| Arc::new(FilterKey(self.clone(), places.clone())));
        let filter = move |path: &Path| {
            let named =
                || intent.needs.iter().filter_map(|need| if let Need::Read(path) = need { Some(path) } else { None });
            let secret = self.is_secret(path) && !(is_sandboxed && is_in_packages(path, &places.root));
            if only_secrets && !secret || named().any(|named| named == path) {
                return true;
            }
            let read =
                |path: &Path| RuleCheck { by_tool: searches, ..RuleCheck::path(Permission::Read, path, &places) };
            let check = read(path);
            self.lineage().all(|rights| {
                let ruling = |check: &RuleCheck| self.ruling(rights, check, &intent.tool, &places);
                let readable = match ruling(&check) {
                    Ok(Action::Ask) => {
                        !searches
                            || mode_allows(rights, &check, &places)
                            || named().any(|named| ruling(&read(named)) == Ok(Action::Ask))
                    }
                    other => other.is_ok(),
                };
                readable
                    && (!secret || ruling(&check.also(Permission::SecretRead)) == Ok(Action::Allow))
                    && (path.starts_with(&places.root) || ruling(&check.also(Permission::ExternalDirectory)).is_ok())
            })
        };
        ReadFilter { allows: Arc::new(filter), denied_roots, only_secrets, cache_key }
    }

    pub fn is_secret(&self, path: &Path) -> bool {
        is_secret_path(path) || self.project.credential_files.iter().any(|file| file == path)
    }

    pub fn denies(&self, permission: Permission) -> impl Iterator<Item = &Rule> {
        self.rules_on(permission).filter(|rule| rule.action == Action::Deny)
    }

    /// Whether any rule asks about this permission, or denies it.
    pub fn restricts(&self, permission: Permission) -> bool {
        self.rules_on(permission).any(|rule| rule.action != Action::Allow)
    }

    fn rules_on(&self, permission: Permission) -> impl Iterator<Item = &Rule> {
        let sets = self.project.sets.iter().chain(self.lineage().flat_map(|rights| &rights.agent));
        let rules = sets.flat_map(|set| &set.0).chain(self.lineage().flat_map(|rights| &rights.session));
        rules.filter(move |rule| covers(&rule.permission, permission, None))
    }

    /// Mode `auto` lets a confined command run, unless a rule asks for that very command.
    fn passes_confined(&self, rights: &Rights, check: &RuleCheck, tool: &str, places: &Places) -> bool {
        let is_singled_out = |rule: Option<&Rule>| rule.is_some_and(|rule| rule.pattern != "*");
        let is_of_system =
            |path: &Path| SYSTEM_DIRECTORIES.iter().any(|it| path.starts_with(it)) && !path.starts_with(&places.home);
        // The sandbox bounds what a path that only the shell knows can lead to.
        let is_bounded = match check.permission {
            Permission::Bash => true,
            Permission::Edit | Permission::Read => check.uncertainty == Uncertainty::Hidden,
            Permission::ExternalDirectory => {
                check.uncertainty == Uncertainty::Hidden || check.path.as_deref().is_some_and(is_of_system)
            }
            _ => false,
        };
        rights.mode == Mode::Auto
            && is_bounded
            && self.project.is_confined
            && !self.last_match(rights, check, tool, places).is_ok_and(is_singled_out)
    }
}

impl ParsedCall {
    fn only_reads(&self) -> bool {
        let mut commands =
            self.checks.iter().filter(|it| it.permission == Permission::Bash && !it.deny_only).peekable();
        commands.peek().is_some()
            && commands.all(|check| check.only_reads)
            && self.checks.iter().all(|check| check.permission != Permission::Edit)
    }
}

/// Whether a path from the project's top has one of [`GUARDED_NAMES`] in it.
pub(super) fn is_guarded(relative: &Path) -> bool {
    relative.iter().any(|name| GUARDED_NAMES.iter().any(|guarded| name.eq_ignore_ascii_case(guarded)))
}

/// The part of a path after the project or an added directory, or all of it.
fn below_project<'a>(rights: &Rights, path: &'a Path, places: &Places) -> &'a Path {
    iter::once(&places.root).chain(&rights.extra_dirs).find_map(|base| path.strip_prefix(base).ok()).unwrap_or(path)
}

fn is_added(rights: &Rights, path: &Path) -> bool {
    rights.extra_dirs.iter().any(|directory| path.starts_with(directory))
}

fn mode_allows(rights: &Rights, check: &RuleCheck, places: &Places) -> bool {
    let ordinary = |path: &Path| {
        let inside = iter::once(&places.root).chain(&rights.extra_dirs).find_map(|base| path.strip_prefix(base).ok());
        inside.is_some_and(|relative| !is_guarded(relative))
            && !path.starts_with(&places.config)
            && (!path.starts_with(&places.data) || places.root.starts_with(&places.data))
    };
    rights.skip_asks
        || rights.mode == Mode::Allow
        || rights.mode == Mode::Auto
            && check.permission == Permission::Edit
            && check.path.as_deref().is_some_and(ordinary)
}

fn refusal(check: &RuleCheck, whose: &str, rule: &Rule, fit: Fit) -> String {
    let name = &check.names[0];
    let rule = format!("{whose} rule `{} {}`", rule.permission, rule.pattern);
    match fit {
        Fit::Sure if check.deny_only && check.permission == Permission::Read => format!(
            "Permission denied: {rule} refuses `{name}`, which this command would read.\nLeave it out, as the grep tool \
             does."
        ),
        Fit::Sure => format!(
            "Permission denied: {rule} refuses `{name}`.\nDo not try to get around it. What it does not cover still works."
        ),
        Fit::Possible => format!(
            "Permission denied: there is no telling whether `{name}` breaks {rule}, a deny.\n\
             Write the command and its paths out plainly."
        ),
    }
}

/// Whether every call of this tool would be denied, so that the model need not hear of it.
pub fn forbids(project: &[RuleSet], agent: &[RuleSet], tool: &str, permission: Permission) -> bool {
    forbidding_rule(project.iter().chain(agent), tool, permission).is_some()
}

/// The refusal of a call to a tool that was not offered, if a rule is the reason.
pub fn refusal_of_tool(project: &[RuleSet], agent: &[RuleSet], tool: &str, permission: Permission) -> Option<String> {
    let (whose, rule) = [("the config's", project), ("the agent's", agent)]
        .into_iter()
        .find_map(|(whose, sets)| Some((whose, forbidding_rule(sets.iter(), tool, permission)?)))?;
    Some(format!(
        "Denied: {whose} rule `{} {}` refuses every call of `{tool}`.\nTools that no rule denies still work.",
        rule.permission, rule.pattern
    ))
}

fn forbidding_rule<'a>(
    mut sets: impl Iterator<Item = &'a RuleSet>,
    tool: &str,
    permission: Permission,
) -> Option<&'a Rule> {
    sets.find_map(|set| {
        // An exception for one of its tools keeps all of `mcp` from being denied.
        let is_exception =
            |rule: &Rule| tool == "mcp" && rule.action != Action::Deny && rule.permission.starts_with("mcp__");
        let rules =
            set.0.iter().rev().filter(|rule| covers(&rule.permission, permission, Some(tool)) || is_exception(rule));
        rules.take_while(|rule| rule.action == Action::Deny).find(|rule| rule.pattern == "*")
    })
}
