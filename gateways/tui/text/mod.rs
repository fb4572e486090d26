//! Styled text, and fitting it to columns. All text enters through [`Line::push`], which makes control codes harmless.

pub mod diff;
mod highlight;
pub mod markdown;
mod table;

use std::borrow::Cow;
use std::ops::Range;

use tidecode_core::session::Millis;
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

/// cursive has no cell for a wider grapheme cluster.
const CLUSTER_COLUMNS_MAX: usize = 5;

/// What a colour means. The theme says which colour that is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Ink {
    #[default]
    Plain,
    Faint,
    Accent,
    Good,
    Bad,
    Warn,
    Keyword,
    Literal,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Style {
    pub ink: Ink,
    pub bold: bool,
    pub italic: bool,
    pub underline: bool,
    pub strike: bool,
    pub reverse: bool,
}

pub const PLAIN: Style = Style::of(Ink::Plain);
pub const BOLD: Style = PLAIN.bold();
pub const FAINT: Style = Style::of(Ink::Faint);
pub const ACCENT: Style = Style::of(Ink::Accent);
pub const GOOD: Style = Style::of(Ink::Good);
pub const BAD: Style = Style::of(Ink::Bad);
pub const WARN: Style = Style::of(Ink::Warn);

impl Style {
    pub const fn of(ink: Ink) -> Self {
        Self { ink, bold: false, italic: false, underline: false, strike: false, reverse: false }
    }

    pub const fn bold(self) -> Self {
        Self { bold: true, ..self }
    }
}

#[derive(Clone, Default)]
pub struct Line(Vec<(String, Style)>);

/// One grapheme cluster.
type Cell<'a> = (&'a str, Style);

impl Line {
    pub fn of(text: impl AsRef<str>, style: Style) -> Self {
        Self::default().and(text, style)
    }

    pub fn and(mut self, text: impl AsRef<str>, style: Style) -> Self {
        self.push(text.as_ref(), style);
        self
    }

    pub fn join(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn push(&mut self, text: &str, style: Style) {
        self.push_visible(&visible(text), style);
    }

    fn push_visible(&mut self, text: &str, style: Style) {
        match self.0.last_mut() {
            _ if text.is_empty() => {}
            Some((last, same)) if *same == style => last.push_str(text),
            _ => self.0.push((text.to_owned(), style)),
        }
    }

    pub fn spans(&self) -> &[(String, Style)] {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn text(&self) -> String {
        self.0.iter().map(|(text, _)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(text, _)| width(text)).sum()
    }

    pub fn restyle(mut self, change: impl Fn(Style) -> Style) -> Self {
        for (_, style) in &mut self.0 {
            *style = change(*style);
        }
        self
    }

    fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.0.iter().flat_map(|(text, style)| text.graphemes(true).map(|cluster| (cluster, *style)))
    }

    fn from_cells<'a>(cells: impl Iterator<Item = Cell<'a>>) -> Self {
        let mut line = Self::default();
        for (text, style) in cells {
            line.push_visible(text, style);
        }
        line
    }

    /// At most `columns` wide, with an ellipsis for what is cut.
    pub fn clip(self, columns: usize) -> Self {
        if self.width() <= columns {
            return self;
        }
        let mut used = 0;
        let fits = |(text, _): &Cell| {
            used += text.width();
            used < columns
        };
        Self::from_cells(self.cells().take_while(fits)).and(if columns > 0 { "…" } else { "" }, FAINT)
    }

    /// Exactly `columns` wide.
    pub fn fit(self, columns: usize) -> Self {
        let line = self.clip(columns);
        let rest = columns.saturating_sub(line.width());
        line.and(" ".repeat(rest), PLAIN)
    }

    /// This at the left and `right` at the right, which is the last to be cut.
    pub fn spread(self, right: Self, columns: usize) -> Self {
        let right = right.clip(columns);
        let room = columns - right.width();
        self.clip(room.saturating_sub(if right.is_empty() { 0 } else { 2 })).fit(room).join(right)
    }

    /// Broken between words.
    pub fn wrap(self, columns: usize) -> Vec<Self> {
        self.split(columns, |text| text == " ")
    }

    /// Broken wherever a row is full.
    pub fn chop(self, columns: usize) -> Vec<Self> {
        self.split(columns, |_| false)
    }

