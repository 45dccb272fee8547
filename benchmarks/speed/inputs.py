"""What is timed, and how."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.ct import resliced
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.simulators.ultrasound.simulator import Simulator

CLIP_FRAMES = 120


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def usual(work: Callable[[], object], times: int = 3) -> float:
    """The median, after one run to warm up."""
    return median([timed(work) for _ in range(times + 1)][1:])


@dataclass(frozen=True)
class Inputs:
    data: Path
    scratch: Path

    @property
    def scan(self) -> Path:
        return self.data / "chest_scans_val/LIDC-IDRI-0001.nii.gz"

    @property
    def thin_scan(self) -> Path:
        return self.data / "chest_scans_train/R01-001.nii.gz"

    @property
    def frame(self) -> Path:
        return self.data / "lung_lesions_val/Cov_Oliviera_2020_Fig14_f000.png"

    @cached_property
    def long_scan(self) -> Path:
        """The same chest in 750 slices, with the noise that thin slices have."""
        image = read_image(self.scan)
        step_mm = image.geometry.spacing[0] * (len(image.voxels) - 1) / 749.5
        long, rng = resliced(image, Mask.empty(image.geometry), step_mm)[0], np.random.default_rng(0)
        for section in long.voxels:
            section += rng.integers(-20, 21, section.shape, np.int16)  # noqa: PLW2901
        return self._written(long, "long.nii.gz")

    @cached_property
    def series(self) -> Path:
        return write_series(read_image(self.scan), self.scratch / "series", "P")[0].parent

    @cached_property
    def clip(self) -> Path:
        return self._written(
            Simulator(640).clip((9300, 0), CLIP_FRAMES, lesions=1, view="fan").labelled()[0], "clip.nrrd"
        )

    def _written(self, image: Image, name: str) -> Path:
        write_image(image, self.scratch / name)
        return self.scratch / name
