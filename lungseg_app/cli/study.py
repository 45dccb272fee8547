"""``lungseg study``, ``agreement``, ``follow-up`` and ``phantoms``."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from lungseg_app.cli.common import Studies, finish
from lungseg_app.errors import InputError

if TYPE_CHECKING:
    from lungseg_app.labelling.workspace import Workspace

Table = Annotated[Path, Option(metavar="FILE.csv", help="The table to write.")]


def _opened(studies: Path) -> Workspace:
    from lungseg_app.labelling.workspace import Workspace

    (workspace := Workspace(studies)).refresh()
    return workspace


def _check_table(out: Path, studies: Path) -> None:
    from lungseg_app.formats import truth
    from lungseg_app.store import table

    if out.suffix.lower() != ".csv":
        raise InputError(f"expected --out as a file that ends in .csv, got {out}")
    if out.resolve().parent == studies.resolve() and out.name.lower() in (table.NAME, truth.NAME):
        raise InputError(f"{out} is one of the studies folder's own tables; choose another --out")


def study(
    studies: Studies,
    readers: Annotated[int | None, Option(help="How many people read each case, blind to one another.")] = None,
    without_model: Annotated[
        bool | None, Option("--without-model/--with-model", help="Withhold proposals, clicks and scribbles.")
    ] = None,
    min_dice: Annotated[float | None, Option(help="The Dice from which two outlines of a lesion agree.")] = None,
    attributes: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="A table of what readers say of each lesion.")
    ] = None,
    reread: Annotated[
        bool, Option("--reread", help="Withdraw the labels from before the study, so that those cases join it.")
    ] = False,
    lock: Annotated[bool | None, Option("--lock/--unlock", help="No label of a locked study can change.")] = None,
) -> None:
    """Set up a reader study, and show how far it has got. What is not given stays as it is."""
    from lungseg_app.labelling.study_summary import study_summary
    from lungseg_app.store.attributes import read_attributes

    if readers == 1 and without_model is None:
        # One reader is the default way of working, which is with the model.
        without_model = False
    changes: dict[str, Any] = {"readers": readers, "without_model": without_model, "min_dice": min_dice, "locked": lock}
    changes["attributes"] = attributes and read_attributes(attributes.read_bytes(), attributes.name)
    workspace = _opened(studies)
    workspace.blind_reading.configure("command line", reread, **{k: v for k, v in changes.items() if v is not None})
    print(*_progress(study_summary(workspace, workspace.labels.records())), sep="\n")


def _progress(found: dict[str, Any]) -> Iterator[str]:
    yield from found["remarks"]
    yield "Cases: " + (", ".join(f"{count} {state}" for state, count in found["states"].items()) or "none")
    for each in found["progress"] if found["readers"] > 1 else ():
        yield f"{each['reader']}: {each['read']} read, {each['waiting']} waiting"


def agreement(
    studies: Studies, as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False
) -> None:
    """Say how well each two readers agree, with the model as one more reader."""
    from lungseg_app.labelling import agreement as agreeing

    found = agreeing.agreement(_opened(studies))
    lines = [found.headline, *found.remarks]
    for pair in found.pairs:
        lines += ["", pair.title, *(f"  {heading:<36}{value}" for heading, value in pair.lines())]
    lines += ["", "Figures in brackets are 95 % intervals."] * bool(found.pairs)
    finish(json.dumps(asdict(found), indent=1) if as_json else "\n".join(lines), found.problems)


def follow_up(studies: Studies, out: Table) -> None:
    """Write each lesion's volume at each date, with its change and doubling time."""
    from lungseg_app.formats.course import COLUMNS
    from lungseg_app.formats.tables import write_table
    from lungseg_app.labelling.courses import NO_COURSE, all_courses
    from lungseg_app.labelling.notices import counted

    _check_table(out, studies)
    workspace = _opened(studies)
    courses = list(all_courses(workspace, problems := workspace.problems()))
    if not (courses or problems):
        raise InputError(NO_COURSE)
    write_table(out, COLUMNS, (row for course in courses for row in course.rows()))
    finish(f"Wrote the follow-up of {counted(len(courses), 'patient')} to {out}", problems)


def phantoms(
    studies: Studies,
    out: Table,
    truth: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="The true nodules.  [default: STUDIES/nodules.csv]")
    ] = None,
    by_nodule: Annotated[bool, Option("--by-nodule", help="A row for each nodule in each scan.")] = False,
) -> None:
    """Write the model's detection, volume bias and repeatability on phantoms, by size, type, voltage and noise."""
    from lungseg_app.formats.phantom_study import tabled
    from lungseg_app.formats.tables import write_table
    from lungseg_app.labelling.phantom_studies import NO_PHANTOM, PhantomStudies

    _check_table(out, studies)
    if truth and out.resolve() == truth.resolve():
        raise InputError(f"{out} is the table of true nodules; choose another --out")
    workspace = _opened(studies)
    found = list(PhantomStudies(workspace, problems := workspace.problems(), truth).of())
    if not found:
        raise InputError("; ".join(problems) or NO_PHANTOM)
    write_table(out, *tabled(found, by_nodule))
    lines = [
        f"{study.name}: no truth is known, so the reference is a reader's label" for study in found if not study.truth
    ]
    finish("\n".join([*lines, f"Wrote {out}"]), problems)
