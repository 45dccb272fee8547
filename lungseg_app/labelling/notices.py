"""What readers are told about a case, in the same words in the browser, in Slicer and on the command line."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from lungseg_app.store.revisions import CONSENSUS, FINAL, Reading
from lungseg_app.store.standing import Standing, State


def names(readers: Iterable[str]) -> str:
    unique = list(dict.fromkeys(readers))
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def described(standing: Standing) -> str:
    """Such as "read by ann, approved by rev"."""
    if flag := standing.flag:
        return f"read by {flag.reading.reader}, flagged by {flag.by}" + (f": {flag.comment}" if flag.comment else "")
    if standing.is_open:
        return f"{State.IN_STUDY}, {counted(len(standing.blind), 'reading')} so far" if standing.blind else State.UNREAD
    panel = names(reading.reader for reading in standing.blind)
    if not standing.label:
        return f"{State.DISPUTED} among {panel}, until a reviewer settles it"
    words = [f"{State.AGREED} by {panel}" if standing.label.role == CONSENSUS else f"read by {standing.label.reader}"]
    words += [f"approved by {standing.approval.by}"] if standing.approval else []
    words += [f"disputed by {names(rival.reader for rival in standing.rivals)}"] if standing.rivals else []
    return ", ".join(words)


def frame_ranges(frames: Sequence[int]) -> str:
    """As screens count them, from 1: "1-3, 7"."""
    runs = ([frame + 1 for _, frame in run] for _, run in groupby(enumerate(frames), lambda pair: pair[1] - pair[0]))
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


_AFTER_BLIND_READING = {
    State.IN_STUDY: "The case waits for its other readers.",
    State.AGREED: "It was the last, and the readers agree, so their consensus is the label.",
    State.DISPUTED: "It was the last, and the readers differ, so a reviewer will settle the case.",
}


@dataclass(frozen=True)
class Receipt:
    """What came of a submit. ``checked`` are a clip's checked frames, of its ``frame_count``."""

    reading: Reading
    standing: Standing
    checked: tuple[int, ...] | None
    frame_count: int

    @property
    def counts(self) -> bool:
        return self.standing.label == self.reading

    @property
    def message(self) -> str:
        frames = f" Checked frames: {frame_ranges(self.checked)} of {self.frame_count}." if self.checked else ""
        return self._outcome() + frames

    def _outcome(self) -> str:
        standing, label = self.standing, self.standing.label
        if self.counts:
            return "The label is saved and approved." if standing.approval else "The label is saved."
        if self.reading.blind:
            return f"Your reading is saved. {_AFTER_BLIND_READING.get(standing.state, '')}".strip()
        if standing.leading == self.reading:
            return f"The label is saved, and does not count: {described(standing)}."
        if self.reading.tag != FINAL:
            return f"The mask is kept under the tag {self.reading.tag}, and is not the case's label."
        if not (label or standing.flag):
            return "Your reading is kept, but the case has had its readers, and only a reviewer can settle it."
        if not label:
            return (
                f"Your reading is kept, but the mask is unchanged, so the case stays flagged ({described(standing)})."
            )
        reason = f"it did not start from the label of {label.reader}"
        if standing.approval:
            reason = f"{standing.approval.by} has approved the label of {label.reader}"
        elif label.role == CONSENSUS:
            reason = "the case's readers have agreed on a label"
        return f"Your reading is kept, but {reason}. That label still counts, and the case is disputed."
