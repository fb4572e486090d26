//! What is stored reads back. `TIDECODE_SEED` picks other cases.

use std::collections::BTreeSet;
use std::fmt::Display;

use serde::Deserialize;
use serde::de::value::MapDeserializer;
use tidecode_core::session::{Event, Record, Summary};
use tidecode_store::journal::{self, RowAppend};
use tidecode_store::{Connection, Row, Rows, sessions};

use super::hostile::Hostile;
use super::{Start, seed};

const CASES: u64 = 100;

/// As the turn machine makes them, with the summary stored and read back at a random place.
pub fn every_event_that_can_be_written_reads_back(start: Start) {
    let mut process = start();
    for case in 0..CASES {
        let mut hostile = Hostile(fastrand::Rng::with_seed(seed() << 32 | case));
        let mut state = process.create("/a", "a", 1);
        let claim = process.take(&state).unwrap();
        let mut records = Vec::new();
        let mut rows = Rows::default();
        let mut summaries = Vec::new();
        for mut event in hostile.events() {
            event.make_storable();
            let record = Record { seq: state.seq + 1, time: hostile.0.u64(..1 << 50), event };
            state.apply(&record);
            rows.push(&record);
            summaries.push(state.summary.clone());
            // Any client's parser can read it, not only this program's.
            let sent = serde_json::to_string(&record).unwrap();
            assert_eq!(serde_json::from_str::<Record>(&sent).unwrap(), record, "case {case}");
            records.push(record);
        }
        let summary: Summary = hostile.0.choice(summaries).unwrap();

        let append = RowAppend { claim, rows, summary: Some(Box::new(summary.clone())), drained: Vec::new() };
        assert_eq!(process.append(&[append]), [true]);

        let stored = process.database.with(|it| journal::read(it, state.id(), 1, i64::MAX)).unwrap();
        assert_eq!(Row::decode(&stored, 1).unwrap(), records, "case {case}");
        assert_eq!(process.database.with(|it| sessions::get(it, state.id())).unwrap(), Some(summary), "case {case}");
    }
}

/// The writer's own guard, for a value that `make_storable` might one day miss.
pub fn what_would_not_read_back_is_not_written(start: Start) {
    let mut process = start();
    let state = process.create("/a", "a", 1);
    let claim = process.take(&state).unwrap();
    let mut refused = Vec::new();
    for case in 0..CASES {
        for event in Hostile(fastrand::Rng::with_seed(seed() << 32 | case)).events() {
            let mut rows = Rows::default();
            rows.push(&Record { seq: 2, time: 1, event });
            match rows.check() {
                Ok(()) => assert_eq!(Row::decode(&rows.rows, 0).unwrap().len(), 1, "case {case}"),
                Err(_) => refused.push(rows),
            }
        }
    }

    let append = [RowAppend { claim, rows: refused.pop().unwrap(), summary: None, drained: Vec::new() }];
    let mut write = |it: &mut Connection| journal::append(it, &append).map(drop);
    assert!(process.database.write(&mut process.writer, &mut write).is_err());
    assert!(process.database.with(|it| journal::read(it, state.id(), 1, 1)).unwrap().is_empty());
}

#[test]
fn every_kind_of_event_is_generated() {
    let events = Hostile(fastrand::Rng::with_seed(0)).events();
    let kind = |mut event: Event| {
        event.make_storable();
        serde_json::to_value(event).unwrap()["type"].as_str().unwrap().to_owned()
    };
    let generated: BTreeSet<String> = events.into_iter().map(kind).collect();

    let Kinds(all) = Event::deserialize(MapDeserializer::new([("type", "")].into_iter())).unwrap_err();
    assert_eq!(generated, all.iter().map(|kind| kind.to_string()).collect());
}

/// The error for an unknown kind, through which serde tells all that it knows.
#[derive(Debug)]
struct Kinds(&'static [&'static str]);

impl serde::de::Error for Kinds {
    fn custom<T: Display>(message: T) -> Self {
        panic!("{message}")
    }

    fn unknown_variant(_: &str, expected: &'static [&'static str]) -> Self {
        Self(expected)
    }
}

impl Display for Kinds {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.join(", "))
    }
}

impl std::error::Error for Kinds {}
