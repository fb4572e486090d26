-- The tables are SQLite's, where their columns are described. Keys compare by bytes, as they do there.

-- A node is alive while it has a row here. Others remove the row once its lease has run out.
CREATE TABLE nodes (
    id      TEXT COLLATE "C" PRIMARY KEY,
    expires TIMESTAMPTZ NOT NULL
);

CREATE TABLE sessions (
    id        TEXT COLLATE "C" PRIMARY KEY,
    directory TEXT COLLATE "C" NOT NULL,
    parent    TEXT COLLATE "C",
    user_name TEXT COLLATE "C",
    title     TEXT NOT NULL,
    updated   BIGINT NOT NULL,
    archived  BOOLEAN NOT NULL,
    busy      BOOLEAN NOT NULL,
    waiting   BOOLEAN NOT NULL,
    summary   TEXT NOT NULL,
    seq       BIGINT NOT NULL,
    owner     TEXT COLLATE "C" REFERENCES nodes ON DELETE SET NULL, -- a node's claims go with it
    epoch     BIGINT NOT NULL
) WITH (fillfactor = 70); -- every append updates a row, and this leaves room to do so within its page
CREATE INDEX sessions_by_time ON sessions (updated, id);
CREATE INDEX sessions_by_directory ON sessions (directory, updated, id);
CREATE INDEX sessions_by_user ON sessions (user_name, updated, id);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_at_work ON sessions (user_name) WHERE busy;
CREATE INDEX sessions_abandoned ON sessions (id) WHERE busy AND owner IS NULL;

CREATE TABLE events (
    session TEXT COLLATE "C" NOT NULL,
    seq     BIGINT NOT NULL,
    time    BIGINT NOT NULL,
    kind    SMALLINT NOT NULL,
    body    BYTEA NOT NULL,
    deltas  TEXT,
    PRIMARY KEY (session, seq)
);

CREATE TABLE inbox (
    id      BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    session TEXT COLLATE "C" NOT NULL,
    command TEXT NOT NULL
);

CREATE TABLE settings (
    name  TEXT COLLATE "C" PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE blobs (
    id    TEXT COLLATE "C" PRIMARY KEY,
    bytes BYTEA NOT NULL
);

CREATE TABLE blob_uses (
    session TEXT COLLATE "C" NOT NULL,
    blob    TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (session, blob)
);
CREATE INDEX blob_uses_by_blob ON blob_uses (blob);

-- Other nodes hear of each change as "SESSION WHAT WRITER USER". WHAT is a word, or the session's last event.
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    news TEXT;
    user_name TEXT;
BEGIN
    CASE TG_NAME
        WHEN 'events' THEN news := NEW.id || ' ' || NEW.seq; user_name := NEW.user_name;
        WHEN 'abandoned' THEN news := NEW.id || ' abandoned';
        WHEN 'deleted' THEN news := OLD.id || ' deleted';
        WHEN 'letter' THEN news := NEW.session || ' letter';
    END CASE;
    PERFORM pg_notify('tidecode', concat_ws(' ', news, current_setting('application_name'), user_name));
    RETURN NULL;
END
$$;

CREATE TRIGGER events AFTER INSERT OR UPDATE OF seq ON sessions
    FOR EACH ROW EXECUTE FUNCTION announce();
CREATE TRIGGER abandoned AFTER UPDATE OF owner ON sessions
    FOR EACH ROW WHEN (NEW.busy AND NEW.owner IS NULL) EXECUTE FUNCTION announce();
CREATE TRIGGER deleted AFTER DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION announce();
CREATE TRIGGER letter AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION announce();
