"""What a reader starts from: the live model's mask, or a label carried over from another scan of the same phantom."""

from collections import defaultdict
from typing import Any

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling import carrying
from lungseg_app.labelling.live_models import LiveModel, LiveModels
from lungseg_app.measurements import Lesion, measure
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding, Proposal
from lungseg_app.store.carries import Carries, Carry
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.labels import FINAL, PROPOSAL, Labels, Revision, authoritative

CARRIED = "carried"
# A phantom may have been scanned with several layouts under one name. So many of their labels are tried.
MAX_ORIGINS = 3


def _made_by(live: LiveModel, sensitivity: float = DEFAULT_SENSITIVITY) -> dict[str, Any]:
    model = live.segmenter
    return {"model": model.name, "version": live.version, "weights": model.fingerprint, "sensitivity": sensitivity}


class Proposals:
    """Every proposal is kept, but never as the final label."""

    def __init__(self, cases: Cases, labels: Labels, models: LiveModels, carries: Carries) -> None:
        self._cases, self._labels, self._models, self._carries = cases, labels, models, carries

    def make(self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY) -> Proposal:
        """Naming the model, or another sensitivity, asks for the model's own even where a label could be carried."""
        if (model, sensitivity) == (AUTO, DEFAULT_SENSITIVITY) and (carried := self._carried(case)):
            return carried
        live = self._models.suited_to(case.modality, model)
        made_by = _made_by(live, sensitivity)
        if not (proposal := self._kept(case, made_by)):
            with naming(case.id):
                proposal = live.segmenter.segment(self._cases.image(case), sensitivity)
            self._keep(case, proposal, made_by)
        return proposal

    def make_ahead(self, case: Case) -> Proposal:
        """As ``make``, but never in place of what a reader has asked this version for, before or meanwhile."""
        if carried := self._carried(case):
            return carried
        live = self._models.suited_to(case.modality)
        made_by = _made_by(live)
        proposal = self._kept(case, made_by) or live.segmenter.segment(self._cases.image(case))
        if not self._kept(case, {"weights": live.segmenter.fingerprint}):
            self._keep(case, proposal, made_by)
        return proposal

    def lesions(self, case: Case, mask: Mask) -> list[Lesion]:
        """With the latest proposal's confidences, and their numbers in any scan that they were carried from."""
        proposal = self._labels.current(case).get(PROPOSAL)
        confidences = {tuple(point): value for point, value in proposal.info["findings"]} if proposal else {}
        carries = self._carries.of(case) if case.modality is Modality.CT else []
        numbers = next((carry.numbers for carry in carries if carry.proposal), None)
        return measure(self._cases.image(case), mask, confidences, numbers)

    def _kept(self, case: Case, made_by: dict[str, Any]) -> Proposal | None:
        kept = self._labels.current(case).get(PROPOSAL)
        return self._read(case, kept) if kept and made_by.items() <= kept.info.items() else None

    def _read(self, case: Case, kept: Revision) -> Proposal:
        findings = tuple(Finding(tuple(point), confidence) for point, confidence in kept.info["findings"])
        return Proposal(self._labels.mask(case, kept), findings, kept.info["uncertainty"])

    def _keep(self, case: Case, proposal: Proposal, made_by: dict[str, Any]) -> Revision:
        facts = {"findings": [(f.point, f.confidence) for f in proposal.findings], "uncertainty": proposal.uncertainty}
        return self._labels.add(case, PROPOSAL, proposal.mask, made_by["model"], made_by | facts)

    def origins(self) -> dict[str, list[tuple[Case, Revision]]]:
        """By unlabelled CT case, the labels that may fit it: one that was carried to it, then its patient's latest."""
        labels, sources = self._labels.all_current(), self._carries.sources()
        scans = [case for case in self._cases.all() if case.modality is Modality.CT]
        approved = {
            case.id: (case, label)
            for case in scans
            if (label := authoritative(labels.get(case.id, {}))) and not label.is_flagged
        }
        by_patient = defaultdict(list)
        for case, label in sorted(approved.values(), key=lambda pair: -pair[1].drawn_in):
            if case.id not in sources:
                by_patient[case.source.patient].append((case, label))
        found = {}
        for case in (case for case in scans if FINAL not in labels.get(case.id, ())):
            earlier = [approved[sources[case.id]]] if sources.get(case.id) in approved else []
            if own := [*earlier, *(pair for pair in by_patient.get(case.source.patient, ()) if pair not in earlier)]:
                found[case.id] = own[:MAX_ORIGINS]
        return found

    def _carried(self, case: Case) -> Proposal | None:
        for source, label in self.origins().get(case.id, ()) if case.modality is Modality.CT else ():
            if (carry := self.carry(source, label, case)).proposal:
                made_by = {"model": CARRIED, "label": carry.label}
                if not (proposal := self._kept(case, made_by)):
                    proposal = self._read(case, self._labels.numbered(case, carry.proposal))
                    self._keep(case, proposal, made_by)
                return proposal
        return None

    def carry(self, source: Case, label: Revision, target: Case) -> Carry:
        """Each label is tried once on each scan."""
        for known in self._carries.of(target):
            if known.label == label.drawn_in:
                return known
        mask, model = self._labels.mask(source, label), self._models.suited_to(target.modality).segmenter
        image, lesions = self._cases.image(source), self.lesions(source, mask)
        try:
            moved = carrying.carry(image, mask, lesions, self._cases.image(target), model)
        except InputError as error:
            carry = Carry(source.id, label.drawn_in, None, {}, str(error))
        else:
            kept = self._keep(target, moved.proposal, {"model": CARRIED, "label": label.drawn_in})
            carry = Carry(source.id, label.drawn_in, kept.number, moved.numbers)
        self._carries.add(target, carry)
        return carry
