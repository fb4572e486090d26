//! Breaks what a call is about to do into checks.

use std::path::{Path, PathBuf};

use tidecode_core::permission::{
    self, Intent, Mode, Need, ParsedCall, Permission, Places, Policy, RuleCheck, Uncertainty, is_secret_file,
    is_secret_path,
};
use tidecode_sys::fs::{link_name, real_path};
use tidecode_sys::jail::Jail;

use crate::command::command_check;
use crate::reach::add_reached;
use crate::read_only::{Inspector, Reading};
use crate::shell::{CommandRole, FileAccess, Script, ShellCommand, Word};

/// Each `cd` may or may not take effect, which doubles the places that a relative path can mean.
const WORKING_DIRECTORIES_MAX: usize = 16;
/// A grant can cover a program, or a program and its subcommand.
const PREFIX_WORDS_MAX: usize = 2;

/// Works out the checks that a call must pass. Blocks if it runs a command.
pub fn parse_call(policy: &Policy, intent: Intent, places: Places, jail: Option<&Jail>) -> ParsedCall {
    let mut parser = CallParser::new(intent, places.clone(), &Inspector { policy, places: &places, jail });
    add_reached(policy, &mut parser);
    parser.complete(policy)
}

pub(crate) struct CallParser {
    pub(crate) intent: Intent,
    pub(crate) places: Places,
    pub(crate) checks: Vec<RuleCheck>,
    /// The first words of a line that is one ordinary command.
    pub(crate) prefix: Vec<String>,
    /// The paths in a command line. They become checks once their symlinks are resolved.
    mentions: Vec<(Mention, PathBuf)>,
    /// The commands that may open files.
    pub(crate) invocations: Vec<Invocation>,
}

pub(crate) struct Invocation {
    pub command: ShellCommand,
    /// Where it may run, if that can be told.
    pub directories: Option<Vec<PathBuf>>,
}

#[derive(Clone, Copy)]
enum Mention {
    Redirection(FileAccess),
    Argument(FileAccess),
    Directory,
}

impl CallParser {
    fn new(intent: Intent, places: Places, inspector: &Inspector) -> Self {
        let needs = intent.needs.clone();
        let mut parser = Self {
            intent,
            places,
            checks: Vec::new(),
            prefix: Vec::new(),
            mentions: Vec::new(),
            invocations: Vec::new(),
        };
        // A `skill` rule matches the skill's name, not its file.
        let reads_by_tool = parser.intent.tool != "skill";
        for need in &needs {
            match need {
                Need::Read(path) => parser.file(FileAccess::Read, path).by_tool = reads_by_tool,
                Need::Edit(path) => parser.file(FileAccess::Write, path).by_tool = true,
                Need::Symlink { path, edits } => {
                    parser.link(if *edits { FileAccess::Write } else { FileAccess::Read }, path)
                }
                Need::Command { line, cwd, .. } => parser.line(line, cwd, inspector),
                Need::NoDeny { permission, pattern } => {
                    parser.checks.push(RuleCheck {
                        by_tool: true,
                        deny_only: true,
                        ..RuleCheck::named(*permission, pattern)
                    });
                }
                Need::Use { permission, pattern } => {
                    let changes = !permission.is_harmless();
                    let by_tool = *permission != Permission::Read || reads_by_tool;
                    let site = pattern.split_once("://").filter(|_| *permission == Permission::WebFetch);
                    let aliases = site.map(|(_, site)| site.to_owned()).into_iter().collect();
                    parser.checks.push(RuleCheck {
                        by_tool,
                        changes,
                        aliases,
                        ..RuleCheck::named(*permission, pattern)
                    });
                }
            }
        }
        parser
    }

    /// Finds where the paths in a command line really lead. May block.
    pub(crate) fn resolve_symlinks(&mut self) {
        for (mention, written) in std::mem::take(&mut self.mentions) {
            let real = real_path(&written).unwrap_or_else(|_| written.clone());
            if let (Mention::Redirection(access), Some(link)) = (mention, link_name(&written, &real)) {
                self.link(access, &link);
            }
            self.mentions.push((mention, real));
        }
    }

