//! What floats above the rest: the picker, the pager and toasts.

use super::{Border, ScreenFrame, field, first_visible, hints, pointer};
use crate::app::App;
use crate::app::pager::Pager;
use crate::app::picker::{List, Picker, VISIBLE_ITEMS_MAX};
use crate::text::{ACCENT, BOLD, FAINT, Line, PLAIN, Style, WARN, paragraphs, width};

const PICKER_COLUMNS_MAX: usize = 84;
const PREVIEW_ROWS: usize = 4;
const TOAST_COLUMNS_MAX: usize = 64;
const TOAST_ROWS_MAX: usize = 6;

type Keys = &'static [(&'static str, &'static str)];

fn wording(picker: &Picker) -> (String, &'static str, Keys) {
    const CHOOSE: Keys = &[("enter", "chooses"), ("esc", "closes")];
    const SAVE: Keys = &[("enter", "saves"), ("esc", "cancels")];
    let sessions = || if picker.everywhere { "Sessions of all directories" } else { "Sessions" }.to_owned();
    match &picker.list {
        List::Palette => ("Search".into(), "Commands, skills, agents and sessions", CHOOSE),
        List::Sessions { .. } if picker.typing => (sessions(), "Titles, prompts and answers", CHOOSE),
        List::Sessions { .. } => (
            sessions(),
            "Press / to search, enter to resume, esc to leave",
            &[("n", "new"), ("r", "rename"), ("p", "pin"), ("d", "delete"), ("a", "everywhere")],
        ),
        List::Providers => ("Provider (1 of 2)".into(), "Type to search", CHOOSE),
        List::Models(provider) => (
            format!("Model of {provider} (2 of 2)"),
            "Type to search",
            &[("esc", "goes back"), ("ctrl+f", "favourite"), ("ctrl+k", "new key")],
        ),
        List::Agents => ("Agent".into(), "Type to search", CHOOSE),
        List::Modes => ("Permission mode".into(), "Type to search", CHOOSE),
        List::SavedRules(_) => ("Saved rules".into(), "Type to search", &[("enter", "removes"), ("esc", "closes")]),
        List::ConfirmDelete(_, title) => (format!("Delete \"{title}\"?"), "", CHOOSE),
        List::Key(provider) => (format!("API key for {provider}"), "Paste it here", SAVE),
        List::Title(_) => ("Rename the session".into(), "Its new title", SAVE),
    }
}

pub fn picker(app: &App, picker: &Picker, frame: &mut ScreenFrame) {
    let columns = PICKER_COLUMNS_MAX.min(app.size.0);
    let inside = columns - 4;
    let items = app.items(picker);
    let (title, placeholder, keys) = wording(picker);
    let masked = matches!(picker.list, List::Key(_)).then(|| "•".repeat(picker.text.chars().count()));
    let (line, cursor) = field(masked.as_ref().unwrap_or(&picker.text), placeholder, inside);
    let mut lines = vec![line];
    if !matches!(picker.list, List::Key(_) | List::Title(_)) {
        let selected = picker.selected.min(items.len().saturating_sub(1));
        let visible = VISIBLE_ITEMS_MAX.min(app.size.1 - 5);
        let place = (items.len() > visible).then(|| format!("{} of {}", selected + 1, items.len()));
        lines.push(Line::default().spread(Line::of(place.unwrap_or_default(), FAINT), inside));
        let is_loading = matches!(picker.list, List::Providers | List::Models(_)) && app.catalog.is_none();
        let nothing = if is_loading { "  Asking the providers…" } else { "  Nothing matches" };
        lines.extend(items.is_empty().then(|| Line::of(nothing, FAINT)));
        let first = first_visible(selected, items.len(), visible);
        for (at, item) in items.into_iter().enumerate().skip(first).take(visible) {
            let (mark, style) = pointer(at == selected);
            let about = item.about.clip(inside.saturating_sub(width(&item.label) + 4).max(inside / 3));
            lines.push(mark.and(item.label, style).spread(about, inside));
        }
    }
    if matches!(picker.list, List::Sessions { .. }) && app.size.1 >= lines.len() + PREVIEW_ROWS + 4 {
        lines.push(Line::of("─".repeat(inside), FAINT));
        lines.extend(preview(picker).into_iter().chain(std::iter::repeat(Line::default())).take(PREVIEW_ROWS));
    }
    // Dimming what lies behind makes the dialog stand out.
    for line in frame.panes.iter_mut().flat_map(|pane| &mut pane.lines) {
        *line = std::mem::take(line).restyle(|_| FAINT);
    }
    let at = ((app.size.0 - columns) / 2, app.size.1.saturating_sub(20) / 3);
    let border = Border { style: ACCENT, title: Line::of(title, BOLD), footer: hints(keys, columns) };
    frame.add(at, border.around(lines, columns));
    frame.cursor = picker.typing.then_some((at.0 + 2 + cursor, at.1 + 1));
}

