//! The page of `/context`: what fills the window, what the session has cost, and why the cache missed.

use tidecode_core::session::{CacheMiss, ContextReport, MissCause, SessionId};

use super::{App, Read};
use crate::text::{ACCENT, BOLD, FAINT, Line, PLAIN, amount, count, marked, paragraphs};

const GAUGE_COLUMNS: u64 = 40;
const NAME_COLUMNS: usize = 16;

/// One line of the page, before it is wrapped.
enum Item {
    Gauge(usize),
    Heading(String),
    Row(String, String),
    Note(String),
}

fn row(name: &str, value: impl Into<String>) -> Item {
    Item::Row(name.to_owned(), value.into())
}

impl Item {
    fn lines(&self, columns: usize) -> Vec<Line> {
        match self {
            Self::Gauge(full) => {
                let empty = "░".repeat(GAUGE_COLUMNS as usize - full);
                vec![Line::of("█".repeat(*full), ACCENT).and(empty, FAINT), Line::default()]
            }
            Self::Heading(text) => [Line::default()].into_iter().chain(paragraphs(text, BOLD, columns)).collect(),
            Self::Row(name, value) => marked(Line::of(name, ACCENT).fit(NAME_COLUMNS), value, PLAIN, columns),
            Self::Note(text) => paragraphs(text, FAINT, columns),
        }
    }
}

impl App {
    /// The tokens that the next request will have, and the most that the model takes.
    pub fn context(&self) -> (u64, Option<u64>) {
        let limit = self.model_facts().map(|facts| facts.limit.context).filter(|limit| *limit > 0);
        (self.state().map_or(0, |state| state.next_request_tokens()), limit)
    }

    pub(super) fn ask_for_context(&mut self) {
        match self.session_id() {
            Some(id) => self.read(Read::Context(id)),
            None => self.show_context(&ContextReport::default()),
        }
    }

    pub(super) fn context_arrived(&mut self, id: &SessionId, report: &ContextReport) {
        if self.session_id().as_ref() == Some(id) {
            self.show_context(report);
        }
    }

    fn show_context(&mut self, report: &ContextReport) {
        let limit = self.context().1.or(report.window).filter(|limit| *limit > 0);
        let full = |limit| report.tokens.saturating_mul(GAUGE_COLUMNS).div_ceil(limit).min(GAUGE_COLUMNS) as usize;
        let mut items = Vec::from_iter(limit.map(full).map(Item::Gauge));
        items.extend(self.totals(report, limit));
        if report.tokens > 0 {
            items.extend(contents(report, limit));
            items.extend(misses(report));
        }
        self.page("Context", move |columns| items.iter().flat_map(|item| item.lines(columns)).collect());
    }

    fn totals(&self, report: &ContextReport, limit: Option<u64>) -> [Item; 7] {
        let state = self.state();
        let (usage, cost) = state.map(|state| (state.summary.usage, state.summary.cost)).unwrap_or_default();
        let has_no_price = state.and_then(|state| state.request.as_ref()).is_some_and(|facts| facts.rates.is_none());
        let cached = amount(usage.cache_read_input_tokens);
        [
            row("Model", self.model().map_or_else(|| "none".into(), |key| key.to_string())),
            row("Server", self.model_facts().map_or("not known", |facts| &facts.api.url)),
            row("Context", format!("{} of {} tokens", amount(report.tokens), limit.map_or_else(|| "?".into(), amount))),
            row("Compacted", count(state.map_or(0, |state| state.view.compactions as usize), "time")),
            row("Sent", format!("{} tokens, {cached} of them cached", amount(usage.prompt_tokens()))),
            row("Received", format!("{} tokens", amount(usage.output_tokens))),
            row("Cost", if has_no_price && cost == 0.0 { "the model has no price".into() } else { dollars(cost) }),
        ]
    }
}

fn contents(report: &ContextReport, limit: Option<u64>) -> Vec<Item> {
    let whole = limit.unwrap_or(report.tokens);
    let size = |tokens: u64| format!("{:>5} {:>3}%", amount(tokens), tokens.saturating_mul(100) / whole);
    let parts = &report.parts;
    let sizes = [
        ("System prompt", parts.system_prompt),
        ("Instructions", parts.instructions),
        ("Tools", parts.tools),
        ("MCP", parts.mcp),
        ("Summary", parts.summary),
        ("Your messages", parts.user_messages),
        ("Replies", parts.replies),
        ("Tool results", parts.results),
    ];
    let mut items = vec![Item::Heading("What fills the window".into())];
    items.extend(sizes.into_iter().filter(|(_, tokens)| *tokens > 0).map(|(name, tokens)| row(name, size(tokens))));
    for result in &report.largest_results {
        items.push(row("", format!("{}  {} {}", size(result.tokens), result.tool, result.title)));
    }
    if report.masked_count > 0 {
        let masked = count(report.masked_count, "result");
        items.push(row("Masked results", format!("{}  notes in place of {masked}", size(parts.masked_results))));
    }
    items.extend(limit.map(|limit| row("Free", size(limit.saturating_sub(report.tokens)))));
    items
}

fn misses(report: &ContextReport) -> Vec<Item> {
    let heading = match report.miss_count {
        0 => "Cache misses: none".to_owned(),
        misses if report.miss_cost > 0.0 => format!("Cache misses: {misses}, which cost {}", dollars(report.miss_cost)),
        misses => format!("Cache misses: {misses}"),
    };
    if !report.is_cache_reported {
        let note = "None can be seen, since the provider has reported no use of a cache.";
        return vec![Item::Heading("Cache misses".into()), Item::Note(note.into())];
    }
    let mut items = vec![Item::Heading(heading)];
    for miss in report.misses.iter().rev() {
        let cost = miss.cost.map_or_else(|| "no price".into(), dollars);
        items.push(row(&cost, format!("{} tokens: {}", amount(miss.tokens), explain(miss))));
    }
    if report.miss_count > report.misses.len() {
        items.push(Item::Note(format!("These are the latest {}.", report.misses.len())));
    }
    items
}

fn explain(miss: &CacheMiss) -> String {
    let cause = match miss.cause {
        MissCause::ModelChanged => return format!("the model changed to {}", miss.model),
        MissCause::Expired => {
            return format!("the cache expired after {} idle", count((miss.idle_ms / 60_000) as usize, "minute"));
        }
        MissCause::ToolsChanged => "the tools changed",
        MissCause::InstructionsChanged => "the instructions changed",
        MissCause::SystemPromptChanged => "the system prompt changed",
        MissCause::EffortChanged => "the effort changed",
        MissCause::Summary => "a summary replaced the history",
        MissCause::ResultsRestored => "masked results were brought back",
        MissCause::ResultsMasked => "old results were masked",
        MissCause::ImagesDropped => "images were dropped",
        MissCause::ReasoningDropped => "reasoning was dropped",
        MissCause::MessagesRemoved => "messages were undone or removed",
        MissCause::Fork => "it was the first request of a fork",
        MissCause::Unknown => "nothing changed, so the provider dropped the cache",
    };
    cause.to_owned()
}

fn dollars(cost: f64) -> String {
    format!("${cost:.4}")
}
