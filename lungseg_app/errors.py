"""The errors that users are meant to read. Anything else is a bug."""


class InputError(ValueError):
    """A file or request cannot be used. The message names it and the cause."""


class NotFoundError(InputError):
    """A case, label, model or version does not exist."""


class TrainingError(RuntimeError):
    """A training run could not produce usable weights."""
