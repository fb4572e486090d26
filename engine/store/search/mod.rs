//! Finding sessions by what was said in them. The index names the sessions that may hold the words, the latest
//! first, and their text settles it.

pub mod index;
mod terms;
mod text;

use std::collections::HashMap;

use diesel::dsl::sql;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Binary, Nullable, Text};
use tidecode_core::session::{Hit, Summary, UserName};

use crate::schema::search_texts;
use crate::{Connection, Error, sessions};
use terms::{fold_case, terms};

const CANDIDATES_PER_PAGE: usize = 128;
/// More would narrow the candidates no further, and slow the index down.
const QUERY_TERMS_MAX: usize = 32;
const EXCERPT_SIDE_BYTES: usize = 50;

/// A search for the latest sessions that hold every word of a text, in any letter case and as any part of a word.
/// It goes a page at a time, so that it keeps no connection for long.
#[derive(Clone)]
pub struct Search {
    user: Option<UserName>,
    /// These two are case-folded.
    phrase: String,
    words: Vec<String>,
    terms: Vec<String>,
    /// How many more hits are wanted.
    wanted: usize,
    /// The entries from this id on have been looked at.
    before: i64,
}

#[derive(QueryableByName)]
struct CandidateRow {
    #[diesel(sql_type = BigInt)]
    id: i64,
    #[diesel(sql_type = Text)]
    session: String,
}

impl Search {
    pub fn new(user: Option<UserName>, text: &str, limit: usize) -> Self {
        let mut words: Vec<String> = text::words(text).map(fold_case).collect();
        let phrase = words.join(" ");
        words.sort_unstable();
        words.dedup();
        let terms = terms(&words);
        let stride = terms.len().div_ceil(QUERY_TERMS_MAX).max(1);
        let terms = terms.into_iter().step_by(stride).collect();
        Self { user, phrase, words, terms, wanted: limit, before: i64::MAX }
    }

    pub fn is_done(&self) -> bool {
        self.wanted == 0
    }

    /// The hits among the next candidates, of which there may be none.
    pub fn next_page(&mut self, connection: &mut Connection) -> Result<Vec<Hit>, Error> {
        // Most candidates are hits, so the first page has no more than are wanted.
        let count = if self.before == i64::MAX { self.wanted.min(CANDIDATES_PER_PAGE) } else { CANDIDATES_PER_PAGE };
        let candidates = self.candidates(connection, count as i64)?;
        let mut excerpts = self.excerpts(connection, &candidates)?;
        let ids: Vec<&str> = excerpts.keys().map(String::as_str).collect();
        let mut found = sessions::among(connection, self.user.as_ref(), &ids)?;
        found.truncate(self.wanted);

        self.wanted = if candidates.len() < count { 0 } else { self.wanted - found.len() };
        self.before = candidates.last().map_or(0, |last| last.id);
        let hit = |session: Summary| Hit { excerpt: excerpts.remove(session.id.as_str()).unwrap_or_default(), session };
        Ok(found.into_iter().map(hit).collect())
    }

    fn candidates(&self, connection: &mut Connection, count: i64) -> QueryResult<Vec<CandidateRow>> {
        match connection {
            // Planned for its values, so PostgreSQL drops the unused conditions, and walks the ids for common terms.
            Connection::Postgres(connection) => diesel::sql_query(
                "SELECT id, session FROM search_entries
                WHERE ($1 IS NULL OR user_name = $1) AND ($2 IS NULL OR terms @@ $2::tsquery) AND id < $3
                ORDER BY id DESC LIMIT $4",
            )
            .bind::<Nullable<Text>, _>(self.user.as_ref().map(UserName::as_str))
            .bind::<Nullable<Text>, _>(Some(self.terms.join(" & ")).filter(|terms| !terms.is_empty()))
            .bind::<BigInt, _>(self.before)
            .bind::<BigInt, _>(count)
            .load(connection),
            Connection::Sqlite(connection) => {
                let query = if self.terms.is_empty() {
                    "SELECT id, session FROM search_entries WHERE id < ?2 ORDER BY id DESC LIMIT ?3"
                } else {
                    "SELECT id, session FROM search_terms CROSS JOIN search_entries ON id = search_terms.rowid
                    WHERE search_terms MATCH ?1 AND search_terms.rowid < ?2 ORDER BY search_terms.rowid DESC LIMIT ?3"
                };
                let query = diesel::sql_query(query).bind::<Text, _>(self.terms.join(" "));
                query.bind::<BigInt, _>(self.before).bind::<BigInt, _>(count).load(connection)
            }
        }
    }

    /// For each candidate that holds every word. All first parts are read at once, then the second parts, and so on.
    fn excerpts(
        &self,
        connection: &mut Connection,
        candidates: &[CandidateRow],
    ) -> QueryResult<HashMap<String, String>> {
        let words: Vec<&str> = self.words.iter().map(String::as_str).collect();
        let mut missing: HashMap<String, Vec<&str>> =
            candidates.iter().map(|candidate| (candidate.session.clone(), words.clone())).collect();
        let mut excerpts = HashMap::new();
        let mut part = 0;
        while !missing.is_empty() {
            let texts = search_texts::table.filter(search_texts::session.eq_any(missing.keys()));
            let texts =
                texts.filter(search_texts::part.eq(part)).select((search_texts::session, sql::<Binary>("text")));
            let mut still_missing = HashMap::new();
            for (session, text) in texts.load::<(String, Vec<u8>)>(connection)? {
                let Some(mut words) = missing.remove(&session) else { continue };
                // Read as bytes, so that one damaged part fails no search.
                let text = String::from_utf8_lossy(&text);
                let folded = fold_case(&text);
                let found = words.extract_if(.., |word| folded.contains(*word)).max_by_key(|word| word.len());
                if words.is_empty() {
                    let shown = if folded.contains(&self.phrase) { &self.phrase } else { found.unwrap_or_default() };
                    excerpts.insert(session, excerpt(&text, &folded, shown));
                } else {
                    still_missing.insert(session, words);
                }
            }
            missing = still_missing;
            part += 1;
        }
        Ok(excerpts)
    }
}

/// The piece of `text` around the place where its `folded` form has `found`.
pub fn excerpt(text: &str, folded: &str, found: &str) -> String {
    let offset_in_text = |offset: usize| {
        let characters = folded[..offset].chars().count();
        text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)
    };
    let at = folded.find(found).unwrap_or_default();
    let start = text.floor_char_boundary(offset_in_text(at).saturating_sub(EXCERPT_SIDE_BYTES));
    let end = text.ceil_char_boundary(offset_in_text(at + found.len()) + EXCERPT_SIDE_BYTES);
    text[start..end].trim().to_owned()
}
