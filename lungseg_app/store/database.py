"""The SQLite index in ``STUDIES/.lungseg``."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from lungseg_app.errors import InputError

STATE = ".lungseg"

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
# Each script takes a store from the format before it to its own. Those that were released never change.
_MIGRATIONS = (_FORMAT_1, _FORMAT_2)
FORMAT_VERSION = len(_MIGRATIONS)


class Database:
    """``lock`` is held, across threads and processes, by whoever changes files and rows that must agree."""

    def __init__(self, studies: Path) -> None:
        if not studies.is_dir():
            raise InputError(f"{studies}: there is no such folder")
        self.studies = studies.resolve()
        self.folder = self.studies / STATE
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self.lock = FileLock(self.folder / "write.lock", poll_interval=0.005)
        with self.lock, self._connect() as connection:
            version = connection.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise InputError(f"{self.folder} has format {version}, and this Lungseg reads format {FORMAT_VERSION}")
            for number, script in enumerate(_MIGRATIONS[version:], version + 1):
                connection.executescript(f"BEGIN; {script} PRAGMA user_version = {number}; COMMIT;")

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.folder / "index.sqlite", timeout=60)) as connection, connection:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA foreign_keys = ON")
            yield connection

    def run_many(self, statement: str, rows: Sequence[Any]) -> None:
        if rows:
            with self._connect() as connection:
                connection.executemany(statement, rows)

    def run(self, statement: str, *values: Any) -> list[sqlite3.Row]:
        """One statement as one transaction, on disk when this returns."""
        with self._connect() as connection:
            return connection.execute(statement, values).fetchall()

    def setting(self, name: str, default: Any) -> Any:
        rows = self.run("SELECT value FROM settings WHERE name = ?", name)
        return rows[0][0] if rows else default

    def set_setting(self, name: str, value: Any) -> None:
        self.run("INSERT OR REPLACE INTO settings VALUES (?, ?)", name, value)
