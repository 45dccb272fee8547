"""Default runs through the command line, as an admin starts them."""

import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lungseg_app.evaluation.metrics import Result
from lungseg_app.imaging import Image, Mask
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter

Pair = tuple[Image, Mask]


@dataclass(frozen=True)
class Options:
    data: Path
    scratch: Path
    seeds: int


@dataclass(frozen=True)
class Retrained:
    model: Segmenter
    seconds: float
    went_live: bool


def retrained(studies: Path, model: str, seed: int = 0) -> Retrained:
    began = time.perf_counter()
    words = [sys.executable, "-m", "lungseg_app", "train", str(studies), "--model", model, "--seed", str(seed)]
    outcome = subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()
    seconds = time.perf_counter() - began
    print(f"{studies.name}, {seconds:.0f} s: {outcome}", flush=True)
    return Retrained(catalogue.load(studies / ".lungseg/models" / model / "v1"), seconds, " is live" in outcome)


def results(model: Segmenter, cases: Sequence[Pair]) -> list[Result]:
    return [Result.of(model.segment(image).mask, label, image.modality) for image, label in cases]
