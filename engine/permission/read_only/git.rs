//! The git commands that only read, and which files' content each would show.

use std::path::{Path, PathBuf};

use tidecode_sys::jail::Jail;
use tidecode_workspace::git_reading;

use super::options::{Arguments, Syntax};
use crate::shell::Word;

const SUMMARIES: &str = "name-only name-status no-patch numstat quiet shortstat stat? summary";
const DIFFS: &str = "cached color? diff-filter= exit-code find-renames? function-context ignore-all-space \
    ignore-blank-lines ignore-space-change merge-base minimal no-color no-ext-diff no-prefix no-renames no-textconv \
    patch patience staged unified? word-diff?";
const REVISIONS: &str = "after= all author= before= branches? committer= count first-parent follow grep= left-right \
    max-count= merges no-merges regexp-ignore-case remotes? reverse since= skip= tags? topo-order until=";
const LAYOUTS: &str = "abbrev-commit date= decorate? format? graph no-decorate oneline pretty?";
const PATCHES: [&str; 6] = ["-p", "-u", "-U", "--patch", "--unified", "--word-diff"];

const fn syntax(flags: &'static str, valued: &'static str, long: &'static [&'static str]) -> Syntax {
    Syntax { flags, valued, long }
}

const HISTORY: Syntax = syntax("0bipsuw", "GSUn", &[SUMMARIES, DIFFS, REVISIONS, LAYOUTS]);
const SUBCOMMANDS: [(&str, Syntax); 18] = [
    ("blame", syntax("elnsw", "L", &["date= line-porcelain porcelain"])),
    ("branch", syntax("arv", "", &["all list no-color remotes show-current verbose"])),
    ("describe", syntax("", "", &["abbrev? always long tags"])),
    ("diff", syntax("RWbpuw", "U", &[SUMMARIES, DIFFS])),
    ("grep", syntax("EFHIPchilnovw", "ABCe", &["cached count files-with-matches ignore-case line-number name-only"])),
    ("log", HISTORY),
    ("ls-files", syntax("cdmoz", "", &["cached deleted exclude-standard modified others"])),
    ("ls-tree", syntax("dr", "", &["name-only"])),
    ("merge-base", syntax("", "", &["is-ancestor"])),
    ("remote", syntax("v", "", &["verbose"])),
    ("rev-list", syntax("0", "n", &[REVISIONS])),
    ("rev-parse", syntax("q", "", &["abbrev-ref git-dir is-inside-work-tree short? show-prefix show-toplevel verify"])),
    ("shortlog", syntax("ens", "", &[REVISIONS])),
    ("show", HISTORY),
    ("stash", syntax("", "", &[])),
    ("status", syntax("ablnosuz", "", &["branch ignored? porcelain? short untracked-files?"])),
    ("tag", syntax("l", "", &["list"])),
    ("worktree", syntax("", "", &["porcelain"])),
];

pub struct GitCommand<'a> {
    /// The value of `-C`.
    pub directory: Option<&'a Word>,
    subcommand: &'a str,
    arguments: Arguments<'a>,
}

impl<'a> GitCommand<'a> {
    pub fn read(mut words: &'a [Word]) -> Option<Self> {
        let mut directory = None;
        let (subcommand, rest) = loop {
            words = match words {
                [first, rest @ ..] if first.text == "--no-pager" => rest,
                [first, value, rest @ ..] if first.text == "-C" && value.is_literal() && directory.is_none() => {
                    directory = Some(value);
                    rest
                }
                _ => break words.split_first()?,
            };
        };
        let (subcommand, syntax) = SUBCOMMANDS.iter().find(|(name, _)| *name == subcommand.text)?;
        let mut arguments = syntax.read(rest)?;
        arguments.late_values.clear();
        let has_harmless_operands = match *subcommand {
            "branch" | "tag" => arguments.operands.is_empty() || arguments.has(&["-l", "--list"]),
            "remote" => arguments.operands.is_empty(),
            "stash" | "worktree" => rest.first().is_some_and(|it| it.text == "list") && arguments.operands.len() == 1,
            _ => true,
        };
        // Git takes the value of `-U` only in the same word.
        let is_understood =
            rest.iter().all(|word| word.is_literal() && !(word.text.starts_with('-') && word.text.ends_with('U')));
        // `%G?` and its like run gpg.
        let checks_signatures = arguments.values(&["--format", "--pretty"]).iter().any(|format| format.contains('G'));
        (is_understood && !checks_signatures && has_harmless_operands).then_some(Self {
            directory,
            subcommand,
            arguments,
        })
    }

