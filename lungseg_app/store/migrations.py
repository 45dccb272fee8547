"""The store's formats. Each step takes a store from the format before it to its own. Released ones never change."""

import sqlite3

from lungseg_app.store.old_revisions import convert_revisions

_FORMAT_1 = """
CREATE TABLE cases (
    id TEXT PRIMARY KEY,
    location TEXT NOT NULL,       -- where its files are, relative to the studies folder
    signature TEXT NOT NULL,      -- their sizes and times when they were last read
    digest TEXT NOT NULL,         -- of its voxels
    modality TEXT NOT NULL,
    slices INTEGER NOT NULL,
    ending TEXT NOT NULL,         -- of its mask in labels/final
    hidden INTEGER NOT NULL DEFAULT 0,
    handed_out REAL NOT NULL DEFAULT 0,
    skipped REAL NOT NULL DEFAULT 0,
    mirrored INTEGER,             -- the revision that labels/final holds
    mirror_signature TEXT NOT NULL DEFAULT '',
    info TEXT NOT NULL DEFAULT '{}'
);
CREATE TABLE headers (
    folder TEXT PRIMARY KEY,      -- what the DICOM headers in it said, so that a start need not read them again
    found TEXT NOT NULL
);
CREATE TABLE users (
    name TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    key TEXT UNIQUE,              -- a hash of their secret; none once they are removed
    created REAL NOT NULL
);
CREATE TABLE downloads (
    case_id TEXT NOT NULL,
    reader TEXT NOT NULL,
    image_digest TEXT NOT NULL,   -- the voxels that this reader was last given under this id
    PRIMARY KEY (case_id, reader)
);
CREATE INDEX cases_handed_out ON cases (handed_out);
CREATE TABLE revisions (
    number INTEGER PRIMARY KEY,
    case_id TEXT NOT NULL REFERENCES cases,
    image_digest TEXT NOT NULL,   -- the voxels that it was drawn on
    tag TEXT NOT NULL,
    mask TEXT,                    -- a file in labels/; none if this revision withdraws the label
    received TEXT,                -- the file as it came in
    author TEXT NOT NULL,
    created REAL NOT NULL,
    proposal INTEGER REFERENCES revisions,
    info TEXT NOT NULL
);
CREATE INDEX revisions_of_case ON revisions (case_id, tag, number);
CREATE TRIGGER revisions_stay BEFORE DELETE ON revisions BEGIN SELECT RAISE(ABORT, 'revisions are only added'); END;
CREATE TRIGGER revisions_keep BEFORE UPDATE ON revisions BEGIN SELECT RAISE(ABORT, 'revisions are only added'); END;
CREATE TABLE versions (
    model TEXT NOT NULL,
    number INTEGER NOT NULL,      -- its files are in models/MODEL/vNUMBER
    parent INTEGER,
    created REAL NOT NULL,
    verdict TEXT NOT NULL,
    PRIMARY KEY (model, number)
);
CREATE TABLE promotions (
    position INTEGER PRIMARY KEY, -- a model's last promotion is live
    model TEXT NOT NULL,
    number INTEGER NOT NULL,      -- 0 is the shipped model
    created REAL NOT NULL
);
"""
_FORMAT_2 = """
ALTER TABLE cases ADD COLUMN reopened REAL NOT NULL DEFAULT 0;  -- when its label was last handed out
CREATE TABLE settings (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE sides (
    name TEXT PRIMARY KEY,        -- a patient, or an image's digest
    held_out INTEGER NOT NULL
);
CREATE TABLE likenesses (image_digest TEXT PRIMARY KEY, likeness BLOB NOT NULL);
CREATE TABLE assessments (
    position INTEGER PRIMARY KEY AUTOINCREMENT,
    case_id TEXT NOT NULL UNIQUE,
    subject TEXT NOT NULL,
    doubt REAL NOT NULL,
    embedding BLOB NOT NULL
);
CREATE TABLE agreements (
    revision INTEGER PRIMARY KEY,
    dice REAL NOT NULL            -- between it and the proposal that it started from
);
CREATE TABLE carries (
    case_id TEXT NOT NULL,
    image_digest TEXT NOT NULL,
    source TEXT NOT NULL,
    label INTEGER NOT NULL REFERENCES revisions,
    proposal INTEGER REFERENCES revisions,
    numbers TEXT NOT NULL,        -- a voxel of each lesion, and its number in the source
    refusal TEXT
);
CREATE INDEX carries_of_case ON carries (case_id);
CREATE TABLE pacs_cases (
    id TEXT PRIMARY KEY,
    modality TEXT NOT NULL,
    patient TEXT NOT NULL,
    study TEXT NOT NULL,
    series TEXT NOT NULL,
    instance TEXT NOT NULL,       -- empty for a CT series
    instances INTEGER NOT NULL,
    fetched INTEGER
);
CREATE TABLE pacs_sent (revision INTEGER PRIMARY KEY REFERENCES revisions, sent REAL NOT NULL);
DELETE FROM headers;              -- they are read again, now for segmentations too
"""
_FORMAT_3 = """
DROP TRIGGER revisions_keep;      -- until the old rows have been converted
DROP INDEX revisions_of_case;
ALTER TABLE revisions ADD COLUMN act TEXT NOT NULL DEFAULT '';  -- propose, read, edit, or a decision's
ALTER TABLE revisions ADD COLUMN role TEXT NOT NULL DEFAULT '';
ALTER TABLE revisions ADD COLUMN started_from INTEGER REFERENCES revisions;
ALTER TABLE revisions ADD COLUMN seconds REAL;
ALTER TABLE revisions ADD COLUMN clicks INTEGER;
ALTER TABLE revisions ADD COLUMN reading INTEGER REFERENCES revisions;  -- that a decision is about
ALTER TABLE revisions ADD COLUMN comment TEXT NOT NULL DEFAULT '';
CREATE TABLE handouts (
    case_id TEXT NOT NULL,
    reader TEXT NOT NULL,
    image_digest TEXT,
    revision INTEGER REFERENCES revisions,
    frame_digests TEXT NOT NULL DEFAULT '[]',
    touched TEXT NOT NULL DEFAULT '[]',
    clicks INTEGER NOT NULL DEFAULT 0,
    opened REAL NOT NULL DEFAULT 0,
    holding INTEGER NOT NULL DEFAULT 0,
    wants_reading INTEGER NOT NULL DEFAULT 0,
    skipped REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (case_id, reader)
);
CREATE INDEX handouts_opened ON handouts (opened);
CREATE INDEX handouts_skipped ON handouts (case_id) WHERE skipped;
INSERT OR REPLACE INTO handouts (case_id, reader, image_digest)
    SELECT case_id, iif(reader = '', 'local', reader), image_digest FROM downloads;
INSERT INTO handouts (case_id, reader, skipped) SELECT id, '', skipped FROM cases WHERE skipped;
DROP TABLE downloads;
DROP INDEX cases_handed_out;
ALTER TABLE cases DROP COLUMN handed_out;
ALTER TABLE cases DROP COLUMN skipped;
ALTER TABLE carries ADD COLUMN requested INTEGER NOT NULL DEFAULT 0;  -- by lungseg carry
ALTER TABLE sides RENAME TO split;
ALTER TABLE likenesses RENAME TO perceptual_hashes;
ALTER TABLE perceptual_hashes RENAME COLUMN likeness TO hash;
ALTER TABLE assessments RENAME TO presegmentations;
ALTER TABLE presegmentations RENAME COLUMN doubt TO uncertainty;
DELETE FROM agreements;           -- they are worked out again, now on checked frames only
"""
_FORMAT_4 = """
ALTER TABLE promotions ADD COLUMN rolls_back INTEGER NOT NULL DEFAULT 0;
CREATE TABLE changes (
    model TEXT NOT NULL,
    version INTEGER NOT NULL,
    case_id TEXT NOT NULL,
    label INTEGER NOT NULL REFERENCES revisions,
    dice_before REAL NOT NULL,
    dice_after REAL NOT NULL,
    mask_before TEXT NOT NULL,    -- files in labels/
    mask_after TEXT NOT NULL
);
"""
_FORMAT_5 = """
ALTER TABLE revisions ADD COLUMN blind INTEGER NOT NULL DEFAULT 0;
ALTER TABLE revisions ADD COLUMN lesions TEXT NOT NULL DEFAULT '[]';
CREATE TABLE reader_studies (
    position INTEGER PRIMARY KEY, -- the last one holds
    created REAL NOT NULL,
    author TEXT NOT NULL,
    settings TEXT NOT NULL
);
CREATE TABLE derived (
    kind TEXT NOT NULL,
    case_id TEXT NOT NULL,
    subject TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (kind, case_id)
);
DELETE FROM headers;              -- they are read again, now with their dates
"""
_FORMAT_6 = """
CREATE TABLE videos (
    file_digest TEXT UNIQUE,      -- of its bytes; none until the file of a clip from an earlier format has been found
    image_digest TEXT NOT NULL,
    as_stored INTEGER NOT NULL,   -- not turned as its header says
    signature TEXT                -- that an earlier format last saw
);
INSERT INTO videos SELECT DISTINCT NULL, image_digest, 1, iif(digest = image_digest, signature, NULL)
    FROM revisions JOIN cases ON id = case_id
    WHERE tag != 'original' AND (location LIKE '%.mp4' OR location LIKE '%.avi');
UPDATE cases SET signature = '' WHERE location LIKE '%.mp4' OR location LIKE '%.avi';  -- they are read again
"""
_ONLY_ADDED = """CREATE TRIGGER revisions_keep BEFORE UPDATE ON revisions
BEGIN SELECT RAISE(ABORT, 'revisions are only added'); END"""
_SCRIPTS = (_FORMAT_1, _FORMAT_2, _FORMAT_3, _FORMAT_4, _FORMAT_5, _FORMAT_6)
FORMAT_VERSION = len(_SCRIPTS)


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """All steps are one transaction. Old revisions are converted last, when the tables are as today's code has them."""
    if scripts := _SCRIPTS[version:]:
        connection.executescript(f"BEGIN; {''.join(scripts)} PRAGMA user_version = {len(_SCRIPTS)};")
        if _FORMAT_3 in scripts:
            convert_revisions(connection)
            connection.execute(_ONLY_ADDED)
        connection.commit()
