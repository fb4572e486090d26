//! `tidecode usage`.

use std::collections::HashSet;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, ValueEnum};
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;
use tidecode_api::usage::{UsageReport, UsageRow, UsageTotals};
use tidecode_client::escape;
use tidecode_core::session::Purpose;

use super::output::{OutputArgs, columns};
use super::sessions::{UNTITLED, parse_age, timestamp};
use super::{Global, connect, waiting};

const FIGURES: [&str; 7] = ["Requests", "Input", "Cache read", "Cache write", "Output", "Cache hits", "Cost"];
const TITLE_CHARS_MAX: usize = 40;

/// Report tokens and cost by day, project, model or session
#[derive(Args)]
#[command(after_help = "Example:\n  tidecode usage --by project,model --since 30d")]
pub struct UsageCommand {
    /// What to give a row for. Join several with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "day", value_name = "KEY")]
    by: Vec<Key>,

    /// The first day: YYYY-MM-DD, or so long ago, such as 7d, 2w or 6mo
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    since: Option<Date>,

    /// The last day, in the same form
    #[arg(long, value_name = "DAY", value_parser = parse_day)]
    until: Option<Date>,

    /// The time zone of the days, such as UTC or Europe/Berlin [default: this machine's]
    #[arg(long, allow_hyphen_values = true)]
    zone: Option<String>,

    /// Show at most so many rows: the latest, and then the dearest
    #[arg(long, default_value_t = 100)]
    limit: usize,

    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Key {
    Day,
    Project,
    Model,
    Session,
}

impl Key {
    fn heading(self) -> &'static str {
        match self {
            Self::Day => "Day",
            Self::Project => "Project",
            Self::Model => "Model",
            Self::Session => "Session",
        }
    }

    fn cell(self, row: &UsageRow) -> Option<String> {
        match self {
            Self::Day => row.day.clone(),
            Self::Project => row.project.as_ref().map(|project| project.display().to_string()),
            Self::Model => row.model.clone(),
            Self::Session => row.session.as_ref().map(|session| {
                let title = match session.title.as_deref() {
                    None => "(deleted)",
                    Some("") => UNTITLED,
                    Some(title) => title,
                };
                format!("{}  {}", session.id, console::truncate_str(title, TITLE_CHARS_MAX, "…"))
            }),
        }
    }
}

fn parse_day(day: &str) -> Result<Date, String> {
    let so_long_ago = || parse_age(day).map(|time| TimeZone::system().to_datetime(timestamp(time)).date());
    day.parse().or_else(|_| so_long_ago()).map_err(|_| "write it as YYYY-MM-DD, or as 7d, 2w or 6mo".to_owned())
}

impl UsageCommand {
    pub async fn run(mut self, global: &Global) -> Result<ExitCode> {
        let mut named = HashSet::new();
        self.by.retain(|key| named.insert(key.heading()));
        let by: Vec<_> = self.by.iter().map(|key| key.heading().to_lowercase()).collect();
        let mut path = format!("/usage?by={}&limit={}", by.join(","), self.limit);
        // A zone that has no name is left to the server, which as a rule runs on this machine.
        let zone = self.zone.or_else(|| DateTimePrinter::new().time_zone_to_string(&TimeZone::system()).ok());
        let [since, until] = [self.since, self.until].map(|day| day.map(|day| day.to_string()));
        for (name, value) in [("since", since), ("until", until), ("zone", zone)] {
            path.extend(value.map(|value| format!("&{name}={}", escape(&value))));
        }
        let client = connect(global).await?;
        let report: UsageReport = waiting("counting what was spent", client.get(&path)).await?;
        self.output.print(&report, || text(&report, &self.by))
    }
}

fn text(report: &UsageReport, keys: &[Key]) -> String {
    if report.total.requests == 0 {
        return "No requests were made in that time.".to_owned();
    }
    let mut labels = vec![keys.iter().map(|key| key.heading().to_owned()).collect::<Vec<_>>()];
    let mut figures = vec![FIGURES.map(String::from)];
    for row in &report.rows {
        labels.push(keys.iter().map(|key| key.cell(row).unwrap_or_default()).collect());
        figures.push(figures_of(&row.totals));
    }
    let extras = report.purposes.iter().filter_map(|part| Some((extra_name(part.purpose)?, &part.totals)));
    for (name, totals) in [("Total", &report.total)].into_iter().chain(extras) {
        let mut label = vec![String::new(); keys.len()];
        label[0] = name.to_owned();
        labels.push(label);
        figures.push(figures_of(totals));
    }
    align_right(&mut figures);
    let table = columns(labels.into_iter().zip(figures).map(|(labels, figures)| labels.into_iter().chain(figures)));
    format!("{table}\n{}", notes(report).join("\n"))
}

/// The parts of the total that are shown below it.
fn extra_name(purpose: Purpose) -> Option<&'static str> {
    match purpose {
        Purpose::Reply => None,
        Purpose::Summary => Some("  summaries"),
        Purpose::Title => Some("  titles"),
        Purpose::FailedTry => Some("  failed tries"),
        Purpose::CacheRefresh => Some("  cache refreshes"),
    }
}

fn figures_of(totals: &UsageTotals) -> [String; 7] {
    [
        with_commas(totals.requests),
        with_commas(totals.input_tokens),
        with_commas(totals.cache_read_tokens),
        with_commas(totals.cache_write_tokens),
        with_commas(totals.output_tokens),
        totals.cache_hit_rate.map_or("-".to_owned(), |rate| format!("{:.0}%", rate * 100.0)),
        cost(totals),
    ]
}

fn cost(totals: &UsageTotals) -> String {
    let Some(cost) = totals.cost else { return "no price".to_owned() };
    let decimals = if cost > 0.0 && cost < 0.1 { 4 } else { 2 };
    let about = if totals.estimated_requests > 0 { "~" } else { "" };
    let or_more = if totals.unpriced_requests > 0 { "+" } else { "" };
    format!("{about}${cost:.decimals$}{or_more}")
}

fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

fn align_right(rows: &mut [[String; 7]]) {
    for column in 0..FIGURES.len() {
        let width = rows.iter().map(|row| row[column].len()).max().unwrap_or_default();
        for row in rows.iter_mut() {
            row[column] = format!("{:>width$}", row[column]);
        }
    }
}

fn notes(report: &UsageReport) -> Vec<String> {
    let UsageTotals { unpriced_requests, estimated_requests, .. } = report.total;
    let mut notes = Vec::new();
    if report.omitted_rows > 0 {
        notes
            .push(format!("Rows left out: {}. The total counts them; raise --limit to see them.", report.omitted_rows));
    }
    if unpriced_requests > 0 {
        let models = report.unpriced_models.join(", ");
        notes.push(format!("+ Requests with no price, which the cost leaves out: {unpriced_requests} ({models})."));
    }
    if estimated_requests > 0 {
        notes.push(format!("~ Requests whose tokens are estimated: {estimated_requests}."));
    }
    notes
}
