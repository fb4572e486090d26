//! `/metrics`, in Prometheus's text format.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;

use tidecode_actors::Latency;

use super::admin::status;
use crate::api::{Api, ApiError, PlainText, Routes};

pub fn routes(api: &mut Routes) {
    api.get("/metrics", metrics, "Get metrics in Prometheus's text format");
}

async fn metrics(app: Api) -> Result<PlainText, ApiError> {
    // On a shared server only an admin gets here. The figures are sums over all users.
    let app = Api { engine: app.engine.for_user(None), ..app };
    let stats = app.engine.stats();
    let traffic = &app.traffic;
    let mut out = Families::default();
    out.gauge("start_time_seconds", "When the server started.", app.started / 1000);
    // The process's own metrics must stay readable while the database is down.
    if app.engine.check_database().is_ok() {
        let status = status(app.clone()).await?;
        out.gauge("sessions", "Sessions in the database.", status.sessions);
        out.gauge("sessions_busy", "Sessions with a turn or a queued prompt.", status.busy_sessions);
        out.gauge("asks_pending", "Approvals, plans and questions that wait for an answer.", status.pending_asks);
    }
    out.gauge("sessions_open", "Sessions in this process's memory.", stats.sessions_open);
    out.gauge("turns_running", "Turns that hold a slot.", stats.turns_running);
    out.gauge("commands_running", "Commands under way.", stats.commands_running);

    let turns =
        [("completed", stats.turns_completed), ("cancelled", stats.turns_cancelled), ("failed", stats.turns_failed)];
    out.counters("turns_total", "Turns that have ended.", "outcome", turns);
    out.counter("prompts_refused_total", "Prompts refused by a limit.", stats.prompts_refused);
    out.counter("retries_total", "Model requests sent again.", stats.retries);
    let tokens = [
        ("input", stats.usage.input_tokens),
        ("output", stats.usage.output_tokens),
        ("cache_read", stats.usage.cache_read_input_tokens),
        ("cache_write", stats.usage.cache_creation_input_tokens),
    ];
    out.counters("tokens_total", "Tokens used.", "kind", tokens);
    out.counter("cost_dollars_total", "Spend on models, in US dollars.", stats.cost);
    out.histogram("turn_seconds", "From a turn's start to its end.", &stats.turn_latency);
    out.histogram("reply_seconds", "From a model request to the end of its reply.", &stats.reply_latency);
    out.histogram("call_seconds", "From a tool call's start to its end.", &stats.call_latency);

    out.gauge("http_connections", "Open connections.", traffic.connections.load(Relaxed));
    out.counter(
        "http_stalled_total",
        "Connections closed because the client stopped reading.",
        traffic.stalled.load(Relaxed),
    );
    let answers = (1..).zip(&traffic.answers).map(|(class, count)| (format!("{class}xx"), count.load(Relaxed)));
    out.counters("http_responses_total", "Answers to requests.", "status", answers);
    Ok(PlainText(out.0))
}

/// Names and labels are the program's own, so nothing needs escaping.
#[derive(Default)]
struct Families(String);

impl Families {
    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, help, "gauge");
        self.sample(name, "", value);
    }

    fn counter(&mut self, name: &str, help: &str, value: impl Display) {
        self.head(name, help, "counter");
        self.sample(name, "", value);
    }

    fn counters(&mut self, name: &str, help: &str, label: &str, values: impl IntoIterator<Item = (impl Display, u64)>) {
        self.head(name, help, "counter");
        for (kind, value) in values {
            self.sample(name, format_args!("{{{label}=\"{kind}\"}}"), value);
        }
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) {
        self.head(name, help, "histogram");
        let bounds = Latency::BOUNDS_MS.iter().map(|&bound| (bound as f64 / 1000.0).to_string()).chain(["+Inf".into()]);
        let mut count = 0;
        for (bound, bucket) in bounds.zip(latency.buckets) {
            count += bucket;
            self.sample(name, format_args!("_bucket{{le=\"{bound}\"}}"), count);
        }
        self.sample(name, "_sum", latency.sum_ms as f64 / 1000.0);
        self.sample(name, "_count", count);
    }

    fn head(&mut self, name: &str, help: &str, kind: &str) {
        self.0 += &format!("# HELP tidecode_{name} {help}\n# TYPE tidecode_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, suffix: impl Display, value: impl Display) {
        self.0 += &format!("tidecode_{name}{suffix} {value}\n");
    }
}
