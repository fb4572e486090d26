//! Markdown as lines. A blank line comes before each block, so that the lines of two halves of a text add up.

use pulldown_cmark::{CodeBlockKind, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::highlight::Highlighter;
use super::table::Table;
use super::{ACCENT, BAD, BOLD, FAINT, GOOD, Ink, Line, PLAIN, Style, code_rows, count};

/// Nesting indents no further once the text is this narrow.
const COLUMNS_MIN: usize = 16;

fn parser(text: &str) -> Parser<'_> {
    Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS)
}

pub fn render(text: &str, columns: usize) -> Vec<Line> {
    let mut markdown = StreamingMarkdown::default();
    markdown.extend(text, columns);
    markdown.lines
}

/// With one line in place of each block of code.
pub fn concealed(text: &str, columns: usize) -> Vec<Line> {
    let mut markdown = StreamingMarkdown { conceals: true, ..StreamingMarkdown::default() };
    markdown.extend(text, columns);
    markdown.lines
}

/// The source of the text's last block of code.
pub fn last_code(text: &str) -> Option<String> {
    let mut code = None;
    let mut inside = false;
    for event in parser(text) {
        match event {
            Event::Start(Tag::CodeBlock(_)) => {
                code = Some(String::new());
                inside = true;
            }
            Event::End(TagEnd::CodeBlock) => inside = false,
            Event::Text(text) if inside => code.get_or_insert_default().push_str(&text),
            _ => {}
        }
    }
    code
}

/// The lines of a text that is still being written. Only its last two blocks can change, so only they are read again.
#[derive(Default)]
pub struct StreamingMarkdown {
    pub lines: Vec<Line>,
    conceals: bool,
    settled_bytes: usize,
    settled_lines: usize,
}

impl StreamingMarkdown {
    /// `text` starts with the text of the call before.
    pub fn extend(&mut self, text: &str, columns: usize) {
        self.lines.truncate(self.settled_lines);
        let base = self.settled_bytes;
        let rest = &text[self.settled_bytes..];
        let mut writer =
            Writer { columns, conceals: self.conceals, lines: std::mem::take(&mut self.lines), ..Writer::default() };
        let mut latest = (base, self.settled_lines);
        for (event, range) in parser(rest).into_offset_iter() {
            if writer.styles.is_empty() {
                (self.settled_bytes, self.settled_lines) = latest;
                latest = (base + rest[..range.start].rfind('\n').map_or(0, |at| at + 1), writer.lines.len());
                writer.gap = true;
            }
            writer.event(event);
        }
        self.lines = writer.lines;
    }
}

#[derive(Default)]
struct Writer {
    columns: usize,
    conceals: bool,
    lines: Vec<Line>,
    /// The line being filled.
    inline: Line,
    /// One for each open tag.
    styles: Vec<Style>,
    /// For each open item or quote, what stands before its next line and before those after that.
    indents: Vec<(Line, Line)>,
    /// For each open list, its next number.
    lists: Vec<Option<u64>>,
    /// The open block of code: its language and its text.
    code: Option<(String, String)>,
    table: Option<Table>,
    link: String,
    /// A blank line is due.
    gap: bool,
}

