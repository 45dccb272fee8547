"""Which case each reader gets next."""

import threading
import time

import numpy as np

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.imaging import Modality
from lungseg_app.labelling import strategies
from lungseg_app.labelling.presegmenting import REFUSED, Presegmenter
from lungseg_app.labelling.strategies import STRATEGIES, Strategy
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store import handouts
from lungseg_app.store.cases import Case
from lungseg_app.store.presegmentations import Presegmentation
from lungseg_app.store.revisions import Decision
from lungseg_app.store.standing import Standing, State

# How long a reader waits for cases to be pre-segmented when the background has not got to any.
PATIENCE_SECONDS = 2.0
MAX_TRIES = 10
Entry = tuple[Case, Standing]


def severity(standing: Standing) -> tuple[float, int]:
    """Lower is worse: the least Dice between two blind readers on a lesion, then how many lesions they differ on."""
    info = standing.differences.info if standing.differences else {}
    return info.get("least_dice", 1.0), -info.get("differing", 0)


class CaseQueue:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._presegmenter = workspace, Presegmenter(workspace)
        self._handing_out, self._rng = threading.Lock(), np.random.default_rng()

    def next_case(
        self, name: str, reader: str, other_than: Case | None = None, modality: Modality | None = None
    ) -> Case | None:
        """The reader holds the case from now on, so that no other is offered it."""
        workspace, strategy = self._workspace, STRATEGIES[name]
        with self._handing_out:
            workspace.keep_fresh()
            if not (choices := self._choices(strategy, reader, other_than, modality)):
                workspace.refresh()
                choices = self._choices(strategy, reader, other_than, modality)
            if case := self._at_hand(strategy, choices):
                workspace.handouts.hold(case, reader, wants_reading=bool(workspace.labels.standing(case).leading))
                if strategy.reopens:
                    workspace.handouts.note_review(case)
            return case

    def held_by_others(self, name: str, reader: str, modality: Modality | None = None) -> dict[str, set[str]]:
        """Of the cases that a strategy serves, those that the reader cannot have for now, and who has each."""
        return self._taken(self._served(STRATEGIES[name], modality, reader), reader)

    def _served(self, strategy: Strategy, modality: Modality | None, reader: str | None = None) -> list[Entry]:
        if self._workspace.labels.study.locked:
            return []

        def is_served(standing: Standing) -> bool:
            if standing.is_open:
                return not strategy.reopens and all(reading.reader != reader for reading in standing.blind)
            if standing.label or standing.flag:
                return bool(standing.label) == strategy.reopens
            return strategy.reopens and bool(strategy.rule)

        entries = ((case, record.standing) for case, record in self._workspace.labels.records())
        return [entry for entry in entries if is_served(entry[1]) and modality in (None, entry[0].modality)]

    def _taken(self, entries: list[Entry], reader: str) -> dict[str, set[str]]:
        """As many may hold a case as it still needs. One that was just flagged is kept for its reader for a while."""
        holders, needed, taken = self._workspace.handouts.holders(), self._workspace.labels.study.readers, {}
        for case, standing in (entry for entry in entries if entry[0].id in holders or entry[1].flag):
            others, flag = set(holders.get(case.id, ())), standing.flag
            if flag and flag.created > time.time() - handouts.HOLD_SECONDS and self._is_returning(case, flag):
                others.add(flag.reading.reader)
            others.discard(reader)
            done = {reading.reader for reading in standing.blind}
            if len(others | done) >= needed if standing.is_open else others:
                taken[case.id] = others
        return taken

    def _is_returning(self, case: Case, flag: Decision) -> bool:
        """Whether the flagged reading's reader has yet to be shown the flag."""
        handout = self._workspace.handouts.get(case, flag.reading.reader)
        return flag.reading.is_personal and max(handout.opened, handout.skipped) < flag.created

    def _choices(
        self, strategy: Strategy, reader: str, other_than: Case | None, modality: Modality | None
    ) -> list[Case]:
        entries = self._served(strategy, modality, reader)
        left_out = {*self._taken(entries, reader), other_than.id if other_than else ""}
        entries = [entry for entry in entries if entry[0].id not in left_out]
        return self._to_review(entries, strategy, reader) if strategy.reopens else self._to_read(entries, reader)

    def _to_read(self, entries: list[Entry], reader: str) -> list[Case]:
        """The reader's flagged case; else the free ones; else the one skipped longest ago; else one they hold."""
        flagged = ((case, flag) for case, standing in entries if (flag := standing.flag))
        if own := [case for case, flag in flagged if flag.reading.reader == reader and self._is_returning(case, flag)]:
            return own[:1]
        holders, is_study = self._workspace.handouts.holders(), self._workspace.labels.study.readers > 1
        held = {name: since[reader] for name, since in holders.items() if reader in since}
        skipped = self._workspace.handouts.skipped(reader if is_study else None)
        if free := [entry for entry in entries if entry[0].id not in held and entry[0].id not in skipped]:
            # Cases that other readers have begun go first, so that they are soon complete.
            begun = [len(standing.blind) * standing.is_open + len(holders.get(case.id, ())) for case, standing in free]
            most = max(begun)
            return [case for (case, _), readers in zip(free, begun, strict=True) if readers == most]

        def rank(case: Case) -> tuple[bool, float]:
            return (True, held[case.id]) if case.id in held else (False, skipped[case.id])

        return sorted((case for case, _ in entries), key=rank)[:1]

    def _to_review(self, entries: list[Entry], strategy: Strategy, reader: str) -> list[Case]:
        """Each label is served once before any is served again, and what a reader then submits is no new label.

        To look for mistakes, disputes come first and approved labels last. Those of a study are served until they
        are settled, the worst first, and again after a skip only once the others have been.
        """
        reviewed = self._workspace.handouts.reviewed()
        if unsettled := [entry for entry in entries if not entry[1].label]:
            skipped = self._workspace.handouts.skipped(reader)
            return [min(unsettled, key=lambda entry: (skipped.get(entry[0].id, 0), severity(entry[1])))[0]]

        def is_unseen(case: Case, standing: Standing) -> bool:
            times = (standing.succession[-1].created - handouts.HOLD_SECONDS, *(r.created for r in standing.rivals))
            return reviewed.get(case.id, 0) < max(times)

        unseen = [entry for entry in entries if is_unseen(*entry)]
        for state in (State.DISPUTED, State.READ) if strategy.rule else ():
            if first := [case for case, standing in unseen if standing.state is state]:
                return first
        return [case for case, _ in unseen] or sorted((case for case, _ in entries), key=lambda c: reviewed[c.id])[:1]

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

    def _choose(self, strategy: Strategy, choices: list[Case]) -> Case:
        any_one = choices[self._rng.integers(len(choices))]
        if not strategy.rule or len(choices) == 1 or not (choices := [case for case in choices if case.digest]):
            return any_one
        if not (fresh := self._presegmenter.fresh(choices)):
            self._presegmenter.work([choices[n] for n in self._rng.permutation(len(choices))], PATIENCE_SECONDS)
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
        """Of the cases that are labelled or held, the latest last."""
        workspace = self._workspace
        times = {case.id: label.created for case, label in workspace.labels.counting()}
        times |= {name: max(since.values()) for name, since in workspace.handouts.holders().items()}
        known = workspace.presegmentations.all()
        return [known[name] for name in sorted(times, key=times.__getitem__) if name in known]
