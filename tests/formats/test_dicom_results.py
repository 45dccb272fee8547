"""SEG and SR, judged by dciodvfy and read back by dcmqi; and SEGs taken in as labels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from lungseg_app.errors import InputError
from lungseg_app.formats.dicom import write_dicom
from lungseg_app.formats.result import Result, Signature
from lungseg_app.imaging import Geometry, Image, Mask
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.volumes import read_volume
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import measure
from lungseg_app.store.folder import discover
from lungseg_app.store.revisions import FINAL
from tests.support.images import awkward_grid, ell, frames_image, noise_ct, sonogram, world_points
from tests.support.labels import submit
from tests.support.programs import program

READING = Signature("Zoë O'Reader", 1.7e9)


def faults(path):
    command = [program("dciodvfy", "dicom3tools"), path]
    report = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False).stderr
    assert any(kind in report for kind in ("Segmentation", "EnhancedSR", "Image", "RTStructureSet")), report
    return [line for line in report.splitlines() if line.startswith("Error")]


def dcmqi(program, *words):
    subprocess.run([Path(sys.executable).with_name(program), *words], check=True, capture_output=True)


def scan():
    mask = ell(awkward_grid())
    mask.voxels[4:6, 9:11, 5:8] = True
    return noise_ct(mask.geometry), mask


def calibrated(frames):
    image = frames_image(sonogram(1, frames=frames)[0].voxels, (0.3, 0.3))
    voxels = sonogram(1, frames=frames)[1].voxels.copy()
    voxels[: frames // 3] = False
    return image, Mask(voxels, image.geometry)


CASES = {
    "ct": scan,
    "two in a slice": lambda: (scan()[0], Mask(scan()[1].voxels | np.roll(scan()[1].voxels, -3, 0), awkward_grid())),
    "no lesion": lambda: (scan()[0], Mask.empty(awkward_grid())),
    "still": lambda: calibrated(1),
    "cine": lambda: calibrated(6),
    "still in pixels": lambda: sonogram(0),
    "cine in pixels": lambda: sonogram(1, frames=6),
}


def written(folder, name, reading=READING, change=lambda mask: mask):
    image, mask = CASES[name]()
    if not (folder / "images").exists():
        write_series(image, folder / "images", "Müller^Jörg")
    [source] = discover(folder / "images").sources
    image = source.read()
    mask = change(Mask(mask.voxels if image.geometry.matches(mask.geometry) else mask.voxels[::-1], image.geometry))
    result = Result(source, image, mask, measure(image, mask), "model v3", reading)
    write_dicom(result, folder / "result")
    return result, folder / "result/seg.dcm", folder / "result/sr.dcm"


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_result_is_valid_refers_to_its_instances_and_reads_back(tmp_path, name):
    result, seg, report = written(tmp_path, name)
    assert not faults(seg) and not faults(report)
    assert np.array_equal(read_seg(seg, result.image).voxels, result.mask.voxels)
    data, originals = pydicom.dcmread(seg), [pydicom.dcmread(path) for path in result.source.files]
    referred = {item.ReferencedSOPInstanceUID for item in data.ReferencedSeriesSequence[0].ReferencedInstanceSequence}
    assert referred == {original.SOPInstanceUID for original in originals} and data.PatientName == "Müller^Jörg"
    code = "27925004" if name in ("ct", "two in a slice", "no lesion") else "52988006"
    segments = [
        (s.SegmentedPropertyTypeCodeSequence[0].CodeValue, s.SegmentAlgorithmType) for s in data.SegmentSequence
    ]
    assert segments == [(code, "SEMIAUTOMATIC")] * max(1, len(result.lesions))

    dcmqi("tid1500reader", "--inputDICOM", report, "--outputMetadata", tmp_path / "report.json")
    groups = json.loads((tmp_path / "report.json").read_text(errors="replace"))["Measurements"]
    sizes = [(float(g["measurementItems"][0]["value"]), g["segmentationSOPInstanceUID"]) for g in groups]
    assert sizes == [
        (pytest.approx(size, rel=1e-5), data.SOPInstanceUID)
        for size in [m.volume or m.area for m in result.lesions] or [0]
    ]
    assert ("PixelSpacing" in repr([e.keyword for e in data.iterall()])) == ("pixels" not in name)
    if "pixels" not in name:
        dcmqi(
            "segimage2itkimage",
            "--inputDICOM",
            seg,
            "--outputDirectory",
            tmp_path,
            "--outputType",
            "nrrd",
            "--mergeSegments",
        )
        file = read_volume(tmp_path / "1.nrrd")
        np.testing.assert_allclose(
            world_points(Mask(file.layers[..., 0] > 0, file.geometry)), world_points(result.mask), atol=1e-3
        )
        assert file.layers.max() == len(result.lesions)


def test_each_frame_refers_to_the_slice_that_it_lies_on(tmp_path):
    result, seg, _ = written(tmp_path, "ct")
    places = {(d := pydicom.dcmread(path)).SOPInstanceUID: d.ImagePositionPatient for path in result.source.files}
    for frame in pydicom.dcmread(seg).PerFrameFunctionalGroupsSequence:
        uid = frame.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        assert frame.PlanePositionSequence[0].ImagePositionPatient == pytest.approx(list(places[uid]), abs=1e-4)


def test_segment_writes_the_images_too_for_what_was_not_dicom_and_its_results_become_no_labels(lungseg, tmp_path):
    write_image(sonogram()[0], tmp_path / "frame.png")
    write_series(sonogram(1, frames=6)[0], tmp_path / "cine", "P")
    assert lungseg("segment", tmp_path, "--out", tmp_path / "out", "--format", "dicom")[0] == 0
    files = sorted((tmp_path / "out/dicom").rglob("*.dcm"))
    assert len(files) == 5 and not any(map(faults, files))
    assert pydicom.dcmread(tmp_path / "out/dicom/frame/seg.dcm").SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"
    shutil.copy(tmp_path / "out/dicom/0001/seg.dcm", tmp_path / "cine")
    out = lungseg("labels", tmp_path)[1]
    assert out.count("unread") == 2 and "seg.dcm: it is a program's result" in out


def test_a_users_own_dicom_folder_is_neither_written_to_nor_hidden(lungseg, tmp_path):
    write_series(sonogram()[0], tmp_path / "dicom", "P")
    assert "did not make" in lungseg("segment", tmp_path, "--out", tmp_path, "--format", "dicom")[2]
    assert lungseg("segment", tmp_path, "--out", tmp_path)[0] == 0 and len(discover(tmp_path).sources) == 1


def test_a_seg_becomes_a_label_once_and_never_replaces_a_readers(tmp_path):
    result, *_ = written(tmp_path, "ct")
    workspace = Workspace(tmp_path)
    workspace.refresh()
    [case] = workspace.cases.all()
    assert np.array_equal(workspace.label(case).voxels, result.mask.voxels)
    submit(
        workspace, case.id, Mask.empty(result.image.geometry), started_from=workspace.labels.record(case).last_change
    )
    written(tmp_path, "ct", change=lambda mask: Mask(np.roll(mask.voxels, 1, 2), mask.geometry))
    for _ in range(2):
        (workspace := Workspace(tmp_path)).refresh()
    assert not workspace.label(case).voxels.any()
    assert [revision.tag for revision in workspace.labels.history(case)] == [FINAL, FINAL, "dicom_seg"]


def test_a_seg_of_organs_or_of_another_grid_is_refused(tmp_path):
    result, seg, _ = written(tmp_path, "ct")
    elsewhere = Geometry(result.image.voxels.shape, result.image.geometry.affine @ np.diag([1, 0.5, 0.5, 1]))
    with pytest.raises(InputError, match="do not lie on the grid"):
        read_seg(seg, Image(result.image.voxels, elsewhere, result.image.modality))
    data = pydicom.dcmread(seg)
    for segment in data.SegmentSequence:
        segment.SegmentedPropertyCategoryCodeSequence[0].CodeValue = "91723000"
        segment.SegmentLabel = segment.SegmentedPropertyTypeCodeSequence[0].CodeMeaning = "Left lung"
    data.save_as(seg)
    with pytest.raises(InputError, match="none of its segments, such as 'Left lung'"):
        read_seg(seg, result.image)


def test_real_scanners_files_get_valid_results_and_a_third_partys_seg_is_taken_in(real, lungseg, tmp_path):
    folder = shutil.copytree(real("scanner_dicom"), tmp_path / "studies")
    report = json.loads(lungseg("evaluate", folder, "--json")[1])["wi_unetpp"]["summary"]
    assert report["found"] == report["lesions"] == 1 and report["dice_over_patients"] > 0.75
    assert "ct_series: CT, read by DICOM SEG" in lungseg("labels", folder)[1]
    assert lungseg("segment", folder, "--out", tmp_path / "out", "--format", "dicom")[0] == 0
    for source in discover(folder).sources:
        # What is wrong with the patient's or the study's attributes is copied, as it must be.
        inherited = set(faults(source.files[0]))
        assert all(set(faults(path)) <= inherited for path in (tmp_path / "out/dicom" / source.id).iterdir()), source.id
