"""The lesions of a case's mask, each with its lasting number and what readers have said of it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling.follow_up import FollowUp
from lungseg_app.measurements import Lesion, measure, possible_lesions, records_of, voxels_of
from lungseg_app.measurements.records import LesionRecord, Point
from lungseg_app.models.model import Proposal
from lungseg_app.models.regions import Patch
from lungseg_app.store.carries import Carries
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.labels import Labels, proposal_behind
from lungseg_app.store.revisions import Proposed, Reading

Records = tuple[LesionRecord, ...]
# What a mask is or grew from. A bare proposal is one that has not been stored.
Start = Proposed | Reading | Proposal | None


class Lesions:
    def __init__(self, cases: Cases, labels: Labels, carries: Carries, follow_up: FollowUp) -> None:
        self._cases, self._labels, self._carries, self._follow_up = cases, labels, carries, follow_up

    def measured(
        self, case: Case, mask: Mask, start: Start, records: Sequence[LesionRecord], for_records: bool = False
    ) -> list[Lesion]:
        """With the confidences of the proposal that the mask grew from."""
        proposal, image = _proposal(start), self._cases.image(case)
        return self._follow_up.renumbered(
            case, measure(image, mask, proposal.confidences if proposal else None, records, for_records)
        )

    def of(self, case: Case, mask: Mask, start: Start) -> list[Lesion]:
        """Of the mask that ``start`` holds."""
        return self.measured(case, mask, start, self._given(case, start))

    def edited(self, case: Case, mask: Mask, start: Proposed | Reading | None) -> list[Lesion]:
        """Of a mask that is an edit of ``start``, in all its frames."""
        return self.measured(case, replace(mask, frames=None), start, self.records(case, start))

    def possible(self, case: Case, mask: Mask, start: Start) -> list[Lesion]:
        """What the proposal that the mask grew from nearly marked, and the mask still lacks."""
        proposal = _proposal(start)
        return possible_lesions(self._cases.image(case), mask, proposal.near_misses if proposal else ())

    def records(self, case: Case, start: Proposed | Reading | None) -> Records:
        """For a mask that is an edit of ``start``."""
        given = self._given(case, start)
        if not start:
            return given
        mask = replace(self._labels.mask(case, start), frames=None)
        return records_of(self.measured(case, mask, start, given, for_records=True), mask, given)

    def _given(self, case: Case, start: Start) -> Records:
        """Whoever starts from no reading gets the label's numbers, or those in a phantom's first scan."""
        if isinstance(start, Reading) and start.lesions:
            return start.lesions
        record = self._labels.record(case)
        if (label := record.standing.leading) and not isinstance(start, Reading):
            return tuple(LesionRecord(each.number, each.at, each.radius) for each in self.records(case, label))
        carries = self._carries.of(case) if case.modality is Modality.CT and not record.is_blind else []
        numbers = next((carry.numbers for carry in carries if carry.proposal), {})
        return tuple(LesionRecord(number, at) for at, number in numbers.items())

    def rated(self, case: Case, mask: Mask, records: Records, ratings: Mapping[Point, Mapping[str, str]]) -> Records:
        """With new attributes for the lesions that hold these voxels."""
        lesions = self.measured(case, mask := replace(mask, frames=None), None, records, for_records=True)
        outlines = [Patch(*part) for part in voxels_of(lesions, mask)]
        for point, attributes in ratings.items():
            if (position := next((n for n, outline in enumerate(outlines) if outline.at(point)), None)) is None:
                raise InputError(f"no lesion of the mask holds the voxel {list(point[::-1])}")
            lesions[position] = replace(lesions[position], attributes=attributes)
        return records_of(lesions, mask, records)

    def signed(self, case: Case, records: Records, earlier: Records, reader: str) -> Records:
        """Attributes that differ from the ``earlier`` ones are the reader's, and must be among the study's."""
        allowed = {attribute.name: attribute for attribute in self._labels.study.attributes_for(case.modality)}
        known = {item for record in earlier for item in record.attributes.items()}
        for name, value in {item for record in records for item in record.attributes.items()} - known:
            if name not in allowed:
                raise InputError(f"expected the attribute {' or '.join(allowed)}, got {name!r}")
            allowed[name].check(value)
        before = {record.number: record for record in earlier}

        def author(record: LesionRecord) -> str | None:
            same = before.get(record.number)
            return same.rated_by if same and same.attributes == record.attributes else reader

        return tuple(replace(record, rated_by=author(record) if record.attributes else None) for record in records)


def warning_on(start: Start) -> str | None:
    """Of the proposal that a mask grew from."""
    return proposal.warning if (proposal := _proposal(start)) else None


def _proposal(start: Start) -> Proposed | Proposal | None:
    return start if isinstance(start, Proposal) else proposal_behind(start)
