//! Records as rows. Deltas that follow each other share a row, so their text is stored once.

use std::fmt::Display;
use std::ops::RangeInclusive;

use diesel::Queryable;
use tidecode_core::session::{Event, Millis, Record, Seq, State};

use crate::{Error, codec};

/// Format 1 also has kind 1, for the event of a prompt.
const EVENT: i16 = 0;
const TEXT_RUN: i16 = 2;
const REASONING_RUN: i16 = 3;

#[derive(Debug, Queryable)]
pub struct Row {
    pub seq: i64,
    pub time: i64,
    pub kind: i16,
    pub body: Vec<u8>,
    /// Each delta's length in bytes, then `@` and its milliseconds after the row's time where those change.
    pub deltas: Option<String>,
}

/// Records on their way into the journal.
#[derive(Debug, Default)]
pub struct Rows {
    pub rows: Vec<Row>,
    last_time: Millis,
    /// Why one of the records cannot be stored.
    refusal: Option<Box<Error>>,
}

impl Rows {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.refusal.is_none()
    }

    /// An error if a record would not have read back. Then none of these rows may be written.
    pub fn check(&self) -> Result<(), Error> {
        self.refusal.as_deref().cloned().map_or(Ok(()), Err)
    }

    pub fn push(&mut self, record: &Record) {
        let seq = record.seq as i64;
        let time = record.time as i64;
        let (kind, text) = match &record.event {
            Event::TextDelta { text } => (TEXT_RUN, text),
            Event::ReasoningDelta { text } => (REASONING_RUN, text),
            event => {
                match codec::encode(event) {
                    Ok(body) => self.rows.push(Row { seq, time, kind: EVENT, body, deltas: None }),
                    Err(cause) => {
                        self.refusal = Some(Error::Failed(format!("event {seq} cannot be stored: {cause}")).into())
                    }
                }
                return;
            }
        };
        match self.rows.last_mut() {
            Some(Row { seq: last, time: start, kind: open, body, deltas: Some(deltas) })
                if *open == kind && *last + 1 == seq =>
            {
                *last = seq;
                body.extend_from_slice(text.as_bytes());
                let mut digits = itoa::Buffer::new();
                deltas.extend([",", digits.format(text.len())]);
                if record.time != self.last_time {
                    deltas.extend(["@", digits.format(time - *start)]);
                }
            }
            _ => {
                self.rows.push(Row { seq, time, kind, body: text.clone().into(), deltas: Some(text.len().to_string()) })
            }
        }
        self.last_time = record.time;
    }
}

impl Row {
    /// The records after `after` in these rows.
    pub fn decode(rows: &[Self], after: Seq) -> Result<Vec<Record>, Error> {
        let mut records = Self::records(rows, |_| true)?;
        records.retain(|record| record.seq > after);
        Ok(records)
    }

    /// All the records of these rows. A run that lies within `span` is one long delta, with the number of its last.
    pub fn join(rows: &[Self], span: RangeInclusive<Seq>) -> Result<Vec<Record>, Error> {
        Self::records(rows, |row| [row.first(), row.seq].iter().any(|seq| !span.contains(&seq.cast_unsigned())))
    }

    fn records(rows: &[Self], is_split: impl Fn(&Self) -> bool) -> Result<Vec<Record>, Error> {
        let mut records = Vec::with_capacity(rows.len());
        for row in rows {
            match row.deltas.as_ref().filter(|_| is_split(row)) {
                Some(deltas) => {
                    row.split(deltas, &mut records).ok_or_else(|| row.damaged("its deltas do not fit its text"))?
                }
                None => records.push(row.whole()?),
            }
        }
        Ok(records)
    }

    /// Folds the rows that begin before the time `until` into `state`, and returns the others. Nobody is shown
    /// these, so a run counts as one long delta.
    pub fn fold<'a>(rows: &'a [Self], until: Millis, state: &mut State) -> Result<&'a [Self], Error> {
        Self::fold_while(rows, |row| (row.time as Millis) < until, state)
    }

    /// The same for the rows that hold nothing after `last`.
    pub fn fold_through<'a>(rows: &'a [Self], last: Seq, state: &mut State) -> Result<&'a [Self], Error> {
        Self::fold_while(rows, |row| row.seq as Seq <= last, state)
    }

    fn fold_while<'a>(
        rows: &'a [Self],
        is_old: impl Fn(&Self) -> bool,
        state: &mut State,
    ) -> Result<&'a [Self], Error> {
        let (old, new) = rows.split_at(rows.iter().take_while(|row| is_old(row)).count());
        for row in old {
            state.apply(&row.whole()?);
        }
        Ok(new)
    }

    /// The number of its first record.
    fn first(&self) -> i64 {
        self.seq - self.deltas.as_ref().map_or(0, |deltas| memchr::memchr_iter(b',', deltas.as_bytes()).count() as i64)
    }

    fn whole(&self) -> Result<Record, Error> {
        let event = match self.deltas {
            Some(_) => self.delta(str::from_utf8(&self.body).map_err(|cause| self.damaged(cause))?),
            None => codec::decode(&self.body).map_err(|cause| self.damaged(cause))?,
        };
        Ok(Record { seq: self.seq as Seq, time: self.time as Millis, event })
    }

    fn delta(&self, text: &str) -> Event {
        let text = text.to_owned();
        if self.kind == TEXT_RUN { Event::TextDelta { text } } else { Event::ReasoningDelta { text } }
    }

    fn damaged(&self, cause: impl Display) -> Error {
        Error::Damaged(format!("event {} cannot be read: {cause}", self.seq))
    }

    fn split(&self, deltas: &str, records: &mut Vec<Record>) -> Option<()> {
        if !(1..i64::MAX).contains(&self.seq) {
            return None;
        }
        let mut rest = str::from_utf8(&self.body).ok()?;
        let mut time = self.time;
        for (seq, delta) in (self.first()..).zip(deltas.split(',')) {
            let (length, offset) =
                delta.split_once('@').map_or((delta, None), |(length, offset)| (length, Some(offset)));
            if let Some(offset) = offset {
                time = self.time.checked_add(offset.parse().ok()?)?;
            }
            let (text, later) = rest.split_at_checked(length.parse().ok()?)?;
            rest = later;
            records.push(Record { seq: seq as Seq, time: time as Millis, event: self.delta(text) });
        }
        rest.is_empty().then_some(())
    }
}
