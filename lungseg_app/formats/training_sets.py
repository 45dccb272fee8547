"""The labelled set for other trainers. No name, date, header field or text on the screen goes with it."""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.pictures import write_still
from lungseg_app.imaging.sector import Sector
from lungseg_app.imaging.volumes import write_volume

FOLDS = 5


@dataclass(frozen=True)
class Sample:
    """``name`` and ``patient`` are numbers given for this export alone. ``readers`` has their own masks, by folder."""

    name: str
    patient: int
    held_out: bool
    image: Image
    mask: Mask
    readers: Mapping[str, Mask]


class _Written(NamedTuple):
    name: str
    patient: int
    held_out: bool
    entry: dict[str, Any]


def _pieces(name: str, image: Image, mask: Mask) -> Iterator[tuple[str, int | slice]]:
    """A scan whole, and ultrasound as its labelled frames: each one's name, and its place in the voxels."""
    if image.modality is Modality.CT:
        yield name, slice(None)
    else:
        yield from ((name + f"_{frame:04}" * (len(image.voxels) > 1), frame) for frame in mask.labelled_frames)


def _shown(sample: Sample) -> np.ndarray:
    """Ultrasound is blanked outside the scan sector and the marks."""
    if sample.image.modality is Modality.CT:
        return np.ones((), bool)
    sector, kept = Sector.of(sample.image), sample.mask.voxels.any(axis=0)
    kept[sector.window] |= sector.inside
    return kept


def _ending(modality: Modality) -> str:
    return ".nii.gz" if modality is Modality.CT else ".png"


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, indent=1) + "\n", "utf-8")


class TrainingSet(ABC):
    """A folder for each modality. Each reader's masks lie in ``readers``, named as the labels are."""

    folders: ClassVar[dict[Modality, str]]
    image_suffix = ""

    def __init__(self, out: Path) -> None:
        self._out = out
        self._written: dict[Modality, list[_Written]] = defaultdict(list)

    def add(self, sample: Sample) -> None:
        image, shown = sample.image, _shown(sample)
        has_pixel_size = image.modality is Modality.ULTRASOUND and image.geometry.calibrated
        about = {"patient": sample.patient} | (
            {"pixel_mm": image.geometry.spacing[1:].tolist()} if has_pixel_size else {}
        )
        for name, place in _pieces(sample.name, image, sample.mask):
            paths = {
                "image": self._write(image, f"imagesTr/{name}{self.image_suffix}", image.voxels[place] * shown),
                "label": self._write(image, f"labelsTr/{name}", sample.mask.voxels[place].view(np.uint8)),
            }
            self._written[image.modality].append(_Written(name, sample.patient, sample.held_out, paths | about))
        for reader, mask in sample.readers.items():
            for name, place in _pieces(sample.name, image, mask):
                self._write(image, f"readers/{reader}/{name}", mask.voxels[place].view(np.uint8))

    def _write(self, image: Image, stem: str, voxels: np.ndarray) -> str:
        path = self._out / self.folders[image.modality] / (name := stem + _ending(image.modality))
        path.parent.mkdir(parents=True, exist_ok=True)
        if image.modality is Modality.CT:
            write_volume(voxels, image.geometry, path)
        else:
            write_still(voxels, path)
        return name

    def finish(self) -> None:
        for modality, written in self._written.items():
            for name, content in self._described(modality, written).items():
                _write_json(self._out / self.folders[modality] / name, content)

    @abstractmethod
    def _described(self, modality: Modality, written: list[_Written]) -> dict[str, object]:
        """The JSON files, by name."""


class Datalists(TrainingSet):
    """For ``monai.data.load_decathlon_datalist``."""

    folders: ClassVar = {modality: modality.lower() for modality in Modality}

    def _described(self, modality: Modality, written: list[_Written]) -> dict[str, object]:
        about = {"modality": {"0": modality}, "labels": {"0": "background", "1": modality.label}}
        sides = {"training": False, "validation": True}
        lists = {name: [each.entry for each in written if each.held_out is side] for name, side in sides.items()}
        return {"dataset.json": {**about, **lists}}


class Nnunet(TrainingSet):
    """Raw data sets of nnU-Net v2, with folds that keep each patient together."""

    folders: ClassVar = {Modality.CT: "Dataset001_LungNodules", Modality.ULTRASOUND: "Dataset002_SubpleuralLesions"}
    image_suffix = "_0000"

    def _described(self, modality: Modality, written: list[_Written]) -> dict[str, object]:
        patients = defaultdict(list)
        for each in written:
            patients[each.patient].append(each.name)
        groups = list(patients.values())
        names = [name for group in groups for name in group]
        about = {"channel_names": {"0": modality}, "labels": {"background": 0, modality.label: 1}}
        folds = [{name for group in groups[fold::FOLDS] for name in group} for fold in range(min(FOLDS, len(groups)))]
        return {
            "dataset.json": about | {"numTraining": len(names), "file_ending": _ending(modality)},
            "splits_final.json": [
                {"train": [n for n in names if n not in fold], "val": sorted(fold)} for fold in folds
            ],
        }
