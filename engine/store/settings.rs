//! Small named values: saved config, trust, encrypted keys, and the rules saved by "always".

use diesel::prelude::*;

use crate::postgres::Lock;
use crate::schema::settings;
use crate::{Connection, Error};

pub fn get(connection: &mut Connection, name: &str) -> Result<Option<String>, Error> {
    Ok(settings::table.find(name).select(settings::value).first(connection).optional()?)
}

/// Comes before a `get` whose value is to be changed and put back, so that no other node does so meanwhile.
pub fn lock(connection: &mut Connection) -> Result<(), Error> {
    Lock::Settings.take(connection)
}

/// `prefix` has no `%` or `_`.
pub fn names(connection: &mut Connection, prefix: &str) -> Result<Vec<String>, Error> {
    Ok(settings::table.filter(settings::name.like(format!("{prefix}%"))).select(settings::name).load(connection)?)
}

pub fn put(connection: &mut Connection, name: &str, value: &str) -> Result<(), Error> {
    let insert = diesel::insert_into(settings::table).values((settings::name.eq(name), settings::value.eq(value)));
    execute_on_either!(insert.on_conflict(settings::name).do_update().set(settings::value.eq(value)), connection)?;
    Ok(())
}

pub fn delete(connection: &mut Connection, name: &str) -> Result<(), Error> {
    diesel::delete(settings::table.find(name)).execute(connection)?;
    Ok(())
}
