"""What each reader is working on: which case they get next, and which mask they have before them."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor

from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask
from lungseg_app.learning import selection
from lungseg_app.models import catalogue
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import FINAL, PROPOSAL, authoritative
from lungseg_app.workspace import Workspace

REOPENING_SECONDS = 300
SCORING_SECONDS = 4.0


class Desk:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._handing_out = threading.Lock()
        self._reopened: dict[tuple[str, str], float] = {}
        self._on_proposal: set[tuple[str, str]] = set()
        self._refused: set[str] = set()
        self._scorer = ThreadPoolExecutor(1)
        self._scoring: Future[None] | None = None

    def next_case(self, strategy: str, reader: str = "", other_than: Case | None = None) -> Case | None:
        """The case is leased, so that the next reader gets another."""
        workspace, reopen = self._workspace, strategy == "submitted"
        with self._handing_out:
            workspace.keep_fresh()
            if not (choices := self._choices(reopen, other_than)):
                workspace.refresh()
                choices = self._choices(reopen, other_than)
            if not choices:
                return None
            case = self._least_certain(choices) if strategy == "uncertainty" else selection.any_of(choices)
            workspace.cases.hand_out(case)
            if reopen:
                self._reopened[reader, case.id] = time.monotonic() + REOPENING_SECONDS
            return case

    def _choices(self, labelled: bool, other_than: Case | None) -> list[Case]:
        labels = self._workspace.labels.all_current()
        cases = {
            case.id: case for case in self._workspace.cases.all() if (FINAL in labels.get(case.id, ())) == labelled
        }
        cases.pop(other_than.id if other_than else "", None)
        return [cases[name] for name in selection.available(cases, self._workspace.cases.queue())]

    def _least_certain(self, choices: list[Case]) -> Case:
        """Of those that the live models have scored. A few seconds' more are scored for the next time."""
        if not (scores := self._scores(choices)):
            self._score(choices)
            scores = self._scores(choices)
        chosen = max(scores, key=lambda scored: scored[0])[1] if scores else choices[0]
        if len(scores) < len(choices) and not (self._scoring and not self._scoring.done()):
            self._scoring = self._scorer.submit(self._score, choices)
        return chosen

    def _scores(self, cases: list[Case]) -> list[tuple[float, Case]]:
        labels = self._workspace.labels.all_current()
        live = {name: self._workspace.versions.live(name) for name in catalogue.MODELS}
        proposals = ((labels[case.id].get(PROPOSAL), case) for case in cases if case.id in labels)
        return [
            (p.info["uncertainty"], case) for p, case in proposals if p and live[p.info["model"]] == p.info["version"]
        ]

    def _score(self, cases: list[Case]) -> None:
        deadline = time.monotonic() + SCORING_SECONDS
        done = {case.id for _, case in self._scores(cases)}
        for case in selection.shuffled([c for c in cases if c.id not in done and c.signature not in self._refused]):
            try:
                self._workspace.propose(case)
            except InputError:
                # The model cannot work on it. It comes last, and whoever opens it is told why.
                self._refused.add(case.signature)
            if time.monotonic() > deadline:
                break

    def first_look(self, case: Case, reader: str, model: str, sensitivity: float) -> Mask:
        """A proposal. Slicer asks for one on whatever it opens, so a case that was just reopened gives its label."""
        if time.monotonic() < self._reopened.pop((reader, case.id), 0.0) and (label := self.label(case, reader)):
            return label
        mask = self._workspace.propose(case, model, sensitivity)[1].mask
        if FINAL in self._workspace.labels.current(case):
            self._on_proposal.add((reader, case.id))
        # Read back now, the stored proposal is in memory when the first click comes.
        self.shown(case, reader)
        return mask

    def label(self, case: Case, reader: str) -> Mask | None:
        """The submitted label, which the reader has before them from now on."""
        if label := self._workspace.submitted(case):
            self.back_to_label(case, reader)
        return label

    def back_to_label(self, case: Case, reader: str) -> None:
        self._on_proposal.discard((reader, case.id))

    def shown(self, case: Case, reader: str) -> Mask:
        """The mask that a reader has before them: the label, unless they have asked for a proposal since."""
        workspace = self._workspace
        current = workspace.labels.current(case)
        label, proposal = authoritative(current), current.get(PROPOSAL)
        if revision := proposal if not label or (reader, case.id) in self._on_proposal else label:
            return workspace.labels.mask(case, revision)
        try:
            return workspace.propose(case)[1].mask
        except InputError:
            # A reader may see a lesion where no lung was found.
            return Mask.empty(workspace.cases.image(case).geometry)
