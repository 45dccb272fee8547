"""What each reader is working on: which case they get next, and which mask they have before them."""

import threading
import time

import numpy as np

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.imaging import Mask, Modality
from lungseg_app.labelling import strategies
from lungseg_app.labelling.presegmenting import REFUSED, Presegmenter
from lungseg_app.labelling.strategies import STRATEGIES, Strategy
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import FINAL, PROPOSAL, authoritative
from lungseg_app.store.presegmentations import Presegmentation

REOPENING_SECONDS = 300
# How long a reader waits for cases to be pre-segmented when the background has not got to any.
PATIENCE_SECONDS = 2.0
MAX_TRIES = 10


class CaseQueue:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._presegmenter = workspace, Presegmenter(workspace)
        self._handing_out, self._rng = threading.Lock(), np.random.default_rng()
        self._reopened: dict[tuple[str, str], float] = {}
        self._on_proposal: set[tuple[str, str]] = set()

    def next_case(
        self, name: str, reader: str = "", other_than: Case | None = None, modality: Modality | None = None
    ) -> Case | None:
        """The case is leased, so that the next reader gets another."""
        workspace, strategy = self._workspace, STRATEGIES[name]
        with self._handing_out:
            workspace.keep_fresh()
            if not (choices := self._choices(strategy, other_than, modality)):
                workspace.refresh()
                choices = self._choices(strategy, other_than, modality)
            if case := self._at_hand(strategy, choices):
                workspace.cases.hand_out(case, reopened=strategy.reopens)
                if strategy.reopens:
                    self._reopened[reader, case.id] = time.monotonic() + REOPENING_SECONDS
            return case

    def _at_hand(self, strategy: Strategy, choices: list[Case]) -> Case | None:
        """A case from a PACS is fetched now, and may turn out to be unusable or out of reach."""
        for tries_left in reversed(range(MAX_TRIES)):
            if not choices:
                break
            case = self._choose(strategy, choices)
            try:
                return self._workspace.cases.get(case.id)
            except UnavailableError:
                if not (choices := [other for other in choices if other.digest]):
                    raise
            except InputError:
                if not tries_left:
                    raise
                choices = [other for other in choices if other is not case]
        return None

    def _choices(self, strategy: Strategy, other_than: Case | None, modality: Modality | None) -> list[Case]:
        labels, queue = self._workspace.labels.all_current(), self._workspace.cases.queue()
        cases = {
            case.id: case
            for case in self._workspace.cases.listed()
            if (FINAL in labels.get(case.id, ())) == strategy.reopens and modality in (None, case.modality)
        }
        cases.pop(other_than.id if other_than else "", None)
        if not strategy.reopens:
            return [cases[name] for name in strategies.available(cases, queue)]
        # Each label is served once before any is served again, and what a reader then submits is no new label.
        reopened = self._workspace.cases.reopened()
        since = {name: labels[name][FINAL].created - strategies.LEASE_SECONDS for name in cases}
        unseen = [case for name, case in cases.items() if reopened.get(name, 0) < since[name]]
        return unseen or sorted(cases.values(), key=lambda case: reopened[case.id])[:1]

    def _choose(self, strategy: Strategy, choices: list[Case]) -> Case:
        any_one = choices[self._rng.integers(len(choices))]
        if not strategy.rule or len(choices) == 1 or not (choices := [case for case in choices if case.digest]):
            return any_one
        if not (fresh := self._presegmenter.fresh(choices)):
            self._presegmenter.work((choices[n] for n in self._rng.permutation(len(choices))), PATIENCE_SECONDS)
            fresh = self._presegmenter.fresh(choices)
        if not (ready := [case for case in choices if case.id in fresh and fresh[case.id].uncertainty != REFUSED]):
            return any_one
        if strategy.rule is strategies.most_uncertain:
            return ready[strategy.rule([fresh[case.id] for case in ready], (), self._rng)]
        # The two models' embeddings cannot be compared, so each modality gets turns in proportion to its cases.
        modality = ready[self._rng.integers(len(ready))].modality
        ready = [case for case in ready if case.modality is modality]
        done = [each for each in self._done() if each.embedding.shape == fresh[ready[0].id].embedding.shape]
        return ready[strategy.rule([fresh[case.id] for case in ready], done, self._rng)]

    def _done(self) -> list[Presegmentation]:
        """Of the cases that are labelled or leased, the latest last."""
        workspace = self._workspace
        times = {name: tags[FINAL].created for name, tags in workspace.labels.all_current().items() if FINAL in tags}
        times |= {name: when for name, (when, _) in workspace.cases.queue().items() if strategies.is_leased(when)}
        known = workspace.presegmentations.all()
        return [known[name] for name in sorted(times, key=times.__getitem__) if name in known]

    def first_look(self, case: Case, reader: str, model: str, sensitivity: float) -> Mask:
        """A proposal. Slicer asks for one on whatever it opens, so a case that was just reopened gives its label."""
        if time.monotonic() < self._reopened.pop((reader, case.id), 0.0) and (label := self.label(case, reader)):
            return label
        mask = self._workspace.proposals.make(case, model, sensitivity).mask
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
            return workspace.proposals.make(case).mask
        except InputError:
            # A reader may see a lesion where no lung was found.
            return Mask.empty(workspace.cases.image(case).geometry)
