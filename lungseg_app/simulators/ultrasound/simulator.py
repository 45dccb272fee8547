"""Seeded frames and clips with exact masks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from lungseg_app.imaging import Image, Mask
from lungseg_app.simulators.ultrasound.implant import implant
from lungseg_app.simulators.ultrasound.scene import Scene, Textures
from lungseg_app.simulators.ultrasound.screen import View, dress, scan

IMPLANTED = 0.07
FRAMES_A_BREATH = 60


@dataclass(frozen=True, eq=False)
class Clip:
    """``frames`` is indexed [frame, row, column], and by colour too if the scanner tints.

    ``parts`` holds each pixel's ``Part``.
    """

    frames: np.ndarray
    masks: np.ndarray
    parts: np.ndarray
    pixel_mm: float | None
    probe: str

    def labelled(self) -> tuple[Image, Mask]:
        image = Image.of_frames(self.frames, (self.pixel_mm, self.pixel_mm) if self.pixel_mm else None)
        return image, Mask(self.masks, image.geometry)


@dataclass(frozen=True)
class Simulator:
    """``backgrounds`` are real frames of healthy lung; some stills get their lesion placed in one of them.

    ``scene`` is the kind of chest that is drawn.
    """

    size: int = 288
    textures: Textures = field(default_factory=Textures)
    backgrounds: Sequence[np.ndarray] = ()
    scene: type[Scene] = Scene

    def clip(self, seed: Sequence[int], frames: int = 1, lesions: int | None = None, view: str | None = None) -> Clip:
        rng = np.random.default_rng(seed)
        if self.backgrounds and frames == 1 and lesions is None and rng.random() < IMPLANTED:
            frame, mask = implant(self.backgrounds[int(rng.integers(len(self.backgrounds)))], self.size, rng)
            return Clip(frame[None], mask[None], np.zeros_like(frame)[None], None, "real")
        chest, scanner, look = rng.integers(1 << 62, size=3).tolist()
        slides = rng.uniform(1, 5) * np.sin(2 * np.pi * np.arange(frames) / FRAMES_A_BREATH)
        shown, pictures, masks, parts = None, [], [], []
        for slide in slides.tolist():
            scene = self.scene(chest, self.textures, slide, lesions)
            shown = shown or View.random(rng, scene, self.size, view)
            frame, mask = scan(scene, shown, np.random.default_rng(scanner), rng)
            masks.append(mask)
            parts.append(shown.parts(scene))
            pictures.append(dress(frame, masks[0], shown.whole_screen, np.random.default_rng(look)))
        assert shown is not None
        return Clip(np.stack(pictures), np.stack(masks), np.stack(parts), shown.pixel_mm, scene.probe.kind)
