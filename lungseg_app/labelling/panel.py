"""The readings of one case by several people, side by side."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count

import numpy as np

from lungseg_app.evaluation.consensus import SharedLesion, shared_lesions
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import deepest, start
from lungseg_app.measurements import Lesion, measure
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.prompts import as_point
from lungseg_app.models.regions import Patch
from lungseg_app.store.attributes import Attribute
from lungseg_app.store.revisions import CONSENSUS, Reading

# Which outline a lesion gets: that of the reader in this position, the majority's, or none.
MAJORITY, NOBODY = -1, -2


@dataclass(frozen=True, eq=False)
class Answer:
    """One reader's, who may be a model."""

    reader: str
    mask: Mask
    records: Sequence[LesionRecord] = ()


@dataclass(frozen=True, eq=False)
class Panel:
    """Of a clip, only the frames that all readers checked are compared."""

    image: Image
    answers: Sequence[Answer]

    @cached_property
    def frames(self) -> tuple[int, ...] | None:
        checked = [set(answer.mask.frames) for answer in self.answers if answer.mask.frames is not None]
        return tuple(sorted(set.intersection(*checked))) if checked else None

    @cached_property
    def masks(self) -> list[Mask]:
        if self.frames == ():
            return [Mask.empty(self.image.geometry)] * len(self.answers)
        return [replace(answer.mask, frames=self.frames).checked_only() for answer in self.answers]

    @cached_property
    def lesions(self) -> list[SharedLesion]:
        return shared_lesions([mask.voxels for mask in self.masks])

    @cached_property
    def _measured(self) -> list[list[Lesion]]:
        # Blanking frames may cut a lesion in pieces, so it is measured as reports measure it.
        masks = [replace(answer.mask, frames=self.frames) for answer in self.answers] if self.frames else self.masks
        return [measure(self.image, mask, None, each.records) for mask, each in zip(masks, self.answers, strict=True)]

    def pieces(self, lesion: SharedLesion, position: int) -> list[Lesion]:
        """What one reader marked of it, the largest first."""
        outline = Patch(lesion.window, lesion.outlines[position])
        return sorted((each for each in self._measured[position] if outline.at(each.at)), key=lambda e: -e.diameter)

    @cached_property
    def numbers(self) -> list[int]:
        """For each lesion, the number that most of its readers have for it, unless a larger one has that."""
        fresh = count(1 + max((each.number for own in self._measured for each in own), default=0))
        numbers: list[int] = []
        for lesion in self.lesions:
            votes = Counter(each.number for each in self._main_pieces(lesion).values())
            numbers.append(next((n for n, _ in votes.most_common() if n not in numbers), 0) or next(fresh))
        return numbers

    def _main_pieces(self, lesion: SharedLesion) -> dict[str, Lesion]:
        found = ((answer.reader, self.pieces(lesion, position)) for position, answer in enumerate(self.answers))
        return {reader: pieces[0] for reader, pieces in found if pieces}

    @property
    def least_dice(self) -> float:
        """Of any two readers on any lesion; 0 if no frame can be compared."""
        return min((lesion.least_dice for lesion in self.lesions), default=float(self.frames != ()))

    def outline(self, lesion: SharedLesion, choice: int) -> np.ndarray:
        if choice == MAJORITY:
            return lesion.majority(self.image.spacing_in_frames)
        return np.zeros_like(lesion.outlines[0]) if choice == NOBODY else lesion.outlines[choice]

    def merged(self, choices: Sequence[int], attributes: Sequence[Attribute]) -> tuple[Mask, tuple[LesionRecord, ...]]:
        """With a choice for each lesion. A reader's outline brings their attributes, and the majority's its own."""
        mask, records = replace(Mask.empty(self.image.geometry), frames=self.frames), []
        for lesion, number, choice in zip(self.lesions, self.numbers, choices, strict=True):
            if not (outline := self.outline(lesion, choice)).any():
                continue
            mask.voxels[lesion.window] |= outline
            pieces, author = self._main_pieces(lesion), CONSENSUS if choice == MAJORITY else self.answers[choice].reader
            said = {reader: piece.attributes for reader, piece in pieces.items()}
            rated = _most_said(said, attributes) if choice == MAJORITY else said.get(author, {})
            at = as_point(start(lesion.window) + deepest(outline, self.image.spacing_in_frames))
            radius = min((piece.diameter for piece in pieces.values()), default=0) / 2
            records.append(LesionRecord(number, at, radius, rated, author if rated else None))
        return mask, tuple(records)


def _most_said(said: Mapping[str, Mapping[str, str]], attributes: Sequence[Attribute]) -> dict[str, str]:
    """The value of more than half of those who gave one, and everyone's text."""
    found = {}
    for attribute in attributes:
        values = {reader: own[attribute.name] for reader, own in said.items() if attribute.name in own}
        for value, votes in Counter(values.values()).most_common(1):
            if not attribute.values:
                found[attribute.name] = "; ".join(f"{reader}: {text}" for reader, text in values.items())
            elif 2 * votes > len(values):
                found[attribute.name] = value
    return found


def start_of(readings: Sequence[Reading]) -> int:
    """What a mask that is merged from these counts as starting from, so that it owns to any proposal behind them."""
    return max(readings, key=lambda reading: bool(reading.proposal)).number
