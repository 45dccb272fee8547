"""A lesion's lasting number, and what readers say of it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.results import result_of
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.network import Network
from lungseg_app.store.attributes import read_attributes
from tests.support.images import awkward_grid, labelled_folder, noise_ct, sonogram
from tests.support.labels import opened, submit

GRID = awkward_grid((20, 70, 70))
PLACES = [(10, row, column) for row in (12, 35, 58) for column in (12, 35, 58)]


def balls(radii):
    """By place."""
    mask, indices = Mask.empty(GRID), np.moveaxis(np.indices(GRID.shape), 0, -1)
    for place, radius in radii.items():
        mask.voxels[np.linalg.norm((indices - place) * GRID.spacing, axis=-1) <= radius] = True
    return mask


@pytest.fixture
def workspace(tmp_path):
    write_image(noise_ct(GRID), tmp_path / "scan.nrrd")
    return opened(tmp_path)


def lesions(workspace):
    """By the place that each lies nearest to."""
    found = result_of(workspace, workspace.cases.get("scan")).lesions
    return {min(PLACES, key=lambda place: np.linalg.norm(np.subtract(place, each.at))): each for each in found}


@pytest.mark.parametrize("seed", range(4))
def test_a_lesion_keeps_its_number_through_any_edits_and_no_other_takes_it(workspace, seed):
    rng, radii, numbers, last = np.random.default_rng(seed), {}, {}, None
    for step in range(12):
        radii |= {PLACES[n]: rng.uniform(1.5, 5) for n in rng.integers(len(PLACES), size=2)}
        radii.pop(PLACES[rng.integers(len(PLACES))], None)
        last = submit(workspace, "scan", balls(radii), f"reader {step % 2}", started_from=last and last.number)
        now = {place: lesion.number for place, lesion in lesions(workspace).items()}
        assert now.keys() == radii.keys() and all(numbers.setdefault(place, now[place]) == now[place] for place in now)
        assert len(set(numbers.values())) == len(numbers)


def test_ratings_stay_with_a_lesion_whose_middle_is_erased_and_name_who_gave_them(workspace):
    small, large = PLACES[:2]
    records = (
        LesionRecord(1, large, 4, {"lobe": "left upper"}),
        LesionRecord(2, small, 3, {"texture": "ground-glass"}),
    )
    first = submit(workspace, "scan", mask := balls({small: 3, large: 4}), "ann", lesions=records)
    hollow = Mask(ndimage.binary_dilation(mask.voxels) & ~balls({small: 1.5}).voxels, GRID)
    second = submit(workspace, "scan", hollow, "bob", started_from=first.number)
    changed = (replace(records[0], attributes={"lobe": "left lower"}), records[1])
    submit(workspace, "scan", hollow, "bob", started_from=second.number, lesions=changed)
    rows = {place: lesion.row() for place, lesion in lesions(opened(workspace.database.studies)).items()}
    assert (rows[large]["rated_lobe"], rows[large]["rated_by"], rows[small]["rated_by"]) == ("left lower", "bob", "ann")
    assert (rows[small]["lung_rads_band"], rows[small]["bts_band"]) == ("under 30 mm", None)


@pytest.mark.parametrize("said", [{"lobe": "middle"}, {"colour": "red"}, {"comment": "a\0b"}, {"comment": "x" * 2001}])
def test_a_rating_that_the_study_does_not_know_is_refused(workspace, said):
    with pytest.raises(InputError, match="expected"):
        submit(workspace, "scan", balls({PLACES[0]: 3}), lesions=(LesionRecord(1, PLACES[0], 3, said),))
    assert not workspace.dataset().cases


def test_a_study_defines_its_own_attributes_and_earlier_ratings_stay(workspace, lungseg, tmp_path_factory):
    record, mask = LesionRecord(1, PLACES[0], 3, {"lobe": "left upper"}), balls({PLACES[0]: 3})
    first = submit(workspace, "scan", mask, lesions=(record,))
    table = tmp_path_factory.mktemp("own") / "attributes.csv"
    table.write_text("Modality;Attribute;Value\nct;Cavity wall;thin\nCT;Cavity wall;thick\nCT;note;\n")
    assert lungseg("study", workspace.database.studies, "--attributes", table)[0] == 0
    own = {each.name: each.values for each in workspace.labels.study.attributes_for(Modality.CT)}
    assert own == {"cavity_wall": ("thin", "thick"), "note": ()}
    assert len(workspace.labels.study.attributes_for(Modality.ULTRASOUND)) == 5
    said = {"lobe": "left upper", "cavity_wall": "thin"}
    submit(workspace, "scan", mask, started_from=first.number, lesions=(replace(record, attributes=said),))
    assert lesions(workspace)[PLACES[0]].attributes == said


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("MR,a,b", "modality"),
        ("CT,,b", "attribute"),
        ("CT,a,b\0", "plain text"),
        ("", "no attribute"),
        ("\n".join(f"CT,a{n},b" for n in range(10)), "up to 9"),
    ],
)
def test_a_table_of_attributes_that_cannot_be_used_says_why(rows, cause):
    with pytest.raises(InputError, match=cause):
        read_attributes(f"modality,attribute,value\n{rows}".encode(), "own.csv")


def test_saving_an_ultrasound_label_waits_for_no_network(tmp_path, monkeypatch):
    workspace = opened(labelled_folder(tmp_path, {"a": sonogram()}))
    monkeypatch.setattr(Network, "__call__", None)
    label = workspace.labels.standing(workspace.cases.get("a")).label.number
    assert [record.number for record in submit(workspace, "a", sonogram()[1], started_from=label).lesions] == [1]
