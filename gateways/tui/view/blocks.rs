//! The blocks of the conversation: prompts, answers, thoughts, and how a step ended.

use tidecode_core::model::Finish;
use tidecode_core::session::{Content, FailureKind, Message, Part, PromptKind, Prose, Step, UserMessage};

use super::calls;
use crate::app::App;
use crate::app::draft::image_label;
use crate::app::session::{OpenSession, failure_text, is_shown};
use crate::text::{ACCENT, BAD, BOLD, FAINT, Line, Style, WARN, count, duration, hang, markdown, marked, paragraphs};

/// A longer prompt shows only its start.
const PROMPT_LINES_MAX: usize = 12;

/// Whether the block will never change. What a retry may still discard is not settled.
pub fn is_settled(step: &Step, part: usize) -> bool {
    match step.parts.get(part) {
        None => false,
        Some(Part::Call(call)) => call.outcome.is_some(),
        Some(Part::Text(_) | Part::Reasoning(_)) => step.finish.is_some() || step.ended.is_some(),
    }
}

/// Each block brings its own blank line above it.
pub fn render(app: &App, open: &OpenSession, (at, part): (usize, usize), columns: usize) -> Vec<Line> {
    let lines = match &open.state.messages[at] {
        // A `!command` is shown by its call alone.
        Message::User(user) if is_shown(user) && user.kind != PromptKind::Shell => prompt(app, user, columns),
        Message::User(_) => Vec::new(),
        Message::Summary(summary) => {
            let mut lines =
                vec![Line::of("── Compacted: the model now sees a summary of the above ──", FAINT).clip(columns)];
            if app.folds.output_open {
                lines.extend(markdown::render(&summary.compaction.text, columns));
            }
            lines
        }
        Message::Step(step) => match step.parts.get(part) {
            Some(Part::Text(prose)) if app.folds.code_concealed => return markdown::concealed(&prose.text, columns),
            Some(Part::Text(prose)) => return markdown::render(&prose.text, columns),
            Some(Part::Reasoning(prose)) => thought(app, prose, columns),
            Some(Part::Call(call)) => calls::render(app, open, call, columns),
            None => ending(open, at, step, columns),
        },
    };
    (!lines.is_empty()).then(Line::default).into_iter().chain(lines).collect()
}

fn prompt(app: &App, user: &UserMessage, columns: usize) -> Vec<Line> {
    let mut lines = Vec::new();
    for part in &user.content {
        match part {
            Content::Text { text } => lines.extend(paragraphs(text, BOLD, columns - 2)),
            Content::Image { filename, .. } => lines.push(Line::of(image_label(filename.as_deref()), ACCENT)),
            Content::Note { .. } => {}
        }
    }
    if lines.len() > PROMPT_LINES_MAX && !app.folds.output_open {
        let hidden = lines.split_off(PROMPT_LINES_MAX - 1).len();
        lines.push(Line::of(format!("… {}", count(hidden, "more line")), FAINT));
    }
    let bar = Line::of("┃ ", ACCENT);
    hang(&bar, &bar, lines)
}

fn thought(app: &App, prose: &Prose, columns: usize) -> Vec<Line> {
    let text = prose.text.trim();
    if text.is_empty() {
        return Vec::new();
    }
    let style = Style { italic: true, ..FAINT };
    let sign = if app.folds.thoughts_open { '-' } else { '+' };
    let heading = match prose.ended {
        Some(ended) => format!("{sign} Thought for {}", duration(ended.saturating_sub(prose.started))),
        None => format!("{sign} Thinking"),
    };
    let heading = Line::of(heading, FAINT);
    if app.folds.thoughts_open {
        return [heading].into_iter().chain(marked(Line::of("  ", FAINT), text, style, columns)).collect();
    }
    let latest = text.lines().next_back().filter(|_| prose.ended.is_none());
    vec![heading.and(latest.map(|line| format!("  {line}")).unwrap_or_default(), style).clip(columns)]
}

fn ending(open: &OpenSession, at: usize, step: &Step, columns: usize) -> Vec<Line> {
    let is_last = open.state.messages.get(at + 1).and_then(Message::as_step).is_none();
    let of_turn = open.state.last_failure.as_ref().filter(|(turn, _)| is_last && *turn == step.turn_id);
    match step.failure.as_ref().or(of_turn.map(|(_, failure)| failure)) {
        Some(failure) if failure.kind == FailureKind::Cancelled => vec![Line::of("■ Stopped", WARN)],
        Some(failure) => marked(Line::of("✗ ", BAD.bold()), &failure_text(failure), BAD, columns),
        None if step.finish == Some(Finish::Refusal) => {
            vec![Line::of("✗ The model refused to go on", BAD)]
        }
        None => Vec::new(),
    }
}
