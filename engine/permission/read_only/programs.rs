//! The programs that only read, and what each one's arguments mean.

use super::git::GitCommand;
use super::options::{Arguments, Syntax};
use super::sed;
use crate::shell::{RecursiveRead, ShellCommand, Word};

/// What a command reads, by its words alone.
#[derive(Default)]
pub struct Reading<'a> {
    /// The words that may name files.
    pub paths: Vec<&'a Word>,
    pub depth: Depth,
    /// Given no path, it takes the working directory.
    pub starts_here: bool,
    pub git: Option<GitCommand<'a>>,
}

/// What it shows of a path.
#[derive(Default)]
pub enum Depth {
    /// Names and sizes, of a directory's entries too.
    #[default]
    Names,
    /// The names of all that lies below.
    Tree,
    /// A file's content. It must not be given a directory.
    Content,
    /// The content of all that lies below.
    Search(RecursiveRead, NameFilter),
}

/// grep's choice of files, by their own names.
#[derive(Default)]
pub struct NameFilter {
    /// If there are any, a file must match one.
    pub included: Vec<String>,
    pub excluded: Vec<String>,
}

const fn syntax(flags: &'static str, valued: &'static str, long: &'static [&'static str]) -> Syntax {
    Syntax { flags, valued, long }
}

const GREP: Syntax = syntax(
    "0EFGHIPabchilLnoqrsvwxzZ",
    "ABCem",
    &["after-context= before-context= color? colour? context= count exclude= exclude-dir= extended-regexp \
       files-with-matches files-without-match fixed-strings ignore-case include= invert-match line-number max-count= \
       no-filename no-messages only-matching perl-regexp quiet recursive regexp= with-filename word-regexp"],
);
const RIPGREP: Syntax = syntax(
    "FHINPSUchilnoqsuvwx",
    "ABCMTegmt",
    &["after-context= before-context= case-sensitive color= column context= count count-matches files \
       files-with-matches fixed-strings glob= heading hidden ignore-case invert-match json line-number max-columns= \
       max-count= max-depth= multiline no-filename no-heading no-ignore no-line-number no-messages only-matching \
       pcre2 regexp= smart-case sort= stats trim type= type-not= vimgrep with-filename word-regexp"],
);
const LS: Syntax =
    syntax("1ACFRSabcdfghiklmnopqrstuvx", "", &["all almost-all color? group-directories-first human-readable"]);
/// The operands of these are files whose content is shown.
const FILTERS: [(&str, Syntax); 13] = [
    ("cat", syntax("AETbenstuv", "", &["number show-all"])),
    ("cmp", syntax("ls", "", &[])),
    ("comm", syntax("0", "", &[])),
    ("cut", syntax("s", "bcdf", &["characters= delimiter= fields="])),
    ("diff", syntax("BNabciqsuwy", "U", &["brief color? unified?"])),
    ("head", syntax("0qv", "cn", &["bytes= lines="])),
    ("md5sum", syntax("", "", &[])),
    ("nl", syntax("", "bnsvw", &[])),
    ("od", syntax("bcx", "ANjt", &[])),
    ("sha256sum", syntax("", "", &[])),
    ("sort", syntax("MVbdfghnrsuz", "kt", &["numeric-sort reverse unique"])),
    ("tail", syntax("0qv", "cn", &["bytes= lines="])),
    ("wc", syntax("Lclmw", "", &["bytes chars lines words"])),
];
const FIND_SWITCHES: &str =
    "! ( ) -a -and -depth -empty -executable -false -not -o -or -print -print0 -prune -quit -true";
const FIND_TESTS: &str =
    "-iname -ipath -iregex -maxdepth -mindepth -mmin -mtime -name -path -perm -printf -regex -size -type";

impl<'a> Reading<'a> {
    /// `None` unless the program and each of its options are known to change nothing and to start nothing.
    pub fn of(command: &'a ShellCommand) -> Option<Self> {
        let words = command.arguments();
        if !command.is_named_plainly() || command.repeats || words.iter().any(Word::is_computed) {
            return None;
        }
        let on = |syntax: Syntax, depth| Some(Self::of_operands(syntax.read(words)?, depth));
        match command.program() {
            "basename" | "dirname" | "echo" | "false" | "pwd" | "tr" | "true" | "which" => {
                Some(Self { paths: words.iter().filter(|word| !word.is_literal()).collect(), ..Self::default() })
            }
            "cd" => on(syntax("", "", &[]), Depth::Names).filter(|it| it.paths.len() == 1 && it.paths[0].is_literal()),
            "ls" => {
                let read = LS.read(words)?;
                let depth = if read.has(&["-R"]) { Depth::Tree } else { Depth::Names };
                Some(Self::of_operands(read, depth).or_here())
            }
            "du" => Some(on(syntax("achkms", "d", &["max-depth="]), Depth::Tree)?.or_here()),
            "tree" => Some(on(syntax("CFadfi", "ILP", &["dirsfirst gitignore noreport"]), Depth::Tree)?.or_here()),
            "find" => Self::of_find(words),
            "readlink" | "realpath" => on(syntax("ef", "", &[]), Depth::Names),
            "stat" => on(syntax("", "c", &["format="]), Depth::Names),
            "test" => on(syntax("defrsx", "", &[]), Depth::Names).filter(|it| it.paths.len() == 1 && words.len() == 2),
            // A second operand would be written to.
            "uniq" => on(syntax("cdiu", "", &[]), Depth::Content)
                .filter(|it| it.paths.len() <= 1 && it.paths.iter().all(|word| word.is_literal())),
            "sed" => Self::of_sed(words),
            "egrep" | "fgrep" | "grep" => Self::of_grep(words),
            "rg" => Self::of_ripgrep(words),
            "git" => GitCommand::read(words).map(|git| Self { paths: git.paths(), git: Some(git), ..Self::default() }),
            program => {
                let (_, syntax) = FILTERS.iter().find(|(name, _)| *name == program)?;
                Some(Self::of_operands(syntax.read(words)?, Depth::Content))
            }
        }
    }

