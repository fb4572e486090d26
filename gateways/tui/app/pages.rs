//! What the pager can show.

use tidecode_core::path::label;
use tidecode_core::session::{BlobId, Message};
use tidecode_core::tool::Detail;

use super::commands::COMMANDS;
use super::facts::DiffInfo;
use super::{App, Overlay, Read};
use crate::text::{ACCENT, BOLD, FAINT, Line, PLAIN, code_rows, diff, marked, paragraphs, strip_escapes};

const KEYS: [(&str, &str); 17] = [
    ("enter", "Send; during a turn, steer it"),
    ("shift+enter", "New line; also alt+enter and ctrl+j"),
    ("tab", "Next agent; with text during a turn, queue it"),
    ("shift+tab", "Previous agent"),
    ("esc", "Stop the turn"),
    ("up, down", "History, or take back a queued prompt"),
    ("pgup, pgdn", "Scroll; then T opens or folds thoughts"),
    ("f2, shift+f2", "Next or previous recent model"),
    ("ctrl+p", "Search commands, skills, agents and sessions"),
    ("ctrl+o", "Sessions"),
    ("ctrl+t", "Open the last output, or all of an ask"),
    ("ctrl+g", "Write the prompt in $EDITOR"),
    ("ctrl+c", "Clear the prompt; if it is empty, quit"),
    ("ctrl+d", "Quit"),
    ("@file:10-40", "Send a file, or some of its lines"),
    ("!command", "Run a command in the shell"),
    ("/command", "Run a command or a skill"),
];

fn row(name: &str, width: usize, about: &str, columns: usize) -> Vec<Line> {
    marked(Line::of(name, ACCENT).fit(width), about, PLAIN, columns)
}

fn diff_lines(diffs: &[DiffInfo], columns: usize) -> Vec<Line> {
    let heading = |diff: &DiffInfo| diff::heading(&diff.file, diff.additions, diff.deletions).chop(columns);
    let mut lines: Vec<_> = diffs.iter().filter(|_| diffs.len() > 1).flat_map(heading).collect();
    for diff in diffs {
        if !lines.is_empty() {
            lines.extend([Line::default(), Line::of("─".repeat(columns), FAINT)]);
        }
        lines.extend(heading(diff).into_iter().chain(diff::render(diff.patch.as_deref().unwrap_or_default(), columns)));
    }
    lines
}

/// Every line is laid out at once, so a very long output keeps only its head and its tail.
fn within_pager(mut text: String) -> String {
    const HALF_BYTES: usize = 512 * 1024;
    if text.len() > 2 * HALF_BYTES {
        let cut = text.floor_char_boundary(HALF_BYTES)..text.ceil_char_boundary(text.len() - HALF_BYTES);
        text.replace_range(cut.clone(), &format!("\n[{} bytes cut]\n", cut.len()));
    }
    text
}

fn output_lines(output: &str, columns: usize) -> Vec<Line> {
    let gutter = Line::of("  ", PLAIN);
    output.lines().flat_map(|line| code_rows(&gutter, Line::of(strip_escapes(line), PLAIN), columns)).collect()
}

impl App {
    pub(super) fn show_help(&mut self) {
        let leader = self.leader_name().to_owned();
        self.page("Help", move |columns| {
            let mut lines: Vec<_> = KEYS.iter().flat_map(|(key, about)| row(key, 14, about, columns)).collect();
            lines.extend([Line::default(), Line::of(format!("Commands, and their key after {leader}"), BOLD)]);
            let commands = COMMANDS.iter().map(|it| (format!("{} /{}", it.key.unwrap_or(' '), it.names[0]), it.about));
            lines.extend(commands.flat_map(|(name, about)| row(&name, 16, about, columns)));
            lines
        });
    }

    pub(super) fn show_diffs(&mut self, title: &str, diffs: Vec<DiffInfo>) {
        if diffs.is_empty() {
            return self.tell(format!("{title}: none"));
        }
        self.page(title, move |columns| diff_lines(&diffs, columns));
    }

    /// The ask that waits, or else the last output.
    pub(super) fn show_latest(&mut self) {
        let Some(asking) = &self.asking else { return self.show_output(0) };
        let title = asking.title();
        let body = asking.body().to_vec();
        let choices = asking.choices(&self.directory);
        self.page(title, move |columns| {
            let choices =
                choices.iter().flat_map(|it| paragraphs(&format!("{}  {}", it.label, it.about), FAINT, columns));
            body.iter().flat_map(|line| line.clone().chop(columns)).chain([Line::default()]).chain(choices).collect()
        });
        if let Some(Overlay::Pager(pager)) = &mut self.overlay {
            pager.shows_ask = true;
        }
    }

    /// The output that has `later` others after it.
    pub(super) fn show_output(&mut self, later: usize) {
        let steps = self.open.iter().flat_map(|open| open.messages()).filter_map(Message::as_step);
        let found = steps
            .flat_map(|step| step.calls())
            .rev()
            .filter_map(|it| Some((&it.tool, it.outcome.as_ref()?)))
            .nth(later);
        let Some((tool, outcome)) = found else {
            if later == 0 {
                self.tell("There is no output yet");
            }
            return;
        };
        let title = format!("{tool} {}", outcome.title.lines().next().unwrap_or_default());
        let awaited = match &outcome.detail {
            Some(Detail::Command { blob: Some(blob), stderr, .. }) => {
                Some((blob.clone(), outcome.output.get(stderr.end..).unwrap_or_default().to_owned()))
            }
            _ => None,
        };
        if let Some(Detail::Edit { files }) = &outcome.detail {
            let diffs = files.iter().map(|file| DiffInfo {
                file: label(&file.path, &self.directory),
                patch: Some(file.patch.clone()),
                additions: file.additions,
                deletions: file.deletions,
            });
            let diffs: Vec<_> = diffs.collect();
            self.page(title, move |columns| diff_lines(&diffs, columns));
        } else {
            let output = outcome.output.clone();
            self.page(title, move |columns| output_lines(&output, columns));
        }
        if let (Some((blob, _)), Some(state)) = (&awaited, self.state()) {
            self.read(Read::Printed(state.summary.id.clone(), blob.clone()));
        }
        if let Some(Overlay::Pager(pager)) = &mut self.overlay {
            pager.output = Some(later);
            pager.awaited = awaited;
        }
    }

    pub(super) fn show_printed(&mut self, blob: &BlobId, text: String) {
        let Some(Overlay::Pager(pager)) = &mut self.overlay else { return };
        if let Some((_, notes)) = pager.awaited.take_if(|(awaited, _)| awaited == blob) {
            let output = within_pager(text) + &notes;
            pager.replace(move |columns| output_lines(&output, columns), self.size);
        }
    }
}
