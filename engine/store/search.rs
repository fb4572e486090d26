//! Finding sessions by what was said in them.

use diesel::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rows::{PROMPT, TEXT_RUN};
use super::schema::{events, sessions};
use super::{Connection, Error};
use crate::session::{Event, Summary, UserName, typed_text};

const SESSIONS_PER_PAGE: i64 = 1_000;
const EXCERPT_SIDE_BYTES: usize = 50;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Hit {
    pub session: Summary,
    /// The first match with a little around it, on one line.
    pub excerpt: String,
}

/// The latest sessions whose title, prompts or replies hold `text`, in any letter case.
pub fn search(
    connection: &mut Connection,
    user: Option<&UserName>,
    text: &str,
    limit: usize,
) -> Result<Vec<Hit>, Error> {
    let pattern = regex::RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
    let pattern = pattern.map_err(|_| Error("the text to search for is too long".into()))?;
    let mut hits = Vec::new();
    let mut before = (i64::MAX, String::new());
    loop {
        let older = sessions::updated.lt(before.0).or(sessions::id.lt(before.1));
        let page = super::sessions::of_user(user).filter(sessions::updated.le(before.0)).filter(older);
        let page = page.order((sessions::updated.desc(), sessions::id.desc())).limit(SESSIONS_PER_PAGE);
        let columns = (sessions::updated, sessions::id, sessions::title);
        let mut page = page.select(columns).load::<(i64, String, String)>(connection)?;
        for (_, id, title) in &page {
            if hits.len() >= limit {
                return Ok(hits);
            }
            let said = said(connection, id)? + "\n" + title;
            let Some(found) = pattern.find(&said) else { continue };
            let start = said.floor_char_boundary(found.start().saturating_sub(EXCERPT_SIDE_BYTES));
            let around = &said[start..said.ceil_char_boundary(found.end() + EXCERPT_SIDE_BYTES)];
            let excerpt = around.split_whitespace().collect::<Vec<_>>().join(" ");
            hits.extend(super::sessions::get(connection, id)?.map(|session| Hit { session, excerpt }));
        }
        let Some((updated, id, _)) = page.pop() else { return Ok(hits) };
        before = (updated, id);
    }
}

/// Runs that follow each other are joined, since a word may lie across two.
fn said(connection: &mut Connection, id: &str) -> Result<String, Error> {
    let spoken = events::kind.eq(PROMPT).or(events::kind.eq(TEXT_RUN));
    let rows = events::table.filter(events::session.eq(id)).filter(spoken).order(events::seq);
    let mut said = String::new();
    for (kind, body) in rows.select((events::kind, events::body)).load::<(i16, Vec<u8>)>(connection)? {
        if kind == TEXT_RUN {
            said += &String::from_utf8_lossy(&body);
        } else if let Event::PromptQueued { prompt, .. } = serde_json::from_slice(&body)? {
            said += &format!("\n{}\n", typed_text(&prompt.content));
        }
    }
    Ok(said)
}
