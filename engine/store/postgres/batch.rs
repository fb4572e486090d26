//! A commit's appends in few statements, since a round trip for each row would cost more than the rows.

use std::collections::HashSet;

use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Binary, Bool, Nullable, SmallInt, Text};

use crate::journal::Advance;
use crate::{Error, Row, pieces};

const ADVANCE: &str = "
    UPDATE sessions AS old
    SET seq = new.seq, title = coalesce(new.title, old.title), updated = coalesce(new.updated, old.updated),
        archived = coalesce(new.archived, old.archived), busy = coalesce(new.busy, old.busy),
        waiting = coalesce(new.waiting, old.waiting), summary = coalesce(new.summary, old.summary),
        directory = coalesce(new.directory, old.directory)
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) WITH ORDINALITY
        AS new (id, epoch, seq, title, updated, archived, busy, waiting, summary, directory, number)
    WHERE old.id = new.id COLLATE \"C\" AND old.epoch = new.epoch AND old.owner IS NOT NULL
    RETURNING new.number";

/// A commit that is run again after a lost connection may find its own rows.
const INSERT: &str = "
    INSERT INTO events (session, seq, time, kind, body, deltas) SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT DO NOTHING";

#[derive(QueryableByName)]
struct AdvancedRow {
    #[diesel(sql_type = BigInt)]
    number: i64,
}

fn column<'a, T, V>(items: &'a [T], value: impl Fn(&'a T) -> V) -> Vec<V> {
    items.iter().map(value).collect()
}

/// For each, whether its claim was still good.
pub fn advance(connection: &mut PgConnection, all: &[Advance]) -> Result<Vec<bool>, Error> {
    let summaries = column(all, |it| it.summary.as_ref());
    let held = diesel::sql_query(ADVANCE)
        .bind::<Array<Text>, _>(column(all, |it| it.claim.session.as_str()))
        .bind::<Array<BigInt>, _>(column(all, |it| it.claim.epoch))
        .bind::<Array<BigInt>, _>(column(all, |it| it.seq))
        .bind::<Array<Nullable<Text>>, _>(column(&summaries, |it| it.map(|it| it.title.as_str())))
        .bind::<Array<Nullable<BigInt>>, _>(column(&summaries, |it| it.map(|it| it.updated)))
        .bind::<Array<Nullable<Bool>>, _>(column(&summaries, |it| it.map(|it| it.archived)))
        .bind::<Array<Nullable<Bool>>, _>(column(&summaries, |it| it.map(|it| it.busy)))
        .bind::<Array<Nullable<Bool>>, _>(column(&summaries, |it| it.map(|it| it.waiting)))
        .bind::<Array<Nullable<Text>>, _>(column(&summaries, |it| it.map(|it| it.summary.as_str())))
        .bind::<Array<Nullable<Text>>, _>(column(&summaries, |it| it.map(|it| it.directory.as_str())))
        .load::<AdvancedRow>(connection)?;
    let held: HashSet<_> = held.iter().map(|held| held.number).collect();
    Ok((1..=all.len() as i64).map(|number| held.contains(&number)).collect())
}

/// In pieces, since PostgreSQL drops the connection over a statement of 1 GiB.
pub fn insert(connection: &mut PgConnection, rows: &[(&str, &Row)]) -> Result<(), Error> {
    for rows in &pieces::split(rows, |(_, row)| row.body.len()) {
        diesel::sql_query(INSERT)
            .bind::<Array<Text>, _>(column(rows, |(session, _)| *session))
            .bind::<Array<BigInt>, _>(column(rows, |(_, row)| row.seq))
            .bind::<Array<BigInt>, _>(column(rows, |(_, row)| row.time))
            .bind::<Array<SmallInt>, _>(column(rows, |(_, row)| row.kind))
            .bind::<Array<Binary>, _>(column(rows, |(_, row)| row.body.as_slice()))
            .bind::<Array<Nullable<Text>>, _>(column(rows, |(_, row)| row.deltas.as_deref()))
            .execute(connection)?;
    }
    Ok(())
}
