"""Keeping a workspace and its PACS in step: listing, fetching ahead, and storing labels back if the admin asks."""

import random
import time
from contextlib import suppress

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.formats.dicom import datasets
from lungseg_app.labelling.results import result_of
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.pacs.address import states_to_send
from lungseg_app.pacs.client import Client
from lungseg_app.pacs.source import PacsSource
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import DICOM_SEG, Reading

LISTING_SECONDS, RETRYING_SECONDS = 30.0, 300.0
# While readers are asking for cases, this many unlabelled ones are kept ready.
AHEAD = 4


def _content(reading: Reading) -> tuple[str, str]:
    return reading.mask, repr(
        sorted((each.number, sorted(each.attributes.items())) for each in reading.lesions if each.attributes)
    )


class Link:
    def __init__(self, workspace: Workspace, address: str) -> None:
        self._workspace, self._client = workspace, Client(address)
        self._source = workspace.cases.remote = PacsSource(workspace.database, self._client)
        self._states, self._next_listing = states_to_send(), 0.0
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
        cases, held = self._workspace.cases, self._workspace.handouts.holders()
        taken = {*held, *(case.id for case, _ in self._workspace.labels.counting())}
        for modality in {case.modality for case in cases.all() if case.id in held}:
            free = [case for case in cases.all() if case.modality is modality and case.id not in taken]
            waiting = [case for case in self._source.waiting() if case.modality is modality]
            if waiting and len(free) < AHEAD:
                with suppress(InputError):
                    cases.get(random.choice(waiting).id)

    def _unsent(self) -> list[tuple[Case, Reading]]:
        """Worked out from the labels themselves, so that no crash can lose one on its way."""
        if not self._states:
            return []
        sent, unsent = {row[0] for row in self._workspace.database.run("SELECT revision FROM pacs_sent")}, []
        for case, record in self._workspace.labels.records():
            if (label := record.standing.label) and record.standing.state in self._states:
                # A SEG came from the PACS, and a label that was submitted again unchanged is there already.
                there = {_content(r) for r in record.of_kind(Reading) if r.number in sent or r.reader == DICOM_SEG}
                unsent += [(case, label)] if _content(label) not in there and self._source.state(case.id) else []
        return unsent

    def send(self) -> None:
        for case, label in self._unsent():
            if self._refused.get(case.id, (0.0,))[0] > time.monotonic():
                continue
            try:
                self._client.store_once(list(datasets(result_of(self._workspace, case), case.source.files).values()))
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
            self._workspace.database.run("INSERT OR IGNORE INTO pacs_sent VALUES (?, ?)", label.number, time.time())
        self._outage = None
