//! Finding the sessions whose rows cannot be read, and marking them.

use diesel::prelude::*;
use tidecode_core::session::{SessionId, Summary, UserName};

use crate::schema::sessions;
use crate::sessions::{exists, of_user, summary_bytes};
use crate::{Connection, Error, Row, codec, journal, wholes};

const SESSIONS_PER_PAGE: i64 = 32;

/// What reading all of a session has shown.
pub struct DamageReport {
    pub session: SessionId,
    /// Names the session, the row and the fix.
    pub fault: Option<String>,
    /// What its mark should be changed to.
    pub mark: Option<bool>,
}

/// Lists show the mark, and recovery passes over a session that has it.
pub fn mark(connection: &mut Connection, id: &SessionId, is_damaged: bool) -> Result<(), Error> {
    let row = sessions::table.find(id.as_str()).filter(sessions::damaged.ne(is_damaged));
    diesel::update(row).set(sessions::damaged.eq(is_damaged)).execute(connection)?;
    Ok(())
}

/// Reads every row of the next few sessions after `after`, in the order of their ids.
pub fn inspect(
    connection: &mut Connection,
    user: Option<&UserName>,
    after: &SessionId,
) -> Result<Vec<DamageReport>, Error> {
    let page = of_user(user).filter(sessions::id.gt(after.as_str())).order(sessions::id).limit(SESSIONS_PER_PAGE);
    let columns = (sessions::id, summary_bytes(), sessions::damaged);
    let mut findings = Vec::new();
    for (id, summary, is_marked) in page.select(columns).load::<(String, Vec<u8>, bool)>(connection)? {
        let session = SessionId::from(id.as_str());
        let mut fault = match journal::read_pages(connection, &session, read_whole) {
            Ok(()) => None,
            // Its blobs went while it was being read.
            Err(_) if !exists(connection, &session)? => None,
            Err(Error::Damaged(fault)) => Some(fault),
            Err(error) => return Err(error),
        };
        let mark = Some(fault.is_some()).filter(|is_damaged| *is_damaged != is_marked);
        if let (None, Err(cause)) = (&fault, codec::decode::<Summary>(&summary)) {
            fault = Some(format!(
                "session {session} has a damaged summary ({cause}); its messages are whole, and a prompt or a new \
                 title mends it"
            ));
        }
        findings.push(DamageReport { session, fault, mark });
    }
    Ok(findings)
}

fn read_whole(connection: &mut Connection, rows: &[Row]) -> Result<(), Error> {
    for mut record in Row::decode(rows, 0)? {
        wholes::expand(connection, &mut record)?;
    }
    Ok(())
}
