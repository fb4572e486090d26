//! Calls and warnings on stderr: fixed lines that scripts match, each command with its exit code, and at a
//! terminal what every call does.

use std::collections::HashMap;
use std::io::{self, IsTerminal};

use serde_json::Value;
use tidecode_core::reveal;
use tidecode_core::session::{CallId, Event};
use tidecode_core::tool::{Detail, Label, Outcome, Status, ToolKind};

use super::Console;
use super::console::Tint;

/// For a tool without a label, such as an MCP server's, the subject is the first of these arguments that the call has.
const SUBJECTS: [&str; 8] = ["command", "file_path", "pattern", "path", "url", "query", "description", "name"];
const OUTPUT_LINES_MAX: usize = 6;
const DIFF_LINES_MAX: usize = 20;
const LINE_CHARS_MAX: usize = 160;

pub struct ProgressPrinter {
    terminal: bool,
    /// The calls that have not ended.
    calls: HashMap<CallId, OpenCall>,
}

#[derive(Default)]
struct OpenCall {
    tool: String,
    label: Option<Label>,
    subject: String,
    /// In full, for a log.
    command: Option<String>,
    announced: bool,
}

impl ProgressPrinter {
    pub fn new() -> Self {
        Self { terminal: io::stderr().is_terminal(), calls: HashMap::new() }
    }

    pub fn show(&mut self, event: &Event, console: &mut Console) {
        match event {
            Event::ToolCallStarted { call_id, tool, label } => {
                if !self.terminal {
                    console.status(format_args!("tool {tool} begin"));
                }
                self.calls.insert(
                    call_id.clone(),
                    OpenCall {
                        tool: tool.clone(),
                        label: Label::of(tool, label.as_deref()).cloned(),
                        ..OpenCall::default()
                    },
                );
            }
            Event::ToolCallArgsDelta { call_id, arguments, .. } => {
                let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
                let call = self.calls.entry(call_id.clone()).or_default();
                let subject = match &call.label {
                    Some(label) => label.subject_in(&arguments),
                    None => SUBJECTS.iter().find_map(|name| arguments[name].as_str()),
                };
                let is_command = call.label.as_ref().is_some_and(|label| label.kind == ToolKind::Execute);
                call.command = subject.filter(|_| is_command).map(str::to_owned);
                call.subject = shorten(subject.unwrap_or_default());
            }
            Event::ToolCallRunning { call_id } if self.terminal => self.announce(call_id, console),
            Event::ToolCallRunning { call_id } => {
                if let Some(call) = self.calls.get_mut(call_id) {
                    call.log_command(console);
                }
            }
            Event::ToolCallCompleted { call_id, outcome } if self.terminal => self.conclude(call_id, outcome, console),
            Event::ToolCallCompleted { call_id, outcome } => {
                if let Some(mut call) = self.calls.remove(call_id) {
                    call.log_command(console);
                    match outcome.detail {
                        Some(Detail::Command { exit_code: Some(code), .. }) => {
                            console.status(format_args!("  exit code {code}"))
                        }
                        Some(Detail::Command { timed_out: true, .. }) => console.status("  timed out"),
                        _ => {}
                    }
                    console.status(call.end_line(outcome.status));
                }
            }
            // Its calls will never run.
            Event::StreamInterrupted { .. } => {
                for (_, call) in self.calls.drain().filter(|_| !self.terminal) {
                    console.status(call.end_line(Status::Failed));
                }
            }
            _ => {
                if let Some(warning) = super::warning(event) {
                    console.notice(warning);
                }
            }
        }
    }

    fn announce(&mut self, id: &CallId, console: &mut Console) {
        if let Some(call) = self.calls.get_mut(id).filter(|call| !call.announced) {
            call.announced = true;
            console.tinted(Tint::Cyan, format!("tool {} begin {}", call.tool, call.subject).trim_end());
        }
    }

    fn conclude(&mut self, id: &CallId, outcome: &Outcome, console: &mut Console) {
        self.announce(id, console);
        let Some(call) = self.calls.remove(id) else { return };
        let lines = match &outcome.detail {
            Some(Detail::Edit { files }) => files.iter().flat_map(|file| diff(&file.patch, files.len() > 1)).collect(),
            _ if outcome.status != Status::Completed => tail(&outcome.output, Tint::Red),
            _ if call.label.as_ref().is_some_and(|label| label.kind == ToolKind::Execute) => {
                tail(&outcome.output, Tint::Dim)
            }
            _ => Vec::new(),
        };
        for (tint, line) in lines {
            console.tinted(tint, &format!("  {line}"));
        }
        // Calls that run side by side end in any order.
        let which = if self.calls.values().any(|other| other.announced) { call.subject.as_str() } else { "" };
        console.tinted(Tint::Dim, format!("{} {which}", call.end_line(outcome.status)).trim_end());
    }
}

impl OpenCall {
    /// Once. Each line is marked, so that none passes for one of the log's own.
    fn log_command(&mut self, console: &mut Console) {
        if let Some(command) = self.command.take() {
            console.status(format_args!("  $ {}", reveal::text(&command).replace('\n', "\n  > ")));
        }
    }

    fn end_line(&self, status: Status) -> String {
        format!("tool {} end ({})", self.tool, if status == Status::Completed { "ok" } else { "error" })
    }
}

fn tail(output: &str, tint: Tint) -> Vec<(Tint, String)> {
    let earlier = output.lines().count().saturating_sub(OUTPUT_LINES_MAX);
    let note = (earlier > 0).then(|| (Tint::Dim, format!("… {earlier} earlier line(s)")));
    note.into_iter().chain(output.lines().skip(earlier).map(|line| (tint, shorten(line)))).collect()
}

/// The changed lines of a unified diff, and its header if it is to be `named`.
fn diff(patch: &str, named: bool) -> Vec<(Tint, String)> {
    let mut changed =
        patch.lines().skip(if named { 0 } else { 2 }).filter_map(|line| match line.as_bytes().first()? {
            b'+' => Some((Tint::Green, shorten(line))),
            b'-' => Some((Tint::Red, shorten(line))),
            _ => None,
        });
    let mut lines: Vec<_> = changed.by_ref().take(DIFF_LINES_MAX).collect();
    if let more @ 1.. = changed.count() {
        lines.push((Tint::Dim, format!("… {more} more line(s)")));
    }
    lines
}

/// One line, with a mark where it was cut.
fn shorten(text: &str) -> String {
    let text = text.trim_end();
    let start: String = text.chars().take_while(|c| *c != '\n').take(LINE_CHARS_MAX).collect();
    if start.len() < text.len() { start + " …" } else { start }
}
