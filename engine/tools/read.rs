//! The `read` tool.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tidecode_core::image::{IMAGE_BYTES_MAX, image_type};
use tidecode_core::permission::{Intent, Permission};
use tidecode_core::session::Content;
use tidecode_core::tool::{
    self, Class, Label, Lines, Outcome, Parameters, Preview, ToolKind, add_note, agreed, invalid, parse_arguments,
};
use tidecode_exec::{CallControl, OutputLimits};
use tidecode_sys::fs;
use tidecode_workspace::file::{self, Buffers, FILE_BYTES_MAX, Text};
use xxhash_rust::xxh3::Xxh3Default;

use crate::document::Document;
use crate::likely_path::{PathSearch, Wanted};
use crate::numbering::{AFTER_NUMBER, is_numbered};
use crate::toolbox::Definition;
use crate::{Context, Environment, Job, Prepared};

const LINE_CHARS_MAX: usize = 2000;
/// Enough bytes for one character more than is shown.
const LINE_BYTES_MAX: usize = 4 * (LINE_CHARS_MAX + 2);
const BINARY: &str = "a binary file, which cannot be shown as text";

pub(crate) const READ: Definition = Definition {
    name: "read",
    summary: "Read a file, image or directory. Every tenth line gets a prefix: 10→",
    advice: "offset and limit count lines.",
    aliases: &[],
    permission: Permission::Read,
    label: Label::new(ToolKind::Read, "Read", ["Read", "Read"], "file_path"),
    parameters: Parameters::of::<Arguments>,
    class: Class::ReadOnly,
    prepare,
};

#[derive(Deserialize, JsonSchema)]
#[schemars(extend("remarks" = ["description"]))]
struct Arguments {
    #[schemars(extend("aliases" = ["path", "absolute_path"]))]
    file_path: String,
    #[schemars(extend("aliases" = ["start_line"]))]
    offset: Option<usize>,
    limit: Option<usize>,
    #[schemars(extend("unlisted" = true))]
    end_line: Option<usize>,
}

fn prepare(environment: &Arc<Environment>, arguments: Value, context: &Context) -> Result<Prepared, String> {
    let Arguments { file_path, offset, limit, end_line } = parse_arguments(arguments)?;
    let first = offset.unwrap_or(1).max(1);
    if end_line.is_some_and(|last| last < first) {
        return Err(invalid(format_args!("`end_line` is before line {first}")));
    }
    let limit = agreed(["limit", "end_line"], limit, end_line.map(|last| last - first + 1))?;
    let mut limits = environment.limits();
    limits.lines = limit.filter(|&limit| limit > 0).unwrap_or(usize::MAX).min(limits.lines);
    let page = LinePage { first, limits, text: String::new(), shown: 0, total: 0, cut: Vec::new() };
    if let Some(document) = Document::named(&file_path, context) {
        return Ok(read_document(document, page));
    }
    let target = environment.locate(&file_path, context)?;
    let intent = Intent {
        // Permission rules call the reading of a directory `list`.
        tool: if target.path.is_dir() { "list" } else { READ.name }.into(),
        needs: target.needs_to_read(),
        preview: Preview::Path { path: target.path.clone() },
    };
    let editor = context.editor.clone();
    let paths = PathSearch::new(environment, &context.directory, Wanted::FileOrDirectory);
    let job = Job::blocking(move |run| {
        let mut outcome = read(&target.path, editor.as_deref(), page, &run)
            .unwrap_or_else(|error| Outcome::failed(paths.explain(&target, &error, &run)));
        if let Some(note) = target.note {
            add_note(&mut outcome.output, note);
        }
        Outcome { title: target.label, ..outcome }
    });
    Ok(Prepared { intent, job })
}

fn read_document(document: Document, mut page: LinePage) -> Prepared {
    let intent = document.intent(READ.name);
    let job = Job::blocking(move |_| {
        let shown = document.text().and_then(|text| {
            for line in text.lines() {
                page.push_line(line.as_bytes());
            }
            page.finish(true)
        });
        let name = document.name;
        let outcome = shown.map_or_else(|error| Outcome::failed(format!("{name}: {error}")), Outcome::completed);
        Outcome { title: name, ..outcome }
    });
    Prepared { intent, job }
}

fn read(path: &Path, editor: Option<&Buffers>, mut page: LinePage, run: &CallControl) -> io::Result<Outcome> {
    if let Some(text) = editor.map_or(Ok(None), |editor| file::load_buffer(path, editor))? {
        return read_content(path, (&text[..], text.len() as u64), page, run);
    }
    let (file, metadata) = match fs::open(path) {
        Err(error) if error.kind() == ErrorKind::IsADirectory => {
            for name in file::list(path, &*run.readable.allows)?.iter() {
                page.push(|text| text.push_str(name));
            }
            return page.finish(true).map(Outcome::completed);
        }
        opened => opened?,
    };
    read_content(path, (file, metadata.len()), page, run)
}

