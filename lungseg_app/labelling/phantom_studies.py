"""Scoring the live model on a phantom's scans: against its true nodules or, without those, against labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.evaluation.phantom import ScanScore, TrueNodule, scored
from lungseg_app.formats import truth
from lungseg_app.formats.phantom_study import PhantomStudy, settings_of
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling.carrying import align
from lungseg_app.labelling.pairing import voxel_at
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.progress import progress
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Proposed, Reading

MIN_LABELLED_SCANS = 3
NO_PHANTOM = f"there is no {truth.NAME}, and no phantom has {MIN_LABELLED_SCANS} scans with a label"


class PhantomStudies:
    """``problems`` gains what has to be left out."""

    def __init__(self, workspace: Workspace, problems: list[str], table: Path | None = None) -> None:
        self._workspace, self._problems = workspace, problems
        self._table = table or workspace.database.studies / truth.NAME
        self._truth: dict[str, list[TrueNodule]] = {}
        try:
            self._truth = truth.read_truth(self._table) if table or self._table.is_file() else {}
        except InputError as error:
            problems.append(str(error))
        self._live = workspace.models.suited_to(Modality.CT)

    def of(self, cases: Sequence[Case] | None = None) -> Iterator[PhantomStudy]:
        """The studies that these cases are part of, or all."""
        workspace, sources = self._workspace, self._workspace.carries.sources()
        scans = {case.id: case for case in workspace.cases.all() if case.modality is Modality.CT}
        if cases is None and (unknown := sorted(self._truth.keys() - scans.keys())):
            self._problems.append(f"{self._table.name}: no CT scan has the id {', '.join(unknown[:5])}")
        groups = defaultdict(list)
        for case in scans.values():
            source = scans.get(sources.get(case.id, ""), case).source
            groups[source.row.phantom or source.patient].append(case)
        for name, group in groups.items():
            if cases is None or {case.id for case in cases} & {case.id for case in group}:
                yield from self._study(name, group)

    def _study(self, name: str, group: Sequence[Case]) -> Iterator[PhantomStudy]:
        listed = next((case for case in group if case.id in self._truth), None)
        is_phantom = listed or any(case.source.row.phantom for case in group)
        if any(self._workspace.labels.record(case).is_blind for case in group):
            self._problems += [f"phantom {name}: its scans are still being read blind"] if is_phantom else []
            return
        if not listed and len(group) < MIN_LABELLED_SCANS:
            return
        references = {case.id: self._reference(case, carrying=not listed) for case in group}
        group = group if listed else [case for case in group if references[case.id]]
        if not listed and (len(group) < MIN_LABELLED_SCANS or not (is_phantom or self._is_rigid(group))):
            return
        study = PhantomStudy(name, self._live.title, self._table.name if listed else None)
        for case in progress(group, unit="scan"):
            try:
                study.add(case.id, self._score(case, listed, references[case.id]), references[case.id])
            except InputError as error:
                self._problems.append(f"phantom {name}, {case.id}: {error}")
        if study.scans:
            yield study

    def _reference(self, case: Case, carrying: bool) -> Reading | Proposed | None:
        """The label or, if ``carrying``, one that was carried from another scan."""
        label = self._workspace.labels.standing(case).label
        return label or (self._workspace.proposals.carried(case) if carrying else None)

    def _is_rigid(self, group: Sequence[Case]) -> bool:
        """A patient's follow-up scans are no phantom study."""
        if self._workspace.carries.sources().keys() & {case.id for case in group}:
            return True

        def fits() -> bool:
            with suppress(InputError):
                return align(*map(self._workspace.cases.image, group[:2])).size > 0
            return False

        return self._workspace.derived.get(bool, group[0], group[1].image_key, fits)

    def _score(self, case: Case, listed: Case | None, reference: Reading | Proposed | None) -> ScanScore:
        workspace, listed = self._workspace, case if case.id in self._truth else listed

        def made() -> ScanScore:
            label = workspace.labels.mask(case, reference) if reference else None
            nodules = self._true_nodules(case, listed) if listed else self._labelled(case, label, reference)
            image, proposal = workspace.cases.image(case), workspace.proposals.unprompted(case, self._live)[0]
            return scored(image, proposal.mask, nodules, label, settings_of(case.source, image))

        known = listed and (listed.image_key, self._truth[listed.id]), reference and reference.number
        return workspace.derived.get(ScanScore, case, (known, case.source.row, self._live.segmenter.fingerprint), made)

    def _true_nodules(self, case: Case, listed: Case) -> list[TrueNodule]:
        """With their centres as the scan's indices. One that the table lacks is aligned with one that it has."""
        source, nodules = self._workspace.cases.image(listed), self._truth[listed.id]
        places = [source.geometry.to_index(each.centre) if each.in_mm else each.centre for each in nodules]
        for nodule, place in zip(nodules, places, strict=True):
            if not voxel_at(source, source.geometry.to_world(place)):
                raise InputError(f"{self._table.name} puts nodule {nodule.name} outside {listed.id}")
        image = self._workspace.cases.image(case)
        move = np.eye(4) if case is listed else np.linalg.inv(align(source, image))
        moved = (voxel_at(image, image.geometry.to_world((move @ [*place, 1])[:3])) for place in places)
        return [replace(each, centre=at, in_mm=False) for each, at in zip(nodules, moved, strict=True) if at]

    def _labelled(self, case: Case, label: Mask | None, reference: Reading | Proposed | None) -> list[TrueNodule]:
        """Only scans that a label was carried between are known to number their nodules alike."""
        assert label
        root = self._workspace.carries.sources().get(case.id, case.id)
        return [
            TrueNodule(f"{each.number} of {root}", each.row().get("shape", "unknown"), each.at, False, each.volume or 0)
            for each in self._workspace.lesions.of(case, label, reference)
        ]
