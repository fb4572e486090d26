//! Finds a directory's instruction files, and follows their imports.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tidecode_config::ConfigReader;
use tidecode_sys::SetupError;
use tidecode_sys::fs::real_path;

use super::limits::ImportPolicy;
use super::scope::InstructionScope;
use super::{Files, has_text, imports};
use crate::catalog::markdown_files;
use crate::markdown::is_markdown;

const IMPORT_DEPTH_MAX: usize = 5;
const IMPORTS_MAX: usize = 200;
/// For all files together.
const IMPORTED_BYTES_MAX: usize = 16 << 20;

pub(super) struct InstructionLoader<'a> {
    pub reader: &'a mut ConfigReader,
    limits: &'a ImportPolicy,
    pub always: Files,
    pub scoped: Vec<(InstructionScope, Files)>,
    imported_bytes: usize,
}

impl<'a> InstructionLoader<'a> {
    pub fn new(reader: &'a mut ConfigReader, limits: &'a ImportPolicy) -> Self {
        Self { reader, limits, always: Vec::new(), scoped: Vec::new(), imported_bytes: 0 }
    }

    pub fn add_dir(&mut self, dir: &Path) {
        if !self.add(&dir.join("AGENTS.override.md")) {
            self.add(&dir.join("AGENTS.md"));
        }
        self.add(&dir.join("CLAUDE.md"));
        self.add_claude_dir(dir);
        self.add(&dir.join("CLAUDE.local.md"));
    }

    /// Reads the `.claude` in `dir`.
    pub fn add_claude_dir(&mut self, dir: &Path) {
        let claude = dir.join(".claude");
        if !self.reader.is_dir(&claude) {
            return;
        }
        self.add(&claude.join("CLAUDE.md"));
        let root = self.limits.places.root.as_path();
        let bases = if dir.starts_with(root) { vec![dir] } else { vec![dir, root] };
        let is_lazy = std::mem::replace(&mut self.reader.is_lazy, true);
        for (_, file) in markdown_files(self.reader, &claude.join("rules")) {
            let Some(text) = self.read(&file) else { continue };
            match self.reader.or_notice(InstructionScope::parse(&file, &text, &bases)) {
                Some((None, body)) => self.keep(&file, body),
                Some((Some(scope), body)) => {
                    let files = self.with_imports(&file, body);
                    self.scoped.push((scope, files));
                }
                None => {}
            }
        }
        self.reader.is_lazy = is_lazy;
    }

    /// Adds what the config key `instructions` lists. Config needs trust, so these may lie anywhere.
    pub fn add_listed(&mut self, listed: &Path) {
        let pattern = listed.file_name().and_then(|name| name.to_str()).filter(|name| name.contains('*'));
        let mut files = vec![listed.to_owned()];
        if let (Some(dir), Some(Ok(glob))) = (listed.parent(), pattern.map(globset::Glob::new)) {
            let glob = glob.compile_matcher();
            files = self.reader.list(dir);
            files.retain(|file| glob.is_match(file.file_name().unwrap_or_default()));
        }
        for file in files {
            let text = self.reader.text(&file);
            match self.reader.or_notice(text).flatten() {
                Some(text) => self.keep(&file, &text),
                None => self.notice(&file, "is listed in `instructions`, but cannot be read"),
            }
        }
    }

    /// Returns whether the file was read.
    pub fn add(&mut self, file: &Path) -> bool {
        let Some(text) = self.read(file) else { return false };
        self.keep(file, &text);
        true
    }

    /// Reads a file that was found by its name.
    fn read(&mut self, file: &Path) -> Option<String> {
        // A symlink out of a jail is left to the reader, whose refusal does not tell whether the target exists.
        let real = self.reader.jail_around(file).map_or_else(|| file.canonicalize(), |jail| jail.resolve(file));
        let target = real.ok().filter(|target| target != file && self.limits.boundary(file).is_some());
        if let Some(what) = target.and_then(|target| self.limits.refusal(file, &target)) {
            self.notice(file, format!("is a symlink to {what}, and is left out; list it in `instructions` to use it"));
            return None;
        }
        let text = self.reader.text(file);
        self.reader.or_notice(text).flatten()
    }

    fn keep(&mut self, file: &Path, text: &str) {
        for (file, text) in self.with_imports(file, text) {
            // CLAUDE.md is often a copy of AGENTS.md, a symlink to it or an import of it.
            if !has_text(&self.always, &text) {
                self.always.push((file, text));
            }
        }
    }

    /// The file, then what it imports, then what those import.
    fn with_imports(&mut self, file: &Path, text: &str) -> Files {
        let mut files = vec![(file.to_owned(), text.trim().to_owned())];
        let mut visited: HashSet<PathBuf> = real_path(file).into_iter().collect();
        let mut level = 0..1;
        for depth in 0..=IMPORT_DEPTH_MAX {
            for index in level.clone() {
                let importer = files[index].0.clone();
                for name in imports::candidates(&files[index].1) {
                    let Some(target) = self.locate(&importer, &name) else { continue };
                    if !visited.insert(target.clone()) {
                        continue;
                    }
                    if depth == IMPORT_DEPTH_MAX
                        || files.len() > IMPORTS_MAX
                        || self.imported_bytes > IMPORTED_BYTES_MAX
                    {
                        let limits = format!(
                            "{IMPORT_DEPTH_MAX} levels, {IMPORTS_MAX} files and {} MiB",
                            IMPORTED_BYTES_MAX >> 20
                        );
                        self.notice(&importer, format!("@{name} is not imported: the limits are {limits}"));
                        continue;
                    }
                    let text = self.reader.text(&target);
                    match self.reader.or_notice(text) {
                        Some(Some(text)) => {
                            self.imported_bytes += text.len();
                            files.push((target, text.trim().to_owned()));
                        }
                        Some(None) => self.notice(&importer, format!("@{name} is not imported: there is no such file")),
                        None => {}
                    }
                }
            }
            level = level.end..files.len();
        }
        files.retain(|(_, text)| !text.is_empty());
        files
    }

    /// The real path of what `importer` imports as `name`, if that is a file's name and it may.
    fn locate(&mut self, importer: &Path, name: &str) -> Option<PathBuf> {
        let named = match name.strip_prefix("~/") {
            Some(below) => Path::new(&self.limits.places.home).join(below),
            None => real_path(importer).ok()?.parent()?.join(name),
        };
        let target = real_path(&named).ok()?;
        // A notice must not tell what exists in another user's directory.
        let is_visible = self.limits.jail.as_ref().is_none_or(|it| !importer.starts_with(it) || target.starts_with(it));
        if !(is_markdown(&named) || is_visible && target.is_file()) {
            return None;
        }
        let Some(what) = self.limits.refusal(importer, &target) else { return Some(target) };
        if !self.limits.config.instructions.iter().any(|listed| real_path(listed).is_ok_and(|it| it == target)) {
            self.notice(
                importer,
                format!("@{name} is not imported: it is {what}; list it in `instructions` to use it"),
            );
        }
        None
    }

    fn notice(&mut self, file: &Path, cause: impl std::fmt::Display) {
        let SetupError(notice) = SetupError::file(file, cause);
        if !self.reader.notices.contains(&notice) {
            self.reader.notices.push(notice);
        }
    }
}
