//! The model's words as plain text on stdout.

use tidecode_core::session::Event;

use super::Console;

#[derive(Default)]
pub struct ReplyPrinter {
    /// The reply so far. A pipe gets it only once it is whole, since a retry cannot take back what was written.
    held: String,
    line_is_open: bool,
    /// A terminal shows a part of a reply that is not whole yet.
    is_showing: bool,
}

impl ReplyPrinter {
    pub fn show(&mut self, event: &Event, console: &mut Console) {
        match event {
            Event::TextDelta { text } if console.terminal => {
                self.is_showing = true;
                self.print(text, console);
            }
            Event::TextDelta { text } => self.held.push_str(text),
            Event::ReasoningDelta { .. } | Event::ReasoningSigned { .. } => {}
            Event::ReplyFinished { .. } => {
                self.is_showing = false;
                let reply = std::mem::take(&mut self.held);
                self.print(&reply, console);
                self.end_line(console);
            }
            Event::StreamInterrupted { .. } | Event::StepFinished { .. } => {
                self.held.clear();
                self.end_line(console);
                if std::mem::take(&mut self.is_showing) {
                    console.notice("the reply above was cut off");
                }
            }
            _ => self.end_line(console),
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
