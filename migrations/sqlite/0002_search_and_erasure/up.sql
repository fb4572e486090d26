-- Set once one of the session's events has been found unreadable.
ALTER TABLE sessions ADD COLUMN damaged BOOLEAN NOT NULL DEFAULT FALSE;

-- A large blob's row has its first bytes, and this many chunks follow. The row is written last.
ALTER TABLE blobs ADD COLUMN chunks INTEGER NOT NULL DEFAULT 0;

CREATE TABLE blob_chunks (
    blob   TEXT NOT NULL,
    number INTEGER NOT NULL, -- from 1
    bytes  BLOB NOT NULL,
    PRIMARY KEY (blob, number)
);

-- A session's state as JSON, in parts. It is a cache of the journal's fold.
CREATE TABLE checkpoints (
    session TEXT NOT NULL,
    part    INTEGER NOT NULL,
    seq     BIGINT NOT NULL, -- the last event that it includes
    bytes   BLOB NOT NULL,
    PRIMARY KEY (session, part)
);

-- Sessions that have no row, and whose other rows are still to be deleted, a piece at a time.
CREATE TABLE deleted_sessions (
    id  TEXT PRIMARY KEY NOT NULL,
    due BIGINT NOT NULL DEFAULT 0 -- for a fork that is being written: when it counts as abandoned
) WITHOUT ROWID;

CREATE TRIGGER erase_deleted AFTER DELETE ON sessions BEGIN
    INSERT INTO deleted_sessions (id) VALUES (OLD.id) ON CONFLICT DO NOTHING;
END;

-- Sessions that the search index lags behind, each with its last event.
CREATE TABLE search_queue (
    session TEXT PRIMARY KEY NOT NULL,
    seq     BIGINT NOT NULL
) WITHOUT ROWID;
INSERT INTO search_queue SELECT id, seq FROM sessions;

CREATE TRIGGER index_created AFTER INSERT ON sessions BEGIN
    INSERT INTO search_queue VALUES (NEW.id, NEW.seq) ON CONFLICT DO UPDATE SET seq = NEW.seq;
END;

-- The summary is written whenever the history changes other than in the middle of a turn.
CREATE TRIGGER index_changed AFTER UPDATE OF summary, damaged ON sessions BEGIN
    INSERT INTO search_queue VALUES (NEW.id, NEW.seq) ON CONFLICT DO UPDATE SET seq = NEW.seq;
END;

-- A session gets a new id each time it is indexed, so the highest ids are the latest sessions.
CREATE TABLE search_entries (
    id      INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL,
    session TEXT NOT NULL UNIQUE,
    seq     BIGINT NOT NULL -- the last event that the entry accounts for
);

-- Each entry's terms, under its id. They are hashes of short pieces of words.
CREATE VIRTUAL TABLE search_terms USING fts5 (
    terms, content = '', contentless_delete = 1, detail = none, tokenize = 'ascii'
);

-- What can be found in each session, in parts that end between words.
CREATE TABLE search_texts (
    session TEXT NOT NULL,
    part    INTEGER NOT NULL,
    text    TEXT NOT NULL,
    PRIMARY KEY (session, part)
);

-- How far each session's journal has been counted in `usage_periods`. Rows of both tables outlast their session.
CREATE TABLE usage_sessions (
    session   TEXT PRIMARY KEY NOT NULL,
    parent    TEXT,
    user_name TEXT,
    directory TEXT NOT NULL,
    seq       BIGINT NOT NULL, -- the last event that is counted
    tally     TEXT NOT NULL -- what counting needs to go on from there, as JSON
) WITHOUT ROWID;

-- What a session spent itself in a quarter of an hour.
CREATE TABLE usage_periods (
    session     TEXT NOT NULL,
    period      BIGINT NOT NULL, -- its start
    model       TEXT NOT NULL,
    purpose     TEXT NOT NULL,
    requests    BIGINT NOT NULL,
    unpriced    BIGINT NOT NULL, -- requests whose cost is not known
    estimated   BIGINT NOT NULL, -- requests whose tokens are not
    input       BIGINT NOT NULL,
    cache_read  BIGINT NOT NULL,
    cache_write BIGINT NOT NULL,
    output      BIGINT NOT NULL,
    cost        DOUBLE NOT NULL,
    PRIMARY KEY (session, period, model, purpose)
) WITHOUT ROWID;
