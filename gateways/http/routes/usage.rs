//! Where the money went.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::temporal::{DateTimeParser, DateTimePrinter};
use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::Deserialize;
use tidecode_api::usage::{PurposeTotals, UsageReport, UsageRow, UsageSession};
use tidecode_core::session::{ContextReport, Millis, Purpose, SessionId, Spending};
use tidecode_store::usage::{self, UsageQuery, UsageSum};
use tidecode_workspace::worktree;

use crate::api::{Api, ApiError, ApiResult, Json, Query, Routes, SessionPath, blocking};

const ROWS_DEFAULT: usize = 1_000;
const ROWS_MAX: usize = 100_000;
/// Format 1 did not record who wrote a title or a summary.
const UNKNOWN_MODEL: &str = "unknown";

pub fn routes(api: &mut Routes) {
    api.get("/usage", report, "Report tokens and cost by day, project, model or session");
    api.get("/session/{id}/context", context, "Show what fills a session's context, and its cache misses");
}

async fn context(app: Api, SessionPath(id): SessionPath) -> ApiResult<ContextReport> {
    Ok(Json(app.engine.context_report(&id).await?))
}

#[derive(Deserialize, JsonSchema)]
struct ReportQuery {
    /// Any of `day`, `project`, `model` and `session`, joined by commas. The default is `day`.
    by: Option<String>,
    /// The first day, as YYYY-MM-DD.
    since: Option<String>,
    /// The last day.
    until: Option<String>,
    /// A name such as `Europe/Berlin`, or an offset such as `-08:00`. The default is the server's.
    zone: Option<String>,
    /// The most rows to give: 1,000 by default, and 100,000 at most.
    limit: Option<usize>,
}

/// What a report's rows are split by.
#[derive(Clone, Copy, Default)]
struct Split {
    day: bool,
    project: bool,
    model: bool,
    session: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Hash)]
struct RowKey {
    day: Option<Date>,
    project: Option<PathBuf>,
    model: Option<String>,
    session: Option<SessionId>,
}

async fn report(app: Api, Query(query): Query<ReportQuery>) -> ApiResult<UsageReport> {
    let split = Split::parse(query.by.as_deref().unwrap_or("day"))?;
    let zone = query.zone.as_deref().map_or_else(|| Ok(TimeZone::system()), parse_zone)?;
    let since = query.since.as_deref().map(parse_day).transpose()?;
    let until = query.until.as_deref().map(parse_day).transpose()?;
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
        return Err(ApiError::bad_request(format!("the first day, {since}, comes after the last, {until}")));
    }
    let start = since.map_or(0, |day| start_of(day, &zone));
    let end = until.and_then(|day| day.tomorrow().ok()).map_or(Millis::MAX, |day| start_of(day, &zone));
    let wanted = UsageQuery {
        user: None,
        times: start..end,
        by_period: split.day,
        by_directory: split.project,
        by_session: split.session,
    };
    let sums = app.engine.usage(wanted).await?;
    let limit = query.limit.unwrap_or(ROWS_DEFAULT).min(ROWS_MAX);
    let mut report = blocking(move || Ok(assemble(sums, split, &zone, limit))).await?;
    add_titles(&app, &mut report.rows).await?;
    Ok(Json(report))
}

impl Split {
    fn parse(names: &str) -> Result<Self, ApiError> {
        let mut split = Self::default();
        for name in names.split(',') {
            match name {
                "day" => split.day = true,
                "project" => split.project = true,
                "model" => split.model = true,
                "session" => split.session = true,
                _ => return Err(ApiError::bad_request(format!("`by` takes day, project, model or session: `{name}`"))),
            }
        }
        Ok(split)
    }
}

fn parse_zone(zone: &str) -> Result<TimeZone, ApiError> {
    DateTimeParser::new().parse_time_zone(zone).map_err(|_| {
        ApiError::bad_request(format!("the server knows no time zone `{zone}`; give an offset such as -08:00"))
    })
}

fn parse_day(day: &str) -> Result<Date, ApiError> {
    day.parse().map_err(|_| ApiError::bad_request(format!("`{day}` is not a day; write it as YYYY-MM-DD")))
}

fn start_of(day: Date, zone: &TimeZone) -> Millis {
    match day.to_zoned_datetime(zone.clone()) {
        Ok(start) => start.timestamp().as_millisecond().try_into().unwrap_or(0),
        // Only the first and the last days of the calendar have no timestamp.
        Err(_) if day.year() < 0 => 0,
        Err(_) => Millis::MAX,
    }
}

fn day_of(time: Millis, zone: &TimeZone) -> Date {
    zone.to_datetime(Timestamp::from_millisecond(time.cast_signed()).unwrap_or_default()).date()
}

fn assemble(sums: Vec<UsageSum>, split: Split, zone: &TimeZone, limit: usize) -> UsageReport {
    let mut groups: HashMap<RowKey, Spending> = HashMap::new();
    let mut purposes: BTreeMap<Purpose, Spending> = BTreeMap::new();
    let mut total = Spending::default();
    let mut unpriced_models = BTreeSet::new();
    for UsageSum { period, directory, session, model, purpose, spending } in sums {
        let model = if model.is_empty() { UNKNOWN_MODEL.to_owned() } else { model };
        if spending.unpriced_requests > 0 {
            unpriced_models.insert(model.clone());
        }
        let key = RowKey {
            day: split.day.then(|| day_of(period, zone)),
            project: split.project.then(|| worktree::original(&directory)),
            model: split.model.then_some(model),
            session: split.session.then_some(session),
        };
        *groups.entry(key).or_default() += spending;
        *purposes.entry(purpose).or_default() += spending;
        total += spending;
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    let omitted_rows = groups.len().saturating_sub(limit);
    groups.sort_unstable_by(|(a_key, a), (b_key, b)| {
        let dearest_first = b.cost.total_cmp(&a.cost).then(b.usage.total_tokens().cmp(&a.usage.total_tokens()));
        b_key.day.cmp(&a_key.day).then(dearest_first).then_with(|| a_key.cmp(b_key))
    });
    groups.truncate(limit);
    groups.sort_by_key(|(key, _)| key.day);
    UsageReport {
        zone: DateTimePrinter::new().time_zone_to_string(zone).ok(),
        rows: groups.into_iter().map(|(key, spending)| row(key, spending)).collect(),
        omitted_rows,
        total: total.into(),
        purposes: purposes.into_iter().map(|(purpose, sum)| PurposeTotals { purpose, totals: sum.into() }).collect(),
        unpriced_models: unpriced_models.into_iter().collect(),
    }
}

fn row(RowKey { day, project, model, session }: RowKey, spending: Spending) -> UsageRow {
    let session = session.map(|id| UsageSession { id, title: None });
    UsageRow { day: day.map(|day| day.to_string()), project, model, session, totals: spending.into() }
}

async fn add_titles(app: &Api, rows: &mut [UsageRow]) -> Result<(), ApiError> {
    let ids: Vec<_> = rows.iter().filter_map(|row| Some(row.session.as_ref()?.id.clone())).collect();
    let titles = app.engine.scan(move |connection| usage::titles(connection, &ids)).await?;
    for session in rows.iter_mut().filter_map(|row| row.session.as_mut()) {
        session.title = titles.get(&session.id).cloned();
    }
    Ok(())
}
