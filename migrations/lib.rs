//! The database schema, embedded in the binary.

use diesel_migrations::{EmbeddedMigrations, embed_migrations};

pub const POSTGRES: EmbeddedMigrations = embed_migrations!("postgres");
pub const SQLITE: EmbeddedMigrations = embed_migrations!("sqlite");
