//! What stands between the conversation and the status bar: tasks, the turn's state, the queue, an ask, and the prompt.

use tidecode_core::session::{Activity, PromptKind, State, typed_text};

use super::{Border, field, first_visible, hints, pointer, spinner};
use crate::app::App;
use crate::app::ask::{AskPanel, PanelChoice, Topic};
use crate::app::prompt::as_typed;
use crate::text::{
    ACCENT, FAINT, GOOD, Line, PLAIN, Style, WARN, amount, count, duration, hang, marked, paragraphs, width,
};

const SUGGESTIONS_MAX: usize = 8;
const QUEUED_SHOWN_MAX: usize = 3;
const CHOICE_ROWS_MAX: usize = 3;

/// A column and a row.
type Cursor = Option<(usize, usize)>;

pub fn lines(app: &App) -> (Vec<Line>, Cursor) {
    let (columns, rows) = app.size;
    let (prompt, (x, y)) = prompt(app);
    let suggestions = suggestions(app);
    let mut lines = Vec::new();
    if let Some(state) = app.state() {
        if app.asking.is_none() {
            lines.extend(todos(state, rows / 5));
            lines.extend(activity(app, state, columns - 2));
        }
        lines.extend(queue(state, columns - 2));
    }
    let margin = Line::of(" ", PLAIN);
    let mut lines = hang(&margin, &margin, lines.into_iter().map(|line| line.clip(columns - 2)).collect());
    let mut cursor = None;
    if let Some(asking) = &app.asking {
        // The status bar and two rows of the conversation stay.
        let room = rows.saturating_sub(lines.len() + suggestions.len() + prompt.len() + 3);
        let (panel, column) = ask(app, asking, room);
        lines.extend(panel);
        cursor = column.map(|column| (column + 2, lines.len() - 2));
    }
    lines.extend(suggestions);
    let cursor = cursor.or(Some((x + 4, lines.len() + 1 + y)));
    lines.extend(prompt);
    (lines, cursor)
}

fn prompt(app: &App) -> (Vec<Line>, (usize, usize)) {
    let (columns, rows) = app.size;
    let height = if app.asking.is_some() { 2 } else { rows / 3 };
    let (mut lines, cursor) = app.draft.window(app.prompt_columns(), height);
    let is_shell = app.draft.typed().starts_with('!');
    if app.draft.is_empty() {
        let placeholder = if app.is_busy() { "Steer the turn, or queue a prompt" } else { "Ask anything" };
        lines = vec![Line::of(placeholder, FAINT)];
    }
    let open = format!("{} v", app.leader_name());
    let keys: &[_] = match app.draft.is_empty() {
        _ if app.leader_until.is_some() => &[
            ("n", "new"),
            ("o", "sessions"),
            ("m", "model"),
            ("b", "tree"),
            ("d", "diff"),
            ("u", "undo"),
            ("?", "help"),
        ],
        _ if app.selected_choice().is_some() => &[],
        _ if is_shell => &[("enter", "runs it in the shell")],
        false if app.is_busy() => &[("enter", "steers"), ("tab", "queues")],
        false if app.draft.has_paste() => &[(&open, "opens the paste")],
        true if app.asking.is_none() && !app.is_busy() => {
            &[("@", "files"), ("/", "commands"), ("!", "shell"), ("ctrl+p", "search")]
        }
        _ => &[],
    };
    let cost = app
        .completion
        .cost()
        .map(|(files, tokens)| format!("{} · about {} tokens", count(files, "file"), amount(tokens)));
    let style = if is_shell { WARN } else { FAINT };
    let border = Border { style, title: Line::of(cost.unwrap_or_default(), ACCENT), footer: hints(keys, columns) };
    (border.around(hang(&Line::of("› ", ACCENT.bold()), &Line::of("  ", PLAIN), lines), columns), cursor)
}

