"""What a reader starts from: the live model's mask, or a label carried over from another scan of the same phantom."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from cachetools import LRUCache

from lungseg_app.errors import ForbiddenError, InputError, naming
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling import carrying
from lungseg_app.labelling.follow_up import FollowUp
from lungseg_app.labelling.lesions import Lesions
from lungseg_app.labelling.live_models import LiveModel, LiveModels
from lungseg_app.measurements import Lesion
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding, Proposal
from lungseg_app.store.carries import Carries, Carry
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.derived import Derived
from lungseg_app.store.labels import Labels
from lungseg_app.store.revisions import CARRIED, Maker, Proposed, Reading

# A phantom may have been scanned with several layouts under one name. The labels of so many scans are ever tried.
MAX_ORIGINS = 3
Origin = tuple[Case, Reading]
WITHHELD = "this study is read without the model, so draw with the brush"


def _maker(live: LiveModel, sensitivity: float) -> Maker:
    return Maker(live.segmenter.name, live.version, live.segmenter.fingerprint, sensitivity)


class Proposals:
    """A proposal never becomes a label by itself."""

    def __init__(self, cases: Cases, labels: Labels, models: LiveModels, carries: Carries, derived: Derived) -> None:
        self._cases, self._labels, self._models, self._carries = cases, labels, models, carries
        self.follow_up = FollowUp(cases, labels, models, derived, self._current)
        self.lesions = Lesions(cases, labels, carries, self.follow_up)
        # A scan's proposal is asked for again for each of its lesions, and by each later scan.
        self._made: LRUCache[tuple[object, ...], Proposal] = LRUCache(2)
        self._remembering = threading.Lock()

    def check_allowed(self) -> None:
        if self._labels.study.without_model:
            raise ForbiddenError(WITHHELD)

    def _current(self, case: Case) -> tuple[Mask, list[Lesion]]:
        if label := self._labels.standing(case).label:
            return (mask := self._labels.mask(case, label)), self.lesions.of(case, mask, label)
        proposal = self.preview(case)[0]
        return proposal.mask, self.lesions.of(case, proposal.mask, proposal)

    def make(self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY) -> Proposed:
        """Kept as the case's latest, so that a reading can say that it started from it."""
        proposal, maker = self.preview(case, model, sensitivity)
        latest = self._labels.record(case).proposal
        return latest if latest and latest.maker == maker else self._labels.add_proposal(case, proposal, maker)

    def preview(
        self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY
    ) -> tuple[Proposal, Maker]:
        """Naming the model, or another sensitivity, asks for the model's own even where a label could be carried."""
        self.check_allowed()
        if (model, sensitivity) == (AUTO, DEFAULT_SENSITIVITY) and (carried := self.carried(case)):
            return self.read(case, carried), carried.maker
        live, baseline = self._models.suited_to(case.modality, model), self.follow_up.baseline(case)
        if not (baseline and any(track.place for track in baseline.tracks)):
            return self.unprompted(case, live, sensitivity)
        maker = replace(_maker(live, sensitivity), prompted_by=baseline.case, prompts=baseline.fingerprint)

        def prompted() -> Proposal:
            return self.follow_up.prompted(case, baseline, live.segmenter, self.unprompted(case, live, sensitivity)[0])

        return self._once(case, maker, prompted), maker

    def unprompted(
        self, case: Case, live: LiveModel, sensitivity: float = DEFAULT_SENSITIVITY
    ) -> tuple[Proposal, Maker]:
        """The model's own, also in a study without the model, where it must reach no reader."""
        maker = _maker(live, sensitivity)
        with naming(case.id):
            return self._once(case, maker, lambda: live.segmenter.segment(self._cases.image(case), sensitivity)), maker

    def _once(self, case: Case, maker: Maker, make: Callable[[], Proposal]) -> Proposal:
        for kept in self._labels.record(case).of_kind(Proposed):
            if kept.maker == maker:
                return self.read(case, kept)
        if not self._cases.timelines.scans.get(case.source.patient):
            return make()
        with self._remembering:
            known = self._made.get(key := (case.image_key, maker))
        made = known or make()
        with self._remembering:
            self._made[key] = made
        return made

    def read(self, case: Case, kept: Proposed) -> Proposal:
        findings = tuple(Finding(point, confidence) for point, confidence in kept.confidences.items())
        return Proposal(self._labels.mask(case, kept), findings, kept.uncertainty, kept.near_misses, kept.warning)

    def origins(self, cases: Iterable[Case]) -> dict[str, list[Origin]]:
        """By unread CT case, the labels that may fit it: those carried to it before, then its phantom's latest."""
        requested = self._carries.requested()
        scans = [c for c in cases if c.modality is Modality.CT and (c.source.row.phantom or c.id in requested)]
        # A carried label would show a blind reader another's work.
        if not scans or self._labels.study.readers > 1:
            return {}
        labels = {case.id: (case, label) for case, label in self._labels.counting() if case.modality is Modality.CT}
        sources, by_phantom = self._carries.sources(), defaultdict(list)
        for case, _ in sorted(labels.values(), key=lambda origin: -origin[1].number):
            if case.source.row.phantom and case.id not in sources:
                by_phantom[case.source.row.phantom].append(case.id)
        found = {}
        for case in (case for case in scans if self._labels.standing(case).is_open):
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

    def carried(self, case: Case) -> Proposed | None:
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
        image, lesions = self._cases.image(source), self.lesions.of(source, mask, label)
        try:
            moved = carrying.carry(image, mask, lesions, self._cases.image(target), model)
        except InputError as error:
            return Carry(source.id, label.number, None, {}, str(error))
        maker = Maker(CARRIED, carried_from=source.id, label=label.number)
        return Carry(
            source.id, label.number, self._labels.add_proposal(target, moved.proposal, maker).number, moved.numbers
        )