impl Writer {
    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or(PLAIN)
    }

    fn room(&self) -> usize {
        self.columns.saturating_sub(self.indents.iter().map(|(_, rest)| rest.width()).sum())
    }

    fn event(&mut self, event: Event) {
        let style = self.style();
        match event {
            Event::Start(tag) => {
                let style = self.start(tag, style);
                self.styles.push(style);
            }
            Event::End(tag) => {
                self.styles.pop();
                self.end(tag);
            }
            Event::Text(text) | Event::InlineHtml(text) => match &mut self.code {
                Some((_, code)) => code.push_str(&text),
                None => self.inline.push(&text, style),
            },
            Event::Html(text) => {
                self.inline.push(text.trim_end(), style);
                self.flush();
            }
            Event::Code(text) => self.inline.push(&text, Style { ink: Ink::Literal, ..style }),
            // Soft breaks are kept too: models write them on purpose.
            Event::SoftBreak | Event::HardBreak => self.flush(),
            Event::Rule => self.write(vec![Line::of("─".repeat(self.room()), FAINT)]),
            Event::TaskListMarker(done) => self.inline.push(if done { "[x] " } else { "[ ] " }, FAINT),
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }

    /// Returns the style inside the tag.
    fn start(&mut self, tag: Tag, style: Style) -> Style {
        match tag {
            Tag::Emphasis => return Style { italic: true, ..style },
            Tag::Strong => return style.bold(),
            Tag::Strikethrough => return Style { strike: true, ..style },
            Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                self.link = dest_url.into_string();
                return Style { underline: true, ..style };
            }
            Tag::Heading { level, .. } => {
                self.flush();
                return if level <= HeadingLevel::H2 { ACCENT.bold() } else { BOLD };
            }
            _ => self.flush(),
        }
        match tag {
            Tag::BlockQuote(_) => self.indent(Line::of("▎ ", FAINT), Line::of("▎ ", FAINT)),
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                let mark = match self.lists.last_mut() {
                    Some(Some(next)) => format!("{}. ", std::mem::replace(next, *next + 1)),
                    _ => "• ".to_owned(),
                };
                let mark = Line::of(mark, FAINT);
                self.indent(mark.clone(), Line::default().fit(mark.width()));
            }
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                self.code = Some((info.split([' ', ',']).next().unwrap_or_default().to_owned(), String::new()));
            }
            Tag::CodeBlock(CodeBlockKind::Indented) => self.code = Some(Default::default()),
            Tag::Table(alignments) => self.table = Some(Table { alignments, rows: Vec::new() }),
            Tag::TableHead | Tag::TableRow => {
                if let Some(table) = &mut self.table {
                    table.rows.push(Vec::new());
                }
            }
            _ => {}
        }
        style
    }

    fn end(&mut self, tag: TagEnd) {
        match tag {
            TagEnd::Link | TagEnd::Image if !self.inline.text().ends_with(&self.link) => {
                self.inline.push(&format!(" ({})", self.link), FAINT);
            }
            TagEnd::Paragraph | TagEnd::Heading(_) => {
                self.flush();
                self.gap = true;
            }
            TagEnd::Item | TagEnd::BlockQuote(_) => {
                self.flush();
                self.indents.pop();
            }
            TagEnd::List(_) => drop(self.lists.pop()),
            TagEnd::CodeBlock => {
                let (language, code) = self.code.take().unwrap_or_default();
                let note =
                    || vec![Line::of(format!("│ {} of code concealed", count(code.lines().count(), "line")), FAINT)];
                self.write(if self.conceals { note() } else { code_block(&language, &code, self.room()) });
            }
            TagEnd::TableCell => {
                let cell = std::mem::take(&mut self.inline);
                if let Some(row) = self.table.as_mut().and_then(|table| table.rows.last_mut()) {
                    row.push(cell);
                }
            }
            TagEnd::Table => {
                let lines = self.table.take().map(|table| table.render(self.room()));
                self.write(lines.unwrap_or_default());
            }
            _ => {}
        }
    }

    fn indent(&mut self, first: Line, rest: Line) {
        self.indents.push(if self.room() > COLUMNS_MIN { (first, rest) } else { Default::default() });
    }

    fn flush(&mut self) {
        if !self.inline.is_empty() {
            let lines = std::mem::take(&mut self.inline).wrap(self.room());
            self.write(lines);
        }
    }

    fn write(&mut self, lines: Vec<Line>) {
        if std::mem::take(&mut self.gap) {
            self.lines.push(Line::default());
        }
        for line in lines {
            let indents = self.indents.iter_mut().map(|(next, rest)| std::mem::replace(next, rest.clone()));
            self.lines.push(indents.fold(Line::default(), Line::join).join(line));
        }
    }
}

pub fn code_block(language: &str, code: &str, columns: usize) -> Vec<Line> {
    let mut highlighter = Highlighter::new(language);
    let gutter = Line::of("│ ", FAINT);
    let mut colour = |line: &str| match (language, line.chars().next()) {
        ("diff" | "patch", Some('+')) => Line::of(line, GOOD),
        ("diff" | "patch", Some('-')) => Line::of(line, BAD),
        _ => highlighter.line(line),
    };
    code.lines().flat_map(|line| code_rows(&gutter, colour(line), columns)).collect()
}
