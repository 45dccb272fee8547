"""Labelled cases, as training and evaluation get them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from lungseg_app.imaging import Image, Mask


@dataclass(frozen=True)
class Labelled:
    """A labelled case, read only when it is needed."""

    id: str
    patient: str
    read: Callable[[], tuple[Image, Mask]]
    columns: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """One studies folder. ``origin`` is the command that simulated it, if one did."""

    name: str
    cases: Sequence[Labelled]
    share: float | None = None
    origin: str | None = None
