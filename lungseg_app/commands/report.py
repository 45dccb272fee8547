"""Writing a workspace's report, with its phantom studies and its patients' follow-up."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.formats import report
from lungseg_app.imaging.files import replacing
from lungseg_app.labelling.courses import courses
from lungseg_app.labelling.phantom_studies import PhantomStudies
from lungseg_app.labelling.results import each_result
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case


def report_page(workspace: Workspace, chosen: list[Case], problems: list[str]) -> Iterator[str]:
    """Of the ``chosen`` cases, or else of all."""
    cases = chosen or workspace.cases.all()
    if not cases:
        raise InputError("; ".join(chain([f"{workspace.database.studies.name} holds no image"], problems[:1])))
    return report.page(
        chosen[0].id if len(chosen) == 1 else workspace.database.studies.name,
        each_result(workspace, cases, problems),
        problems,
        studies=PhantomStudies(workspace, problems).of(chosen or None),
        courses=courses(workspace, (case.source.patient for case in cases), problems),
    )


def write_report(workspace: Workspace, names: Iterable[str], path: Path) -> list[str]:
    """Of the named cases, or of all. Gives what was left out."""
    workspace.refresh()
    chosen = [workspace.cases.get(name) for name in names]
    page = report_page(workspace, chosen, problems := [] if chosen else workspace.problems())
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(page)
    return problems
