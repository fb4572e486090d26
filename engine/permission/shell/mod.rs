//! What a command line will do, as far as that can be told without running it.

mod files;
mod program;
mod syntax;
mod word;
mod wrapper;

use tidecode_core::permission::Uncertainty;
use tidecode_workspace::LinePaths;

use crate::read_only::Reading;
pub use files::{FileAccess, RecursiveRead};
pub use word::Word;

/// A line as the commands that it runs and the files that it opens.
#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<ShellCommand>,
    pub redirections: Vec<(FileAccess, Word)>,
    pub uncertainty: Uncertainty,
}

#[derive(Debug)]
pub struct ShellCommand {
    /// Assignments, then the program, then its arguments.
    pub words: Vec<Word>,
    /// Where the program stands in `words`.
    pub start: usize,
    pub role: CommandRole,
    /// It stands in a loop or a function.
    pub repeats: bool,
    /// Its input is the output of another.
    pub piped: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandRole {
    Plain,
    /// Runs other commands, which the script lists too.
    Wrapper,
    /// Needs no allow of its own, as `timeout` needs none beside that of the command it runs.
    Transparent,
}

impl Script {
    pub fn parse(line: &str, home: &str) -> Self {
        let mut reader = syntax::ScriptReader::new(home);
        reader.line(line);
        reader.script
    }
}

impl ShellCommand {
    /// The program's name, without its directory.
    pub fn program(&self) -> &str {
        self.words.get(self.start).map_or("", Word::file_name)
    }

    pub fn arguments(&self) -> &[Word] {
        self.words.get(self.start + 1..).unwrap_or_default()
    }

    /// No directory and no assignment can make the name mean another program.
    pub fn is_named_plainly(&self) -> bool {
        self.start == 0 && self.words[0].text == self.program()
    }
}

/// The words of a line that is one command with nothing for the shell to expand or redirect.
pub fn simple_words(line: &str) -> Option<Vec<String>> {
    let script = Script::parse(line, "~");
    let command = script.commands.first()?;
    let sources: Vec<_> = command.words.iter().map(|word| word.source.as_str()).collect();
    let whole = sources.iter().flat_map(|source| source.split_whitespace()).eq(line.split_whitespace());
    let literal = |word: &Word| word.is_literal() && !word.text.contains('~');
    (whole && command.start == 0 && command.words.iter().all(literal))
        .then(|| command.words.iter().map(|word| word.text.clone()).collect())
}

/// What a command line does with git.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GitUse {
    /// It runs git, and by its words it only reads.
    Reads,
    /// It changes the repository, and runs nothing else that needs confining.
    Writes,
    Other,
}

pub fn git_use(line: &str) -> GitUse {
    if !line.contains("git") {
        return GitUse::Other;
    }
    let Script { commands, .. } = Script::parse(line, "~");
    let mut plain = commands.iter().filter(|command| command.role != CommandRole::Transparent);
    let is_git_or_reads = |command: &ShellCommand| command.program() == "git" || Reading::of(command).is_some();
    if commands.iter().any(ShellCommand::writes_to_git) && plain.clone().all(is_git_or_reads) {
        GitUse::Writes
    } else if commands.iter().any(|it| it.program() == "git") && plain.all(|it| Reading::of(it).is_some()) {
        GitUse::Reads
    } else {
        GitUse::Other
    }
}

pub fn line_paths(line: &str, home: &str) -> LinePaths {
    let Script { commands, redirections, .. } = Script::parse(line, home);
    let enters = |command: &&ShellCommand| ["cd", "pushd"].contains(&command.program());
    let stays = !commands.iter().any(|command| enters(&command));
    let is_known = |word: &Word| word.is_literal() && (stays || word.text.starts_with('/'));
    let sources = commands.iter().filter(|command| command.program() == "mv").flat_map(ShellCommand::sources);
    let moved = sources.map(|word| is_known(word).then(|| word.text.clone())).collect();

    let mut changed: Vec<&Word> = commands.iter().filter(enters).flat_map(ShellCommand::operands).collect();
    changed.extend(commands.iter().flat_map(|command| command.opened(FileAccess::Write)));
    let files = commands.iter().flat_map(ShellCommand::files);
    let files = files.chain(redirections.iter().map(|(access, word)| (*access, word)));
    changed.extend(files.filter(|(access, _)| *access == FileAccess::Write).map(|(_, word)| word));
    LinePaths { moved, changed: changed.into_iter().map(|word| word.text.clone()).collect() }
}
