"""Labelling a phantom once."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Image, Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling import carrying, proposals
from lungseg_app.labelling.carrying import carry
from lungseg_app.labelling.presegmenting import Presegmenter
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import measure
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from tests.support.images import awkward_grid, dice, labelled_folder, noise_ct, phantom, rescanned, shipped
from tests.support.labels import opened, proposed, submit

DESIGN = Design(8, (6, 9), pixel_mm=1.0, slice_mm=1.0, length_mm=60)


@pytest.fixture(scope="module")
def chest():
    return Chest(DESIGN, np.random.default_rng(3))


@pytest.fixture(scope="module")
def scans(chest):
    rng = np.random.default_rng(0)
    return [
        rescanned(chest, rng, Protocol(120, 10)),
        rescanned(chest, rng, Protocol(80, 40), (2, -12, 16), (5, 0, 0)),
        rescanned(chest, rng, Protocol(100, 20), (-3, 4, 0), (0, 1, 2)),
    ]


def nearest(nodules, lesion):
    centre = (lesion.figures.z, lesion.figures.y, lesion.figures.x)
    return np.argmin([np.linalg.norm(nodule.centre_mm - centre) for nodule in nodules])


def test_a_label_follows_a_moved_phantom_onto_another_grid_and_each_nodule_keeps_its_number(scans):
    (source, label, before), (target, truth, after), _ = scans
    grid = Geometry(target.voxels.shape[::-1], target.geometry.affine[:, [2, 1, 0, 3]])
    lesions, target = measure(source, label), Image(target.voxels.T, grid, target.modality)
    carried = carry(source, label, lesions, target, shipped("wi_unetpp"))
    assert dice(carried.proposal.mask.voxels, truth.voxels.T) > 0.95
    moved = measure(
        target, carried.proposal.mask, records=[LesionRecord(number, at) for at, number in carried.numbers.items()]
    )
    assert [(m.number, nearest(after, m)) for m in moved] == [(each.number, nearest(before, each)) for each in lesions]


def test_a_border_that_a_reader_drew_wide_stays_wide(scans):
    (source, label, _), _, (target, truth, _) = scans
    wide, expected = (
        Mask(ndimage.binary_dilation(mask.voxels, iterations=2), mask.geometry) for mask in (label, truth)
    )
    assert (
        dice(
            carry(source, wide, measure(source, wide), target, shipped("wi_unetpp")).proposal.mask.voxels,
            expected.voxels,
        )
        > 0.9
    )


@pytest.mark.parametrize(("diameter_mm", "hounsfield"), [(6, 50), (3, 50), (8, -780)])
def test_the_same_chest_with_a_nodule_more_or_less_is_left_alone(chest, scans, diameter_mm, hounsfield):
    rng, changed, model = np.random.default_rng(1), copy.deepcopy(chest), shipped("wi_unetpp")
    changed.design = replace(DESIGN, hounsfield=(hounsfield, hounsfield))
    changed._place(diameter_mm, "A", rng)
    fewer, more = scans[0], rescanned(changed, rng, Protocol())
    for (source, label, _), (target, *_) in ((fewer, more), (more, fewer)):
        with pytest.raises(InputError, match="another layout"):
            carry(source, label, measure(source, label), target, model)


def test_lung_that_the_labelled_scan_did_not_show_gets_the_models_marks(scans, tmp_path):
    (image, truth, nodules), grid = scans[0], scans[0][0].geometry.moved_to((0, 0, 0), (40, *DESIGN.shape[1:]))
    labelled_folder(
        tmp_path, {"short": (Image(image.voxels[:40], grid, image.modality), Mask(truth.voxels[:40], grid))}
    )
    write_image(image, tmp_path / "long.nrrd")
    (tmp_path / "cases.csv").write_text("id,phantom\nshort,P\nlong,P\n")
    (workspace := Workspace(tmp_path)).refresh()
    proposal, _ = workspace.proposals.preview(workspace.cases.get("long"))
    assert proposal.findings and all(finding.point[0] >= 40 for finding in proposal.findings)
    assert all(proposal.mask.voxels[tuple(np.rint(nodule.centre_mm).astype(int))] for nodule in nodules)


def test_a_phantoms_other_scans_open_with_its_label_and_the_report_plots_the_study(scans, tmp_path, lungseg):
    folder = labelled_folder(tmp_path / "studies", {"first": scans[0][:2]})
    for name, image in (("second", scans[1][0]), ("unnamed", scans[2][0]), ("other", phantom()[0])):
        write_image(image, folder / f"{name}.nrrd")
    (folder / "cases.csv").write_text("id,phantom,kv,noise_index\nfirst,P,120,10\nsecond,P,80,40\nother,P,,\n")
    workspace = Workspace(folder)
    workspace.refresh()
    second, other, unnamed = map(workspace.cases.get, ("second", "other", "unnamed"))

    def maker(case, *model):
        return str(workspace.proposals.make(case, *model).maker)

    assert list(map(maker, (second, other, unnamed))) == ["carried from first", "wi_unetpp v0", "wi_unetpp v0"]
    assert maker(second, "wi_unetpp") == "wi_unetpp v0"

    status, out, _ = lungseg("carry", folder, "first")
    assert (
        status == 0
        and "unnamed: carried 8 nodules" in out
        and "other: left alone: it does not show the same phantom" in out
    )
    for case, (_, truth, _) in ((second, scans[1]), (unnamed, scans[2])):
        assert dice(proposed(workspace, case.id)[1].voxels, truth.voxels) > 0.95
        assert not workspace.label(case)

    assert lungseg("report", folder, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert "on 3 scans" in page and "2 were carried" in page and "<td>kV: 80<td>8<td>100 (" in page
    assert "the reference is a reader's label" in page


def test_a_patients_follow_up_is_outlined_afresh_so_that_growth_shows(tmp_path):
    image, truth = phantom()
    grown = ndimage.maximum_filter(truth.voxels, (1, 3, 3))
    labelled_folder(tmp_path, {"before": (image, truth)})
    write_image(replace(image, voxels=np.where(grown, np.int16(50), image.voxels)), tmp_path / "after.nrrd")
    (tmp_path / "cases.csv").write_text("id,patient\nbefore,P\nafter,P\n")
    proposal, mask = proposed(opened(tmp_path), "after")
    assert str(proposal.maker) == "wi_unetpp v0" and mask.voxels[grown].sum() > 1.25 * truth.voxels.sum()


@pytest.mark.parametrize(("column", "most"), [("patient", 0), ("phantom", proposals.MAX_ORIGINS)])
def test_scans_that_do_not_match_are_each_registered_a_few_times_at_most(tmp_path, monkeypatch, column, most):
    attempts, names = [], [str(n) for n in range(8)]

    def refuse(_source, _label, _lesions, target, _model):
        attempts.append(target.digest())
        raise InputError("it does not show the same phantom")

    monkeypatch.setattr(carrying, "carry", refuse)
    for name in names:
        write_image(noise_ct(awkward_grid(), int(name)), tmp_path / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text(f"id,{column}\n" + "".join(f"{name},anonymous\n" for name in names))
    workspace = opened(tmp_path)
    for name in names:
        submit(workspace, name, Mask.empty(awkward_grid()))
        Presegmenter(workspace).finish()
    assert max(map(attempts.count, attempts), default=0) == most
