//! Reading what a state has only excerpts or outlines of.

use tidecode_core::session::{BlobId, Event, Record, Seq, SessionId, Step, Unloaded, Wholes};

use crate::{Connection, Error, Row, blobs, codec, journal};

fn get(connection: &mut Connection, blob: &BlobId) -> Result<Event, Error> {
    Ok(codec::decode(&blobs::get(connection, blob)?)?)
}

pub fn load(connection: &mut Connection, session: &SessionId, wanted: &[Unloaded]) -> Result<Wholes, Error> {
    let mut wholes = Wholes::default();
    for unloaded in wanted {
        match unloaded {
            Unloaded::Event(blob) => {
                wholes.events.insert(blob.clone(), get(connection, blob)?);
            }
            Unloaded::Step(span) => {
                let records = Row::join(&journal::read_span(connection, session, span)?, 0..=Seq::MAX)?;
                let missing = || Error::Damaged(format!("event {} is gone; was its session deleted?", span.start));
                let step = Step::from_records(&records).ok_or_else(missing)?;
                wholes.steps.insert(step.id.clone(), step);
            }
        }
    }
    Ok(wholes)
}

/// Makes a record whole, as it must be before anyone is shown it.
pub fn expand(connection: &mut Connection, record: &mut Record) -> Result<(), Error> {
    if let Event::Abridged { blob, .. } = &record.event {
        record.event = get(connection, blob)?;
    }
    Ok(())
}