    /// Revisions are among them: git decides by the disk which is which.
    pub fn paths(&self) -> Vec<&'a Word> {
        let has_pattern = self.subcommand == "grep" && !self.arguments.has(&["-e"]);
        self.arguments.operands.iter().copied().skip(usize::from(has_pattern)).collect()
    }

    /// Outside a repository, the others only fail.
    pub fn works_without_repository(&self) -> bool {
        ["diff", "grep"].contains(&self.subcommand)
    }

    /// The files, past or present, whose content it would show. `None` if git cannot tell that at once. Blocks.
    pub fn shown_files(&self, jail: Option<&Jail>, directory: &Path, top: &Path) -> Option<Vec<PathBuf>> {
        let Self { subcommand, arguments, .. } = self;
        let is_summary = |(name, _): &(String, _)| name == "-s" || is_among(SUMMARIES, name);
        let has_patch = arguments.has(&PATCHES) || *subcommand != "log" && !arguments.options.iter().any(is_summary);
        let list = |first: &[&str]| git_reading::list(jail, directory, &self.dry_run(first, directory)?);
        let names = match (*subcommand, &arguments.operands[..]) {
            ("blame", operands) => return Some(operands.iter().map(|word| directory.join(&word.text)).collect()),
            ("show", [only]) if let Some((revision, name)) = only.text.split_once(':') => {
                let base = if name.starts_with("./") || name.starts_with("../") { directory } else { top };
                // `:0:NAME` and `HEAD@{10:00}:NAME` are not followed.
                let is_plain = !revision.contains('{') && !name.contains(':') && !name.starts_with('/');
                return is_plain.then(|| vec![base.join(name)]);
            }
            ("grep", _) => list(&["-l", "-z", "--full-name", "--no-color"])?,
            ("diff", _) if has_patch => list(&["--name-status", "-z", "--no-relative"])?,
            ("log" | "show", _) if has_patch => list(&["--name-status", "-z", "--no-relative", "--format="])?,
            // This fails for anything but commits. A blob would be shown whatever the options.
            ("show", _) => list(&["-s", "--format="])?,
            _ => Vec::new(),
        };
        // grep names a file of a revision `REVISION:NAME`.
        let both_names =
            names.iter().flat_map(|name| [name.as_str()].into_iter().chain(name.split_once(':').map(|it| it.1)));
        Some(both_names.map(|name| top.join(name.trim_start_matches('\n'))).collect())
    }

    /// The same command with `first` for its options of output.
    fn dry_run(&self, first: &[&str], directory: &Path) -> Option<Vec<String>> {
        let Self { subcommand, arguments, .. } = self;
        let mut words: Vec<String> = [*subcommand].iter().chain(first).map(|&word| word.to_owned()).collect();
        let is_of_output = |name: &str| match *subcommand {
            "grep" => ["-c", "--count", "-h"].contains(&name),
            _ => {
                ["-s", "--color", "--exit-code"].contains(&name)
                    || is_among(SUMMARIES, name)
                    || is_among(LAYOUTS, name)
                    || PATCHES.contains(&name)
            }
        };
        for (name, value) in arguments.options.iter().filter(|(name, _)| !is_of_output(name)) {
            match value {
                Some(value) if name.starts_with("--") => words.push(format!("{name}={value}")),
                _ => words.extend([name.clone()].into_iter().chain(value.map(str::to_owned))),
            }
        }
        let patterns = arguments.operands.len() - self.paths().len();
        for (at, word) in arguments.operands.iter().enumerate() {
            if arguments.separator == Some(at) {
                words.push("--".into());
            }
            let is_path = arguments.separator.is_some_and(|separator| at >= separator)
                || directory.join(&word.text).exists() && !word.text.bytes().all(|byte| byte.is_ascii_hexdigit());
            let is_pathspec = *subcommand == "grep" && word.text.contains('*');
            words.push(if at < patterns || is_path || is_pathspec {
                word.text.clone()
            } else {
                as_commits(&word.text)?
            });
        }
        Some(words)
    }
}

fn is_among(list: &str, option: &str) -> bool {
    list.split(' ').any(|entry| Some(entry.trim_end_matches(['=', '?'])) == option.strip_prefix("--"))
}

/// A revision or a range, spelled so that git refuses it if it names a blob or a tree, whose content has no path.
fn as_commits(revision: &str) -> Option<String> {
    let peel = |end: &str| if end.trim_matches('.').is_empty() { end.to_owned() } else { format!("{end}^{{commit}}") };
    (!revision.contains(':')).then(|| revision.split("..").map(peel).collect::<Vec<_>>().join(".."))
}
