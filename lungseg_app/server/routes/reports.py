"""Pages and tables of results. A long page is sent as it is made."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from lungseg_app.commands.report import report_page
from lungseg_app.formats import course, phantom_study, report
from lungseg_app.formats.tables import table
from lungseg_app.labelling.agreement import agreement
from lungseg_app.labelling.courses import NO_COURSE, all_courses
from lungseg_app.labelling.phantom_studies import NO_PHANTOM, PhantomStudies
from lungseg_app.server.routes import App, Reviewer

router = APIRouter()


def _page(pieces: Iterator[str]) -> Response:
    return StreamingResponse(pieces, media_type="text/html", headers={"Cache-Control": "no-store"})


def _table(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]], problems: list[str]) -> Response:
    """The page that links to it names what was left out."""
    content = table(columns, rows)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "X-Left-Out": str(len(problems))}
    return Response(content, media_type="text/csv", headers=headers)


@router.get("/report")
def case_report(app: App, image: str = "") -> Response:
    workspace = app.workspace
    return _page(report_page(workspace, [workspace.cases.get(image)] if image else [], []))


@router.get("/agreement")
def readers_agreement(app: App, _: Reviewer, output: Literal["html", "json"] = "html") -> Any:
    found, links = agreement(app.workspace), {"As JSON": "/agreement?output=json"}
    if output == "json":
        return found
    return _page(report.page("agreement", problems=found.problems, agreement=found, links=links))


@router.get("/follow-up")
def follow_up(app: App, output: Literal["html", "csv"] = "html") -> Response:
    problems: list[str] = []
    courses, links = all_courses(app.workspace, problems), {"As CSV": "/follow-up?output=csv"}
    if output == "csv":
        return _table("follow-up.csv", course.COLUMNS, (row for each in courses for row in each.rows()), problems)
    return _page(report.page("follow-up", problems=problems, courses=courses, links=links, empty=NO_COURSE))


@router.get("/phantoms")
def phantoms(app: App, _: Reviewer, output: Literal["html", "csv", "nodules"] = "html") -> Response:
    problems: list[str] = []
    studies = PhantomStudies(app.workspace, problems).of()
    if output != "html":
        name = "phantom-nodules.csv" if output == "nodules" else "phantoms.csv"
        return _table(name, *phantom_study.tabled(studies, by_nodule=output == "nodules"), problems)
    links = {"As CSV": "/phantoms?output=csv", "Each nodule as CSV": "/phantoms?output=nodules"}
    return _page(report.page("phantoms", problems=problems, studies=studies, links=links, empty=NO_PHANTOM))
