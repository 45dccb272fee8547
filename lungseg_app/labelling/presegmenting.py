"""Pre-segmenting ahead of the readers: a proposal for each unlabelled case, and a quality score for each label."""

import random
import time
from collections.abc import Iterator, Sequence

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.evaluation.label_quality import label_quality
from lungseg_app.imaging import Modality
from lungseg_app.labelling.thumbnails import thumbnail_of
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store import training_status
from lungseg_app.store.cases import Case
from lungseg_app.store.presegmentations import Presegmentation

REFUSED = -1.0
# After this long, what is left is put in order again: there may be new cases, or a new version.
ROUND_SECONDS = 20.0


class Presegmenter:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def _subjects(self, cases: Sequence[Case]) -> Iterator[tuple[Case, str]]:
        """Each case, with all that its result depends on."""
        workspace = self._workspace
        weights = {modality: workspace.models.suited_to(modality).segmenter.fingerprint for modality in Modality}
        labels = {case.id: label.number for case, label in workspace.labels.counting()}
        origins, study = workspace.proposals.origins(cases), workspace.labels.study
        for case in cases:
            carriable = sorted(label.number for _, label in origins[case.id]) if case.id in origins else ""
            subject = f"{case.digest} {case.signature} {weights[case.modality]} {labels.get(case.id)} {carriable}"
            if earlier := workspace.cases.timelines.before(case):
                subject += f" after {[(scan.signature, labels.get(scan.id)) for scan in earlier]} {study.readers > 1}"
            yield case, subject + " withheld" * (study.without_model and case.id not in labels)

    def fresh(self, cases: Sequence[Case]) -> dict[str, Presegmentation]:
        """The results that hold for the cases, their labels and the live versions as they are now."""
        known = self._workspace.presegmentations.all()
        return {
            case.id: found
            for case, subject in self._subjects(cases)
            if (found := known.get(case.id)) and found.subject == subject
        }

    def pending(self) -> list[Case]:
        """Unlabelled cases first. They are shuffled, so that those that are ready are a fair sample to choose from."""
        cases = self._workspace.cases.all()
        fresh, labelled = self.fresh(cases), {case.id for case, _ in self._workspace.labels.counting()}
        stale = (case for case in cases if case.id not in fresh)
        return sorted(stale, key=lambda case: (case.id in labelled, random.random()))

    def work(self, cases: Sequence[Case], seconds: float = ROUND_SECONDS) -> int:
        """Gives the number of cases that there was time for; at least one."""
        deadline, count = time.monotonic() + seconds, 0
        for case, subject in self._subjects(cases):
            try:
                presegmentation = Presegmentation(subject, *self._presegment(case))
            except InputError:
                # It is handed out last, and whoever opens it is told why.
                presegmentation = Presegmentation(subject, REFUSED, np.zeros(0))
            self._workspace.presegmentations.put(case.id, presegmentation)
            count += 1
            if time.monotonic() > deadline:
                break
        return count

    def finish(self, linger_seconds: float = 0) -> int:
        """Work until nothing has been pending for so long, and give the number of cases."""
        workspace, count, busy = self._workspace, 0, time.monotonic()
        workspace.refresh()
        while True:
            if linger_seconds and training_status.running(workspace.database):
                # The version that it would work with is about to be replaced.
                busy = time.monotonic()
            elif pending := self.pending():
                count, busy = count + self.work(pending), time.monotonic()
            elif time.monotonic() - busy >= linger_seconds:
                return count
            time.sleep(min(linger_seconds, 1))
            workspace.cases.follow()

    def _presegment(self, case: Case) -> tuple[float, np.ndarray]:
        workspace = self._workspace
        image, model = workspace.cases.image(case), workspace.models.suited_to(case.modality).segmenter
        workspace.split.perceptual_hash(case)
        if label := workspace.labels.standing(case).label:
            proposal = model.segment(image)
            uncertainty = 1 - label_quality(model, image, workspace.labels.mask(case, label), proposal)
            workspace.labels.agreement(label)
            workspace.follow_up.baseline(case)
        else:
            proposal = workspace.proposals.read(case, workspace.proposals.make(case))
            uncertainty = proposal.uncertainty
        thumbnail_of(workspace, case)
        return uncertainty, model.embedding(image, proposal)
