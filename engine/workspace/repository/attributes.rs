//! Whether git may store other bytes than a file has.

use std::path::Path;
use std::sync::OnceLock;

use gix_attributes::parse::Kind;
use gix_attributes::{AssignmentRef, StateRef};
use gix_glob::Pattern;

use super::{Index, LIST_BYTES_MAX, Repository, below, read, read_list};
use crate::ignore::matches;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conversion {
    None,
    /// It only drops bytes, so an object of the file's size is the file.
    LineEndings,
    /// A filter or an encoding. Only the bytes tell.
    Any,
}

/// The attributes that hold in a directory, read when first needed. A line that unsets a conversion is
/// ignored: a needless check costs only time.
pub struct Attributes<'a> {
    repository: &'a Repository,
    index: &'a Index,
    directory: &'a Path,
    above: Option<&'a Attributes<'a>>,
    /// With no pattern, a line holds for every file.
    lines: OnceLock<Vec<(Option<Pattern>, Conversion)>>,
}

impl<'a> Attributes<'a> {
    /// `above` is `None` at the top of the repository.
    pub fn new(repository: &'a Repository, index: &'a Index, directory: &'a Path, above: Option<&'a Self>) -> Self {
        Self { repository, index, directory, above, lines: OnceLock::new() }
    }

    pub fn conversion(&self, path: &Path) -> Conversion {
        let config = &self.repository.config;
        let mut most = self.above.map_or(config.conversion, |above| above.conversion(path));
        for (pattern, conversion) in self.lines.get_or_init(|| self.read()) {
            let applies = |pattern| matches(pattern, below(self.directory, path), false, config.case);
            if *conversion > most && pattern.as_ref().is_none_or(applies) {
                most = *conversion;
            }
        }
        most
    }

    fn read(&self) -> Vec<(Option<Pattern>, Conversion)> {
        let Repository { config, directories, jail, .. } = self.repository;
        let path = self.directory.join(".gitattributes");
        let mut lists = Vec::new();
        if path.exists() {
            lists.push(read_list(&path));
        } else if self.index.has_file(self.repository.name(&path)) {
            // Git then takes the list from the index.
            return vec![(None, Conversion::Any)];
        }
        if self.above.is_none() {
            let shared = [&config.attributes_file, &directories.common.join("info/attributes")];
            lists.extend(shared.into_iter().filter_map(|path| read(path, LIST_BYTES_MAX, jail.as_ref())));
        }
        let mut lines = Vec::new();
        for (kind, assignments, _) in lists.iter().flat_map(|list| gix_attributes::parse(list)).flatten() {
            let conversion = assignments.flatten().map(conversion_of).max().unwrap_or(Conversion::None);
            match kind {
                Kind::Pattern(pattern) => lines.push((Some(pattern), conversion)),
                Kind::Macro(_) => lines.push((None, conversion)),
            }
        }
        lines
    }
}

fn conversion_of(assignment: AssignmentRef) -> Conversion {
    match assignment.name.as_str() {
        _ if matches!(assignment.state, StateRef::Unset | StateRef::Unspecified) => Conversion::None,
        "filter" | "working-tree-encoding" | "ident" => Conversion::Any,
        "text" | "eol" | "crlf" => Conversion::LineEndings,
        _ => Conversion::None,
    }
}
