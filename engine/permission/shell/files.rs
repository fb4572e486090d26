//! Which files particular programs open.

use super::program::has_option;
use super::{CommandRole, ShellCommand, Word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileAccess {
    Read,
    Write,
}

const READERS: &[&str] =
    &["base64", "cat", "cmp", "diff", "head", "less", "more", "nl", "od", "sort", "strings", "tac", "tail", "xxd"];
/// These tell names and sizes, and nothing of what a file holds.
const LISTERS: &[&str] = &["du", "ls", "stat", "wc"];
const WRITERS: &[&str] =
    &["chmod", "chown", "ln", "mkdir", "mv", "rm", "rmdir", "shred", "tee", "touch", "truncate", "unlink"];
const SEARCHERS: &[&str] = &["egrep", "fgrep", "grep", "rg"];
/// To these a path is only text.
const INERT: &[&str] =
    &["[", "[[", "basename", "cd", "dirname", "echo", "find", "printf", "pushd", "readlink", "realpath", "test"];

/// How a program goes through all that a directory holds.
#[derive(Default)]
pub struct RecursiveRead {
    pub accesses: &'static [FileAccess],
    /// Given no path, it takes the working directory.
    pub starts_here: bool,
    pub skips_ignored: bool,
    pub skips_hidden: bool,
    /// It reads only what git tracks.
    pub only_tracked: bool,
    pub follows_links: bool,
    /// The globs that it includes and, after `!`, those that it excludes.
    pub globs: Vec<String>,
}

impl ShellCommand {
    /// The arguments that are known to name files.
    pub fn files(&self) -> Vec<(FileAccess, &Word)> {
        let operands: Vec<_> = self.operands().collect();
        let access = |index: usize| match self.program() {
            "cp" if self.is_target(operands[index]) => Some(FileAccess::Write),
            "cp" => Some(FileAccess::Read),
            "find" => (index == 0).then_some(FileAccess::Read),
            program if SEARCHERS.contains(&program) => (!self.is_pattern(operands[index])).then_some(FileAccess::Read),
            program if READERS.contains(&program) || LISTERS.contains(&program) => Some(FileAccess::Read),
            program => WRITERS.contains(&program).then_some(FileAccess::Write),
        };
        operands.iter().enumerate().filter_map(|(index, word)| Some((access(index)?, *word))).collect()
    }

    /// Whether this operand of `cp` is where the copies go.
    fn is_target(&self, operand: &Word) -> bool {
        if has_option(self.arguments(), "t", "--target-directory") {
            return self.is_value_of(operand, 't', "--target-directory");
        }
        self.operands().last().is_some_and(|last| std::ptr::eq(last, operand))
    }

    /// Whether this operand of a search is its pattern. If an option gives one, the first operand is a file too.
    fn is_pattern(&self, operand: &Word) -> bool {
        let arguments = self.arguments();
        if has_option(arguments, "e", "--regexp") || has_option(arguments, "f", "--file") {
            return self.is_value_of(operand, 'e', "--regexp");
        }
        self.operands().next().is_some_and(|first| std::ptr::eq(first, operand))
    }

    /// Whether the operand follows this option, which has no value joined to it.
    fn is_value_of(&self, operand: &Word, letter: char, long: &str) -> bool {
        let takes_next = |option: &str| match option.strip_prefix('-') {
            Some(name) if name.starts_with('-') => option == long,
            Some(letters) => letters.find(letter) == Some(letters.len().saturating_sub(1)),
            None => false,
        };
        self.arguments().windows(2).any(|pair| std::ptr::eq(&pair[1], operand) && takes_next(&pair[0].text))
    }

    pub fn operands(&self) -> impl Iterator<Item = &Word> {
        self.arguments().iter().filter(|word| !word.text.starts_with('-'))
    }

    /// Whether [`Self::files`] has all the files that it opens.
    pub fn is_file_command(&self) -> bool {
        [READERS, WRITERS, SEARCHERS, &["cp"]].iter().any(|list| list.contains(&self.program()))
    }

    pub fn may_open_files(&self) -> bool {
        let is_inert = INERT.contains(&self.program()) || LISTERS.contains(&self.program());
        self.role == CommandRole::Plain && !is_inert && !self.arguments().is_empty()
    }

    /// Whether what it reads goes anywhere but into files of the same names.
    pub fn shows_content(&self) -> bool {
        !["cp", "ln", "mv"].contains(&self.program())
    }

    /// The arguments whose files it may open in this way. A program that is not known may read any.
    pub fn opened(&self, access: FileAccess) -> Vec<&Word> {
        let in_place = ["perl", "sed"].contains(&self.program()) && has_option(self.arguments(), "i", "--in-place");
        let mut words: Vec<_> = match (self.program(), access) {
            // Under another name, no rule would keep a file from being read.
            ("ln", FileAccess::Read) | ("mv", _) => self.sources(),
            _ if self.is_file_command() => {
                self.files().into_iter().filter(|it| it.0 == access).map(|it| it.1).collect()
            }
            _ if access == FileAccess::Read || in_place => self.arguments().iter().collect(),
            _ => Vec::new(),
        };
        // `<(command)` is a pipe.
        words.retain(|word| !word.source.starts_with(['<', '>']));
        words
    }

    /// All operands but the last, as `mv` reads them.
    pub fn sources(&self) -> Vec<&Word> {
        let mut operands: Vec<_> = self.operands().collect();
        if !has_option(self.arguments(), "t", "--target-directory") {
            operands.pop();
        }
        operands
    }

    pub fn recursive_read(&self) -> Option<RecursiveRead> {
        let has = |letters, long| has_option(self.arguments(), letters, long);
        let reads = || RecursiveRead { accesses: &[FileAccess::Read], globs: self.globs(), ..RecursiveRead::default() };
        let follows_links = has("R", "--dereference-recursive");
        Some(match self.program() {
            "rg" if self.arguments().iter().any(|word| word.text == "--files") => return None,
            "rg" => RecursiveRead {
                starts_here: !self.piped,
                skips_ignored: !has("u", "--no-ignore"),
                skips_hidden: !has("u.", "--hidden"),
                follows_links: has("L", "--follow"),
                ..reads()
            },
            "egrep" | "fgrep" | "grep" if follows_links || has("r", "--recursive") => {
                RecursiveRead { starts_here: true, follows_links, ..reads() }
            }
            "git" if self.git_arguments()?.first()?.text == "grep" => {
                let goes_further =
                    ["--no-index", "--untracked", "--recurse-submodules"].iter().any(|long| has("", long));
                let skips_ignored = !has("", "--no-index");
                RecursiveRead { starts_here: true, skips_ignored, only_tracked: !goes_further, ..reads() }
            }
            "cp" if has("rRa", "--recursive") || has("", "--archive") => reads(),
            "diff" | "rsync" | "scp" | "tar" | "zip" => reads(),
            "mv" => RecursiveRead { accesses: &[FileAccess::Read, FileAccess::Write], ..RecursiveRead::default() },
            "chmod" | "chown" | "rm" if has("rR", "--recursive") => {
                RecursiveRead { accesses: &[FileAccess::Write], ..RecursiveRead::default() }
            }
            _ => return None,
        })
    }

    fn globs(&self) -> Vec<String> {
        let arguments = self.arguments();
        let glob = |(at, word): (usize, &Word)| {
            let next = || Some((word.text.as_str(), arguments.get(at + 1)?.text.as_str()));
            match word.text.split_once('=').or_else(next)? {
                (_, glob) if glob.contains(['$', '`']) => None,
                ("--include", glob) if self.program() != "rsync" => Some(glob.to_owned()),
                ("-g" | "--glob", glob) if self.program() == "rg" => Some(glob.to_owned()),
                ("--exclude", glob) => Some(format!("!{glob}")),
                ("--exclude-dir", glob) => Some(format!("!{}/", glob.trim_end_matches('/'))),
                _ => None,
            }
        };
        arguments.iter().enumerate().filter_map(glob).collect()
    }
}
