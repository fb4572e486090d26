//! Sessions with their subagents.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use tidecode_core::session::SessionId;

use crate::postgres::Lock;
use crate::{Connection, Error};

#[derive(QueryableByName)]
struct Count {
    #[diesel(sql_type = BigInt)]
    sessions: i64,
}

#[derive(QueryableByName)]
struct Member {
    #[diesel(sql_type = Text)]
    id: String,
}

const TREE: &str = "WITH RECURSIVE tree (id, busy) AS (
        SELECT id, busy FROM sessions WHERE id = $1
        UNION ALL
        SELECT sessions.id, sessions.busy FROM sessions JOIN tree ON sessions.parent = tree.id
    )";

/// The number of sessions in the tree, `root` included.
pub fn size(connection: &mut Connection, root: &SessionId) -> Result<usize, Error> {
    let query = diesel::sql_query(format!("{TREE} SELECT count(*) AS sessions FROM tree"));
    let count: Count = query.bind::<Text, _>(root.as_str()).get_result(connection)?;
    Ok(count.sessions as usize)
}

/// Like [`size`], and no other node adds to a tree until the transaction ends.
pub fn locked_size(connection: &mut Connection, root: &SessionId) -> Result<usize, Error> {
    Lock::Trees.take(connection)?;
    size(connection, root)
}

/// The busy sessions below `root`.
pub fn busy_below(connection: &mut Connection, root: &SessionId) -> Result<Vec<SessionId>, Error> {
    let query = diesel::sql_query(format!("{TREE} SELECT id FROM tree WHERE busy AND id <> $1"));
    let members: Vec<Member> = query.bind::<Text, _>(root.as_str()).load(connection)?;
    Ok(members.iter().map(|member| member.id.as_str().into()).collect())
}
