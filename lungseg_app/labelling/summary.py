"""The state of the loop, as the dashboard shows it."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from lungseg_app.imaging import Modality
from lungseg_app.labelling import effort
from lungseg_app.labelling.new_labels import AUTOMATIC, new_labels
from lungseg_app.labelling.notices import described, names
from lungseg_app.labelling.presegmenting import REFUSED, Presegmenter
from lungseg_app.labelling.study_summary import study_summary
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.store import training_status
from lungseg_app.store.cases import Case
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import Reading
from lungseg_app.store.standing import State

MAX_POINTS = 1000
# Agreements that are worked out for one request; the rest come with the next ones, or from the background.
MAX_NEW_AGREEMENTS = 8


def summary(workspace: Workspace) -> dict[str, Any]:
    records = workspace.labels.records()
    cases = [case for case, _ in records]
    labels = {case.id: label for case, record in records if (label := record.standing.label)}
    states = Counter((case.modality, record.standing.state) for case, record in records)
    fresh = Presegmenter(workspace).fresh(cases)
    ready = {name for name, found in fresh.items() if name not in labels and found.uncertainty != REFUSED}
    totals, done, proposed = (
        Counter(case.modality for case in cases if names is None or case.id in names) for names in (None, labels, ready)
    )
    authors = Counter((labels[case.id].reader, case.modality) for case in cases if case.id in labels)
    status = training_status.latest(workspace.database)
    agreement = {
        m: _agreement(workspace, [labels[c.id] for c in cases if c.modality is m and c.id in labels]) for m in Modality
    }
    agreements = workspace.labels.agreements()
    return {
        "name": workspace.database.studies.name,
        "progress": [
            {"modality": m, "cases": totals[m], "submitted": done[m], "ready": proposed[m]}
            | {state: states[m, state] for state in State}
            for m in Modality
        ],
        "annotators": [
            {"name": name, **{m.value: authors[name, m] for m in Modality}} for name in sorted({a for a, _ in authors})
        ],
        "agreement": agreement,
        "effort": {
            m: effort.by_version(effort.first_readings(r for case, r in records if case.modality is m), agreements)
            for m in Modality
        },
        "models": [
            {
                "name": name,
                "modality": kind.modality,
                "new_labels": len(new_labels(workspace, name)),
                "before_live": workspace.versions.before_live(name),
                "versions": list(map(asdict, workspace.versions.all(name))),
            }
            for name, kind in catalogue.MODELS.items()
        ],
        "study": study_summary(workspace, records),
        "training": status and asdict(status),
        "automatic": workspace.database.setting(AUTOMATIC, 0),
    }


def _agreement(workspace: Workspace, labels: list[Reading]) -> list[dict[str, Any]]:
    """Each label's Dice with the proposal that it grew from, and that proposal's version, oldest first."""
    versions = {r.number: r.proposal.maker.version for r in labels if r.proposal and not r.proposal.maker.carried_from}
    latest = sorted((label for label in labels if label.number in versions), key=lambda r: r.number)[-MAX_POINTS:]
    known = workspace.labels.agreements()
    for label in [label for label in latest if label.number not in known][-MAX_NEW_AGREEMENTS:]:
        if (dice := workspace.labels.agreement(label)) is not None:
            known[label.number] = dice
    return [
        {"id": r.case_id, "time": r.created, "dice": known[r.number], "version": versions[r.number]}
        for r in latest
        if r.number in known
    ]


def case_list(workspace: Workspace, search: str, offset: int, limit: int) -> dict[str, Any]:
    """Cases whose id, modality or standing has a word that begins with each of ``search``, or whose id holds it.

    An ``offset`` past the end gives the last page.
    """
    holders, words = workspace.handouts.holders(), search.casefold().split()

    def standing(case: Case, record: Record) -> str:
        is_named = case.id in holders and not record.is_blind
        return described(record.standing) + (f", open with {names(holders[case.id])}" if is_named else "")

    def matches(case: Case, record: Record) -> bool:
        text = f" {case.modality} {standing(case, record)}".casefold()
        return all(word in case.id.casefold() or f" {word}" in text for word in words)

    found = [entry for entry in workspace.labels.records() if not words or matches(*entry)]
    offset = min(offset, max(0, len(found) - 1) // limit * limit)
    return {
        "total": len(found),
        "offset": offset,
        "cases": [
            {
                **{"id": case.id, "modality": case.modality, "study": case.study_uid, "fetched": bool(case.digest)},
                **{"state": record.standing.state, "described": standing(case, record)},
                "revision": record.revisions[-1].number if record.revisions else 0,
            }
            for case, record in found[offset : offset + limit]
        ],
    }
