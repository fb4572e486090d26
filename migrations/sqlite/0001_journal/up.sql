-- One row per session: its claim, and a copy of what lists show. The events are the truth.
CREATE TABLE sessions (
    id        TEXT PRIMARY KEY NOT NULL,
    directory TEXT NOT NULL,
    parent    TEXT,
    user_name TEXT, -- under the self_host profile
    title     TEXT NOT NULL, -- in lower case, for searching
    updated   BIGINT NOT NULL,
    archived  BOOLEAN NOT NULL,
    busy      BOOLEAN NOT NULL,
    waiting   BOOLEAN NOT NULL,
    summary   TEXT NOT NULL,
    seq       BIGINT NOT NULL,
    owner     TEXT,
    epoch     BIGINT NOT NULL
);
-- These two hold all that a list orders and filters by, so a deep page skips rows without reading them.
CREATE INDEX sessions_by_time ON sessions (updated, id, archived, parent);
CREATE INDEX sessions_by_directory ON sessions (directory, updated, id, archived, parent);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;
CREATE INDEX sessions_at_work ON sessions (updated, id) WHERE busy;

-- A row is one event as JSON, or a run of deltas: their text, and in `deltas` where to cut it.
CREATE TABLE events (
    session TEXT NOT NULL,
    seq     BIGINT NOT NULL, -- of the row's last event
    time    BIGINT NOT NULL, -- of its first
    kind    SMALLINT NOT NULL,
    body    BLOB NOT NULL,
    deltas  TEXT,
    PRIMARY KEY (session, seq)
);

-- Commands for a session that another process has claimed.
CREATE TABLE inbox (
    id      INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL,
    session TEXT NOT NULL,
    command TEXT NOT NULL
);

CREATE TABLE settings (
    name  TEXT PRIMARY KEY NOT NULL,
    value TEXT NOT NULL
) WITHOUT ROWID;

-- The bytes of snapshots, outputs and attachments, each stored once under its SHA-256.
CREATE TABLE blobs (
    id    TEXT PRIMARY KEY NOT NULL,
    bytes BLOB NOT NULL
);

-- A blob lasts for as long as a session uses it.
CREATE TABLE blob_uses (
    session TEXT NOT NULL,
    blob    TEXT NOT NULL,
    PRIMARY KEY (session, blob)
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (blob);
