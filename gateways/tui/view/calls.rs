//! A call: one line that says how it stands, and under it as much of its output as matters.

use serde_json::Value;
use tidecode_core::path::label;
use tidecode_core::session::{Answer, Call, State};
use tidecode_core::tool::{Detail, FileDiff, Label, Outcome, Status, ToolKind};

use super::spinner;
use crate::app::App;
use crate::app::session::OpenSession;
use crate::text::{
    ACCENT, BAD, BOLD, FAINT, GOOD, Line, PLAIN, WARN, code_rows, count, diff, duration, hang, strip_escapes,
};

/// The lines shown from the start and from the end of folded output.
const SUCCESS_LINES: (usize, usize) = (2, 3);
const FAILURE_LINES: (usize, usize) = (5, 15);
const LIVE_LINES: (usize, usize) = (0, 6);
const ALL_LINES: (usize, usize) = (usize::MAX, 0);

const DIFF_LINES_MAX: usize = 24;
const SUBAGENT_CALLS_SHOWN: usize = 3;

pub fn render(app: &App, open: &OpenSession, call: &Call, columns: usize) -> Vec<Line> {
    let inside = columns - 2;
    let body = match (&call.outcome, call.subagent.as_ref().and_then(|id| open.subagents.get(id))) {
        (Some(outcome), _) => outcome_lines(app, call, outcome, inside),
        (None, Some(subagent)) => subagent_lines(app, subagent, inside),
        (None, None) => {
            let lines: Vec<_> = call.tail.lines().collect();
            output(&lines[lines.len().saturating_sub(LIVE_LINES.1)..], LIVE_LINES, None, inside)
        }
    };
    let indent = Line::of("  ", PLAIN);
    [heading(app, call, columns)].into_iter().chain(hang(&indent, &indent, body)).collect()
}

fn has_failed(outcome: &Outcome) -> bool {
    outcome.status == Status::Failed
        || matches!(outcome.detail, Some(Detail::Command { exit_code: Some(code), .. }) if code != 0)
}

fn heading(app: &App, call: &Call, columns: usize) -> Line {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let takes_file = call.label().is_some_and(Label::is_on_a_file);
    let (before, after, subject) = match call.label() {
        Some(label) => (&*label.verb, &*label.past, label.subject_in(&arguments)),
        None => (&*call.tool, &*call.tool, arguments.as_object().and_then(|all| all.values().find_map(Value::as_str))),
    };
    let subject = match (subject, call.outcome.as_ref().and_then(|outcome| outcome.detail.as_ref())) {
        (_, Some(Detail::Edit { files })) if files.len() == 1 => label(&files[0].path, &app.directory),
        (Some(text), _) if text.trim().contains('\n') => {
            format!("{} …", text.trim().lines().next().unwrap_or_default())
        }
        (Some(path), _) if takes_file || arguments.get("file_path").is_some() => label(path.as_ref(), &app.directory),
        (text, _) => text.unwrap_or_default().trim().to_owned(),
    };
    let elapsed = |until: u64| duration(until.saturating_sub(call.started.unwrap_or(until)));
    let (mark, status) = match &call.outcome {
        None if call.ask.is_some() && call.answer.is_none() => {
            (Line::of("?", WARN.bold()), Line::of("  waits for you", WARN))
        }
        None if call.started.is_none() => (Line::of("·", FAINT), Line::default()),
        None => (Line::of(spinner(app), ACCENT), Line::of(format!("  {}", elapsed(app.now)), FAINT)),
        Some(outcome) => {
            let mark = if has_failed(outcome) { Line::of("✗", BAD.bold()) } else { Line::of("✓", GOOD) };
            (mark, status(call, outcome, &elapsed(call.ended.unwrap_or(app.now))))
        }
    };
    let is_done = call.outcome.as_ref().is_some_and(|outcome| outcome.status == Status::Completed);
    let verb = mark.and(" ", PLAIN).and(if is_done { after } else { before }, BOLD);
    let what = if subject.is_empty() { verb } else { verb.and(format!(" {subject}"), PLAIN) };
    what.clip(columns.saturating_sub(status.width())).join(status).clip(columns)
}

