"""Working ahead of the readers: a proposal and a score for each unlabelled case, and a suspicion for each label."""

import random
import time
from collections.abc import Iterable, Iterator

import numpy as np

from lungseg_app import training_status
from lungseg_app.errors import InputError
from lungseg_app.evaluation.suspicion import suspicion
from lungseg_app.imaging import Modality
from lungseg_app.learning.selection import is_leased
from lungseg_app.models.catalogue import AUTO
from lungseg_app.store.assessments import Assessment
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import PROPOSAL, authoritative
from lungseg_app.thumbnails import thumbnail_of
from lungseg_app.workspace import Workspace

REFUSED = -1.0
# After this long, what is left is put in order again: there may be new cases, or a new version.
ROUND_SECONDS = 20.0


class Assessor:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def _subjects(self, cases: Iterable[Case]) -> Iterator[tuple[Case, str]]:
        workspace = self._workspace
        weights = {modality: workspace.proposals.model(AUTO, modality)[1].fingerprint for modality in Modality}
        labels, origins = workspace.labels.all_current(), workspace.proposals.origins()
        for case in cases:
            label = authoritative(labels[case.id]) if case.id in labels else None
            carriable = [origin.drawn_in for _, origin in origins[case.id]] if case.id in origins else ""
            yield case, f"{case.digest} {case.signature} {weights[case.modality]} {label and label.number} {carriable}"

    def fresh(self, cases: Iterable[Case]) -> dict[str, Assessment]:
        """The assessments that hold for the cases, their labels and the live versions as they are now."""
        known = self._workspace.assessments.all()
        return {
            case.id: found
            for case, subject in self._subjects(cases)
            if (found := known.get(case.id)) and found.subject == subject
        }

    def pending(self) -> list[Case]:
        """Unlabelled cases first, and of those the ones that an earlier version doubted most."""
        workspace = self._workspace
        cases, queue, known = workspace.cases.all(), workspace.cases.queue(), workspace.assessments.all()
        fresh, labels = self.fresh(cases), workspace.labels.all_current()

        def is_open(case: Case) -> bool:
            """Clicks in Slicer start from the stored proposal, which must not change under a reader's hands."""
            return set(labels.get(case.id, ())) == {PROPOSAL} and case.id in queue and is_leased(queue[case.id][0])

        def urgency(case: Case) -> tuple[bool, float]:
            doubt = known[case.id].doubt if case.id in known else 1 + random.random()
            return authoritative(labels.get(case.id, {})) is None, doubt

        return sorted((case for case in cases if case.id not in fresh and not is_open(case)), key=urgency, reverse=True)

    def work(self, cases: Iterable[Case], seconds: float = ROUND_SECONDS) -> int:
        """Gives the number of cases that there was time for; at least one."""
        deadline, count = time.monotonic() + seconds, 0
        for case in cases:
            [(_, subject)] = self._subjects([case])
            try:
                assessment = Assessment(subject, *self._assess(case))
            except InputError:
                # It is handed out last, and whoever opens it is told why.
                assessment = Assessment(subject, REFUSED, np.zeros(0))
            self._workspace.assessments.put(case.id, assessment)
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

    def _assess(self, case: Case) -> tuple[float, np.ndarray]:
        workspace = self._workspace
        image, (_, model) = workspace.cases.image(case), workspace.proposals.model(AUTO, case.modality)
        workspace.sides.likeness(case)
        if label := workspace.submitted(case):
            proposal = model.segment(image)
            doubt = suspicion(model, image, label, proposal)
            for revision in workspace.labels.current(case).values():
                workspace.labels.agreement(revision)
        else:
            proposal = workspace.proposals.make_ahead(case)
            doubt = proposal.uncertainty
        thumbnail_of(workspace, case)
        return doubt, model.embedding(image, proposal)
