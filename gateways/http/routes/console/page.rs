//! The frame of a page, and the pieces that pages share. Maud escapes every value.

use actix_web::body::BoxBody;
use actix_web::http::header::{self, ContentType};
use actix_web::{HttpRequest, HttpResponse, Responder};
use maud::{DOCTYPE, Markup, Render, html};

use crate::api::{Api, Describe, Operation};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
    form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

const USERS: &str = "/users";

const LINKS: [(&str, &str); 9] = [
    ("/", "Overview"),
    ("/sessions", "Sessions"),
    (USERS, "Users"),
    ("/providers", "Providers"),
    ("/models", "Models"),
    ("/agents", "Agents"),
    ("/plugins", "Plugins"),
    ("/status", "Status"),
    ("/doctor", "Doctor"),
];

pub struct Page {
    /// A line under the heading.
    pub about: String,
    pub content: Markup,
    /// The browser fetches it again and again.
    pub live: bool,
}

impl Responder for Page {
    type Body = BoxBody;

    fn respond_to(self, request: &HttpRequest) -> HttpResponse {
        let title = LINKS.iter().find(|(path, _)| *path == request.path()).map_or("Console", |(_, title)| title);
        let is_admin = Api::of_caller(request).is_ok_and(|app| app.users.is_some() && app.engine.admin().is_ok());
        let links = LINKS.into_iter().filter(|(path, _)| is_admin || *path != USERS);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (title) " · tidecode" }
                    link rel="icon" href="data:,";
                    link rel="stylesheet" href="/console.css";
                    script src="/console.js" defer {}
                }
                body {
                    header { nav {
                        strong { "tidecode" }
                        @for (path, name) in links { a href=(path) aria-current=[(name == title).then_some("page")] { (name) } }
                        span #offline .badge.bad hidden { "connection lost" }
                    } }
                    main data-live[self.live] { h1 { (title) } p { (self.about) } (self.content) }
                }
            }
        };
        HttpResponse::Ok()
            .content_type(ContentType::html())
            .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
            .insert_header((header::REFERRER_POLICY, "same-origin"))
            .insert_header((header::CACHE_CONTROL, "no-store"))
            .body(page.into_string())
    }
}

impl Describe for Page {
    fn describe(operation: &mut Operation<'_>) {
        operation.answer::<String>("text/html");
    }
}

/// A table, or the sentence `empty` if it has no rows.
pub fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>, empty: &str) -> Markup {
    let rows: Vec<_> = rows.into_iter().collect();
    html! {
        @if rows.is_empty() {
            p.card.quiet { (empty) }
        } @else {
            .card { table {
                thead { tr { @for head in heads { th { (head) } } } }
                tbody { @for row in rows { tr { @for cell in row { td { (cell) } } } } }
            } }
        }
    }
}

/// A short value.
pub fn cell(value: impl Render) -> Markup {
    value.render()
}

/// Text that may run over several lines.
pub fn prose(text: impl Render) -> Markup {
    html! { span.wrap { (text) } }
}

pub fn code(text: impl Render) -> Markup {
    html! { code { (text) } }
}

/// `tone` is `good`, `live`, `warn`, `bad` or empty.
pub fn badge(tone: &str, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1000.0),
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn dollars(cost: f64) -> String {
    if cost > 0.0 && cost < 1.0 { format!("${cost:.4}") } else { format!("${cost:.2}") }
}

/// With commas between the thousands.
pub fn number(value: u64) -> String {
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}