fn read_content(
    path: &Path,
    (file, size): (impl Read, u64),
    mut page: LinePage,
    run: &CallControl,
) -> io::Result<Outcome> {
    let capacity = size.clamp(4096, 64 * 1024) as usize;
    let mut reader = BufReader::with_capacity(capacity, Hashing { file, hash: Xxh3Default::new() });
    let start = reader.fill_buf()?;
    if let Some(mime) = image_type(start) {
        let data = BASE64_STANDARD.encode(fs::load(path, IMAGE_BYTES_MAX)?);
        let filename = path.file_name().map(|name| name.to_string_lossy().into_owned());
        let images = vec![Content::Image { mime: mime.into(), data, filename }];
        return Ok(Outcome { images, ..Outcome::completed(format!("[{mime}, {size} bytes]")) });
    }
    if file::wide_encoding(start).is_some() && size <= FILE_BYTES_MAX {
        return read_wide(path, reader, page);
    }
    if file::is_binary(start) {
        return Err(io::Error::other(BINARY));
    }
    let end = file::line_end(start.strip_suffix(b"\r").unwrap_or(start));
    if start.starts_with("\u{feff}".as_bytes()) {
        reader.consume(3);
    }

    // A file that could be edited is read to its end, for its hash and its length in lines.
    let to_end = size <= FILE_BYTES_MAX;
    let mut line = Vec::new();
    while (to_end || !page.is_full()) && !reader.fill_buf()?.is_empty() {
        if run.cancel.is_cancelled() {
            return Err(ErrorKind::Interrupted.into());
        }
        line.clear();
        if page.wants_next() {
            reader.by_ref().take(LINE_BYTES_MAX as u64).read_until(end, &mut line)?;
        }
        if !line.ends_with(&[end]) {
            reader.skip_until(end)?;
        }
        page.push_line(&line);
    }
    if !reader.fill_buf()?.is_empty() {
        return page.finish(false).map(Outcome::completed);
    }
    page.of_file(path, tool::hash_text(reader.get_ref().hash.digest()))
}

fn read_wide(path: &Path, mut file: impl Read, mut page: LinePage) -> io::Result<Outcome> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let text = Text::new(&bytes).plain;
    if file::is_binary(&text) {
        return Err(io::Error::other(BINARY));
    }
    for line in file::lines(&text) {
        page.push_line(line);
    }
    page.of_file(path, tool::hash(&bytes))
}

/// The lines from number `first` on that fit within the limits.
struct LinePage {
    first: usize,
    limits: OutputLimits,
    text: String,
    shown: usize,
    total: usize,
    /// The numbers of the lines that were too long to show whole.
    cut: Vec<usize>,
}

impl LinePage {
    fn is_full(&self) -> bool {
        self.shown >= self.limits.lines || self.text.len() >= self.limits.bytes
    }

    fn wants_next(&self) -> bool {
        self.total + 1 >= self.first && !self.is_full()
    }

    /// Counts a line, and has it written if it is on the page.
    fn push(&mut self, write: impl FnOnce(&mut String)) {
        if self.wants_next() {
            write(&mut self.text);
            self.text.push('\n');
            self.shown += 1;
        }
        self.total += 1;
    }

    fn push_line(&mut self, line: &[u8]) {
        let number = self.total + 1;
        let first = self.first;
        let mut cut = None;
        self.push(|text| {
            let line = String::from_utf8_lossy(line);
            let line = line.trim_end_matches(['\r', '\n']);
            cut = (line.len() > LINE_CHARS_MAX).then(|| line.char_indices().nth(LINE_CHARS_MAX)).flatten();
            if is_numbered(number, first, line) {
                let _ = write!(text, "{number}{AFTER_NUMBER}");
            }
            match cut {
                Some((end, _)) => text.extend([&line[..end], " [line cut]"]),
                None => text.push_str(line),
            }
        });
        self.cut.extend(cut.map(|_| number));
    }

    /// The outcome for a file whose lines were all counted.
    fn of_file(self, path: &Path, hash: String) -> io::Result<Outcome> {
        let end = self.total + 1;
        let before = 1..self.first.min(end);
        let cut = self.cut.iter().map(|&number| number..number + 1);
        let after = self.first.saturating_add(self.shown)..end;
        let left_out = std::iter::once(before).chain(cut).chain([after]).filter(|lines| !lines.is_empty());
        let lines: Vec<Lines> = left_out.map(|lines| lines.start as u32..lines.end as u32).collect();
        let unread = if lines.is_empty() { Vec::new() } else { vec![(path.to_owned(), lines)] };
        Ok(Outcome { seen: vec![(path.to_owned(), hash)], unread, ..Outcome::completed(self.finish(true)?) })
    }

    /// `ended` says that every line was counted.
    fn finish(self, ended: bool) -> io::Result<String> {
        let Self { first, mut text, shown, total, .. } = self;
        if total == 0 {
            return Ok("[empty]".into());
        }
        if shown == 0 {
            return Err(io::Error::other(format!("offset {first} is past the end: there are {total} lines")));
        }
        let next = first + shown;
        if next <= total || !ended {
            let of = if ended { format!(" of {total}") } else { String::new() };
            add_note(&mut text, format_args!("lines {first} to {}{of}; read on with offset {next}", next - 1));
        }
        Ok(text)
    }
}

struct Hashing<R> {
    file: R,
    hash: Xxh3Default,
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hash.update(&buffer[..count]);
        Ok(count)
    }
}
