"""Labelled cases, as training and evaluation get them."""

import logging
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask

_ORDER = {">=": operator.ge, "<=": operator.le}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    """A labelled case, read only when it is needed. Training draws from it in proportion to ``weight``."""

    id: str
    patient: str
    read: Callable[[], tuple[Image, Mask]]
    columns: dict[str, str] = field(default_factory=dict)
    weight: float = 1.0


@dataclass(frozen=True)
class Dataset:
    """One studies folder. ``origin`` is the command that simulated it, if one did.

    A ``rehearsed`` one stands for what the model knew before it was fine-tuned.
    """

    name: str
    cases: Sequence[Labelled]
    share: float | None = None
    origin: str | None = None
    rehearsed: bool = False

    def key(self, case: Labelled) -> str:
        """Names a case among those of several folders."""
        return f"{self.name}/{case.id}"

    def share_of(self, count: int) -> float:
        """How often the folder is drawn from, when ``count`` of its cases or examples are. By default, their root."""
        return self.share or count**0.5

    def where(self, condition: str | None) -> Dataset:
        """The cases that meet a condition such as ``readers>=3``. A folder without that column is kept whole."""
        if condition is None:
            return self
        if not (match := re.fullmatch(r"\s*(\w+)\s*(>=|<=|=)\s*(.+?)\s*", condition)):
            raise InputError(f"expected a condition such as readers>=3 or finding=benign, got {condition!r}")
        column, relation, wanted = match[1].lower(), match[2], match[3]
        if not any(column in case.columns for case in self.cases):
            log.warning("%s has no column %s, so all of its cases are used", self.name, column)
            return self

        def meets(value: str) -> bool:
            try:
                return value == wanted if relation == "=" else _ORDER[relation](*map(_number, (value, wanted)))
            except ValueError:
                raise InputError(f"{condition!r} needs numbers, but compares {value!r} with {wanted!r}") from None

        return replace(self, cases=[c for c in self.cases if column in c.columns and meets(c.columns[column])])


def _number(text: str) -> float:
    return float(text.replace(",", "."))
