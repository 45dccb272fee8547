"""The one function that gives a case's state, and the label that counts, from its readings and decisions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, reduce

from lungseg_app.store.revisions import CONSENSUS, FILE, FINAL, Act, Decision, Reading, Revision


class State(StrEnum):
    UNREAD = "unread"
    IN_STUDY = "in study"
    READ = "read"
    AGREED = "agreed"
    DISPUTED = "disputed"
    APPROVED = "approved"
    FLAGGED = "flagged"


@dataclass(frozen=True)
class Standing:
    """``succession`` has the readings that have counted since any withdrawal, the latest last.

    ``rivals`` dispute that one. ``verdicts`` has, by reading, the approval or the flag that is on it.
    ``blind`` has each blind reader's latest reading, and ``differences`` says that those gave no consensus.
    """

    succession: tuple[Reading, ...] = ()
    rivals: tuple[Reading, ...] = ()
    verdicts: Mapping[int, Decision] = field(default_factory=dict)
    blind: tuple[Reading, ...] = ()
    differences: Decision | None = None

    @property
    def is_open(self) -> bool:
        """Whether the case has yet to be read, or to be read by enough people."""
        return not (self.succession or self.differences)

    @property
    def is_outside_study(self) -> bool:
        """Whether it has a label that blind readers had no part in."""
        return bool(self.succession) and len(self.blind) < 2

    @property
    def leading(self) -> Reading | None:
        """The reading that counts unless it is flagged."""
        return self.succession[-1] if self.succession else None

    def flag_on(self, reading: Reading) -> Decision | None:
        verdict = self.verdicts.get(reading.number)
        return verdict if verdict and verdict.act is Act.FLAG else None

    @cached_property
    def flag(self) -> Decision | None:
        return self.flag_on(self.leading) if self.leading else None

    @property
    def approval(self) -> Decision | None:
        return self.verdicts.get(self.leading.number) if self.leading and not self.flag else None

    @cached_property
    def label(self) -> Reading | None:
        """The label that counts."""
        return None if self.flag else self.leading

    @property
    def opens_with(self) -> Reading | None:
        """What a reader is shown: the label or, so that it can be mended, the flagged reading."""
        return self.flag.reading if self.flag else self.leading

    @property
    def state(self) -> State:
        if self.is_open:
            return State.IN_STUDY if self.blind else State.UNREAD
        if self.flag:
            return State.FLAGGED
        if self.rivals or not self.label:
            return State.DISPUTED
        return State.APPROVED if self.approval else State.AGREED if self.label.role == CONSENSUS else State.READ


def standing_of(revisions: Iterable[Revision], before: Standing | None = None) -> Standing:
    """Of one image's revisions, in order. ``before`` is the standing of any that came before them."""
    return reduce(_after, revisions, before or Standing())


def _after(standing: Standing, revision: Revision) -> Standing:
    if isinstance(revision, Reading):
        return _after_reading(standing, revision)
    return _after_decision(standing, revision) if isinstance(revision, Decision) else standing


def _after_reading(standing: Standing, reading: Reading) -> Standing:
    if reading.blind:
        return replace(standing, blind=_in_place_of_own(standing.blind, reading))
    if reading.approves:
        place = {name: getattr(reading, name) for name in ("number", "case_id", "image_digest", "created")}
        return _after_decision(standing, Decision(**place, act=Act.APPROVE, reading=reading, by=reading.reader))
    if reading.tag != FINAL:
        return standing
    label, flag = standing.label, standing.flag
    if flag and any(reading.holds(flagged.mask) for flagged in (flag.reading, standing.succession[-1])):
        return _with_verdict(standing, flag, reading)
    if label:
        overrules = (standing.approval or label.role == CONSENSUS) and reading.role in ("annotator", FILE)
        leads = not overrules and (reading.started_from == label.number or reading.reader == label.reader)
    else:
        leads = bool(flag) or standing.is_open
    if leads:
        return _led_by(standing, reading)
    return replace(standing, rivals=_in_place_of_own(standing.rivals, reading))


def _in_place_of_own(readings: tuple[Reading, ...], reading: Reading) -> tuple[Reading, ...]:
    return *(other for other in readings if other.reader != reading.reader), reading


def _after_decision(standing: Standing, decision: Decision) -> Standing:
    reading = decision.reading
    match decision.act:
        case Act.APPROVE | Act.CHOOSE:
            return _with_verdict(_led_by(standing, reading), decision, reading)
        case Act.FLAG:
            return _with_verdict(standing, decision, reading, *standing.succession[-1:])
        case Act.LIFT:
            lifted = (standing.flag, standing.flag_on(reading))
            return replace(standing, verdicts={n: v for n, v in standing.verdicts.items() if v not in lifted})
        case Act.RESTORE:
            return _led_by(standing, reading)
        case Act.WITHDRAW:
            # Readers who have seen one another's masks cannot read it blind again, so their readings stand.
            if len(standing.blind) > 1:
                return replace(standing, succession=(), rivals=(), differences=standing.differences or decision)
            return Standing(verdicts=standing.verdicts)
        case Act.CLOSE:
            return replace(standing, differences=decision) if len(standing.blind) > 1 else _led_by(standing, reading)
        case Act.DISCARD:
            succession, rivals = (_without(each, reading) for each in (standing.succession, standing.rivals))
            return replace(standing, succession=succession, rivals=rivals if succession else ())
    return standing


def _without(readings: tuple[Reading, ...], reading: Reading) -> tuple[Reading, ...]:
    return tuple(other for other in readings if other.number != reading.number)


def _led_by(standing: Standing, reading: Reading) -> Standing:
    return replace(standing, succession=(*_without(standing.succession, reading), reading), rivals=())


def _with_verdict(standing: Standing, verdict: Decision, *readings: Reading) -> Standing:
    return replace(standing, verdicts={**standing.verdicts, **{reading.number: verdict for reading in readings}})
