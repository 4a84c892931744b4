-- Times are seconds since 1970.

-- Builds are in the order of (built, id).
CREATE TABLE build (
    id        INTEGER PRIMARY KEY,
    code      TEXT NOT NULL,              -- a digest of all its executables and libraries
    built     INTEGER NOT NULL,           -- when the newest of them was written
    revision  TEXT NOT NULL,              -- the label `commit`
    program   TEXT NOT NULL,
    modules   TEXT NOT NULL,              -- JSON: each one's name and digest
    checked   INTEGER NOT NULL DEFAULT 0, -- traces
    explored  INTEGER NOT NULL DEFAULT 0, -- traces
    unsettled INTEGER NOT NULL DEFAULT 0, -- it may yet turn out to have fixed something
    waiting   INTEGER NOT NULL DEFAULT 0, -- it may, once more traces of its program are checked
    UNIQUE (code, built, revision)
) STRICT;
CREATE INDEX build_unsettled ON build (built) WHERE unsettled;
CREATE INDEX build_waiting ON build (program) WHERE waiting;

-- A row outlives its file, so that a duplicate is known for ever.
CREATE TABLE trace (
    id        INTEGER PRIMARY KEY,
    digest    TEXT NOT NULL UNIQUE,
    name      TEXT NOT NULL,
    labels    TEXT NOT NULL,              -- JSON
    size      INTEGER NOT NULL,
    recorded  INTEGER NOT NULL,
    updated   INTEGER NOT NULL,           -- when its status was set
    build     INTEGER REFERENCES build,
    status    TEXT NOT NULL CHECK (status IN ('queued', 'done', 'set-aside')),
    reason    TEXT,                       -- why it was set aside, or not checked in full
    stored    INTEGER NOT NULL DEFAULT 1, -- the file is there
    failures  INTEGER NOT NULL DEFAULT 0,
    findings  INTEGER NOT NULL DEFAULT 0,
    whole     INTEGER NOT NULL DEFAULT 0, -- its report has no gap
    undecided TEXT NOT NULL DEFAULT '[]', -- JSON: ids
    explored  TEXT CHECK (explored IN ('due', 'done'))
) STRICT;
CREATE INDEX trace_status ON trace (status, updated);
CREATE INDEX trace_build ON trace (build, status);
CREATE INDEX trace_stored ON trace (status, id, size) WHERE stored;
CREATE INDEX trace_due ON trace (id) WHERE explored = 'due' AND stored;

CREATE TABLE finding (
    id              INTEGER PRIMARY KEY,
    key             TEXT NOT NULL UNIQUE, -- the id that users see
    course          TEXT NOT NULL CHECK (course IN ('new', 'fixed', 'regressed')),
    changed         INTEGER NOT NULL,     -- when the course was set
    count           INTEGER NOT NULL DEFAULT 0,
    first_seen      INTEGER NOT NULL,
    last_seen       INTEGER NOT NULL,
    accepted        INTEGER NOT NULL DEFAULT 0,
    note            TEXT,
    bug             TEXT,
    expires         INTEGER,
    suppression     TEXT,                 -- the line of --suppressions that matches its report
    needs_exploring INTEGER NOT NULL DEFAULT 1, -- `confirm` cannot be relied on to see it
    -- The rest repeats the report, for filtering and sorting.
    kind            TEXT NOT NULL,
    effect          TEXT,
    gravity         INTEGER NOT NULL DEFAULT 0, -- the worst effect is the lowest
    words           TEXT NOT NULL DEFAULT '',
    witness_size    INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE VIEW listed AS
SELECT *, CASE WHEN course != 'fixed' AND (suppression IS NOT NULL OR accepted AND (expires IS NULL OR expires > unixepoch()))
               THEN 'accepted' ELSE course END AS state
FROM finding;

CREATE TABLE report (
    finding INTEGER PRIMARY KEY REFERENCES finding,
    json    TEXT NOT NULL                 -- the finding as its witness shows it
) STRICT;

CREATE TABLE occurrence (
    finding INTEGER NOT NULL REFERENCES finding,
    trace   INTEGER NOT NULL REFERENCES trace,
    PRIMARY KEY (finding, trace)
) STRICT, WITHOUT ROWID;

CREATE TABLE label (
    label   TEXT NOT NULL,
    finding INTEGER NOT NULL REFERENCES finding,
    PRIMARY KEY (label, finding)
) STRICT, WITHOUT ROWID;

-- The candidates that have been proven races in some code.
CREATE TABLE precedent (
    code           TEXT NOT NULL,
    key            TEXT NOT NULL,
    recorded_order TEXT NOT NULL,
    PRIMARY KEY (code, key, recorded_order)
) STRICT, WITHOUT ROWID;

-- What a build has shown of a finding.
CREATE TABLE evidence (
    finding INTEGER NOT NULL REFERENCES finding,
    build   INTEGER NOT NULL REFERENCES build,
    program TEXT NOT NULL,
    host    TEXT NOT NULL,                -- JSON: the program and the modules of the two accesses
    code    TEXT NOT NULL,                -- a digest of those alone
    raced   INTEGER NOT NULL DEFAULT 0,   -- traces
    clean   INTEGER NOT NULL DEFAULT 0,   -- a trace reached both sites without the race
    probed  INTEGER NOT NULL DEFAULT 0,   -- the last trace that was asked
    PRIMARY KEY (finding, build)
) STRICT, WITHOUT ROWID;
CREATE INDEX evidence_build ON evidence (build) WHERE raced;
CREATE INDEX evidence_program ON evidence (program, finding) WHERE raced;

CREATE VIEW racy_commit AS
SELECT finding, evidence.program, revision FROM evidence JOIN build ON build.id = evidence.build
WHERE raced AND revision != '';

CREATE TABLE event (
    id      INTEGER PRIMARY KEY,
    finding INTEGER NOT NULL REFERENCES finding,
    time    INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    note    TEXT,
    unsent  INTEGER NOT NULL              -- the webhook is still to hear of it
) STRICT;
CREATE INDEX event_finding ON event (finding);
CREATE INDEX event_unsent ON event (id) WHERE unsent;

-- A night runs from noon to noon, local time, and has the date of its morning.
CREATE TABLE night (
    date      TEXT PRIMARY KEY,
    traces    INTEGER NOT NULL DEFAULT 0,
    racy      INTEGER NOT NULL DEFAULT 0,
    new       INTEGER NOT NULL DEFAULT 0,
    regressed INTEGER NOT NULL DEFAULT 0,
    fixed     INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- Tells this database from any other that uses the same NATS server.
CREATE TABLE identity (name TEXT NOT NULL) STRICT;
INSERT INTO identity VALUES (lower(hex(randomblob(8))));
