"""The SQLite index in ``STUDIES/.lungseg``."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from lungseg_app.errors import InputError
from lungseg_app.store.migrations import FORMAT_VERSION, migrate

STATE = ".lungseg"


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
            migrate(connection, version)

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
