"""What a reader starts from: the live model's mask, or a label carried over from another scan of the same phantom."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling import carrying
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.measurements import Lesion, measure, possible_lesions
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding, Proposal
from lungseg_app.store.carries import Carries, Carry
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.labels import Labels, proposal_behind
from lungseg_app.store.revisions import CARRIED, Maker, Proposed, Reading

# A phantom may have been scanned with several layouts under one name. The labels of so many scans are ever tried.
MAX_ORIGINS = 3
Origin = tuple[Case, Reading]


class Proposals:
    """A proposal never becomes a label by itself."""

    def __init__(self, cases: Cases, labels: Labels, models: LiveModels, carries: Carries) -> None:
        self._cases, self._labels, self._models, self._carries = cases, labels, models, carries

    def make(self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY) -> Proposed:
        """Kept as the case's latest, so that a reading can say that it started from it."""
        proposal, maker = self.preview(case, model, sensitivity)
        latest = self._labels.record(case).proposal
        return latest if latest and latest.maker == maker else self._labels.add_proposal(case, proposal, maker)

    def preview(
        self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY
    ) -> tuple[Proposal, Maker]:
        """Naming the model, or another sensitivity, asks for the model's own even where a label could be carried."""
        if (model, sensitivity) == (AUTO, DEFAULT_SENSITIVITY) and (carried := self._carried(case)):
            return self.read(case, carried), carried.maker
        live = self._models.suited_to(case.modality, model)
        maker = Maker(live.segmenter.name, live.version, live.segmenter.fingerprint, sensitivity)
        for kept in self._labels.record(case).of_kind(Proposed):
            if kept.maker == maker:
                return self.read(case, kept), maker
        with naming(case.id):
            return live.segmenter.segment(self._cases.image(case), sensitivity), maker

    def read(self, case: Case, kept: Proposed) -> Proposal:
        findings = tuple(Finding(point, confidence) for point, confidence in kept.confidences.items())
        return Proposal(self._labels.mask(case, kept), findings, kept.uncertainty, kept.near_misses)

    def lesions(self, case: Case, mask: Mask, start: Proposed | Reading | Proposal | None) -> list[Lesion]:
        """With the confidences of the proposal that the mask grew from, and their numbers in a phantom's first scan."""
        proposal = start if isinstance(start, Proposal) else proposal_behind(start)
        carries = self._carries.of(case) if case.modality is Modality.CT else []
        numbers = next((carry.numbers for carry in carries if carry.proposal), None)
        return measure(self._cases.image(case), mask, proposal.confidences if proposal else None, numbers)

    def possible(self, case: Case, mask: Mask, start: Proposed | Reading | Proposal | None) -> list[Lesion]:
        """What the proposal that the mask grew from nearly marked, and the mask still lacks."""
        proposal = start if isinstance(start, Proposal) else proposal_behind(start)
        return possible_lesions(self._cases.image(case), mask, proposal.near_misses if proposal else ())

    def origins(self, cases: Iterable[Case]) -> dict[str, list[Origin]]:
        """By unread CT case, the labels that may fit it: those carried to it before, then its phantom's latest."""
        requested = self._carries.requested()
        scans = [c for c in cases if c.modality is Modality.CT and (c.source.row.phantom or c.id in requested)]
        if not scans:
            return {}
        labels = {case.id: (case, label) for case, label in self._labels.counting() if case.modality is Modality.CT}
        sources, by_phantom = self._carries.sources(), defaultdict(list)
        for case, _ in sorted(labels.values(), key=lambda origin: -origin[1].number):
            if case.source.row.phantom and case.id not in sources:
                by_phantom[case.source.row.phantom].append(case.id)
        found = {}
        for case in (case for case in scans if not self._labels.standing(case).leading):
            carries, same = self._carries.of(case), by_phantom.get(case.source.row.phantom or "", [])
            fitting = [
                carry.source for carry in carries if carry.proposal and (carry.requested or carry.source in same)
            ]
            tried = {carry.source for carry in carries if not carry.requested}
            untried = [name for name in same if name not in tried][: max(0, MAX_ORIGINS - len(tried))]
            names = dict.fromkeys([*fitting, *(name for name in same if name in tried), *untried])
            if own := [labels[name] for name in names if name in labels]:
                found[case.id] = own
        return found

    def _carried(self, case: Case) -> Proposed | None:
        for source, label in self.origins([case]).get(case.id, ()):
            if isinstance(kept := self._labels.revision(self.carry(source, label, case).proposal), Proposed):
                return kept
        return None

    def carry(self, source: Case, label: Reading, target: Case, requested: bool = False) -> Carry:
        """Each label is registered once with each scan."""
        known = next((carry for carry in self._carries.of(target) if carry.label == label.number), None)
        if known and (known.requested or not requested):
            return known
        carry = replace(known or self._registered(source, label, target), requested=requested)
        self._carries.add(target, carry)
        return carry

    def _registered(self, source: Case, label: Reading, target: Case) -> Carry:
        mask, model = self._labels.mask(source, label), self._models.suited_to(target.modality).segmenter
        image, lesions = self._cases.image(source), self.lesions(source, mask, label)
        try:
            moved = carrying.carry(image, mask, lesions, self._cases.image(target), model)
        except InputError as error:
            return Carry(source.id, label.number, None, {}, str(error))
        maker = Maker(CARRIED, carried_from=source.id, label=label.number)
        return Carry(
            source.id, label.number, self._labels.add_proposal(target, moved.proposal, maker).number, moved.numbers
        )
