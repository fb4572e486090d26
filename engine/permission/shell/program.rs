//! What is known about particular programs.

use super::{CommandRole, ShellCommand, Word};

const READ_ONLY: &[&str] = &[
    "basename", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "grep", "head", "ls", "nl", "pwd",
    "realpath", "stat", "tail", "tr", "true", "wc", "which",
];
const READ_ONLY_GIT: &[&str] = &["blame", "diff", "log", "ls-files", "rev-parse", "shortlog", "show", "status"];
const WRITING_GIT: &str =
    "add am checkout cherry-pick commit fetch merge mv pull push rebase reset restore revert rm submodule switch";
/// What these do lies all in their arguments.
const OPEN_ENDED: &str = "awk cat chmod chown cp curl dd eval export find ln mv mysql nc psql rm rsync scp sed sqlite3 \
    ssh tar tee wget";
const INTERPRETERS: &str = "bash bunx java node npx perl php python python3 ruby sh source tsx uvx zsh";
const WITH_SUBCOMMANDS: &str = "apt apt-get brew bun bundle cargo deno docker dotnet git go gradle helm just kubectl \
    make mvn npm pip pipx pnpm podman poetry systemctl terraform uv yarn";
/// Subcommands that are followed by what to run.
const RUNNERS: &str = "compose dlx exec pip run";
const DESTRUCTIVE: &[&str] =
    &["dd", "fdisk", "halt", "mkswap", "parted", "poweroff", "reboot", "shred", "shutdown", "wipefs"];

impl ShellCommand {
    /// The arguments from git's subcommand on.
    pub fn git_arguments(&self) -> Option<&[Word]> {
        let mut rest = (self.program() == "git").then(|| self.arguments())?;
        while let Some(option) = rest.first().filter(|word| word.text.starts_with('-')) {
            let valued = ["-C", "-c", "--git-dir", "--work-tree", "--namespace"].contains(&&*option.text);
            rest = rest.get(1 + usize::from(valued)..)?;
        }
        Some(rest)
    }

    /// Whether it can destroy work or data beyond recovery.
    pub fn is_destructive(&self) -> bool {
        let arguments = self.arguments();
        match self.program() {
            "rm" => has_option(arguments, "rR", "--recursive") || arguments.iter().any(could_be_an_option),
            "chmod" | "chown" | "chgrp" => has_option(arguments, "R", "--recursive"),
            "find" => arguments.iter().any(|word| word.text == "-delete"),
            "git" => self.git_arguments().is_some_and(is_destructive_git),
            program => DESTRUCTIVE.contains(&program) || program.starts_with("mkfs"),
        }
    }

    /// Whether git would write to its own directory, which the sandbox does not allow.
    pub fn writes_to_git(&self) -> bool {
        let Some((subcommand, arguments)) = self.git_arguments().and_then(<[Word]>::split_first) else { return false };
        let has_operand = arguments.iter().any(|word| !word.text.starts_with('-'));
        match &*subcommand.text {
            "branch" | "tag" => has_operand && !has_option(arguments, "l", "--list"),
            "stash" | "worktree" => arguments.first().is_none_or(|word| !["list", "show"].contains(&&*word.text)),
            name => WRITING_GIT.split(' ').any(|known| known == name),
        }
    }

    /// The first words, as far as they say what it does and not to what. None if all depends on the arguments.
    pub fn proposed_prefix(&self) -> Vec<String> {
        let is_name = |word: &&Word| word.is_literal() && word.bare;
        let words: Vec<_> = self.words.iter().take_while(is_name).map(|word| word.text.as_str()).collect();
        let is_among = |list: &str, name: &str| list.split(' ').any(|known| known == name);
        let program = self.program().trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        let length = match words.get(1).copied().unwrap_or_default() {
            _ if self.start > 0 || self.role != CommandRole::Plain || is_among(OPEN_ENDED, program) => 0,
            "-m" if program == "python" => 3 + usize::from(words.get(2) == Some(&"pip")),
            second if is_among(WITH_SUBCOMMANDS, program) && is_among(RUNNERS, second) => 3,
            "config" if program == "git" => 0,
            _ if self.program() == "." => 2,
            _ if is_among("aws az gcloud gh", program) => 3,
            "" if is_among("gradle just make mvn yarn", program) && self.words.len() == 1 => 1,
            _ if is_among(INTERPRETERS, program) || is_among(WITH_SUBCOMMANDS, program) => 2,
            _ => 1,
        };
        let last = length.checked_sub(1).and_then(|at: usize| words.get(at));
        // `uv run python *` would be any program.
        let names_the_work = |last: &&&str| !last.starts_with('-') && (length == 1 || !is_among(INTERPRETERS, last));
        last.filter(names_the_work).map_or_else(Vec::new, |_| words[..length].iter().map(|&it| it.to_owned()).collect())
    }

    /// Whether it plainly changes nothing.
    pub fn is_read_only(&self) -> bool {
        let arguments = self.arguments();
        let without = |options: &[&str]| {
            arguments
                .iter()
                .all(|word| word.is_literal() && !options.iter().any(|option| word.text.starts_with(option)))
        };
        self.is_named_plainly()
            && match self.program() {
                _ if self.role == CommandRole::Transparent => true,
                "find" => without(&["-delete", "-exec", "-ok", "-fprint", "-fls"]),
                "rg" => without(&["--pre", "--hostname-bin"]),
                "git" => {
                    let subcommand = self.git_arguments().and_then(<[Word]>::first);
                    subcommand.is_some_and(|word| READ_ONLY_GIT.contains(&&*word.text))
                        && without(&["--ou", "--ext", "--config-env", "--exec-path"])
                }
                program => READ_ONLY.contains(&program),
            }
    }
}

fn is_destructive_git(words: &[Word]) -> bool {
    let Some((subcommand, arguments)) = words.split_first() else { return false };
    let has = |letters, long| has_option(arguments, letters, long);
    let names = |texts: &[&str]| arguments.iter().any(|word| texts.contains(&&*word.text));
    match &*subcommand.text {
        "push" => {
            let forced = |word: &Word| word.text.starts_with(['+', ':']) || word.text.starts_with("--force");
            has("f", "--force") || has("d", "--delete") || has("", "--mirror") || arguments.iter().any(forced)
        }
        "reset" => has("", "--hard"),
        "clean" => has("f", "--force"),
        "checkout" => has("f", "--force") || names(&["--", "."]),
        "restore" => !has("S", "--staged") || has("W", "--worktree"),
        "branch" => has("Df", "--force"),
        "stash" => names(&["clear", "drop"]),
        "filter-branch" => true,
        _ => !subcommand.is_literal(),
    }
}

/// Short options may stand together, and a long one may be cut short.
pub(super) fn has_option(arguments: &[Word], letters: &str, long: &str) -> bool {
    arguments.iter().map(|word| word.text.as_str()).any(|text| match text.strip_prefix('-') {
        Some(name) if name.starts_with('-') => {
            name.len() > 1 && long.starts_with(text.split('=').next().unwrap_or(text))
        }
        Some(flags) => flags.contains(|flag| letters.contains(flag)),
        None => false,
    })
}

fn could_be_an_option(word: &Word) -> bool {
    word.is_computed() && (word.known().is_empty() || word.known().starts_with('-'))
}