    fn of_operands(read: Arguments<'a>, depth: Depth) -> Self {
        Self { paths: [read.operands, read.late_values].concat(), depth, ..Self::default() }
    }

    fn or_here(self) -> Self {
        Self { starts_here: self.paths.is_empty(), ..self }
    }

    fn of_find(words: &'a [Word]) -> Option<Self> {
        let is_among = |list: &str, word: &Word| word.is_literal() && list.split(' ').any(|known| known == word.text);
        let starts = words.iter().take_while(|word| !word.text.starts_with(['-', '!', '(']));
        let paths: Vec<_> = starts.collect();
        let mut expression = words[paths.len()..].iter();
        while let Some(word) = expression.next() {
            let is_known =
                is_among(FIND_SWITCHES, word) || is_among(FIND_TESTS, word) && expression.next()?.is_literal();
            if !is_known {
                return None;
            }
        }
        Some(Self { paths, depth: Depth::Tree, ..Self::default() }.or_here())
    }

    fn of_sed(words: &'a [Word]) -> Option<Self> {
        let mut read = syntax("Enr", "e", &["quiet"]).read(words)?;
        let script = take_pattern(&mut read)?;
        let scripts = script.into_iter().chain(read.values(&["-e"]));
        // BSD's sed would take the first operand for the script.
        let is_harmless = read.late_values.is_empty() && scripts.into_iter().all(sed::only_prints);
        is_harmless.then(|| Self::of_operands(read, Depth::Content))
    }

    fn of_grep(words: &'a [Word]) -> Option<Self> {
        let mut read = GREP.read(words)?;
        take_pattern(&mut read)?;
        let is_plain = |glob: &&str| !glob.contains(['/', '[', '{', '!', '\\', '~', '$', ' ']);
        let plain = |name| read.values(&[name]).into_iter().filter(is_plain).map(str::to_owned).collect::<Vec<_>>();
        let includes = read.values(&["--include"]);
        // With both kinds, their order decides. Then every file is taken to be read.
        let filter = match (includes.is_empty(), read.has(&["--exclude"])) {
            (true, _) => NameFilter { excluded: plain("--exclude"), included: Vec::new() },
            (false, false) if includes.iter().all(is_plain) => {
                NameFilter { included: plain("--include"), excluded: Vec::new() }
            }
            (false, _) => NameFilter::default(),
        };
        let globs = plain("--exclude-dir").iter().map(|name| format!("!{name}/")).collect();
        if !read.has(&["-r", "--recursive"]) {
            // It reports a directory, and reads nothing of it.
            let nothing = RecursiveRead { globs: vec!["!*".into()], ..RecursiveRead::default() };
            return Some(Self::of_operands(read, Depth::Search(nothing, NameFilter::default())));
        }
        let starts_here = read.operands.is_empty();
        let depth = Depth::Search(RecursiveRead { globs, ..RecursiveRead::default() }, filter);
        Some(Self { starts_here, ..Self::of_operands(read, depth) })
    }

    fn of_ripgrep(words: &'a [Word]) -> Option<Self> {
        let mut read = RIPGREP.read(words)?;
        if read.has(&["--files"]) {
            return Some(Self { paths: read.operands, depth: Depth::Tree, ..Self::default() }.or_here());
        }
        take_pattern(&mut read)?;
        // A glob with a slash starts at the working directory, which the walk does not know.
        let (anchored, globs): (Vec<_>, Vec<_>) =
            read.values(&["-g", "--glob"]).into_iter().map(str::to_owned).partition(|glob| glob.contains('/'));
        let may_read_all = anchored.iter().any(|glob| !glob.starts_with('!'))
            || read.has(&["-u"])
            || std::env::var_os("RIPGREP_CONFIG_PATH").is_some();
        let search = RecursiveRead {
            skips_ignored: !may_read_all && !read.has(&["--no-ignore"]),
            // A file of a type that is asked for is searched even if it is hidden.
            skips_hidden: !may_read_all && !read.has(&["--hidden", "-t", "--type"]),
            globs: if may_read_all { Vec::new() } else { globs },
            ..RecursiveRead::default()
        };
        let depth = Depth::Search(search, NameFilter::default());
        // A redirection can take the pipe away again.
        let starts_here = read.operands.is_empty();
        Some(Self { paths: read.operands, depth, starts_here, git: None })
    }
}

/// Takes the first operand out, unless an option gives the pattern. `None` if the shell could make more words of it.
fn take_pattern<'a>(read: &mut Arguments<'a>) -> Option<Option<&'a str>> {
    if read.has(&["-e", "--regexp"]) {
        return Some(None);
    }
    let pattern = read.operands.first().copied().filter(|word| word.is_literal())?;
    read.operands.remove(0);
    Some(Some(&pattern.text))
}