/// Where the searched text was found, and the session's last messages.
fn preview(picker: &Picker) -> Vec<Line> {
    let (id, messages) = &picker.preview;
    let hit = picker.hits.1.iter().find(|hit| hit.session.id == *id && picker.hits.0 == picker.text);
    let found = hit.map(|hit| Line::of("found: ", ACCENT).and(&hit.excerpt, PLAIN));
    let latest = &messages[messages.len().saturating_sub(PREVIEW_ROWS - usize::from(found.is_some()))..];
    let row = |(is_user, text): &(bool, String)| {
        let text = text.split_whitespace().take(PICKER_COLUMNS_MAX).collect::<Vec<_>>().join(" ");
        if *is_user { Line::of("┃ ", ACCENT).and(text, PLAIN) } else { Line::of(format!("  {text}"), FAINT) }
    };
    found.into_iter().chain(latest.iter().map(row)).collect()
}

pub fn pager(app: &App, pager: &Pager, frame: &mut ScreenFrame) {
    let columns = app.size.0;
    let length = pager.lines.len();
    let shown = (pager.top..pager.top + pager.height).map(|at| {
        let line = pager.lines.get(at).cloned().unwrap_or_default();
        if pager.found == Some(at) { line.restyle(|style| Style { reverse: true, ..style }) } else { line }
    });
    let mut title = Line::of(&pager.title, BOLD).clip(columns.saturating_sub(26));
    if length > pager.height {
        title = title.and(format!("  {}-{} of {length}", pager.top + 1, pager.top + pager.height), FAINT);
    }
    let query = Line::of(format!("/{}", pager.query), ACCENT);
    let footer = match pager.found {
        None if !pager.query.is_empty() => query.and("  not found", WARN),
        _ if pager.typing => query,
        Some(_) => query.and("  ", PLAIN).join(hints(&[("n", "next"), ("N", "previous"), ("esc", "closes")], columns)),
        None if pager.output.is_some() => hints(&[("esc", "closes"), ("/", "search"), ("←→", "other calls")], columns),
        None => hints(&[("esc", "closes"), ("/", "search"), ("↑↓", "scroll")], columns),
    };
    *frame = ScreenFrame::default();
    frame.add((0, 0), Border { style: FAINT, title, footer }.around(shown, columns));
}

pub fn toasts(app: &App, frame: &mut ScreenFrame) {
    let mut row = 0;
    for toast in &app.toasts {
        let mut lines = paragraphs(&toast.text, PLAIN, TOAST_COLUMNS_MAX.min(app.size.0) - 4);
        lines.truncate(TOAST_ROWS_MAX);
        let columns = lines.iter().map(Line::width).max().unwrap_or(0).max(8) + 4;
        let (style, title) = if toast.warns { (WARN, Line::of("!", WARN.bold())) } else { (ACCENT, Line::default()) };
        let lines = Border { style, title, footer: Line::default() }.around(lines, columns);
        // An ask must stay readable.
        if row > 0 && row + lines.len() > app.size.1 / 2 {
            break;
        }
        let at = (app.size.0 - columns, row);
        row += lines.len();
        frame.add(at, lines);
    }
}
