//! The store's queries. Each case runs on SQLite, and with `--ignored self_host` on PostgreSQL.

mod hostile;
mod round_trip;
mod search;

use std::path::Path;

use diesel::RunQueryDsl;
use diesel::connection::SimpleConnection;
use diesel::sql_types::BigInt;
use tidecode_core::session::ownership::{Holder, InboxEntry};
use tidecode_core::session::{BlobId, Blobs, Command, Event, Record, SessionId, Settings, State, Summary};
use tidecode_store::claims::{self, Claim};
use tidecode_store::journal::{self, RowAppend};
use tidecode_store::postgres::{Lease, PostgresUrl};
use tidecode_store::{
    Connection, Database, Error, Presence, Row, Rows, SessionQuery, blobs, forks, purge, sessions, settings,
};
use tidecode_sys::Generate;

use crate::support::Postgres;
use round_trip::{every_event_that_can_be_written_reads_back, what_would_not_read_back_is_not_written};
use search::the_index_finds_what_a_scan_finds;

macro_rules! on_both {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $case() {
                let data = tempfile::tempdir().unwrap();
                super::$case(&|| super::Process::on_sqlite(data.path()));
            })*
        }

        mod self_host {
            $(#[test]
            #[ignore = "needs PostgreSQL"]
            fn $case() {
                let postgres = super::Postgres::shared();
                super::$case(&|| super::Process::on_postgres(&postgres));
            })*
        }
    };
}

on_both!(
    events_come_back_as_they_were_from_any_number,
    every_event_that_can_be_written_reads_back,
    what_would_not_read_back_is_not_written,
    the_index_finds_what_a_scan_finds,
    a_fenced_append_fails_alone,
    a_claim_is_kept_while_commands_wait,
    a_failed_transaction_leaves_nothing,
    lists_filter_order_and_page,
    a_blob_lasts_as_long_as_a_session_uses_it,
    a_fork_is_a_session_only_once_it_is_whole,
    settings_changed_at_once_lose_nothing,
    one_of_many_that_take_a_claim_at_once_gets_it,
);

/// What one process holds of the database.
struct Process {
    database: Database,
    writer: Connection,
    me: Presence,
    lease: Option<Lease>,
}

type Start<'a> = &'a (dyn Fn() -> Process + Sync);

impl Process {
    fn on_sqlite(data: &Path) -> Self {
        let (database, writer) = Database::open(data).unwrap();
        Self { database, writer, me: Presence::announce(data).unwrap(), lease: None }
    }

    fn on_postgres(postgres: &Postgres) -> Self {
        let me = Presence::node().unwrap();
        let address = PostgresUrl::new(&postgres.url.as_str().into(), me.id()).unwrap();
        let mut lease = Lease::connect(&address).unwrap();
        let (database, writer) = Database::open_postgres(address).unwrap();
        lease.renew().unwrap();
        Self { database, writer, me, lease: Some(lease) }
    }

    fn count(&mut self, table: &str) -> i64 {
        let count = diesel::dsl::sql::<BigInt>(&format!("(SELECT count(*) FROM {table})"));
        diesel::select(count).get_result(&mut self.writer).unwrap()
    }

    fn die(&mut self) {
        self.me.leave();
        self.lease.take().into_iter().for_each(|lease| lease.end().unwrap());
    }

    fn write<T>(&mut self, mut work: impl FnMut(&mut Connection, &Presence) -> Result<T, Error>) -> T {
        let mut value = None;
        self.database.write(&mut self.writer, &mut |it| work(it, &self.me).map(|done| value = Some(done))).unwrap();
        value.unwrap()
    }

    fn create(&mut self, directory: &str, title: &str, time: u64) -> State {
        let settings = Settings { title: Some(title.into()), ..Settings::default() };
        let mut state = State::new(SessionId::generate());
        let event = Event::SessionCreated { directory: directory.into(), parent: None, user: None, settings };
        let rows = rows(&mut state, time, [event]);
        self.write(|it, _| journal::create(it, &state.summary, &rows));
        state
    }

