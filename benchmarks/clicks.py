"""What one click does to the unprompted proposal: ``python -m benchmarks.clicks DATA``.

The click is at the proposal's largest error. Frames without a lesion count only among the marks that are deleted.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import table
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import deepest, dice, numbered, parts, start
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.models.correction import correct
from lungseg_app.models.model import Segmenter
from lungseg_app.models.prompts import Prompt, as_point, next_click

PACKS = ("nodule_crops_val", "lung_lesions_val", "breast_lesions_val")
GOOD_DICE = 0.5


@dataclass(frozen=True)
class Outcome:
    """A case's Dice before and after its click, and its good lesions before and lost."""

    click: str
    before: float
    after: float
    good: int
    erased: int


def clicked_once(model: Segmenter, image: Image, truth: np.ndarray, proposal: Mask) -> Outcome:
    kind, result = "none", proposal.voxels
    if click := next_click(truth, proposal.voxels, image.spacing_in_frames):
        kind, result = (
            "add" if click[1] else "remove",
            correct(model, image, proposal, Prompt().with_click(*click)).voxels,
        )
    good = _good_lesions(proposal.voxels, truth)
    erased = sum(bool(result[lesion].mean() < 0.5) for lesion in good)
    return Outcome(kind, dice(proposal.voxels, truth), dice(result, truth), len(good), erased)


def _good_lesions(marked: np.ndarray, truth: np.ndarray) -> list[np.ndarray]:
    """The marks that match one true lesion, or all together that they touch."""
    (marks, count), (lesions, _), good = numbered(marked), numbered(truth), []
    for mark in (marks == number for number in range(1, count + 1)):
        touched = np.unique(lesions[mark & truth])
        if max(dice(mark, np.isin(lesions, numbers)) for numbers in (touched, *touched)) > GOOD_DICE:
            good.append(mark)
    return good


def deleted(model: Segmenter, image: Image, proposal: Mask) -> list[bool]:
    """For each mark, whether a remove click at its deepest voxel leaves nothing of it."""
    gone = []
    for window, mark in parts(proposal.voxels):
        click = as_point(start(window) + deepest(mark, image.spacing_in_frames))
        gone.append(not correct(model, image, proposal, Prompt(outside=(click,))).voxels[window][mark].any())
    return gone


def _row(outcomes: Sequence[Outcome]) -> list[object]:
    if not outcomes:
        return [0, "", "", "", ""]
    before, after = np.mean([(outcome.before, outcome.after) for outcome in outcomes], axis=0).tolist()
    return [len(outcomes), before, after, f"{after - before:+.3f}", sum(o.after < o.before - 0.01 for o in outcomes)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--packs", nargs="+", default=PACKS)
    arguments = parser.parse_args()
    models, scores, losses = LiveModels.for_command(arguments.data), [], []
    for pack in arguments.packs:
        outcomes, gone = [], []
        for case in read_dataset(arguments.data / pack).cases:
            image, truth = case.read()
            model = models.suited_to(image.modality).segmenter
            proposal = model.segment(image).mask
            gone += deleted(model, image, proposal)
            if truth.voxels.any():
                outcomes.append(clicked_once(model, image, truth.voxels, proposal))
        groups = {
            "all": outcomes,
            **{f"{kind} click": [o for o in outcomes if o.click == kind] for kind in ("add", "remove")},
            f"Dice over {GOOD_DICE} before": [o for o in outcomes if o.before > GOOD_DICE],
        }
        scores += [[f"`{pack}`", name, *_row(group)] for name, group in groups.items()]
        erased = f"{sum(o.erased for o in outcomes)} of {sum(o.good for o in outcomes)}"
        losses.append([f"`{pack}`", erased, f"{sum(gone)} of {len(gone)}"])
    table(["Pack", "Cases", "Count", "Dice before", "Dice after", "Gain", "Worse by over 0.01"], scores)
    table(["Pack", "Good lesions erased, or over half", "Marks deleted by a click at their deepest voxel"], losses)


if __name__ == "__main__":
    main()
