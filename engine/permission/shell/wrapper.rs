//! Commands that run other commands.

use tidecode_core::permission::Uncertainty;

use super::syntax::ScriptReader;
use super::{CommandRole, ShellCommand, Word};

/// A program that takes options, then operands, then a command.
struct Wrapper {
    name: &'static str,
    flags: &'static str,
    /// The options that take a value.
    valued: &'static str,
    operands: usize,
    role: CommandRole,
}

const fn wrapper(name: &'static str, flags: &'static str, valued: &'static str, role: CommandRole) -> Wrapper {
    Wrapper { name, flags, valued, operands: 0, role }
}

const WRAPPERS: &[Wrapper] = &[
    wrapper("builtin", "", "", CommandRole::Transparent),
    wrapper("busybox", "", "", CommandRole::Wrapper),
    wrapper("command", "p", "", CommandRole::Transparent),
    wrapper("doas", "n", "u", CommandRole::Wrapper),
    wrapper("env", "i0v", "u", CommandRole::Transparent),
    wrapper("exec", "cl", "a", CommandRole::Transparent),
    wrapper("ionice", "t", "cn", CommandRole::Transparent),
    wrapper("nice", "0123456789", "n", CommandRole::Transparent),
    wrapper("nohup", "", "", CommandRole::Wrapper),
    wrapper("setsid", "cfw", "", CommandRole::Wrapper),
    wrapper("stdbuf", "", "ioe", CommandRole::Transparent),
    wrapper("sudo", "AbEHkKnPS", "gpu", CommandRole::Wrapper),
    wrapper("time", "pv", "f", CommandRole::Transparent),
    Wrapper { operands: 1, ..wrapper("timeout", "v", "ks", CommandRole::Transparent) },
    wrapper("xargs", "0oprtx", "adEILnPs", CommandRole::Wrapper),
];

/// Long options of the wrappers that change neither the command nor where it runs.
const HARMLESS_OPTIONS: &[&str] = &[
    "--adjustment=",
    "--delimiter=",
    "--foreground",
    "--ignore-environment",
    "--kill-after=",
    "--max-args=",
    "--max-procs=",
    "--no-run-if-empty",
    "--null",
    "--preserve-status",
    "--signal=",
    "--unset=",
    "--user=",
];

/// Programs and keywords that run commands in ways that are not followed here.
const OPAQUE: &[&str] = &[
    "!",
    "alias",
    "bwrap",
    "case",
    "chroot",
    "chrt",
    "compgen",
    "coproc",
    "csh",
    "do",
    "elif",
    "else",
    "enable",
    "fakeroot",
    "fc",
    "fish",
    "flock",
    "for",
    "function",
    "hash",
    "if",
    "ltrace",
    "nsenter",
    "parallel",
    "pkexec",
    "prlimit",
    "runuser",
    "script",
    "setpriv",
    "sg",
    "strace",
    "su",
    "systemd-run",
    "taskset",
    "tcsh",
    "then",
    "unshare",
    "until",
    "watch",
    "while",
];

const SHELLS: &[&str] = &["ash", "bash", "dash", "ksh", "rbash", "sh", "zsh"];