fn status(call: &Call, outcome: &Outcome, elapsed: &str) -> Line {
    let bad = |text: &str| Line::of(format!("  {text}"), BAD);
    match &outcome.detail {
        Some(Detail::Command { timed_out: true, .. }) => bad("timed out").and(format!(" · {elapsed}"), FAINT),
        Some(Detail::Command { exit_code: Some(code), .. }) => {
            Line::of(format!("  exit {code}"), if *code == 0 { FAINT } else { BAD }).and(format!(" · {elapsed}"), FAINT)
        }
        Some(Detail::Edit { files }) => {
            diff::counts(files.iter().map(|file| file.additions).sum(), files.iter().map(|file| file.deletions).sum())
        }
        Some(Detail::Denied) => bad("denied"),
        Some(Detail::Rejected) => bad("rejected"),
        Some(Detail::Interrupted) => bad("interrupted"),
        _ if outcome.status == Status::Failed => bad("failed"),
        _ if call.subagent.is_some() => Line::of(format!("  {elapsed}"), FAINT),
        _ if matches!(call.kind(), ToolKind::Read | ToolKind::Search | ToolKind::Fetch)
            && outcome.images.is_empty() =>
        {
            // A page ends with a line that says how to read on.
            let lines = outcome.output.lines().count().saturating_sub(usize::from(!outcome.unread.is_empty()));
            Line::of(format!("  {}", count(lines, "line")), FAINT)
        }
        _ => Line::default(),
    }
}

fn outcome_lines(app: &App, call: &Call, outcome: &Outcome, columns: usize) -> Vec<Line> {
    let mut lines: Vec<_> = outcome.output.lines().collect();
    // The call's heading already shows how it ended.
    if let Some(note) = outcome.detail.as_ref().and_then(Detail::ending_note) {
        lines.pop_if(|last| *last == format!("[{note}]"));
    }
    let is_open = app.folds.output_open;
    let mut total = None;
    let shown = match (&outcome.detail, &call.answer) {
        (Some(Detail::Edit { files }), _) => return diffs(app, files, columns),
        (Some(Detail::Rejected), Some(Answer::Reject { reason, .. })) => {
            lines = reason.iter().flat_map(|reason| reason.lines()).collect();
            ALL_LINES
        }
        (Some(Detail::Command { lines: written, .. }), _) => {
            total = Some(*written);
            if has_failed(outcome) { FAILURE_LINES } else { SUCCESS_LINES }
        }
        (Some(Detail::Interrupted), _) => SUCCESS_LINES,
        _ if has_failed(outcome) => FAILURE_LINES,
        _ if is_open || call.kind() == ToolKind::Question => SUCCESS_LINES,
        _ => return Vec::new(),
    };
    output(&lines, if is_open { ALL_LINES } else { shown }, total, columns)
}

/// `total` is how many lines there were before the engine cut them down.
fn output(lines: &[&str], (head, tail): (usize, usize), total: Option<usize>, columns: usize) -> Vec<Line> {
    let gutter = Line::of("│ ", FAINT);
    let rows = |line: &&str| {
        let line = Line::of(strip_escapes(line), FAINT);
        // One very long line must not undo the fold.
        code_rows(&gutter, if head == usize::MAX { line } else { line.clip(3 * (columns - 2)) }, columns)
    };
    if lines.len() <= head.saturating_add(tail + 1) {
        return lines.iter().flat_map(rows).collect();
    }
    let total = total.unwrap_or(0).max(lines.len());
    let fold = Line::of(format!("┆ … {total} lines in all · "), FAINT).and("ctrl+t", PLAIN).and(" opens", FAINT);
    lines[..head].iter().flat_map(rows).chain([fold]).chain(lines[lines.len() - tail..].iter().flat_map(rows)).collect()
}

fn diffs(app: &App, files: &[FileDiff], columns: usize) -> Vec<Line> {
    let mut all = files.iter().flat_map(|file| {
        let heading = diff::heading(&label(&file.path, &app.directory), file.additions, file.deletions);
        (files.len() > 1).then(|| heading.clip(columns)).into_iter().chain(diff::render(&file.patch, columns))
    });
    let mut lines: Vec<_> =
        all.by_ref().take(if app.folds.output_open { usize::MAX } else { DIFF_LINES_MAX }).collect();
    lines.extend(all.next().map(|_| Line::of("   … ", FAINT).and("ctrl+t", PLAIN).and(" opens the rest", FAINT)));
    lines
}

fn subagent_lines(app: &App, subagent: &State, columns: usize) -> Vec<Line> {
    let calls: Vec<_> = subagent.steps().flat_map(|step| step.calls()).collect();
    let agent = subagent.turn.as_ref().map_or("subagent", |turn| &turn.agent);
    let summary = format!("{agent} · {} · {} j opens it", count(calls.len(), "call"), app.leader_name());
    let latest = calls[calls.len().saturating_sub(SUBAGENT_CALLS_SHOWN)..].iter();
    let latest = latest.map(|call| Line::of("│ ", FAINT).join(heading(app, call, columns - 2)));
    latest.chain([Line::of(format!("╰ {summary}"), FAINT).clip(columns)]).collect()
}