fn suggestions(app: &App) -> Vec<Line> {
    let all = app.suggestions();
    let (columns, rows) = app.size;
    let selected = app.completion.selected.min(all.len().saturating_sub(1));
    let visible = SUGGESTIONS_MAX.min(rows / 3);
    let shown = all.iter().enumerate().skip(first_visible(selected, all.len(), visible)).take(visible);
    let names = shown.clone().map(|(_, suggestion)| width(&suggestion.text)).max().unwrap_or(0).max(12) + 2;
    let rows = shown.map(|(at, suggestion)| {
        let (mark, style) = pointer(at == selected);
        let name = Line::of(&suggestion.text, style).fit(names);
        Line::of("  ", PLAIN)
            .join(mark)
            .join(name)
            .and(suggestion.about.lines().next().unwrap_or_default(), FAINT)
            .clip(columns - 1)
    });
    rows.collect()
}

/// Shown while any task is left, around the first such.
fn todos(state: &State, visible: usize) -> Vec<Line> {
    let is_over = |status: &str| matches!(status, "completed" | "cancelled");
    let Some(next) = state.todos.iter().position(|todo| !is_over(&todo.status)) else { return Vec::new() };
    let done = state.todos.iter().filter(|todo| is_over(&todo.status)).count();
    let shown = state.todos.iter().skip(first_visible(next, state.todos.len(), visible)).take(visible);
    let rows = shown.map(|todo| match todo.status.as_str() {
        "completed" => Line::of("  ✓ ", GOOD).and(&todo.content, FAINT),
        "cancelled" => Line::of("  - ", FAINT).and(&todo.content, Style { strike: true, ..FAINT }),
        "in_progress" => Line::of("  ▸ ", ACCENT).and(&todo.content, PLAIN.bold()),
        _ => Line::of("  ○ ", FAINT).and(&todo.content, PLAIN),
    });
    [Line::of(format!("Tasks {done}/{}", state.todos.len()), FAINT)].into_iter().chain(rows).collect()
}

fn activity(app: &App, state: &State, columns: usize) -> Vec<Line> {
    let spinner = Line::of(format!("{} ", spinner(app)), ACCENT);
    match &state.summary.status {
        Activity::Idle => {
            let undone = app.open.as_ref().is_some_and(|open| open.messages().len() < state.messages.len());
            let note =
                Line::of("Undone.  ", WARN).and("/redo", PLAIN).and(" brings it back, until the next prompt", FAINT);
            Vec::from_iter(undone.then_some(note))
        }
        Activity::Retry { attempt, message, next } => {
            let when = match next.saturating_sub(app.now).div_ceil(1000) {
                0 => "now".to_owned(),
                seconds => format!("in {seconds}s"),
            };
            let url = app.model_facts().map(|facts| &facts.api.url).filter(|url| !message.contains(*url));
            let cause = url.map_or_else(|| message.clone(), |url| format!("{message} ({url})"));
            let mut lines = marked(Line::of("! ", WARN.bold()), &cause, WARN, columns);
            let keys = hints(&[("enter", "retries now"), ("esc", "stops")], columns);
            lines.push(spinner.and(format!("Retry {attempt} {when}  "), PLAIN).join(keys));
            lines
        }
        Activity::Busy => {
            let (word, since) = match &state.turn {
                Some(turn) => (if turn.compacting.is_some() { "Compacting" } else { "Working" }, turn.started),
                None => ("Starting", state.time),
            };
            let elapsed = app.now.saturating_sub(since);
            let elapsed = if elapsed < 10_000 { format!("{}s", elapsed / 1000) } else { duration(elapsed) };
            vec![spinner.and(word, PLAIN).and(format!(" {elapsed}  "), FAINT).join(hints(&[("esc", "stops")], columns))]
        }
    }
}

fn queue(state: &State, columns: usize) -> Vec<Line> {
    let earlier = state.queue.len().saturating_sub(QUEUED_SHOWN_MAX);
    let rows = state.queue.iter().enumerate().skip(earlier).map(|(at, queued)| {
        let kind = if queued.prompt.options.kind == PromptKind::Steer { "↳ steering  " } else { "↳ queued    " };
        let text = typed_text(&as_typed(&queued.prompt)).replace('\n', " ");
        let key = if at + 1 == state.queue.len() { hints(&[("↑", "edits")], columns) } else { Line::default() };
        Line::of(kind, ACCENT).and(text, PLAIN).spread(key, columns)
    });
    (earlier > 0).then(|| Line::of(format!("↳ {earlier} more"), ACCENT)).into_iter().chain(rows).collect()
}

