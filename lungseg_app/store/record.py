"""What has happened to a case's image, as far as a reader may know of it."""

from dataclasses import dataclass, field
from functools import cached_property

from lungseg_app.store.reader_study import ReaderStudy
from lungseg_app.store.revisions import FINAL, PROPOSAL, Act, Decision, Proposed, Reading, Revision
from lungseg_app.store.standing import Standing


@dataclass(frozen=True)
class Record:
    """The revisions of a case's image as it is now, in order, and where they leave it.

    While the case ``is_blind`` they hold nothing of anyone but the one reader whom the record is for.
    """

    revisions: tuple[Revision, ...] = ()
    standing: Standing = field(default_factory=Standing)
    is_blind: bool = False

    def seen_by(self, reader: str | None, study: ReaderStudy) -> Record:
        """Less what the study withholds from this reader, or from all."""
        is_blind = self.standing.is_open and (study.readers > 1 or bool(self.standing.blind))
        if not (is_blind or study.without_model):
            return self

        def is_shown(revision: Revision) -> bool:
            if isinstance(revision, Proposed):
                owes_to_a_reader = revision.maker.carried_from or revision.maker.prompted_by
                return not (study.without_model or owes_to_a_reader)
            return not is_blind or (isinstance(revision, Reading) and revision.reader == reader)

        return Record(tuple(filter(is_shown, self.revisions)), self.standing, is_blind)

    def find(self, number: int | None) -> Proposed | Reading | None:
        """A decision's number stands for its reading."""
        found = next((revision for revision in reversed(self.revisions) if revision.number == number), None)
        found = found.reading if isinstance(found, Decision) else found
        return found if isinstance(found, Proposed | Reading) else None

    @property
    def opens_with(self) -> Reading | None:
        """The standing's or, in a blind case, the reader's own."""
        own = (reading for reading in self.standing.blind if self.is_blind and self.find(reading.number))
        return self.standing.opens_with or next(own, None)

    def of_kind[Kind: Revision](self, kind: type[Kind]) -> list[Kind]:
        return [revision for revision in self.revisions if isinstance(revision, kind)]

    @property
    def proposal(self) -> Proposed | None:
        """The latest."""
        return next(reversed(self.of_kind(Proposed)), None)

    @cached_property
    def tags(self) -> dict[str, Proposed | Reading]:
        """As MONAI Label lists them. ``final`` is the label or, so that Slicer's Reviewer finds it, the flagged one."""
        tags: dict[str, Proposed | Reading] = {PROPOSAL: self.proposal} if self.proposal else {}
        tags |= {FINAL: self.standing.leading} if self.standing.leading else {}
        for revision in self.revisions:
            if isinstance(revision, Reading) and revision.tag != FINAL:
                tags[revision.tag] = revision
            elif isinstance(revision, Decision) and revision.act is Act.DISCARD and revision.reading.tag != FINAL:
                tags.pop(revision.reading.tag, None)
        return tags

    @property
    def last_change(self) -> int:
        """The number of the latest reading or decision, or 0."""
        return max((each.number for each in self.revisions if not isinstance(each, Proposed)), default=0)
