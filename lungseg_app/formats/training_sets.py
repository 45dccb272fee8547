"""The labelled set for other trainers. No name, date, header field or text on the screen goes with it."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.pictures import write_still
from lungseg_app.imaging.sector import Sector
from lungseg_app.imaging.volumes import write_volume

FOLDS = 5
_NNUNET = {Modality.CT: "Dataset001_LungNodules", Modality.ULTRASOUND: "Dataset002_SubpleuralLesions"}


@dataclass(frozen=True)
class Sample:
    """``name`` and ``patient`` are numbers given for this export alone."""

    name: str
    patient: int
    held_out: bool
    image: Image
    mask: Mask


def _pieces(sample: Sample) -> Iterator[Sample]:
    """A scan whole, and ultrasound as its labelled frames, blanked outside the scan sector."""
    image, mask = sample.image, sample.mask
    if image.modality is Modality.CT:
        yield sample
        return
    sector, kept = Sector.of(image), mask.voxels.any(axis=0)
    kept[sector.window] |= sector.inside
    geometry = replace(image.geometry, shape=(1, *kept.shape))
    for frame in mask.labelled_frames:
        still = Image(image.voxels[frame : frame + 1] * kept, geometry, image.modality)
        name = sample.name + (f"_{frame:04}" if len(image.voxels) > 1 else "")
        yield replace(sample, name=name, image=still, mask=Mask(mask.voxels[frame : frame + 1], geometry))


def _ending(modality: Modality) -> str:
    return ".nii.gz" if modality is Modality.CT else ".png"


def _write(piece: Sample, folder: Path, image_suffix: str = "") -> dict[str, Any]:
    ending = _ending(piece.image.modality)
    paths = {"image": f"imagesTr/{piece.name}{image_suffix}{ending}", "label": f"labelsTr/{piece.name}{ending}"}
    for path, voxels in zip(paths.values(), (piece.image.voxels, piece.mask.voxels.view(np.uint8)), strict=True):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if ending == ".png":
            write_still(voxels[0], folder / path)
        else:
            write_volume(voxels, piece.image.geometry, folder / path)
    return paths


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


def write_datalists(samples: Iterable[Sample], out: Path) -> None:
    """A folder for each modality, for ``monai.data.load_decathlon_datalist``."""
    lists: dict[Modality, dict[str, list[Any]]] = defaultdict(lambda: {"training": [], "validation": []})
    for piece in (piece for sample in samples for piece in _pieces(sample)):
        modality, geometry = piece.image.modality, piece.image.geometry
        entry = _write(piece, out / modality.lower()) | {"patient": piece.patient}
        if modality is Modality.ULTRASOUND and geometry.calibrated:
            entry["pixel_mm"] = geometry.spacing[1:].tolist()
        lists[modality]["validation" if piece.held_out else "training"].append(entry)
    for modality, entries in lists.items():
        about = {"modality": {"0": modality}, "labels": {"0": "background", "1": modality.label}}
        _write_json(out / modality.lower() / "dataset.json", about | entries)


def write_nnunet(samples: Iterable[Sample], out: Path) -> None:
    """A raw data set of nnU-Net v2 for each modality, with folds that keep each patient together."""
    patients: dict[Modality, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for piece in (piece for sample in samples for piece in _pieces(sample)):
        _write(piece, out / _NNUNET[piece.image.modality], "_0000")
        patients[piece.image.modality][piece.patient].append(piece.name)
    for modality, by_patient in patients.items():
        groups, folder = list(by_patient.values()), out / _NNUNET[modality]
        names = [name for group in groups for name in group]
        about = {"channel_names": {"0": modality}, "labels": {"background": 0, modality.label: 1}}
        _write_json(folder / "dataset.json", about | {"numTraining": len(names), "file_ending": _ending(modality)})
        folds = [{name for group in groups[fold::FOLDS] for name in group} for fold in range(min(FOLDS, len(groups)))]
        splits = [{"train": [name for name in names if name not in fold], "val": sorted(fold)} for fold in folds]
        _write_json(folder / "splits_final.json", splits)