    /// The checks, those on the paths of a command line included.
    fn complete(mut self, policy: &Policy) -> ParsedCall {
        for (mention, path) in std::mem::take(&mut self.mentions) {
            match mention {
                _ if policy.project.has_private_tmp && self.is_in_private_tmp(&path) => {}
                Mention::Redirection(access) => drop(self.file(access, &path)),
                // The rule that allows the program lets it work on the project's files.
                Mention::Argument(access) => {
                    self.outside(&path);
                    self.checks.push(RuleCheck {
                        deny_only: true,
                        ..RuleCheck::path(permission(access), &path, &self.places)
                    });
                }
                Mention::Directory => self.outside(&path),
            }
        }
        ParsedCall { intent: self.intent, places: self.places, checks: self.checks, prefix: self.prefix }
    }

    /// A path that this machine's own `/tmp` holds may be meant as that, which the sandbox does not show.
    fn is_in_private_tmp(&self, path: &Path) -> bool {
        let Ok(below) = path.strip_prefix("/tmp") else { return false };
        let first = below.iter().next().map(|name| Path::new("/tmp").join(name));
        !path.starts_with(&self.places.root) && first.is_none_or(|first| first.symlink_metadata().is_err())
    }

    /// Adds the checks on a file, and returns the main one.
    fn file(&mut self, access: FileAccess, path: &Path) -> &mut RuleCheck {
        let check = RuleCheck {
            changes: access == FileAccess::Write,
            ..RuleCheck::path(permission(access), path, &self.places)
        };
        let at = self.checks.len();
        self.checks.push(check);
        if access == FileAccess::Read && is_secret_path(path) {
            self.checks.push(RuleCheck::path(Permission::SecretRead, path, &self.places));
        }
        self.outside(path);
        &mut self.checks[at]
    }

    /// The name of a symlink can bring a deny, or an ask before it is read, but only its target is ever allowed.
    fn link(&mut self, access: FileAccess, path: &Path) {
        let check = RuleCheck {
            deny_only: access == FileAccess::Write,
            ..RuleCheck::path(permission(access), path, &self.places)
        };
        if access == FileAccess::Read && is_secret_path(path) {
            self.checks.push(check.also(Permission::SecretRead));
        }
        if path.starts_with(&self.places.root) {
            self.checks.push(check);
        }
    }

    fn outside(&mut self, path: &Path) {
        if !path.starts_with(&self.places.root) {
            self.checks.push(RuleCheck::path(Permission::ExternalDirectory, path, &self.places));
        }
    }

    fn line(&mut self, line: &str, cwd: &Path, inspector: &Inspector) {
        let script = Script::parse(line, &self.places.home);
        if script.uncertainty != Uncertainty::None {
            let check = RuleCheck {
                by_tool: true,
                changes: true,
                uncertainty: script.uncertainty,
                ..RuleCheck::named(Permission::Bash, line)
            };
            let destructive =
                (script.uncertainty == Uncertainty::Hidden).then(|| check.also(Permission::DestructiveShell));
            self.checks.extend([check].into_iter().chain(destructive));
        } else if script.commands.iter().all(|command| command.role == CommandRole::Transparent) {
            self.checks.push(RuleCheck { by_tool: true, ..RuleCheck::named(Permission::Bash, line) });
        }
        self.outside(cwd);
        // `None` once a `cd` has gone where only running the line will tell.
        let mut directories = Some(vec![cwd.to_owned()]);
        let mut working_directories = Vec::new();
        // A here-document or a here-string can print any variable.
        let may_show_variables = line.contains("<<") && line.contains('$');
        let is_understood =
            script.uncertainty == Uncertainty::None && !may_show_variables && inspector.runs_as_written(&script, cwd);
        for command in &script.commands {
            let mut check = command_check(command);
            check.only_reads = is_understood
                && is_worth_inspecting(inspector, &check, &self.intent.tool)
                && directories.as_deref().is_some_and(|directories| inspector.only_reads(command, directories));
            check.changes &= !check.only_reads;
            // The inspector has seen all that such a command opens.
            working_directories.push((!check.only_reads).then(|| directories.clone()));
            self.command(command, check);
            for (access, word) in command.files() {
                self.mention(Mention::Argument(access), word, directories.as_deref());
            }
            if ["cd", "pushd", "popd"].contains(&command.program()) {
                directories = self.change_directory(command, directories);
            }
        }
        for (access, word) in &script.redirections {
            if !word.is_literal() || !self.mention(Mention::Redirection(*access), word, directories.as_deref()) {
                let changes = *access == FileAccess::Write;
                let check = RuleCheck {
                    changes,
                    uncertainty: Uncertainty::Hidden,
                    ..RuleCheck::named(permission(*access), &word.source)
                };
                self.checks.extend([check.also(Permission::ExternalDirectory), check]);
            }
        }
        if let [command] = &script.commands[..]
            && script.redirections.is_empty()
        {
            let is_name = |word: &&Word| word.is_literal() && word.bare && !word.text.starts_with('-');
            let words = command.words.iter().take(PREFIX_WORDS_MAX).take_while(is_name);
            self.prefix = words.filter(|_| command.start == 0).map(|word| word.text.clone()).collect();
        }
        let commands =
            script.commands.into_iter().zip(working_directories).filter(|(command, _)| command.may_open_files());
        let invocation =
            |(command, directories): (_, Option<_>)| Some(Invocation { command, directories: directories? });
        self.invocations.extend(commands.filter_map(invocation));
    }

