//! The status bar, the session tree and the welcome screen.

use tidecode_core::permission::Mode;
use tidecode_core::session::{Activity, SessionId, Summary};

use super::{first_visible, pointer};
use crate::app::App;
use crate::app::lists::source;
use crate::app::models::MODES;
use crate::app::session::title;
use crate::text::{ACCENT, BAD, BOLD, FAINT, Line, PLAIN, WARN, amount, hang, marked};

/// From here on the gauge warns.
const CONTEXT_FULL_PERCENT: u64 = 80;
const WELCOME_COLUMNS_MAX: usize = 76;
const OFFERS_MAX: usize = 4;

pub fn status(app: &App, columns: usize) -> Line {
    let mode = MODES.iter().find(|(mode, ..)| *mode == app.mode()).map_or("", |(_, name, _)| name);
    let mode_style = match app.mode() {
        Mode::Ask => FAINT,
        Mode::Plan => ACCENT,
        Mode::Auto => WARN,
        Mode::Allow => BAD.bold(),
    };
    let mut left = Line::of(app.agent(), ACCENT.bold()).and(" · ", FAINT).and(format!("{mode} mode"), mode_style);
    match app.model() {
        Some(key) => left = left.and(" · ", FAINT).and(key.to_string().trim_end_matches('/'), PLAIN),
        None if app.lacks_model() => left = left.and(" · ", FAINT).and("no model", WARN),
        None => {}
    }
    let mut parts = Vec::new();
    match app.waiting_elsewhere() {
        _ if app.offline => parts.push(Line::of("reconnecting", BAD.bold())),
        0 => {}
        waiting => parts.push(Line::of(format!("{waiting} waiting"), WARN.bold())),
    }
    if let Some(state) = app.state() {
        parts.push(match app.context() {
            (used, Some(limit)) => {
                let percent = used.saturating_mul(100) / limit;
                let style = if percent >= CONTEXT_FULL_PERCENT { WARN } else { FAINT };
                Line::of(format!("{}/{} {percent}%", amount(used), amount(limit)), style)
            }
            (used, None) => Line::of(format!("{} tokens", amount(used)), FAINT),
        });
        parts.push(Line::of(format!("${:.2}", state.summary.cost), FAINT));
    }
    let right = parts.into_iter().reduce(|line, part| line.and(" · ", FAINT).join(part)).unwrap_or_default();
    // The title takes what room is left.
    if let Some(state) = app.state().filter(|_| left.width() + right.width() + 16 < columns) {
        let kind = if state.summary.parent.is_some() { "subagent: " } else { "" };
        left = left.and(format!(" · {kind}{}", title(&app.settings)), FAINT);
    }
    left.spread(right, columns)
}

pub fn sidebar(app: &App, columns: usize, height: usize) -> Vec<Line> {
    let mut rows = Vec::new();
    let open = app.session_id();
    for root in app.children(None).into_iter().rev() {
        branch(app, root, ("", ""), &mut rows);
    }
    let visible = height.saturating_sub(1);
    let selected = rows.iter().position(|(_, session)| Some(&session.id) == open.as_ref()).unwrap_or(0);
    let shown = rows.iter().skip(first_visible(selected, rows.len(), visible)).take(visible);
    let shown = shown.map(|(prefix, session)| tree_row(prefix, session, open.as_ref(), columns - 2));
    let lines = [Line::of(" Sessions", BOLD)].into_iter().chain(shown).chain(std::iter::repeat(Line::default()));
    lines.take(height).map(|line| line.fit(columns - 1).and("│", FAINT)).collect()
}

/// `prefixes` stand before the session itself, and before its children's.
fn branch<'a>(app: &'a App, session: &'a Summary, prefixes: (&str, &str), rows: &mut Vec<(String, &'a Summary)>) {
    rows.push((prefixes.0.to_owned(), session));
    let children = app.children(Some(&session.id));
    for (at, child) in children.iter().enumerate() {
        let (own, below) = if at + 1 == children.len() { ("└ ", "  ") } else { ("├ ", "│ ") };
        branch(app, child, (&format!("{}{own}", prefixes.1), &format!("{}{below}", prefixes.1)), rows);
    }
}

fn tree_row(prefix: &str, session: &Summary, open: Option<&SessionId>, columns: usize) -> Line {
    let (mark, style) = pointer(Some(&session.id) == open);
    let state = match session.status {
        _ if !session.asks.is_empty() => Line::of("waiting", WARN.bold()),
        Activity::Idle => Line::default(),
        Activity::Busy | Activity::Retry { .. } => Line::of("●", ACCENT),
    };
    Line::of(" ", PLAIN).join(mark).and(prefix, FAINT).and(title(&session.settings), style).spread(state, columns)
}

/// Stands just above the prompt.
pub fn welcome(app: &App, (columns, height): (usize, usize)) -> Vec<Line> {
    let columns = columns.min(WELCOME_COLUMNS_MAX) - 1;
    let row = |name: &str, text: &str| marked(Line::of(name, ACCENT).fit(14), text, PLAIN, columns);
    let fact = |name: &str, value: Line| {
        hang(&Line::of(name, FAINT).fit(14), &Line::default().fit(14), value.wrap(columns - 14))
    };
    let mut lines =
        vec![Line::of("tidecode", ACCENT.bold()).and(format!("  {}", app.directory.display()), FAINT).clip(columns)];
    if app.lacks_model() {
        lines.extend([
            Line::default(),
            Line::of("No model is set up yet. Press enter to choose one.", BOLD),
            Line::default(),
        ]);
        lines.extend(row(
            "A key",
            "Paste one for Anthropic, OpenAI, Gemini or another host. Your code goes to that host.",
        ));
        lines.extend(row("A server", "Start one, as with `ollama serve`, and it is found. Your code stays here."));
        lines.extend(row("Local model", "tidecode downloads one and runs it with llama.cpp. Your code stays here."));
    } else if let Some(key) = app.model() {
        lines.push(Line::default());
        lines.extend(fact("Model", Line::of(key.to_string(), BOLD)));
        lines.extend(match app.model_facts().map(|facts| facts.api.url.as_str()) {
            Some("") => fact("Code stays", Line::of("on this machine", PLAIN)),
            Some(url) => fact("Code goes to", Line::of(url, PLAIN)),
            None => vec![Line::default()],
        });
        let others = app.catalog.iter().flat_map(|catalog| &catalog.providers);
        let others = others
            .filter(|row| row.enabled && row.obstacle.is_none() && !row.is_launched() && row.kind != key.provider);
        lines.extend(
            others
                .take(OFFERS_MAX)
                .flat_map(|row| fact("Also ready", Line::of(format!("{}  ", row.kind), PLAIN).join(source(row)))),
        );
        lines.push(Line::default());
        lines.extend(row("/model", "Choose another model"));
        lines.extend(row("ctrl+o", "Resume a session"));
        lines.extend(row("/help", "List the keys"));
    }
    lines.truncate(height);
    let margin = Line::of(" ", PLAIN);
    let above = height - lines.len();
    std::iter::repeat_n(Line::default(), above).chain(hang(&margin, &margin, lines)).collect()
}
