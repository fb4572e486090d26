//! What the screen shows: the app, laid out as panes of lines.

mod blocks;
mod calls;
mod chrome;
mod conversation;
mod dialogs;
mod dock;

use crate::app::{App, Focus, Overlay, SPINNER_FRAME_MS};
use crate::text::{ACCENT, FAINT, Line, PLAIN, Style};
use conversation::Conversation;

const SIDEBAR_COLUMNS_MAX: usize = 34;

#[derive(Default)]
pub struct ScreenFrame {
    /// Later ones cover earlier ones.
    pub panes: Vec<Pane>,
    pub cursor: Option<(usize, usize)>,
}

pub struct Pane {
    /// The column and row of its corner.
    pub at: (usize, usize),
    pub lines: Vec<Line>,
}

/// Keeps the scroll position and the layout cache between frames.
#[derive(Default)]
pub struct View {
    conversation: Conversation,
}

impl View {
    pub fn frame(&mut self, app: &mut App) -> ScreenFrame {
        let scroll = std::mem::take(&mut app.scroll);
        let (columns, rows) = app.size;
        let mut frame = ScreenFrame::default();
        if !app.fits_window() {
            frame.add((0, 0), Line::of("Make the window larger", PLAIN).wrap(columns));
            return frame;
        }
        let (mut dock, cursor) = dock::lines(app);
        let cut = dock.len().saturating_sub(rows - 1);
        dock.drain(..cut);
        let height = rows - 1 - dock.len();
        let left = if app.sidebar { SIDEBAR_COLUMNS_MAX.min(columns / 3) } else { 0 };
        if app.sidebar {
            frame.add((0, 0), chrome::sidebar(app, left, height));
        }
        // A margin on each side, and a blank row above the dock.
        let size = (columns - left - 2, height.saturating_sub(1));
        let (body, scrolled) = match &app.open {
            Some(open) if open.is_loading() => (Vec::new(), false),
            Some(open) => self.conversation.window(app, open, size, &scroll),
            None => (chrome::welcome(app, size), false),
        };
        frame.add((left + 1, 0), body);
        let is_reading = app.focus != Focus::Prompt;
        if height > 0 && (scrolled || is_reading) {
            let keys = if is_reading { "↑↓ scroll · T thoughts · end returns" } else { "pgdn" };
            let note = Line::of(if scrolled { "↓ more below  " } else { "" }, ACCENT).and(keys, FAINT);
            frame.add((left + 1, height - 1), vec![Line::default().spread(note, size.0)]);
        }
        frame.cursor = cursor.filter(|_| !is_reading).map(|(x, y)| (x, (height + y).saturating_sub(cut)));
        frame.add((0, height), dock);
        frame.add((1, rows - 1), vec![chrome::status(app, columns - 2)]);
        match &app.overlay {
            Some(Overlay::Picker(picker)) => dialogs::picker(app, picker, &mut frame),
            Some(Overlay::Pager(pager)) => dialogs::pager(app, pager, &mut frame),
            None => {}
        }
        dialogs::toasts(app, &mut frame);
        frame
    }
}

impl ScreenFrame {
    fn add(&mut self, at: (usize, usize), lines: Vec<Line>) {
        self.panes.push(Pane { at, lines });
    }
}

/// A box, with text in its top and bottom edges. Its inside is four columns narrower.
struct Border {
    style: Style,
    title: Line,
    footer: Line,
}

impl Border {
    fn around(self, lines: impl IntoIterator<Item = Line>, columns: usize) -> Vec<Line> {
        let style = self.style;
        let inside = columns.saturating_sub(4);
        let label = |text: Line| match text.is_empty() {
            true => text,
            false => Line::of(" ", PLAIN).join(text.clip(inside.saturating_sub(2))).and(" ", PLAIN),
        };
        let title = label(self.title);
        let footer = label(self.footer);
        let rule = |label: &Line| "─".repeat(inside.saturating_sub(label.width()));
        let above = format!("{}─╮", rule(&title));
        let below = format!("╰─{}", rule(&footer));
        let sides = lines.into_iter().map(|line| Line::of("│ ", style).join(line.fit(inside)).and(" │", style));
        let top = Line::of("╭─", style).join(title).and(above, style);
        [top].into_iter().chain(sides).chain([Line::of(below, style).join(footer).and("─╯", style)]).collect()
    }
}

/// Keys and what they do: as many of the first ones as fit.
fn hints(pairs: &[(&str, &str)], columns: usize) -> Line {
    let mut line = Line::default();
    for (key, what) in pairs {
        let gap = if line.is_empty() { "" } else { " · " };
        let longer = line.clone().and(gap, FAINT).and(key, PLAIN).and(format!(" {what}"), FAINT);
        if longer.width() + 6 > columns {
            break;
        }
        line = longer;
    }
    line
}

/// The mark and the style of a list's row.
fn pointer(is_selected: bool) -> (Line, Style) {
    if is_selected { (Line::of("❯ ", ACCENT.bold()), ACCENT.bold()) } else { (Line::of("  ", PLAIN), PLAIN) }
}

/// The first of the `visible` rows to show, so that the selected one is among them.
fn first_visible(selected: usize, length: usize, visible: usize) -> usize {
    selected.saturating_sub(visible / 2).min(length.saturating_sub(visible))
}

/// A field of one line, showing its end, and the cursor's column.
fn field(text: &str, placeholder: &str, columns: usize) -> (Line, usize) {
    let end = Line::of(text, PLAIN).chop(columns.saturating_sub(3)).pop().unwrap_or_default();
    let line = Line::of("› ", ACCENT).join(end);
    let cursor = line.width();
    (line.and(if text.is_empty() { placeholder } else { "" }, FAINT), cursor)
}

fn spinner(app: &App) -> &'static str {
    const FRAMES: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
    FRAMES[(app.now / SPINNER_FRAME_MS) as usize % FRAMES.len()]
}
