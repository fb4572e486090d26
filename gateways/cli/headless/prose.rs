//! The model's words as plain text on stdout.

use console::measure_text_width;
use tidecode_core::session::Event;
use tidecode_sys::terminal;

use super::Console;
use crate::cli::output::printable;

const TAB_COLUMNS: usize = 8;

#[derive(Default)]
pub struct ReplyPrinter {
    /// The reply so far. A pipe gets it only once it is whole, since a retry cannot take back what was written.
    unfinished: String,
    line_is_open: bool,
    /// Something else may have been printed since the reply began.
    is_interleaved: bool,
}

impl ReplyPrinter {
    pub fn show(&mut self, event: &Event, console: &mut Console) {
        match event {
            Event::TextDelta { text } => {
                self.is_interleaved &= !self.unfinished.is_empty();
                self.unfinished.push_str(text);
                if console.terminal {
                    self.print(text, console);
                }
            }
            Event::ReasoningDelta { .. } | Event::ReasoningSigned { .. } => {}
            // These print nothing, and may come in the middle of a reply.
            Event::UsageAdded { .. } | Event::TitleWritten { .. } => {}
            Event::ToolCallStarted { .. } | Event::ToolCallArgsDelta { .. } => {
                if self.line_is_open {
                    self.unfinished.push('\n');
                }
                self.end_line(console);
            }
            Event::ReplyFinished { .. } => {
                let reply = std::mem::take(&mut self.unfinished);
                if !console.terminal {
                    self.print(&reply, console);
                }
                self.end_line(console);
            }
            Event::StreamInterrupted { .. } | Event::StepFinished { .. } => {
                let cut = std::mem::take(&mut self.unfinished);
                self.end_line(console);
                if console.terminal && !cut.is_empty() {
                    let is_retried = matches!(event, Event::StreamInterrupted { .. });
                    match rows_on_screen(&cut).filter(|_| is_retried && !self.is_interleaved) {
                        Some(rows) => console.erase_rows(rows),
                        None => console.notice("the reply above was cut off"),
                    }
                }
            }
            _ => {
                self.is_interleaved = true;
                self.end_line(console);
            }
        }
    }

    fn print(&mut self, text: &str, console: &mut Console) {
        if !text.is_empty() {
            console.print(text);
            self.line_is_open = !text.ends_with('\n');
        }
    }

    fn end_line(&mut self, console: &mut Console) {
        if std::mem::take(&mut self.line_is_open) {
            console.print("\n");
        }
    }
}

/// How many rows the text takes. `None` if its start has scrolled out of the cursor's reach.
fn rows_on_screen(text: &str) -> Option<usize> {
    let (columns, height) = terminal::size().filter(|_| std::env::var_os("TERM").is_some_and(|name| name != "dumb"))?;
    let mut rows = 0;
    for line in printable(text).lines() {
        rows += 1;
        let mut column = 0;
        for character in line.chars() {
            let width = match character {
                '\t' => (TAB_COLUMNS - column % TAB_COLUMNS).min(columns.saturating_sub(column + 1)),
                _ => measure_text_width(character.encode_utf8(&mut [0; 4])),
            };
            if column + width > columns {
                rows += 1;
                column = 0;
            }
            column += width;
        }
    }
    (1..height).contains(&rows).then_some(rows)
}