    fn delete(&mut self, id: &SessionId) {
        self.write(|it, _| sessions::delete(it, id));
        assert_eq!(self.write(|it, _| purge::pending(it)), std::slice::from_ref(id));
        while self.write(|it, _| purge::piece(it, id)) {}
    }

    fn take(&mut self, state: &State) -> Option<Claim> {
        self.write(|it, me| claims::take(it, me, state.id(), 0)).unwrap().1
    }

    fn append(&mut self, appends: &[RowAppend]) -> Vec<bool> {
        self.write(|it, _| journal::append(it, appends))
    }

    /// The text of each delta after `after`.
    fn deltas(&self, state: &State, after: u64) -> Vec<String> {
        let rows = self.database.with(|it| journal::read(it, state.id(), after, i64::MAX)).unwrap();
        let text = |record: Record| if let Event::TextDelta { text } = record.event { Some(text) } else { None };
        Row::decode(&rows, after).unwrap().into_iter().filter_map(text).collect()
    }

    fn titles(&self, query: SessionQuery) -> Vec<String> {
        let listed = self.database.with(|it| sessions::list(it, &query)).unwrap();
        listed.into_iter().map(|summary| summary.settings.title.unwrap()).collect()
    }
}

fn rows(state: &mut State, time: u64, events: impl IntoIterator<Item = Event>) -> Rows {
    let mut rows = Rows::default();
    for event in events {
        let record = Record { seq: state.seq + 1, time, event };
        state.apply(&record);
        rows.push(&record);
    }
    rows
}

fn saying(state: &mut State, claim: &Claim, texts: &[&str]) -> RowAppend {
    let rows = rows(state, 1, texts.iter().map(|text| Event::TextDelta { text: text.to_string() }));
    RowAppend { claim: claim.clone(), rows, summary: None, drained: Vec::new() }
}

fn events_come_back_as_they_were_from_any_number(start: Start) {
    let (mut writer, reader) = (start(), start());
    let mut state = writer.create("/a", "nul \0 'quote' 😀", 1);
    let claim = writer.take(&state).unwrap();
    let long = "é".repeat(1 << 20);
    let texts = ["Plain", "\0", "'); DROP TABLE events; --", "\\x00 {a,\"b\"} NULL", "😀", &long];

    assert_eq!(writer.append(&[saying(&mut state, &claim, &texts[..2])]), [true]);
    assert_eq!(writer.append(&[saying(&mut state, &claim, &texts[2..])]), [true]);

    for skipped in 0..=texts.len() {
        assert!(reader.deltas(&state, 1 + skipped as u64) == texts[skipped..]);
    }
    assert_eq!(reader.titles(SessionQuery::default()), ["nul \0 'quote' 😀"]);
    assert!(reader.database.with(|it| claims::look(it, &reader.me, &"no\0such".into(), 0)).unwrap().is_none());
}

fn a_fenced_append_fails_alone(start: Start) {
    let (mut old, mut new) = (start(), start());
    let (mut moved, mut other) = (old.create("/a", "moved", 1), old.create("/a", "other", 2));
    let stale = old.take(&moved).unwrap();
    assert!(new.take(&moved).is_none());
    old.die();
    let (fresh, own) = (new.take(&moved).unwrap(), new.take(&other).unwrap());

    let late = saying(&mut moved, &stale, &["late"]);
    moved.seq = 1;
    let batch = [late, saying(&mut moved, &fresh, &["new"]), saying(&mut other, &own, &["own"])];
    assert_eq!(new.append(&batch), [false, true, true]);

    assert_eq!([new.deltas(&moved, 0), new.deltas(&other, 0)], [["new"], ["own"]]);
    assert_eq!(old.write(|it, me| claims::look(it, me, moved.id(), 0)).unwrap().holder, Holder::AnotherProcess);
    new.delete(other.id());
    assert_eq!(new.append(&[saying(&mut other, &own, &["gone"])]), [false]);
    assert_eq!(new.deltas(&other, 0), [""; 0]);
}

