//! The generated table of models: the built-in one, and a later one that `models --refresh` has saved.
//!
//! After a header line, each line is a provider, a tab and one model as JSON, whose first field is its id. So one model
//! is found by a search for bytes, and no other is parsed.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use memchr::memmem;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidecode_config::layer::drop_nulls;
use tidecode_sys::fs;
use tidecode_sys::sync::lock;

use super::ModelInfo;
use super::import::is_imported;

const BUILT_IN: &str = include_str!("models.tsv");
/// In the data directory.
pub(super) const FILE: &str = "models.tsv";
const FILE_BYTES_MAX: u64 = 16 << 20;
/// Rises when an earlier version could misread the lines.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct TableHeader {
    format: u32,
    pub source: String,
    /// When the source made its data, in RFC 3339 and UTC.
    pub generated: String,
}

impl TableHeader {
    pub fn new(source: String, generated: String) -> Self {
        Self { format: FORMAT, source, generated }
    }

    fn of(table: &str) -> Option<Self> {
        serde_json::from_str(table.lines().next()?).ok().filter(|header: &Self| header.format == FORMAT)
    }

    /// That of the table that is saved at `path`, if it is in use.
    pub fn in_use_at(path: &Path) -> Option<Self> {
        let text = String::from_utf8(fs::load(path, FILE_BYTES_MAX).ok()?).ok()?;
        Self::of(&text).filter(Self::is_newer_than_built_in)
    }

    /// An upgrade may bring a table that is newer than the saved one.
    pub fn is_newer_than_built_in(&self) -> bool {
        Self::of(BUILT_IN).is_none_or(|built_in| self.generated > built_in.generated)
    }
}

/// The saved table, as it was when last read.
struct Saved {
    path: PathBuf,
    /// The file's time and size.
    stamp: Option<(SystemTime, u64)>,
    text: Option<Arc<str>>,
}

static SAVED: Mutex<Option<Saved>> = Mutex::new(None);

/// Has this process look in a data directory for a refreshed table. Reads nothing yet.
pub fn use_refreshed_catalog(data: &Path) {
    *lock(&SAVED) = Some(Saved { path: data.join(FILE), stamp: None, text: None });
}

/// Checks the file each time, so that a running server sees a refresh.
fn saved_table() -> Option<Arc<str>> {
    let mut saved = lock(&SAVED);
    let saved = saved.as_mut()?;
    let stamp = std::fs::metadata(&saved.path).and_then(|file| Ok((file.modified()?, file.len()))).ok();
    if stamp != saved.stamp {
        let text = fs::load(&saved.path, FILE_BYTES_MAX).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let is_usable = |text: &String| TableHeader::of(text).is_some_and(|header| header.is_newer_than_built_in());
        saved.text = text.filter(is_usable).map(Arc::from);
        saved.stamp = stamp;
    }
    saved.text.clone()
}

/// One provider's part of the table.
pub(crate) struct ModelTable<'a> {
    provider: &'a str,
    /// Whether the table has the provider at all. Any other provider costs no look at it.
    is_covered: bool,
    saved: Option<Arc<str>>,
}

impl<'a> ModelTable<'a> {
    pub fn of(provider: &'a str) -> Self {
        let is_covered = is_imported(provider);
        Self { provider, is_covered, saved: is_covered.then(saved_table).flatten() }
    }

    /// The newer first.
    fn texts(&self) -> impl Iterator<Item = &str> {
        self.saved.as_deref().into_iter().chain(self.is_covered.then_some(BUILT_IN))
    }

    /// A model that a refresh has dropped is still found, so a session that uses it keeps its limits and price.
    pub fn get(&self, model: &str) -> Option<ModelInfo> {
        let find = |id: &str| {
            let start = format!("\n{}\t{{\"id\":{}", self.provider, Value::from(id));
            self.texts().find_map(|text| self.models_from(text, &start).next())
        };
        // On Vertex, `@default` or a date may follow any name.
        find(model).or_else(|| find(model.split_once('@')?.0))
    }

    pub fn all(&self) -> Vec<ModelInfo> {
        let start = format!("\n{}\t", self.provider);
        let mut lists = self.texts().map(|text| self.models_from(text, &start).collect::<Vec<_>>());
        lists.find(|models| !models.is_empty()).unwrap_or_default()
    }

    /// The provider's models, from the line that begins with `start`. They end at a line that cannot be read.
    fn models_from(&self, text: &str, start: &str) -> impl Iterator<Item = ModelInfo> {
        let rest = memmem::find(text.as_bytes(), start.as_bytes()).map_or("", |at| &text[at + 1..]);
        rest.lines().map_while(|line| serde_json::from_str(line.strip_prefix(self.provider)?.strip_prefix('\t')?).ok())
    }
}

/// The text of a table. Each provider's models must be together.
pub(super) fn write(header: &TableHeader, models: &[(&str, ModelInfo)]) -> String {
    let mut text = format!("{}\n", serde_json::json!(header));
    for (provider, model) in models {
        let mut fields = serde_json::json!(model);
        drop_nulls(&mut fields);
        text += &format!("{provider}\t{fields}\n");
    }
    text
}
