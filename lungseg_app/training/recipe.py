"""What a user asks of a training run."""

import math
from dataclasses import dataclass

from lungseg_app.errors import InputError
from lungseg_app.models import catalogue

# From this rate, a trained network learns afresh: it renews its batch statistics, and need not keep what it knows.
AFRESH_RATE = 3e-3
USUAL_STEPS, OVERNIGHT = 150, 100


@dataclass(frozen=True)
class Recipe:
    """``minutes`` are split evenly among the networks, and ``steps`` are for each. The first limit met ends a run.

    With neither, the model says how many steps to take, so that the result does not depend on the machine's speed.
    """

    model: str
    minutes: float | None = None
    steps: int | None = None
    from_scratch: bool = False
    variant: str | None = None
    only: str | None = None
    rate: float | None = None
    seed: int = 0
    command: str = ""
    overnight: bool = False

    def __post_init__(self) -> None:
        variants = catalogue.kind_named(self.model).variants
        if self.variant and (self.variant not in variants or not self.from_scratch):
            raise InputError(f"expected a variant ({', '.join(variants)}) trained from scratch, got {self.variant!r}")
        for name, value in (("minutes", self.minutes), ("steps", self.steps), ("rate", self.rate)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"expected {name} above 0, got {value}")
        if self.overnight and (self.minutes or self.steps):
            raise InputError("an overnight run sets its own length; leave out the minutes and steps")

    @property
    def afresh(self) -> bool:
        return self.from_scratch or (self.rate or 0) >= AFRESH_RATE

    @property
    def length(self) -> float:
        """About how many default runs it is worth."""
        return OVERNIGHT if self.overnight else self.minutes or (self.steps or USUAL_STEPS) / USUAL_STEPS
