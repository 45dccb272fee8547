"""Keeping a workspace and its PACS in step: listing, fetching ahead, and storing each approved label back."""

import random
import time
from contextlib import suppress

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.formats.dicom import datasets
from lungseg_app.labelling.results import result_of
from lungseg_app.labelling.strategies import is_leased
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.pacs.client import Client
from lungseg_app.pacs.source import PacsSource
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import FINAL, Revision, authoritative
from lungseg_app.store.segmentations import AUTHOR

LISTING_SECONDS, RETRYING_SECONDS = 30.0, 300.0
# While readers are asking for cases, this many unlabelled ones are kept ready.
AHEAD = 4


class Link:
    def __init__(self, workspace: Workspace, address: str) -> None:
        self._workspace, self._client = workspace, Client(address)
        self._source = workspace.cases.remote = PacsSource(workspace.database, self._client)
        self._next_listing = 0.0
        self._refused: dict[str, tuple[float, str]] = {}
        self._outage: str | None = None

    def problems(self) -> list[str]:
        waiting = self._outage and f"PACS: {len(self._unsent())} labels wait to be sent, since {self._outage}"
        return [line for line in (self._source.problem, waiting, *(why for _, why in self._refused.values())) if line]

    def list_if_due(self) -> None:
        """A large PACS is asked for a tenth of the time at most."""
        if (began := time.monotonic()) > self._next_listing:
            self._source.look()
            pause = 0 if self._source.problem else max(LISTING_SECONDS, 10 * (time.monotonic() - began))
            self._next_listing = time.monotonic() + pause

    def fetch_ahead(self) -> None:
        cases, labels = self._workspace.cases, self._workspace.labels.all_current()
        leased = {name for name, (handed_out, _) in cases.queue().items() if is_leased(handed_out)}
        for modality in {case.modality for case in cases.all() if case.id in leased}:
            free = [
                c
                for c in cases.all()
                if c.modality is modality and c.id not in leased and FINAL not in labels.get(c.id, ())
            ]
            waiting = [case for case in self._source.waiting() if case.modality is modality]
            if waiting and len(free) < AHEAD:
                with suppress(InputError):
                    cases.get(random.choice(waiting).id)

    def _unsent(self) -> list[tuple[Case, Revision]]:
        """Worked out from the labels themselves, so that no crash can lose one on its way."""
        sent = {row[0] for row in self._workspace.database.run("SELECT revision FROM pacs_sent")}
        labels = self._workspace.labels.all_current()
        own = (case for case in self._workspace.cases.all() if case.id in labels and self._source.state(case.id))
        return [
            (case, label)
            for case in own
            if (label := authoritative(labels[case.id]))
            and not (
                label.is_flagged
                or label.drawn_in in sent
                or (label.author == AUTHOR and "restored_from" not in label.info)
            )
        ]

    def send(self) -> None:
        for case, label in self._unsent():
            if self._refused.get(case.id, (0.0,))[0] > time.monotonic():
                continue
            try:
                self._client.store_once(datasets(result_of(self._workspace, case), case.source.files))
            except UnavailableError as error:
                self._outage = str(error)
                return
            except InputError as error:
                self._refused[case.id] = (
                    time.monotonic() + RETRYING_SECONDS,
                    f"{case.id}: its label was not sent: {error}",
                )
                continue
            self._refused.pop(case.id, None)
            self._workspace.database.run("INSERT OR IGNORE INTO pacs_sent VALUES (?, ?)", label.drawn_in, time.time())
        self._outage = None
