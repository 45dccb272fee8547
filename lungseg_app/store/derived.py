"""Results that take long to work out, and can be worked out again."""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import TypeAdapter

from lungseg_app import __version__
from lungseg_app.store.cases import Case
from lungseg_app.store.database import Database

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def fingerprint(subject: object) -> str:
    return hashlib.sha256(repr(subject).encode()).hexdigest()[:24]


class Derived:
    """For each case, the latest result of each kind."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get[Value](self, kind: type[Value], case: Case, subject: object, make: Callable[[], Value]) -> Value:
        """``subject`` names all that the result depends on, other than the case's own image."""
        key = (kind.__name__, case.id, fingerprint((__version__, case.image_key, subject)))
        if rows := self._database.run("SELECT value FROM derived WHERE (kind, case_id, subject) = (?, ?, ?)", *key):
            return _adapter(kind).validate_json(rows[0][0])
        value = make()
        self._database.run("INSERT OR REPLACE INTO derived VALUES (?, ?, ?, ?)", *key, _adapter(kind).dump_json(value))
        return value
