"""The people who may use a server. Only hashes of their secrets are stored."""

import hashlib
import re
import secrets
import time
from dataclasses import dataclass

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.store.database import Database
from lungseg_app.store.revisions import CONSENSUS, DICOM_SEG, FOLDER

ROLES = ("annotator", "reviewer", "admin")


@dataclass(frozen=True)
class User:
    """Each role may do all that those before it may. A server without users has one, ``LOCAL``."""

    name: str
    role: str

    def has(self, role: str) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)


LOCAL = User("local", "admin")


def cookie_for(secret: str) -> str:
    """What a browser holds in place of the secret, and from which the secret cannot be had."""
    return _hash(f"cookie:{secret}")


def _hash(text: str) -> str:
    # Secrets are 192 random bits, so a fast hash is enough.
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


class Users:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> list[User]:
        return [User(*row) for row in self._database.run("SELECT name, role FROM users WHERE key IS NOT NULL")]

    def add(self, name: str, role: str) -> str:
        """Gives the new secret, which cannot be had again."""
        if not re.fullmatch(r"\w[\w .@-]{0,63}", name):
            raise InputError(f"expected a name of up to 64 letters, digits, spaces and . @ - _, got {name!r}")
        if name in (LOCAL.name, FOLDER, DICOM_SEG, CONSENSUS):
            raise InputError(f"the name {name!r} stands for labels that no user made; choose another")
        if role not in ROLES:
            raise InputError(f"expected the role {', '.join(ROLES)}, got {role!r}")
        secret = secrets.token_urlsafe(24)
        statement = """INSERT INTO users VALUES (?1, ?2, ?3, ?4)
        ON CONFLICT (name) DO UPDATE SET role = ?2, key = ?3, created = ?4 WHERE key IS NULL RETURNING name"""
        if not self._database.run(statement, name, role, _hash(cookie_for(secret)), time.time()):
            raise ConflictError(f"there is already a user {name!r}; remove them first to give them a new address")
        return secret

    def remove(self, name: str) -> None:
        """Their address and cookie stop working at once. Their labels stay."""
        if not self._database.run("UPDATE users SET key = NULL WHERE name = ? AND key IS NOT NULL RETURNING 1", name):
            raise NotFoundError(f"there is no user {name!r}")

    def holding(self, cookie: str) -> User | None:
        """``LOCAL`` as long as nobody has ever been added: removing the last user does not open the server."""
        statement = (
            "SELECT name, role FROM users WHERE key = ? UNION ALL SELECT * FROM (SELECT NULL, NULL FROM users LIMIT 1)"
        )
        rows = self._database.run(statement, _hash(cookie))
        return (User(*rows[0]) if rows[0][0] else None) if rows else LOCAL
