//! Reading the large events that lie in blobs, of which the journal has only excerpts.

use tidecode_core::session::{BlobId, Event, Record, Wholes};

use crate::{Connection, Error, blobs, codec};

fn get(connection: &mut Connection, blob: &BlobId) -> Result<Event, Error> {
    Ok(codec::decode(&blobs::get(connection, blob)?)?)
}

pub fn load(connection: &mut Connection, blobs: &[BlobId]) -> Result<Wholes, Error> {
    blobs.iter().map(|blob| Ok((blob.clone(), get(connection, blob)?))).collect()
}

/// Makes a record whole, as it must be before anyone is shown it.
pub fn expand(connection: &mut Connection, record: &mut Record) -> Result<(), Error> {
    if let Event::Abridged { blob, .. } = &record.event {
        record.event = get(connection, blob)?;
    }
    Ok(())
}