    fn command(&mut self, command: &ShellCommand, check: RuleCheck) {
        let plain = command.role == CommandRole::Plain;
        let destructive = command.is_destructive().then(|| check.also(Permission::DestructiveShell));
        // A search for `process.env` names no file.
        let paths = Reading::of(command).filter(|_| command.program() != "echo").map(|reading| reading.paths);
        let paths = paths.unwrap_or_else(|| command.words.iter().collect());
        let secret = plain && paths.into_iter().any(|word| self.names_a_secret(word));
        let secret = secret.then(|| check.also(Permission::SecretShell));
        self.checks.extend([check].into_iter().chain(destructive).chain(secret));
    }

    fn names_a_secret(&self, word: &Word) -> bool {
        let is_secret = |name: &str| {
            let hidden_glob = !word.is_literal() && name.starts_with('.') && permission::matches(name, ".env", "");
            hidden_glob || is_secret_file(name) || name.trim_start_matches('.').split('.').next() == Some("credentials")
        };
        word.text.split(['/', '=', ':', '@', '"', '\'', '{', '}', ',']).any(is_secret)
            || Path::new(&word.text).starts_with(&self.places.data) && !self.places.root.starts_with(&self.places.data)
    }

    /// Notes each path that the word can mean. False if that is unknown.
    fn mention(&mut self, mention: Mention, word: &Word, directories: Option<&[PathBuf]>) -> bool {
        let path = Path::new(&word.text);
        let stream =
            |name: &str| ["null", "stdin", "stdout", "stderr", "zero", "urandom", "fd/1", "fd/2"].contains(&name);
        if word.text.strip_prefix("/dev/").is_some_and(stream) {
            return true;
        }
        let paths = match directories {
            _ if word.is_computed() && word.known().is_empty() => return false,
            _ if path.is_absolute() => vec![path.to_owned()],
            Some(directories) => directories.iter().map(|directory| directory.join(path)).collect(),
            None => return false,
        };
        self.mentions.extend(paths.into_iter().map(|path| (mention, path)));
        true
    }

    fn change_directory(&mut self, command: &ShellCommand, before: Option<Vec<PathBuf>>) -> Option<Vec<PathBuf>> {
        let first = self.mentions.len();
        let target = command.operands().next().filter(|word| word.is_literal());
        if !target.is_some_and(|word| self.mention(Mention::Directory, word, before.as_deref())) {
            let check = command_check(command).also(Permission::ExternalDirectory);
            self.checks.push(RuleCheck { uncertainty: Uncertainty::Hidden, ..check });
            return None;
        }
        let mut directories = before?;
        directories.extend(self.mentions[first..].iter().map(|(_, path)| path.clone()));
        (!command.repeats && directories.len() <= WORKING_DIRECTORIES_MAX).then_some(directories)
    }
}

/// The inspection may run git or walk the project, which is wasted on a command that passes anyway. Mode `auto`
/// also wants to know whether it needs the sandbox.
fn is_worth_inspecting(Inspector { policy, places, .. }: &Inspector, check: &RuleCheck, tool: &str) -> bool {
    match policy.weigh(check, tool, places) {
        Ok(true) => true,
        Ok(false) => policy.rights.mode == Mode::Auto && !policy.project.is_sandboxed,
        // Plan mode may have refused it only for what it could change.
        Err(_) => check.changes,
    }
}

pub fn permission(access: FileAccess) -> Permission {
    match access {
        FileAccess::Read => Permission::Read,
        FileAccess::Write => Permission::Edit,
    }
}
