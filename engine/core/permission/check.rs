//! One question to the rules: may this permission be used on this command or path?

use std::path::{Path, PathBuf};

use super::{Action, Intent, Permission, Rule, glob};

/// The directories that give paths and patterns their meaning, with symlinks resolved.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Places {
    /// The project.
    pub root: PathBuf,
    /// The session's directory, in the project.
    pub directory: PathBuf,
    pub home: String,
    pub config: PathBuf,
    pub data: PathBuf,
}

#[derive(Clone, Debug, Default)]
pub struct RuleCheck {
    pub permission: Permission,
    /// Rules that name the tool apply too.
    pub by_tool: bool,
    /// The names that any rule may match. An approval shows the first.
    pub names: Vec<String>,
    /// Other spellings, which can bring a deny or an ask but never an allow.
    pub aliases: Vec<String>,
    /// For a command with a word that the shell expands: the known text before the expansion, and the end of that word.
    pub blank: Option<(String, String)>,
    pub uncertainty: Uncertainty,
    pub path: Option<PathBuf>,
    /// It needs no allow, though a deny stops it.
    pub deny_only: bool,
    /// Plan mode refuses it.
    pub changes: bool,
    /// It is a command that does nothing but read the project, so it passes unless a rule says otherwise.
    pub only_reads: bool,
    /// For a command: the first words, which say what it does and not to what.
    pub proposed_prefix: Vec<String>,
}

/// A call, broken into the checks that it must pass.
pub struct ParsedCall {
    pub intent: Intent,
    pub places: Places,
    pub checks: Vec<RuleCheck>,
    /// The first words of a command line that is one ordinary command.
    pub prefix: Vec<String>,
}

/// How a rule matches a check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Sure,
    /// A deny that might match once the shell has filled in what is missing.
    Possible,
}

impl RuleCheck {
    pub fn named(permission: Permission, name: &str) -> Self {
        Self { permission, names: vec![name.to_owned()], ..Self::default() }
    }

    pub fn path(permission: Permission, path: &Path, places: &Places) -> Self {
        let mut names = Vec::new();
        let directory = Some(&places.directory).filter(|directory| **directory != places.root);
        for relative in [&places.root].into_iter().chain(directory).filter_map(|base| path.strip_prefix(base).ok()) {
            let relative = relative.to_str().filter(|text| !text.is_empty()).unwrap_or(".");
            names.extend([relative.to_owned(), format!("./{relative}"), format!("{relative}/")]);
        }
        // With a final slash, a directory matches the pattern for its content.
        names.extend([path.display().to_string(), format!("{}/", path.display())]);
        // Its bare name, and those of the project's directories that it lies in.
        let dirs = path.strip_prefix(&places.root).ok().and_then(Path::parent).into_iter().flatten();
        let aliases = dirs.chain(path.file_name()).map(|name| name.to_string_lossy().into_owned()).collect();
        Self { permission, names, aliases, path: Some(path.to_owned()), ..Self::default() }
    }

    /// A second check on the same thing.
    pub fn also(&self, permission: Permission) -> Self {
        Self { permission, by_tool: false, deny_only: false, changes: false, only_reads: false, ..self.clone() }
    }

    #[inline]
    pub fn fit(&self, rule: &Rule, tool: &str, home: &str) -> Option<Fit> {
        if !covers(&rule.permission, self.permission, self.by_tool.then_some(tool)) {
            return None;
        }
        // A deny or an ask on a directory or a site covers everything below it.
        let below = rule.action != Action::Allow && (self.path.is_some() || self.permission == Permission::WebFetch);
        // The dot of `./a` is no part of a name: `.*` means hidden files.
        let dotted = |text: &str| self.path.is_some() && (text == "." || text.starts_with("./"));
        let matches =
            |name: &String| glob::reaches(&rule.pattern, name, home, below) && (!dotted(name) || dotted(&rule.pattern));
        if rule.action == Action::Allow {
            let sure = if self.uncertainty == Uncertainty::None {
                self.names.iter().any(matches)
            } else {
                rule.pattern == "*"
            };
            return sure.then_some(Fit::Sure);
        }
        if self.names.iter().chain(&self.aliases).any(matches) {
            return Some(Fit::Sure);
        }
        let possible = || self.uncertainty == Uncertainty::Hidden || self.could_become(&rule.pattern);
        (rule.action == Action::Deny && possible()).then_some(Fit::Possible)
    }

    /// Whether the expansion could become a word that the pattern spells out, as in `git $x` for `git push *`.
    fn could_become(&self, pattern: &str) -> bool {
        let Some((start, end)) = &self.blank else { return false };
        let Some(word) = pattern.strip_prefix(start.as_str()).and_then(|rest| rest.split(' ').next()) else {
            return false;
        };
        let spelled_out = !word.starts_with('*') && (word.ends_with(end.as_str()) || word.ends_with('*'));
        spelled_out || word.is_empty()
    }
}

/// Whether a rule's name stands for this permission, or for this tool.
#[inline]
pub fn covers(name: &str, permission: Permission, tool: Option<&str>) -> bool {
    name == permission.name()
        || glob::matches(name, permission.name(), "")
        || name == "shell" && permission == Permission::Bash
        || tool.is_some_and(|tool| glob::matches(name, tool, ""))
}

/// How much of a command line could not be analysed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uncertainty {
    #[default]
    None,
    /// Its commands are known, but a variable or an option could change what they do.
    Unsure,
    /// It could run any command.
    Hidden,
}
