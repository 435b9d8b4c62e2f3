-- Format 1 of a survey. A local_time is in seconds since 1970 on the local clock, which is
-- utc_offset seconds ahead of UTC. A path is absolute, in the file system's bytes.

CREATE TABLE survey (  -- one row
    uuid TEXT NOT NULL,
    model_id INTEGER REFERENCES models,  -- of the latest run
    last_version INTEGER NOT NULL  -- the highest that any record has had
) STRICT;

CREATE TABLE models (  -- a model, with the options that affect its answers
    id INTEGER PRIMARY KEY,
    version TEXT NOT NULL,  -- the hash of its manifest
    path BLOB,  -- NULL if it was never saved
    precision REAL,
    allowed_species TEXT,  -- JSON: those on a checklist
    species TEXT NOT NULL  -- JSON: [name, genus, family, common name, [synonyms]] of each
) STRICT;

CREATE TABLE records (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    uuid TEXT NOT NULL UNIQUE,
    version INTEGER NOT NULL,
    -- Only an inferred record without a decision may gain photos in a later run.
    grouping TEXT NOT NULL CHECK (grouping IN ('inferred', 'person', 'given')),
    -- These are computed from the record's photos.
    local_time REAL,
    utc_offset INTEGER,
    latitude REAL,
    longitude REAL,
    uncertainty REAL
) STRICT;

CREATE TABLE photos (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    record_id INTEGER REFERENCES records DEFERRABLE INITIALLY DEFERRED,  -- NULL until grouped
    image_hash BLOB NOT NULL UNIQUE,  -- of the file without its metadata
    path BLOB NOT NULL,
    file_size INTEGER NOT NULL,
    modified_ns INTEGER NOT NULL,
    -- Given metadata comes from an import, and the file's EXIF never replaces it.
    metadata_source TEXT NOT NULL DEFAULT 'exif' CHECK (metadata_source IN ('exif', 'given')),
    local_time REAL,
    utc_offset INTEGER,
    is_offset_assumed INTEGER NOT NULL DEFAULT 0,  -- whether the user gave it as the time zone
    latitude REAL,
    longitude REAL,
    accuracy REAL,
    camera TEXT NOT NULL DEFAULT ''
) STRICT;
CREATE INDEX photos_by_record ON photos (record_id, local_time);

CREATE TABLE vectors (
    photo_id INTEGER PRIMARY KEY REFERENCES photos,
    encoder TEXT NOT NULL,  -- the hash of the encoder's entry in the model's manifest
    vector BLOB NOT NULL  -- little-endian float16
) STRICT;

CREATE TABLE answers (  -- the model's, one for each record
    record_id INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE,
    model_id INTEGER REFERENCES models,  -- NULL if the answer is pending
    name TEXT NOT NULL,
    rank TEXT NOT NULL,
    genus TEXT NOT NULL,
    family TEXT NOT NULL,
    common_name TEXT NOT NULL,
    confidence REAL,
    unknown_reason TEXT,
    candidates TEXT NOT NULL  -- JSON: [species, probability, genus, family, common name] of each
) STRICT;

CREATE TABLE decisions (  -- a person's
    record_id INTEGER PRIMARY KEY REFERENCES records ON DELETE CASCADE,
    state TEXT NOT NULL CHECK (state IN ('unreviewed', 'confirmed', 'rejected')),
    name TEXT CHECK ((name IS NOT NULL) = (state = 'confirmed')),
    rank TEXT,
    genus TEXT,
    family TEXT,
    common_name TEXT,
    note TEXT NOT NULL,
    decided_at REAL  -- seconds since 1970 in UTC
) STRICT;

CREATE TABLE actions (  -- what can be undone
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    previous_rows TEXT NOT NULL,  -- JSON: by table, the affected rows before the action
    versions TEXT NOT NULL  -- JSON: by record id, the version after the action
) STRICT;