impl ScriptReader<'_> {
    /// Records a simple command, and every command that it runs.
    pub fn command(&mut self, words: Vec<Word>) {
        if words.is_empty() {
            return;
        }
        let start = words.iter().take_while(|word| word.is_assignment()).count();
        let at = self.record(words.clone(), start, CommandRole::Plain);
        let Some((name, arguments)) = words[start..].split_first() else { return };
        let mut role = None;
        if name.is_literal() && !name.text.contains(['{', '=']) {
            self.nested(|reader| role = reader.unwrap(name.file_name(), arguments));
        }
        let command = &mut self.script.commands[at];
        match role {
            Some(CommandRole::Transparent) if !command.is_named_plainly() => command.role = CommandRole::Wrapper,
            Some(role) => command.role = role,
            None => self.raise_uncertainty(Uncertainty::Hidden),
        }
    }

    pub fn record(&mut self, words: Vec<Word>, start: usize, role: CommandRole) -> usize {
        self.script.commands.push(ShellCommand { words, start, role, repeats: self.repeats, piped: self.piped });
        self.script.commands.len() - 1
    }

    /// `None` if the program runs something that cannot be told.
    fn unwrap(&mut self, program: &str, arguments: &[Word]) -> Option<CommandRole> {
        let has = |option: &str| arguments.iter().any(|word| word.text == option);
        match program {
            "command" if arguments.first().is_some_and(|word| ["-v", "-V"].contains(&&*word.text)) => {
                Some(CommandRole::Plain)
            }
            "eval" => self.inner_line(arguments).map(|()| CommandRole::Transparent),
            "trap" => {
                let action = arguments.iter().find(|word| !word.text.starts_with('-'));
                self.inner_line(action.map(std::slice::from_ref).unwrap_or_default()).map(|()| CommandRole::Wrapper)
            }
            "source" | "." => self.script_file(&arguments[usize::from(arguments.first()?.text == "--")..]),
            "mapfile" | "readarray" if has("-C") => None,
            "find" => self.find(arguments),
            "git" => {
                let mut settings = arguments.windows(2).filter(|pair| pair[0].text == "-c").map(|pair| &pair[1].text);
                // A setting can name a pager, an alias or a hook to run.
                let before_subcommand = arguments.first().is_some_and(|word| word.text.starts_with('-'));
                if before_subcommand && settings.any(|key| !key.starts_with("user.")) {
                    self.raise_uncertainty(Uncertainty::Unsure);
                }
                Some(CommandRole::Plain)
            }
            _ if OPAQUE.contains(&program) => None,
            _ if SHELLS.contains(&program) => self.shell(program, arguments),
            _ => match WRAPPERS.iter().find(|wrapper| wrapper.name == program) {
                Some(wrapper) => self.wrapped(wrapper, arguments),
                None => Some(CommandRole::Plain),
            },
        }
    }

    fn inner_line(&mut self, words: &[Word]) -> Option<()> {
        let texts = words.iter().map(|word| word.is_literal().then_some(word.text.as_str()));
        let line = texts.collect::<Option<Vec<_>>>()?.join(" ");
        if line.starts_with('-') {
            return None;
        }
        self.line(&line);
        Some(())
    }

    fn shell(&mut self, program: &str, arguments: &[Word]) -> Option<CommandRole> {
        let mut rest = arguments;
        let mut inline = false;
        while let Some(flags) = rest.first()?.text.strip_prefix('-') {
            if flags == "-version" {
                return Some(CommandRole::Plain);
            }
            if flags.is_empty() || !flags.chars().all(|flag| "celnouvx".contains(flag)) {
                return None;
            }
            inline |= flags.contains('c');
            rest = rest.get(1 + flags.matches('o').count()..)?;
        }
        if rest[0].text.starts_with('+') || !arguments[..arguments.len() - rest.len()].iter().all(Word::is_literal) {
            return None;
        }
        if !inline {
            return self.script_file(rest);
        }
        self.inner_line(&rest[..1])?;
        let same_grammar = program == "bash" || program == "sh";
        Some(if same_grammar && arguments[0].text == "-c" { CommandRole::Transparent } else { CommandRole::Wrapper })
    }

    /// A script on disk is a program like any other, and a deny can name it. One that comes down a pipe is not.
    fn script_file(&mut self, words: &[Word]) -> Option<CommandRole> {
        let file = words.first()?;
        if !file.is_literal() || file.text.contains("dev/") || file.text.contains("proc/") {
            return None;
        }
        self.record(words.to_vec(), 0, CommandRole::Transparent);
        Some(CommandRole::Plain)
    }

    fn find(&mut self, arguments: &[Word]) -> Option<CommandRole> {
        let mut role = CommandRole::Plain;
        let mut rest = arguments.iter();
        while let Some(word) = rest.next() {
            if word.is_computed() && word.known().is_empty() {
                self.raise_uncertainty(Uncertainty::Unsure);
            }
            if ["-exec", "-execdir", "-ok", "-okdir"].contains(&&*word.text) {
                let mut previous = "";
                let inner = rest.by_ref().take_while(|word| {
                    let ends = word.text == ";" || word.text == "+" && previous == "{}";
                    previous = &word.text;
                    !ends
                });
                self.command(inner.map(|word| fill_in(word, "{}")).collect());
                role = CommandRole::Wrapper;
            }
        }
        Some(role)
    }

    fn wrapped(&mut self, wrapper: &Wrapper, arguments: &[Word]) -> Option<CommandRole> {
        let mut at = 0;
        let mut placeholder = None;
        while let Some(option) = arguments.get(at).map(|word| &word.text).filter(|text| text.starts_with('-')) {
            at += 1;
            if option == "--" {
                break;
            }
            if HARMLESS_OPTIONS.contains(&option.split_inclusive('=').next()?) {
                continue;
            }
            let rest = option[1..].trim_start_matches(|flag| wrapper.flags.contains(flag));
            if rest.is_empty() {
                continue;
            }
            let mut value = rest.strip_prefix(|flag| wrapper.valued.contains(flag))?;
            if value.is_empty() {
                value = &arguments.get(at)?.text;
                at += 1;
            }
            if rest.starts_with('I') {
                placeholder = Some(value);
            }
        }
        let Some((own, inner)) =
            arguments.split_at_checked(at + wrapper.operands).filter(|(_, inner)| !inner.is_empty())
        else {
            return Some(CommandRole::Plain);
        };
        if !own.iter().all(Word::is_literal) {
            return None;
        }
        self.command(match placeholder {
            Some(placeholder) => inner.iter().map(|word| fill_in(word, placeholder)).collect(),
            None if wrapper.name == "xargs" => inner.iter().cloned().chain([Word::filled_in("{}", 0)]).collect(),
            None => inner.to_vec(),
        });
        Some(wrapper.role)
    }
}

fn fill_in(word: &Word, placeholder: &str) -> Word {
    match word.known().find(placeholder) {
        Some(at) => Word { source: word.source.clone(), bare: word.bare, ..Word::filled_in(&word.text, at) },
        None => word.clone(),
    }
}
