//! Reading a patch: a unified diff, or the `*** Begin Patch` form that some models are trained to write.
//!
//! Models miscount, so a hunk ends where its lines end, whatever its header says.

#[derive(Default)]
pub struct FilePatch<'a> {
    /// `None` creates the file.
    pub from: Option<&'a str>,
    /// `None` deletes the file.
    pub to: Option<&'a str>,
    pub mode: Option<u32>,
    pub hunks: Vec<Hunk<'a>>,
    /// It starts with `*** Update File:`.
    is_begin_patch: bool,
}

#[derive(Default)]
pub struct Hunk<'a> {
    /// The line of the old file at which it claims to start.
    pub line: Option<usize>,
    /// Text of a line that comes before it.
    pub anchor: Option<&'a str>,
    /// It is in the `*** Begin Patch` form, where the order of hunks says which place is meant.
    pub takes_first_fit: bool,
    /// `*** End of File` follows it.
    pub ends_file: bool,
    pub lines: Vec<HunkLine<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    Context,
    Removed,
    Added,
}

pub struct HunkLine<'a> {
    pub kind: LineKind,
    pub text: &'a str,
    pub newline: bool,
}

/// Lines that carry nothing needed here.
const SKIPPED: [&str; 9] =
    ["```", "*** Begin Patch", "*** End ", "diff ", "index ", "Index: ", "====", "similarity index ", "old mode "];

pub fn parse(patch: &str) -> Result<Vec<FilePatch<'_>>, String> {
    let lines: Vec<&str> = patch.trim_start_matches('\u{feff}').lines().collect();
    let mut files: Vec<FilePatch> = Vec::new();
    // The last `diff --git` header, which a `---` pair may yet complete, and how many files there were with it.
    let mut git_header = ("", 0);
    let mut at = 0;
    while let Some(&line) = lines.get(at) {
        let named = |prefix| line.strip_prefix(prefix).map(str::trim);
        if let Some((from, to)) = header_pair(&lines[at..]) {
            // A rename, a deletion or an empty file has no pair, so this one may be the next file's.
            let (names, count) = std::mem::take(&mut git_header);
            let rest = to.or(from).and_then(|name| names.trim_end_matches('"').strip_suffix(name));
            let completes = count == files.len() && rest.is_some_and(|rest| rest.ends_with(['/', ' ', '"']));
            let mode = files.pop_if(|file| completes && file.hunks.is_empty()).and_then(|file| file.mode);
            files.push(FilePatch { from, to, mode, ..FilePatch::default() });
            at += 1;
        } else if let Some(names) = named("diff --git ") {
            let (from, to) = names.strip_prefix("a/").and_then(|names| names.split_once(" b/")).unzip();
            files.push(FilePatch { from, to, ..FilePatch::default() });
            git_header = (names, files.len());
        } else if let Some(name) = named("*** Add File:") {
            files.push(FilePatch { to: Some(name), ..FilePatch::default() });
        } else if let Some(name) = named("*** Delete File:") {
            files.push(FilePatch { from: Some(name), ..FilePatch::default() });
        } else if let Some(name) = named("*** Update File:") {
            files.push(FilePatch { from: Some(name), to: Some(name), is_begin_patch: true, ..FilePatch::default() });
        } else if line.trim_end() == "*** End of File" {
            if let Some(hunk) = files.last_mut().and_then(|file| file.hunks.last_mut()) {
                hunk.ends_file = true;
            }
        } else if let Some(file) = files.last_mut()
            && !SKIPPED.iter().any(|prefix| line.starts_with(prefix))
        {
            // An empty line is context that lost its space, unless the hunk ends there.
            let blanks = lines[at..].iter().take_while(|line| line.is_empty()).count();
            let goes_on = lines.get(at + blanks).is_some_and(|next| next.starts_with([' ', '+', '-']));
            let inside = goes_on && header_pair(&lines[at + blanks..]).is_none() && !file.hunks.is_empty();
            for _ in 0..if blanks == 0 { 1 } else { blanks * usize::from(inside) } {
                file.take(line).map_err(|cause| format!("Line {} of the patch {cause}.", at + 1))?;
            }
            at += blanks.saturating_sub(1);
        }
        at += 1;
    }
    if files.is_empty() || files.iter().any(|file| file.from.is_none() && file.to.is_none()) {
        return Err("The patch names no file. Start each with `--- a/PATH`, `+++ b/PATH` and an `@@` line.".into());
    }
    Ok(files)
}