fn a_claim_is_kept_while_commands_wait(start: Start) {
    let (mut owner, mut other) = (start(), start());
    let state = owner.create("/a", "a", 1);
    let claim = owner.take(&state).unwrap();
    (0..2).for_each(|_| other.write(|it, _| claims::post(it, state.id(), &Command::Abort)));

    let numbers = |entries: Vec<InboxEntry>| entries.iter().map(|entry| entry.number).collect::<Vec<_>>();
    let posted = numbers(owner.write(|it, _| claims::release(it, &claim, &[])));
    assert_eq!(posted.len(), 2);
    // The later one alone, as when the earlier is committed after it.
    assert_eq!(numbers(owner.write(|it, _| claims::release(it, &claim, &posted[1..]))), posted[..1]);
    assert!(other.take(&state).is_none());

    assert!(owner.write(|it, _| claims::release(it, &claim, &posted[..1])).is_empty());
    assert!(other.take(&state).is_some());
    owner.write(|it, _| claims::post(it, state.id(), &Command::Abort));
    let waiting = numbers(owner.write(|it, _| claims::read_inbox(it, state.id())));
    assert!(owner.write(|it, _| claims::release(it, &claim, &waiting)).is_empty());
    assert_eq!(numbers(owner.write(|it, _| claims::read_inbox(it, state.id()))), waiting);
}

fn a_failed_transaction_leaves_nothing(start: Start) {
    let mut process = start();
    let mut half = |it: &mut Connection| settings::put(it, "a", "1").and(Err(Error::Failed("on purpose".into())));
    assert!(process.database.write(&mut process.writer, &mut half).is_err());
    assert_eq!(process.write(|it, _| settings::get(it, "a")), None);
}

fn lists_filter_order_and_page(start: Start) {
    let mut process = start();
    let mut first = process.create("/w/a", "100% Éa", 1);
    for (time, (directory, title)) in (2..).zip([("/w/a/b", "1000"), ("/w/A/b", "upper"), ("/w/a-b", "beside")]) {
        process.create(directory, title, time);
    }

    let all = SessionQuery::default;
    assert_eq!(process.titles(SessionQuery { limit: Some(2), offset: 1, ..all() }), ["upper", "1000"]);
    assert_eq!(process.titles(SessionQuery { within: Some("/w/a".into()), ..all() }), ["1000", "100% Éa"]);
    assert_eq!(process.titles(SessionQuery { directory: Some("/w/a".into()), ..all() }), ["100% Éa"]);
    assert_eq!(process.titles(SessionQuery { directory: Some("/w/a".into()), busy: true, ..all() }), [""; 0]);
    assert_eq!(process.titles(SessionQuery { search: Some("0% éA".into()), ..all() }), ["100% Éa"]);
    assert_eq!(process.titles(SessionQuery { updated_before: Some(3), roots: true, ..all() }), ["1000", "100% Éa"]);

    let claim = process.take(&first).unwrap();
    let settings = Settings { title: Some("renamed".into()), ..Settings::default() };
    let rows = rows(&mut first, 9, [Event::SessionUpdated { settings }]);
    let summary = Some(Box::new(first.summary.clone()));
    process.append(&[RowAppend { claim, rows, summary, drained: Vec::new() }]);
    assert_eq!(process.titles(SessionQuery { search: Some("NAMED".into()), ..all() }), ["renamed"]);
}