/// At most `room` rows if it can be helped, and the cursor's column if the last row inside is a field.
fn ask(app: &App, asking: &AskPanel, room: usize) -> (Vec<Line>, Option<usize>) {
    let columns = app.size.0;
    let selected = app.selected_choice();
    let is_armed = asking.armed_at <= app.now;
    let stop = if matches!(asking.topic, Topic::Ask(_)) { &[("esc", "stops the turn")][..] } else { &[] };
    let (bottom, cursor, footer) = match &asking.field {
        Some(text) => {
            let (placeholder, verb) = match asking.prefix_is_saved {
                Some(true) => ("The command's first words", "allows this prefix in the project"),
                Some(false) => ("The command's first words", "allows this prefix in the session"),
                None if asking.question().is_some() => ("Your answer", "answers"),
                None => ("What should it do instead?", "rejects"),
            };
            let (line, cursor) = field(text, placeholder, columns - 4);
            (vec![line], Some(cursor), hints(&[("enter", verb), ("esc", "goes back")], columns))
        }
        None => {
            let footer = match selected {
                _ if !is_armed => Line::of("takes keys after a pause", FAINT),
                Some(_) if asking.takes_prefix(&app.directory).is_some() => {
                    hints(&[("←→", "what it covers"), ("tab", "edits"), ("enter", "confirms")], columns)
                }
                Some(_) if asking.alternatives(&app.directory) > 1 => {
                    hints(&[("↑↓", "choose"), ("←→", "what it covers"), ("enter", "confirms")], columns)
                }
                Some(_) => hints(&[&[("↑↓", "choose"), ("enter", "confirms")], stop].concat(), columns),
                None => hints(&[&[("↑↓", "choose")], stop].concat(), columns),
            };
            (
                choices(&asking.choices(&app.directory), selected, (columns - 4, room.saturating_sub(5).max(3))),
                None,
                footer,
            )
        }
    };
    let body = asking.body();
    let room = room.saturating_sub(bottom.len() + 3).max(2);
    let shown = if body.len() > room { room - 1 } else { body.len() };
    let rest = (shown < body.len()).then(|| {
        Line::of(format!("… {} · ", count(body.len() - shown, "more line")), WARN)
            .and("ctrl+t", PLAIN)
            .and(" shows all", FAINT)
    });
    let lines = body[..shown].iter().cloned().chain(rest).chain([Line::default()]).chain(bottom);
    let border =
        Border { style: if is_armed { WARN } else { FAINT }, title: Line::of(asking.title(), PLAIN.bold()), footer };
    (border.around(lines, columns), cursor)
}

fn choices(choices: &[PanelChoice], selected: Option<usize>, (columns, height): (usize, usize)) -> Vec<Line> {
    let labels = choices.iter().map(|choice| width(&choice.label)).max().unwrap_or(0) + 2;
    let mut lines = Vec::new();
    let mut selected_row = 0;
    for (at, choice) in choices.iter().enumerate() {
        let (mark, style) = pointer(Some(at) == selected);
        selected_row = if Some(at) == selected { lines.len() } else { selected_row };
        let mut rows = if labels > columns / 2 {
            let text = Line::of(&choice.label, style).and(format!("  {}", choice.about), FAINT);
            hang(&mark, &Line::of("  ", PLAIN), text.wrap(columns - 2))
        } else {
            let label = mark.join(Line::of(&choice.label, style).fit(labels));
            let about = paragraphs(&format!("{} ", choice.about), FAINT, columns - label.width());
            hang(&label, &Line::default().fit(label.width()), about)
        };
        if rows.len() > CHOICE_ROWS_MAX {
            rows.truncate(CHOICE_ROWS_MAX - 1);
            rows.push(Line::of("  … ", WARN).and("ctrl+t", PLAIN).and(" shows all", FAINT));
        }
        lines.extend(rows);
    }
    if lines.len() <= height {
        return lines;
    }
    let first = first_visible(selected_row, lines.len(), height - 1);
    let more = Line::of(format!("  … {} in all", count(choices.len(), "choice")), WARN);
    lines.into_iter().skip(first).take(height - 1).chain([more]).collect()
}
