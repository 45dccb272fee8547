"""``lungseg report``, ``export`` and ``carry``."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lungseg_app.cli.common import Studies, finish
from lungseg_app.errors import InputError


class Layout(StrEnum):
    DICOM = "dicom"
    RTSTRUCT = "rtstruct"
    MONAI = "monai"
    NNUNET = "nnunet"


def report(
    studies: Studies,
    cases: Annotated[list[str] | None, Argument(metavar="[CASE]...", help="Default: all.")] = None,
    out: Annotated[Path, Option(help="The page to write.")] = Path("report.html"),
) -> None:
    """Write one HTML page with each lesion's picture and figures, with any follow-up and phantom study."""
    from lungseg_app.commands.report import write_report
    from lungseg_app.labelling.workspace import Workspace

    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"expected --out as a file that ends in .html, got {out}")
    finish(f"Wrote {out}", write_report(Workspace(studies), cases or (), out))


def export(
    studies: Studies,
    out: Annotated[Path, Option(help="A new folder, outside STUDIES.")],
    layout: Annotated[
        Layout,
        Option("--format", help="DICOM SEG and SR, RTSTRUCT for CT, or a training set without patients' identifiers."),
    ] = Layout.DICOM,
    key: Annotated[
        Path | None, Option(help="Write a table here that says which case of a training set is which.")
    ] = None,
) -> None:
    """Take out the labels that count, with each reader's masks and a manifest."""
    from lungseg_app.commands.export import export_labels
    from lungseg_app.labelling.workspace import Workspace

    lines, problems = export_labels(Workspace(studies), out, layout, key)
    finish("\n".join(lines), problems)


def carry(
    studies: Studies,
    case: Annotated[str, Argument(metavar="CASE", help="A phantom's scan that has been labelled.")],
) -> None:
    """Propose a scan's label for each unlabelled scan that shows the same phantom, whatever cases.csv calls it."""
    from lungseg_app.imaging import Modality
    from lungseg_app.labelling.workspace import Workspace

    workspace = Workspace(studies)
    workspace.refresh()
    source = workspace.cases.get(case)
    label = workspace.labels.standing(source).label
    if source.modality is not Modality.CT or not label:
        raise InputError(f"expected a CT scan with a submitted label that is not flagged, got {case!r}")
    if (study := workspace.labels.study).readers > 1 or study.without_model:
        raise InputError("no label is carried during a reader study, whose readers must owe nothing to it")
    for target in workspace.cases.all():
        if target.modality is Modality.CT and not workspace.labels.standing(target).leading:
            result = workspace.proposals.carry(source, label, target, requested=True)
            outcome = f"left alone: {result.refusal}" if result.refusal else f"carried {len(result.numbers)} nodules"
            print(f"{target.id}: {outcome}", flush=True)