fn a_blob_lasts_as_long_as_a_session_uses_it(start: Start) {
    let mut process = start();
    for size in [0, 256, 512 << 10, (1 << 20) + 1] {
        let (first, second) = (process.create("/a", "a", 1), process.create("/a", "b", 2));
        let bytes: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(size).collect();
        let id = BlobId::of(&bytes);
        let mut new = Blobs::default();
        new.add(bytes.clone());
        let pieces = blobs::in_pieces(new);
        for piece in &pieces {
            assert!(process.database.with(|it| blobs::get(it, &id)).is_err(), "half a blob can be read");
            process.write(|it, _| blobs::put(it, first.id(), piece));
            process.write(|it, _| blobs::put(it, first.id(), piece));
        }
        process.write(|it, _| blobs::share(it, second.id(), std::slice::from_ref(&id)));

        process.delete(first.id());
        assert!(process.database.with(|it| blobs::get(it, &id)).unwrap() == bytes);
        process.delete(second.id());
        for piece in &pieces {
            process.write(|it, _| blobs::put(it, second.id(), piece));
        }
        assert!(process.database.with(|it| blobs::get(it, &id)).is_err());
        assert_eq!(process.count("blob_chunks"), 0);
    }
}

fn a_fork_is_a_session_only_once_it_is_whole(start: Start) {
    let mut process = start();
    let source = process.create("/a", "source", 1);
    let begin = |process: &mut Process| {
        let rows = process.database.with(|it| journal::read(it, source.id(), 0, i64::MAX)).unwrap();
        let fork = Summary { id: SessionId::generate(), ..source.summary.clone() };
        let piece = forks::Piece::Rows(rows);
        process.write(|it, _| forks::begin(it, &fork.id));
        assert!(process.write(|it, _| forks::add(it, &fork.id, &piece)));
        fork
    };
    let finish = |process: &mut Process, fork: &Summary| process.write(|it, _| forks::finish(it, source.id(), fork, 1));
    let [whole, cut, orphan] = [(); 3].map(|()| begin(&mut process));
    assert_eq!((process.count("sessions"), process.count("events")), (1, 4));
    assert_eq!(process.database.with(purge::pending).unwrap(), []);

    assert!(finish(&mut process, &whole));
    assert!(finish(&mut process, &whole), "a commit may be repeated");
    process.write(|it, _| purge::piece(it, &whole.id));
    assert_eq!((process.count("sessions"), process.count("events")), (2, 4));

    // As a minute after a crash.
    let expire = format!("UPDATE deleted_sessions SET due = 1 WHERE id = '{}'", cut.id);
    process.write(|it, _| Ok(it.batch_execute(&expire)?));
    assert_eq!(process.database.with(purge::pending).unwrap(), std::slice::from_ref(&cut.id));
    while process.write(|it, _| purge::piece(it, &cut.id)) {}
    assert!(!finish(&mut process, &cut));
    assert_eq!((process.count("sessions"), process.count("events")), (2, 3));

    process.delete(source.id());
    assert!(!finish(&mut process, &orphan));
}

/// Runs `work` in four processes that all start at once, on a database that may still be empty.
fn at_once<T: Send>(start: Start, work: impl Fn(Process) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| work(start()))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn settings_changed_at_once_lose_nothing(start: Start) {
    let add = |it: &mut Connection, _: &Presence| {
        settings::lock(it)?;
        let before = settings::get(it, "marks")?.unwrap_or_default();
        settings::put(it, "marks", &(before + "x"))
    };
    at_once(start, |mut process| (0..10).for_each(|_| process.write(add)));
    assert_eq!(start().write(|it, _| settings::get(it, "marks")), Some("x".repeat(40)));
}

fn one_of_many_that_take_a_claim_at_once_gets_it(start: Start) {
    let mut creator = start();
    let states: Vec<_> = (0..20).map(|time| creator.create("/a", "a", time)).collect();
    let taken = at_once(start, |mut process| (states.iter().filter_map(|it| process.take(it)).count(), process));
    assert_eq!(taken.iter().map(|(count, _)| count).sum::<usize>(), states.len());
}

fn seed() -> u64 {
    std::env::var("TIDECODE_SEED").map_or(0, |seed| seed.parse().expect("a whole number"))
}
