-- The tables are described in SQLite's migration.

ALTER TABLE sessions ADD COLUMN damaged BOOLEAN NOT NULL DEFAULT FALSE;

ALTER TABLE blobs ADD COLUMN chunks INTEGER NOT NULL DEFAULT 0;

CREATE TABLE checkpoints (
    session TEXT COLLATE "C" NOT NULL,
    part    INTEGER NOT NULL,
    seq     BIGINT NOT NULL,
    bytes   BYTEA NOT NULL,
    PRIMARY KEY (session, part)
);

CREATE TABLE blob_chunks (
    blob   TEXT COLLATE "C" NOT NULL,
    number INTEGER NOT NULL,
    bytes  BYTEA NOT NULL,
    PRIMARY KEY (blob, number)
);

CREATE TABLE deleted_sessions (
    id  TEXT COLLATE "C" PRIMARY KEY,
    due BIGINT NOT NULL DEFAULT 0
);

CREATE FUNCTION erase_later() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO deleted_sessions (id) VALUES (OLD.id) ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;

CREATE TRIGGER erase_deleted AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION erase_later();

-- Each change adds a row, so that an append never waits for a row that the indexer has locked.
CREATE TABLE search_queue (
    session TEXT COLLATE "C" NOT NULL,
    seq     BIGINT NOT NULL,
    PRIMARY KEY (session, seq)
);
INSERT INTO search_queue SELECT id, seq FROM sessions;

CREATE FUNCTION index_later() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO search_queue VALUES (NEW.id, NEW.seq) ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;

CREATE TRIGGER index_created AFTER INSERT ON sessions FOR EACH ROW EXECUTE FUNCTION index_later();
-- Here every append sets the summary, most of them to what it was.
CREATE TRIGGER index_changed AFTER UPDATE OF summary, damaged ON sessions
    FOR EACH ROW WHEN (NOT NEW.busy OR NEW.summary <> OLD.summary OR NEW.damaged <> OLD.damaged)
    EXECUTE FUNCTION index_later();

CREATE TABLE search_entries (
    id        BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session   TEXT COLLATE "C" NOT NULL UNIQUE,
    seq       BIGINT NOT NULL,
    user_name TEXT COLLATE "C",
    terms     TSVECTOR NOT NULL
);
CREATE INDEX search_entries_by_user ON search_entries (user_name, id);
CREATE INDEX search_entries_by_term ON search_entries USING gin (terms);

CREATE TABLE search_texts (
    session TEXT COLLATE "C" NOT NULL,
    part    INTEGER NOT NULL,
    text    TEXT NOT NULL,
    PRIMARY KEY (session, part)
);

CREATE TABLE usage_sessions (
    session   TEXT COLLATE "C" PRIMARY KEY,
    parent    TEXT COLLATE "C",
    user_name TEXT COLLATE "C",
    directory TEXT COLLATE "C" NOT NULL,
    seq       BIGINT NOT NULL,
    tally     TEXT NOT NULL
);
CREATE INDEX usage_sessions_by_user ON usage_sessions (user_name);

CREATE TABLE usage_periods (
    session     TEXT COLLATE "C" NOT NULL,
    period      BIGINT NOT NULL,
    model       TEXT COLLATE "C" NOT NULL,
    purpose     TEXT COLLATE "C" NOT NULL,
    requests    BIGINT NOT NULL,
    unpriced    BIGINT NOT NULL,
    estimated   BIGINT NOT NULL,
    input       BIGINT NOT NULL,
    cache_read  BIGINT NOT NULL,
    cache_write BIGINT NOT NULL,
    output      BIGINT NOT NULL,
    cost        DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session, period, model, purpose)
);
