"""Each patient's lesions over time."""

from collections.abc import Iterable, Iterator

from lungseg_app.errors import InputError
from lungseg_app.formats.course import Course, Observation
from lungseg_app.labelling.follow_up import Baseline
from lungseg_app.labelling.pairing import Track
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import Lesion
from lungseg_app.measurements.change import FIRST, NEW, NOT_SHOWN, VANISHED, Change
from lungseg_app.progress import progress
from lungseg_app.store.cases import Case

NO_COURSE = "no patient has CT scans of two dates; cases.csv gives each scan its patient and date"


def change_of(workspace: Workspace, case: Case, baseline: Baseline | None, lesion: Lesion) -> Change:
    """Against the last scan that showed the lesion."""
    if not baseline:
        return FIRST
    if not (track := baseline.track_of(lesion)):
        return Change("not compared") if baseline.problem else NEW
    dates = workspace.cases.timelines.dates
    return Change.between(track.volume, lesion.volume or 0, (dates[case.id] - dates[track.case]).days)


def missing_from(baseline: Baseline | None, lesions: list[Lesion]) -> list[tuple[Track, Change]]:
    """The earlier lesions that a scan lacks, less those that had vanished before."""
    tracks = baseline.missing(lesions) if baseline and not baseline.problem else []
    return [(track, VANISHED if track.place else NOT_SHOWN) for track in tracks if not track.vanished]


def courses(workspace: Workspace, patients: Iterable[str], problems: list[str]) -> Iterator[Course]:
    """Of those who have a timeline. A scan without a label is taken with its proposal."""
    timelines = workspace.cases.timelines.scans
    for patient in progress(sorted(timelines.keys() & set(patients)), unit="patient"):
        try:
            scans = [workspace.cases.get(scan.id) for scan in timelines[patient]]
            if blind := [scan.id for scan in scans if workspace.labels.record(scan).is_blind]:
                raise InputError(f"{blind[0]} has yet to be read by all its blind readers")
            found = [each for scan in scans for each in _observations(workspace, scan, problems)]
        except InputError as error:
            problems.append(f"patient {patient}: {error}")
            continue
        yield Course(patient, len(scans), sorted(found, key=lambda each: each.lesion))


def all_courses(workspace: Workspace, problems: list[str]) -> Iterator[Course]:
    problems += workspace.cases.timelines.problems
    return courses(workspace, workspace.cases.timelines.scans, problems)


def _observations(workspace: Workspace, case: Case, problems: list[str]) -> Iterator[Observation]:
    lesions, baseline = workspace.follow_up.current(case)[1], workspace.follow_up.baseline(case)
    label, date = workspace.labels.standing(case).label, workspace.cases.timelines.dates[case.id]
    if baseline and baseline.problem:
        problems.append(f"{case.id}: {baseline.problem}")
    seen = [(each.number, each.volume, change_of(workspace, case, baseline, each)) for each in lesions]
    seen += [(track.number, 0.0 if track.place else None, change) for track, change in missing_from(baseline, lesions)]
    for number, volume, change in seen:
        yield Observation(number, case.id, date, volume, change, label.reader if label else None)
