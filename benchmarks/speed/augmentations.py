"""Each step of augmentation as our samplers do it, against MONAI's transform for the same job."""

import cv2
import numpy as np
from monai import transforms
from monai.data import set_track_meta

from benchmarks.common import table
from benchmarks.speed.inputs import Inputs, usual

REPEATS = 30


def augmentations(_inputs: Inputs) -> None:
    set_track_meta(False)
    rng = np.random.default_rng(0)
    frame, block = (255 * rng.random(shape, np.float32) for shape in ((192, 192), (41, 61, 61)))
    turn, field = cv2.getRotationMatrix2D((30, 30), 20, 1), rng.standard_normal((3, 3), np.float32)
    steps = {
        "Turn a frame": (frame, lambda: cv2.warpAffine(frame, turn, frame.shape), transforms.Rotate(0.35)),
        "Blur a frame": (frame, lambda: cv2.GaussianBlur(frame, (0, 0), 1.4), transforms.GaussianSmooth(1.4)),
        "Gamma": (frame, lambda: 255 * (frame / 255) ** 1.2, transforms.AdjustContrast(1.2)),
        "Uneven gain": (
            frame,
            lambda: frame * np.exp(cv2.resize(field, frame.shape, interpolation=cv2.INTER_CUBIC)),
            transforms.RandBiasField(prob=1),
        ),
        "Turn a CT block": (
            block,
            lambda: np.stack([cv2.warpAffine(each, turn, each.shape, flags=cv2.INTER_CUBIC) for each in block]),
            transforms.Rotate((0.35, 0, 0)),
        ),
        "Blur its slices": (
            block,
            lambda: cv2.GaussianBlur(block.reshape(-1, block.shape[-1]), (0, 0), 0.8),
            transforms.GaussianSmooth((0, 0.8, 0.8)),
        ),
        "Add noise to it": (
            block,
            lambda: block + 20 * rng.standard_normal(block.shape, np.float32),
            transforms.RandGaussianNoise(prob=1, std=20),
        ),
    }
    rows = (
        [name, f"{usual(lambda t=theirs, s=sample: t(s[None]), REPEATS) / usual(ours, REPEATS):.1f}"]
        for name, (sample, ours, theirs) in steps.items()
    )
    table(["Step", "MONAI's time over ours"], rows)