    fn split(self, columns: usize, is_gap: impl Fn(&str) -> bool) -> Vec<Self> {
        if self.width() <= columns {
            return vec![self];
        }
        let cells: Vec<_> = self.cells().collect();
        let row = |range: Range<usize>| {
            let row = &cells[range];
            let gap = row.last().is_some_and(|(text, _)| is_gap(text));
            Self::from_cells(row[..row.len() - usize::from(gap)].iter().copied())
        };
        rows(cells.iter().map(|(text, _)| (text.width(), is_gap(text))), columns).into_iter().map(row).collect()
    }
}

/// Divides cells, each a width and whether it is a gap between words, into rows. One gap may hang over a row's end.
pub fn rows(cells: impl Iterator<Item = (usize, bool)>, columns: usize) -> Vec<Range<usize>> {
    let mut rows = Vec::new();
    let mut start = 0;
    let mut used = 0;
    let mut count = 0;
    let mut word = 0;
    let mut word_width = 0;
    for (at, (width, is_gap)) in cells.enumerate() {
        if used + width > columns + usize::from(is_gap) && at > start {
            let moves_word = word > start && word_width + width <= columns;
            let end = if moves_word { word } else { at };
            rows.push(start..end);
            start = end;
            used = if moves_word { word_width } else { 0 };
        }
        used += width;
        if is_gap {
            word = at + 1;
            word_width = 0;
        } else {
            word_width += width;
        }
        count = at + 1;
    }
    rows.push(start..count);
    rows
}

pub fn width(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(UnicodeWidthStr::width).sum() }
}

/// The text with a picture in place of each control code.
pub fn visible(text: &str) -> Cow<'_, str> {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for cluster in text.graphemes(true) {
        if cluster == "\t" {
            shown.push_str("    ");
        } else if cluster.contains(char::is_control) {
            let picture = |code| char::from_u32(0x2400 + code as u32).filter(|_| code < ' ').unwrap_or('\u{fffd}');
            shown.extend(cluster.chars().map(picture));
        } else {
            shown.push_str(if cluster.width() > CLUSTER_COLUMNS_MAX { "\u{fffd}" } else { cluster });
        }
    }
    shown.into()
}

/// A line of a program's output without its colour codes, as it stood after its last carriage return.
pub fn strip_escapes(line: &str) -> String {
    let mut pieces = line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default().split("\x1b[");
    let first = pieces.next();
    let after_code = |piece| {
        let rest = str::trim_start_matches(piece, |c| (' '..='?').contains(&c));
        rest.strip_prefix(|c| ('@'..='~').contains(&c)).unwrap_or(rest)
    };
    first.into_iter().chain(pieces.map(after_code)).collect()
}

/// Text of any number of lines, broken between words.
pub fn paragraphs(text: &str, style: Style, columns: usize) -> Vec<Line> {
    text.lines().flat_map(|line| Line::of(line, style).wrap(columns)).collect()
}

/// Puts `first` before the first line and `rest` before the others.
pub fn hang(first: &Line, rest: &Line, lines: Vec<Line>) -> Vec<Line> {
    lines.into_iter().enumerate().map(|(at, line)| if at == 0 { first } else { rest }.clone().join(line)).collect()
}

/// Text behind a mark, with its further lines indented to match.
pub fn marked(mark: Line, text: &str, style: Style, columns: usize) -> Vec<Line> {
    let indent = mark.width();
    hang(&mark, &Line::default().fit(indent), paragraphs(text, style, columns.saturating_sub(indent)))
}

/// A line of code behind a gutter of two columns, which marks where it was wrapped.
pub fn code_rows(gutter: &Line, line: Line, columns: usize) -> Vec<Line> {
    hang(gutter, &Line::of("↪ ", FAINT), line.chop(columns.saturating_sub(2)))
}

pub fn duration(time: Millis) -> String {
    match time / 1000 {
        0..10 => format!("{:.1}s", time as f64 / 1e3),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

pub fn age(time: Millis) -> String {
    match time / 60_000 {
        0 => "now".into(),
        minutes @ 1..60 => format!("{minutes}m ago"),
        minutes @ 60..1440 => format!("{}h ago", minutes / 60),
        minutes => format!("{}d ago", minutes / 1440),
    }
}

pub fn amount(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        1000..10_000 => format!("{:.1}k", number as f64 / 1e3),
        10_000..1_000_000 => format!("{}k", number / 1000),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