/// The names in a `---` and `+++` pair. Only the `@@` after it tells it from a removed and an added line.
fn header_pair<'a>(lines: &[&'a str]) -> Option<(Option<&'a str>, Option<&'a str>)> {
    let name = |line: &'a str, prefix| Some(line.strip_prefix(prefix)?.split('\t').next()?.trim().trim_matches('"'));
    let [from, to, next, ..] = lines else { return None };
    let [from, to] =
        [name(from, "--- ")?, name(to, "+++ ")?].map(|name| Some(name).filter(|&name| name != "/dev/null"));
    let prefixed = from.is_none_or(|name| name.starts_with("a/")) && to.is_none_or(|name| name.starts_with("b/"));
    let strip = |name: Option<&'a str>| name.map(|name| if prefixed { &name[2..] } else { name });
    // Without git's prefixes, two names are those of a backup and the file, as in `diff -u x.orig x`.
    let from = if prefixed || to.is_none() { strip(from) } else { from.and(to) };
    next.starts_with("@@").then(|| (from, strip(to)))
}

impl<'a> FilePatch<'a> {
    fn new_hunk(&self) -> Hunk<'a> {
        Hunk { takes_first_fit: self.is_begin_patch, ..Hunk::default() }
    }

    /// Takes a line that follows this file's header.
    fn take(&mut self, line: &'a str) -> Result<(), &'static str> {
        let named = |prefix| line.strip_prefix(prefix).map(|rest: &'a str| rest.trim().trim_matches('"'));
        // Git records only whether a file is executable, so 644 on a new file says nothing.
        let mode = |text| match text {
            "100644" => Ok(0o644),
            "100755" => Ok(0o755),
            _ => Err("names a symlink or a submodule, which a patch cannot change"),
        };
        if let Some(header) = named("@@") {
            let start = header.strip_prefix('-').and_then(|rest| rest.split([',', ' ']).next()?.parse().ok());
            let anchor = Some(header.trim_matches(['@', ' '])).filter(|text| text.contains(char::is_alphabetic));
            self.hunks.push(Hunk { line: start, anchor: anchor.filter(|_| start.is_none()), ..self.new_hunk() });
        } else if let Some(name) = named("*** Move to:").or(named("rename to ")) {
            self.to = Some(name);
        } else if let Some(name) = named("rename from ") {
            self.from = Some(name);
        } else if let Some(text) = named("new file mode ") {
            self.from = None;
            self.mode = Some(mode(text)?).filter(|&mode| mode != 0o644);
        } else if let Some(text) = named("new mode ") {
            self.mode = Some(mode(text)?);
        } else if named("deleted file mode ").is_some() {
            self.to = None;
        } else if line.starts_with('\\') {
            self.hunks.last_mut().and_then(|hunk| hunk.lines.last_mut()).ok_or("follows no line")?.newline = false;
        } else {
            let kind = match line.as_bytes().first() {
                None | Some(b' ') => LineKind::Context,
                Some(b'-') => LineKind::Removed,
                Some(b'+') => LineKind::Added,
                Some(_) => return Err("does not start with a space, `+`, `-` or `@@`"),
            };
            if self.hunks.is_empty() {
                self.hunks.push(self.new_hunk());
            }
            let last = self.hunks.len() - 1;
            self.hunks[last].lines.push(HunkLine { kind, text: line.get(1..).unwrap_or_default(), newline: true });
        }
        Ok(())
    }
}

/// A file's name without the octal escapes that git writes for bytes outside ASCII.
pub fn unescape(name: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = name.as_bytes();
    loop {
        let (byte, after) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => ((a & 7) << 6 | (b & 7) << 3 | c & 7, 4),
            [byte, ..] => (byte, 1),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = &rest[after..];
    }
}
