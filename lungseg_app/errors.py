"""The errors that users are meant to read. Anything else is a bug."""

from collections.abc import Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """A file or request cannot be used. The message names it and the cause."""


class NotFoundError(InputError):
    """A case, label, model or version does not exist."""


class ConflictError(InputError):
    """A request is sound, but clashes with what is stored or going on."""


class ForbiddenError(InputError):
    """The user's role does not allow a request."""


class UnavailableError(InputError):
    """A PACS cannot be reached for now."""


class TrainingError(RuntimeError):
    """A training run could not produce usable weights."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put a file's or a case's name before any input error."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error
