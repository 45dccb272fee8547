"""``lungseg evaluate``."""

import json
from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

from lungseg_app.cli.common import Sensitivity, Studies, Weights, Where
from lungseg_app.errors import InputError, naming


def evaluate(
    studies: Studies,
    clicks: Annotated[int, Option(min=0, max=20, help="Simulated clicks for each lesion; 0 is unprompted.")] = 0,
    box: Annotated[
        float | None, Option(min=0, max=2, help="Start from each lesion's box, widened by this share.")
    ] = None,
    labels: Annotated[str, Option(help="The folder under labels/ that holds the reference.")] = "final",
    where: Where = None,
    as_json: Annotated[bool, Option("--json", help="Every metric of every case.")] = False,
    froc: Annotated[
        bool, Option("--froc", help="For CT, also the share of nodules found at each rate of false marks.")
    ] = False,
    sensitivity: Sensitivity = 0.5,
    weights: Weights = None,
) -> None:
    """Score the models against a folder's masks."""
    from lungseg_app.evaluation import froc as curves
    from lungseg_app.evaluation.metrics import score
    from lungseg_app.evaluation.reader import prompted
    from lungseg_app.evaluation.summary import CaseScores, summarise
    from lungseg_app.imaging import Modality
    from lungseg_app.labelling.datasets import read_dataset
    from lungseg_app.labelling.live_models import LiveModels
    from lungseg_app.models.catalogue import name_for
    from lungseg_app.progress import progress

    dataset, models = read_dataset(studies, labels).where(where), LiveModels.for_command(studies, weights)
    if froc and (clicks or box is not None):
        raise InputError("--froc judges unprompted proposals, so it goes with neither --clicks nor --box")
    results: dict[str, list[CaseScores]] = {}
    marks: list[curves.ScanMarks] = []
    for case in progress(dataset.cases, unit="case"):
        image, reference = case.read()
        model = models.suited_to(image.modality).segmenter
        with naming(case.id):
            if not clicks and box is None:
                result = model.segment(image, sensitivity).mask
            elif reference.voxels.any():
                result = prompted(model, image, reference, clicks, box)
            else:
                continue
            if froc and image.modality is Modality.CT:
                marks.append(curves.ScanMarks.of(case.patient, model.segment(image, curves.SENSITIVITY), reference))
        results.setdefault(model.name, []).append(
            CaseScores(case.id, case.patient, score(result, reference, image.modality))
        )
    if not results:
        raise InputError(f"{studies} has no mask in labels/{labels} to score against")
    report = {
        name: {
            "summary": summarise(cases),
            "cases": [{"id": c.id, "patient": c.patient, **asdict(c.scores)} for c in cases],
        }
        for name, cases in results.items()
    }
    text = "\n\n".join(_as_text(name, part["summary"], part["cases"]) for name, part in report.items())
    if froc:
        calibration = models.suited_to(Modality.CT).segmenter.calibration
        if not (points := [asdict(point) for point in curves.froc(marks, calibration)]):
            raise InputError(f"--froc needs a CT scan with a labelled nodule, and {studies} has none")
        report[name_for(Modality.CT)]["froc"] = points
        text += f"\n\n{_curve_as_text(points)}"
    print(json.dumps(report, indent=1) if as_json else text)


def _curve_as_text(points: list[dict[str, float]]) -> str:
    row = "{false_marks_a_scan:>18g}  {found:>13.3f}  {low:.3f} to {high:.3f}  {sensitivity:>13.2f}"
    return "\n".join(["False marks a scan  Nodules found  95 % interval   --sensitivity", *map(row.format_map, points)])


def _as_text(model: str, summary: Any, cases: Any) -> str:
    width = max(len(case["id"]) for case in cases)
    lines = [f"{model:<{width}}   dice  found  false marks"]
    lines += [
        f"{c['id']:<{width}}  {c['dice']:.3f}  {c['found']:>2}/{c['lesions']:<2}  {c['false_marks']:>11}" for c in cases
    ]
    lines += ["", f"{'':<22}{'mean':>8}{'median':>8}{'cases':>7}"]
    lines += [f"{name:<22}{m['mean']:8.3f}{m['median']:8.3f}{m['cases']:7}" for name, m in summary["metrics"].items()]
    lines.append(f"Dice over {summary['patients']} patients: {summary['dice_over_patients']:.3f}")
    lines.append(f"Found {summary['found']} of {summary['lesions']} lesions, with {summary['false_marks']} false marks")
    if summary["cases_without_lesion"]:
        lines.append(f"Marked {summary['of_those_marked']} of {summary['cases_without_lesion']} cases without a lesion")
    return "\n".join(lines)
