"""How far a reader study has got."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from lungseg_app.labelling.notices import counted
from lungseg_app.labelling.queue import severity
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.reader_study import ReaderStudy
from lungseg_app.store.record import Record
from lungseg_app.store.standing import State
from lungseg_app.store.users import Users

MAX_DISPUTES = 8


def study_summary(workspace: Workspace, records: Sequence[tuple[Case, Record]]) -> dict[str, Any]:
    """It names no case that is still being read."""
    study, standings = workspace.labels.study, [record.standing for _, record in records]
    read = Counter(reading.reader for standing in standings for reading in standing.blind)
    begun = Counter(reading.reader for standing in standings if standing.is_open for reading in standing.blind)
    states, users = Counter(standing.state for standing in standings), Users(workspace.database).all()
    waiting = states[State.UNREAD] + states[State.IN_STUDY]
    unsettled = [(case, s) for (case, _), s in zip(records, standings, strict=True) if s.differences and not s.leading]
    outside = sum(standing.is_outside_study for standing in standings) if study.readers > 1 else 0
    return asdict(study) | {
        "remarks": list(_remarks(study, len(users), outside)),
        "states": {state: states[state] for state in State if states[state]},
        "outside": outside,
        "progress": [
            {"reader": name, "read": read[name], "waiting": waiting - begun[name]}
            for name in sorted({*read, *(user.name for user in users)})
        ],
        "disputes": [
            {"id": case.id, "study": case.study_uid, "dice": severity(each)[0], "lesions": -severity(each)[1]}
            for case, each in sorted(unsettled, key=lambda entry: severity(entry[1]))[:MAX_DISPUTES]
        ],
    }


def _remarks(study: ReaderStudy, users: int, outside: int) -> Iterator[str]:
    readers = f"{study.readers} people, blind to one another" if study.readers > 1 else "one person"
    yield f"Each case is read by {readers}, {'without' if study.without_model else 'with'} the model."
    if study.readers > 1:
        yield f"A case gets its readers' consensus if {study.rule}."
    if study.readers > max(users, 1):
        yield f"Too few people can sign in to complete a case: {users}. Add more with 'lungseg users add'."
    if outside:
        yield f"Labelled before the study, and not part of it: {counted(outside, 'case')}."
    if study.locked:
        yield "The study is locked, so no label can change."
