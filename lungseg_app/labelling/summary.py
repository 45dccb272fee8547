"""The state of the loop, as the dashboard shows it."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from lungseg_app.imaging import Modality
from lungseg_app.labelling.presegmenting import REFUSED, Presegmenter
from lungseg_app.labelling.workspace import AUTOMATIC, Workspace
from lungseg_app.models import catalogue
from lungseg_app.store import training_status
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import Revision, authoritative

MAX_POINTS = 1000
# Agreements that are worked out for one request; the rest come with the next ones, or from the background.
MAX_NEW_AGREEMENTS = 8


def _labels(workspace: Workspace) -> dict[str, Revision]:
    return {name: label for name, tags in workspace.labels.all_current().items() if (label := authoritative(tags))}


def summary(workspace: Workspace) -> dict[str, Any]:
    cases, labels = workspace.cases.listed(), _labels(workspace)
    fresh = Presegmenter(workspace).fresh(cases)
    ready = {name for name, found in fresh.items() if name not in labels and found.uncertainty != REFUSED}
    totals, done, proposed = (
        Counter(case.modality for case in cases if names is None or case.id in names) for names in (None, labels, ready)
    )
    authors = Counter((labels[case.id].author, case.modality) for case in cases if case.id in labels)
    status = training_status.latest(workspace.database)
    return {
        "name": workspace.database.studies.name,
        "progress": [{"modality": m, "cases": totals[m], "submitted": done[m], "ready": proposed[m]} for m in Modality],
        "annotators": [
            {"name": name, **{m.value: authors[name, m] for m in Modality}} for name in sorted({a for a, _ in authors})
        ],
        "agreement": {
            m: _agreement(workspace, [labels[c.id] for c in cases if c.modality is m and c.id in labels])
            for m in Modality
        },
        "models": [
            {
                "name": name,
                "modality": kind.modality,
                "new_labels": workspace.new_labels(name),
                "versions": list(map(asdict, workspace.versions.all(name))),
            }
            for name, kind in catalogue.MODELS.items()
        ],
        "training": status and asdict(status),
        "automatic": workspace.database.setting(AUTOMATIC, 0),
    }


def _agreement(workspace: Workspace, labels: list[Revision]) -> list[dict[str, Any]]:
    """Each label's Dice with the proposal that it started from, and that proposal's version, oldest first."""
    drawn = workspace.labels.by_numbers({label.drawn_in for label in labels if label.proposal})
    latest = [drawn[number] for number in sorted(drawn)[-MAX_POINTS:]]
    known = workspace.labels.agreements()
    for label in [label for label in latest if label.number not in known][-MAX_NEW_AGREEMENTS:]:
        if (dice := workspace.labels.agreement(label)) is not None:
            known[label.number] = dice
    proposals = workspace.labels.by_numbers({label.proposal for label in latest if label.proposal})
    return [
        {
            "id": r.case_id,
            "time": r.created,
            "dice": known[r.number],
            "version": proposals[r.proposal].info["version"],
        }
        for r in latest
        if r.proposal and r.number in known and "version" in proposals[r.proposal].info
    ]


def case_list(workspace: Workspace, search: str, offset: int, limit: int) -> dict[str, Any]:
    """Cases whose id, modality, state or author holds every word of ``search``."""
    labels, current = _labels(workspace), workspace.labels.all_current()

    def row(case: Case) -> dict[str, Any]:
        label = labels.get(case.id)
        state = "to do" if not label else "flagged" if label.is_flagged else "submitted"
        return {"id": case.id, "modality": case.modality, "state": state, "author": label.author if label else ""}

    words, rows = search.casefold().split(), ((case, row(case)) for case in workspace.cases.listed())
    found = [pair for pair in rows if all(word in " ".join(pair[1].values()).casefold() for word in words)]
    return {
        "total": len(found),
        "cases": [
            cells
            | {
                "study": case.study_uid,
                "fetched": bool(case.digest),
                "revision": max((r.number for r in current.get(case.id, {}).values()), default=0),
            }
            for case, cells in found[offset : offset + limit]
        ],
    }
