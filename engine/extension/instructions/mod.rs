//! AGENTS.md, CLAUDE.md and their like: which of them the model gets, and when.

mod imports;
mod limits;
mod loader;
mod scope;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecode_config::{Config, ConfigReader, Paths};
use tidecode_core::tool;
use tidecode_sys::fs::real_path;
use tidecode_sys::jail::within;

use crate::Project;
use limits::ImportPolicy;
use loader::InstructionLoader;
use scope::InstructionScope;

/// Instructions may fill about a quarter of the context, at four bytes a token.
const INSTRUCTION_BYTES_PER_TOKEN: u64 = 1;
const INSTRUCTION_BYTES_MAX: u64 = 256 << 10;

/// Files with their texts, the most general first.
type Files = Vec<(PathBuf, String)>;

#[derive(Debug)]
pub(crate) struct Instructions {
    /// Those of the system prompt.
    always: Files,
    scoped: Vec<(InstructionScope, Files)>,
    limits: ImportPolicy,
}

/// What one directory below the session's says, or one rule with `paths`.
pub struct DirInstructions {
    pub files: Vec<PathBuf>,
    pub text: String,
    /// What the session keeps, so that the model is told once.
    pub seen: (PathBuf, String),
}

fn has_text(files: &Files, text: &str) -> bool {
    files.iter().any(|(_, known)| known == text)
}

impl Instructions {
    pub fn load(reader: &mut ConfigReader, paths: &Paths, dirs: &[&Path], root: &Path, config: &Arc<Config>) -> Self {
        let places = paths.places(root.to_owned());
        let home = real_path(&paths.home).unwrap_or_else(|_| paths.home.clone());
        let own = [places.config.clone(), home.join(".claude")];
        let jail = reader.jail.as_ref().map(|jail| jail.dir.clone());
        let limits = ImportPolicy { places, config: Arc::clone(config), own, jail };

        let mut loader = InstructionLoader::new(reader, &limits);
        loader.add(&limits.places.config.join("AGENTS.md"));
        loader.reader.is_lazy = true;
        if !dirs.contains(&home.as_path()) {
            loader.add_claude_dir(&home);
        }
        for dir in dirs {
            loader.reader.is_lazy = !dir.starts_with(root);
            loader.add_dir(dir);
        }
        loader.reader.is_lazy = false;
        for file in &config.instructions {
            loader.add_listed(file);
        }
        let InstructionLoader { always, scoped, .. } = loader;
        Self { always, scoped, limits }
    }

    /// For the system prompt.
    pub(super) fn render(&self, context_tokens: u64) -> String {
        render(&self.always, context_tokens)
    }
}

/// Short files are whole, and the long ones share what is left of the room.
fn render(files: &Files, context_tokens: u64) -> String {
    let mut room = context_tokens.saturating_mul(INSTRUCTION_BYTES_PER_TOKEN).min(INSTRUCTION_BYTES_MAX) as usize;
    let mut lengths: Vec<usize> = files.iter().map(|(_, text)| text.len()).collect();
    lengths.sort_unstable();
    let mut share = room;
    for (index, &length) in lengths.iter().enumerate() {
        share = room / (lengths.len() - index);
        if length > share {
            break;
        }
        room -= length;
    }
    let section = |(file, text): &(PathBuf, String)| {
        let kept = &text[..text.floor_char_boundary(share)];
        let cut = if kept.len() < text.len() { "\n[Cut to fit. Read the file for the rest.]" } else { "" };
        format!("\n\n# Instructions from {}\n{kept}{cut}", file.display())
    };
    files.iter().map(section).collect()
}

impl Project {
    /// The instructions for `path` that the system prompt lacks, outermost first, but for those that `seen` says the
    /// model has in this `epoch` of its view. Blocks.
    pub fn instructions_above(
        &self,
        path: &Path,
        (seen, epoch): (&HashMap<PathBuf, String>, u64),
        context_tokens: u64,
    ) -> Vec<DirInstructions> {
        let Instructions { always, scoped, limits } = &self.instructions;
        // `seen` also holds the files that were read, so a rule gets a key that no file can have.
        let applying = |(scope, files): &(InstructionScope, Files)| {
            let (rule, _) = files.first().filter(|_| scope.covers(path))?;
            Some((rule.join("paths"), files.clone()))
        };
        let mut groups: Vec<_> = scoped.iter().filter_map(applying).collect();
        let dirs = path.ancestors().take_while(|at| at.starts_with(&self.root) && !self.directory.starts_with(at));
        let dirs: Vec<_> = dirs.skip(usize::from(!path.is_dir())).collect();
        for dir in dirs.into_iter().rev() {
            // What cannot be read now is not marked as seen, so a later call passes it on.
            let _ = within(self.jail.as_ref(), || {
                let mut reader = ConfigReader::default();
                let mut loader = InstructionLoader::new(&mut reader, limits);
                loader.add_dir(dir);
                groups.push((dir.to_owned(), loader.always));
                groups.extend(loader.scoped.iter().filter_map(applying));
            });
        }

        let mut known = Files::new();
        let mut news = Vec::new();
        for (key, mut files) in groups {
            files.retain(|(_, text)| !has_text(always, text) && !has_text(&known, text));
            let text = render(&files, context_tokens);
            let mark = format!("{epoch}:{}", tool::hash(text.as_bytes()));
            if !files.is_empty() && seen.get(&key) != Some(&mark) {
                let files = files.iter().map(|(file, _)| file.clone()).collect();
                news.push(DirInstructions { files, text, seen: (key, mark) });
            }
            known.append(&mut files);
        }
        news
    }
}
