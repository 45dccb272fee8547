from dataclasses import replace

import numpy as np
import pytest
import torch
from monai import metrics
from scipy import ndimage

from lungseg_app.evaluation.metrics import Result, score
from lungseg_app.evaluation.summary import CaseScores, summarise
from lungseg_app.imaging import Geometry, Mask, Modality
from tests.support.images import awkward_grid

FRAME = Geometry.of_frames((1, 10, 10), (0.5, 2.0))


def strip(columns, geometry=FRAME):
    mask = Mask.empty(geometry)
    mask.voxels[0, 4, columns] = True
    return mask


def test_a_case_worked_out_on_paper():
    # 2 hits, 3 false, 2 missed and 93 rest. The border distances are 0 0 1 2 3 and 2 1 0 0 pixels of 2 mm.
    scores = score(strip(slice(2, 7)), strip(slice(0, 4)), Modality.ULTRASOUND)
    expected = {
        **{"dice": 4 / 9, "accuracy": 0.95, "sensitivity": 0.5, "specificity": 93 / 96, "precision": 0.4},
        **{"matthews": 180 / np.sqrt(5 * 4 * 96 * 95), "jaccard": 2 / 7, "assd": 2.0, "mssd": 6.0},
        **{"false_positive_share": 3 / 7, "false_negative_share": 2 / 7, "lesions": 1, "found": 1, "false_marks": 0},
    }
    assert {name: getattr(scores, name) for name in expected} == pytest.approx(expected)


def test_empty_masks_are_defined():
    empty, some = Mask.empty(FRAME), strip(slice(0, 4))
    both, missed, false = (score(a, b, Modality.ULTRASOUND) for a, b in ((empty, empty), (empty, some), (some, empty)))
    assert (both.dice, both.jaccard, both.matthews, both.assd, both.mssd, both.sensitivity) == (1, 1, 1, 0, 0, None)
    assert (missed.dice, missed.sensitivity, missed.precision, missed.assd, missed.false_negative_share) == (
        0,
        0,
        None,
        None,
        1,
    )
    assert (false.dice, false.precision, false.mssd, false.false_positive_share, false.false_marks) == (
        0,
        0,
        None,
        1,
        1,
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(6))
def test_the_metrics_agree_with_monais(seed):
    modality, shape = (Modality.CT, (11, 24, 19)) if seed % 2 else (Modality.ULTRASOUND, (1, 40, 33))
    geometry, rng = awkward_grid(shape), np.random.default_rng(seed)
    masks = [ndimage.gaussian_filter(rng.normal(size=shape), 2) > 0.02 for _ in range(2)]
    ours = score(*(Mask(mask, geometry) for mask in masks), modality)
    pair = [torch.from_numpy(mask.squeeze())[None, None].float() for mask in masks]
    spacing = geometry.spacing[5 - pair[0].ndim :].tolist()
    matrix = metrics.get_confusion_matrix(*pair).double()
    theirs = {
        name: metrics.compute_confusion_matrix_metric(name.replace("matthews", "mcc"), matrix)
        for name in ("accuracy", "sensitivity", "specificity", "precision", "matthews")
    }
    theirs |= {"dice": metrics.compute_dice(*pair), "jaccard": metrics.compute_iou(*pair)}
    theirs["assd"] = metrics.compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing)
    theirs["mssd"] = metrics.compute_hausdorff_distance(*pair, True, spacing=spacing)
    assert {name: getattr(ours, name) for name in theirs} == pytest.approx(
        {k: v.item() for k, v in theirs.items()}, abs=1e-4
    )
    assert ours.jaccard + ours.false_positive_share + ours.false_negative_share == pytest.approx(1)


def test_frames_that_nobody_labelled_do_not_count():
    clip = Geometry.of_frames((2, 10, 10), None)
    result = strip(slice(0, 4), clip)
    result.voxels[1] = True
    assert score(result, replace(strip(slice(0, 4), clip), frames=(0,)), Modality.ULTRASOUND).dice == 1


def test_a_summary_keeps_empty_references_and_never_pools_pixels_with_millimetres():
    pixels, some = Geometry.of_frames((1, 10, 10), None), strip(slice(0, 4))
    pairs = [
        ("p", some, some),
        ("p", strip(slice(0, 4), pixels), strip(slice(0, 4), pixels)),
        ("q", some, Mask.empty(FRAME)),
    ]
    summary = summarise([CaseScores("", patient, score(a, b, Modality.ULTRASOUND)) for patient, a, b in pairs])
    assert summary["metrics"]["dice"]["mean"] == pytest.approx(2 / 3) and summary["dice_over_patients"] == 0.5
    assert summary["metrics"]["assd_mm"]["cases"] == summary["metrics"]["assd_px"]["cases"] == 1
    assert (summary["cases_without_lesion"], summary["of_those_marked"]) == (1, 1)


def test_a_mark_that_merely_touches_a_lesion_has_not_found_it():
    geometry = Geometry.of_frames((1, 40, 40), None)
    label, result = Mask.empty(geometry), Mask.empty(geometry)
    label.voxels[0, 2:4, 2:4] = label.voxels[0, 30:36, 30:36] = True
    result.voxels[0, :20, :20] = result.voxels[0, 31:36, 30:36] = result.voxels[0, 38, 2] = True
    assert Result.of(result, label, Modality.ULTRASOUND) == Result(2 * 34 / (40 + 431), missed=1, false_marks=2)
    assert Result.of(Mask.empty(geometry), label, Modality.ULTRASOUND) == Result(0, missed=2, false_marks=0)
