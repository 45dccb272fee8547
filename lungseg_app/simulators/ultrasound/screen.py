"""From beam samples to what a scanner shows: speckle, gain, scan conversion, and the screen around it."""

from dataclasses import dataclass

import cv2
import numpy as np

from lungseg_app.imaging.components import bounds
from lungseg_app.simulators.ultrasound.fields import Rng, blur, clouds, fade, log_uniform, speckle
from lungseg_app.simulators.ultrasound.probe import Probe
from lungseg_app.simulators.ultrasound.scene import GRID, Scene

_WORDS = ("LUNG", "GAIN 54", "FR 28", "MI 1.1", "TIS 0.3", "DR 66", "4.0 MHz", "R POST", "SIMULATED")


@dataclass(frozen=True)
class View:
    """The part of the scan plane that is shown: its top left corner in millimetres, and its pixels."""

    left: float
    top: float
    pixel_mm: float
    shape: tuple[int, int]
    tilt: float = 0.0
    whole_screen: bool = False

    @classmethod
    def random(cls, rng: Rng, scene: Scene, size: int, kind: str | None = None) -> View:
        x, y = scene.probe.positions()
        left, right, top, bottom = float(x.min()), float(x.max()), float(y.min()), float(y.max())
        kind = kind or str(rng.choice(["screen", "fan", "cropped", "close-up"], p=[0.1, 0.27, 0.35, 0.28]))
        tilt = 0.0
        if kind == "screen":
            margins = (right - left) * rng.uniform(0.14, 0.3, 2), (bottom - top) * rng.uniform(0.1, 0.18, 2)
            left, right, top, bottom = (
                left - margins[0][0],
                right + margins[0][1],
                top - margins[1][0],
                bottom + margins[1][1],
            )
            size = int(1.5 * size)
        elif kind == "close-up" and scene.mask.mean() > 0.015:
            xs, ys = x[scene.mask], y[scene.mask]
            extra = rng.uniform(0.12, 0.7, 4) * max(np.ptp(xs), np.ptp(ys), 8 * scene.grain)
            left, right = max(left, xs.min() - extra[0]), min(right, xs.max() + extra[1])
            top, bottom = max(top, ys.min() - extra[2]), min(bottom, ys.max() + extra[3])
            size = int(0.7 * size)
        elif kind != "fan":
            keep = rng.uniform(0.5, 1) if scene.probe.kind != "linear" else rng.uniform(0.85, 1)
            left, right, top = left * keep, right * keep, top * rng.random()
            bottom = max(bottom * rng.uniform(0.7, 1), float(y[scene.mask].max(initial=0)))
            tilt = rng.normal(0, 0.05)
        pixel_mm = max(right - left, bottom - top) / size
        shape = (max(32, 2 * round((bottom - top) / pixel_mm / 2)), max(32, 2 * round((right - left) / pixel_mm / 2)))
        return cls(left, top, pixel_mm, shape, tilt, kind == "screen")

    def beam_maps(self, probe: Probe) -> tuple[np.ndarray, np.ndarray]:
        x = np.float32(self.left) + np.arange(self.shape[1], dtype=np.float32)[None] * np.float32(self.pixel_mm)
        y = np.float32(self.top) + np.arange(self.shape[0], dtype=np.float32)[:, None] * np.float32(self.pixel_mm)
        return probe.to_beams(x + np.float32(self.tilt) * y, y - np.float32(self.tilt) * x)

    def parts(self, scene: Scene) -> np.ndarray:
        beam, sample = (np.asarray(m, np.float32) for m in self.beam_maps(scene.probe))
        return cv2.remap(scene.parts, beam, sample, cv2.INTER_NEAREST)


def scan(scene: Scene, view: View, settings: Rng, scatter: Rng) -> tuple[np.ndarray, np.ndarray]:
    """A grey frame and its mask. ``settings`` draws what stays the same through a clip, and ``scatter`` the rest."""
    rng = settings
    down, across = log_uniform(rng, 0.4, 1.3), log_uniform(rng, 0.45, 1.9)
    depth = scene.range / scene.probe.depth_mm
    gain = np.exp(rng.uniform(0, 0.2) * clouds(rng, (GRID[0], 1), 3, 0)) * fade(depth * rng.uniform(0, 1.1) - 0.2)
    echo = blur(scene.echo, 0.8 * down, 0.8 * across) * gain
    grains = speckle(scatter, GRID, down, across)
    strength = log_uniform(rng, 0.06, 0.3)
    echo = np.maximum(echo, 0)
    echo = echo + strength * grains * np.sqrt(echo * 0.3) * np.minimum(echo * 8 + 0.2, 1)
    echo += rng.uniform(0, 0.08) * rng.random() * (0.5 + depth) * (1 + 0.4 * grains)
    if rng.random() < 0.35:
        # Speckle reduction, as newer scanners apply by default.
        echo = cv2.medianBlur(echo.astype(np.float32), 3)
        echo = blur(echo, rng.uniform(0.3, 1), rng.uniform(0.3, 1))
        echo += rng.uniform(0, 1) * (echo - blur(echo, 2, 2))
    echo = np.maximum(echo * log_uniform(rng, 0.7, 1.4) - max(0, rng.uniform(-0.1, 0.06)), 0) ** log_uniform(
        rng, 0.7, 1.45
    )
    shown = (255 * np.tanh(1.15 * echo)).astype(np.float32)

    beam, sample = (np.asarray(m, np.float32) for m in view.beam_maps(scene.probe))
    frame = cv2.remap(shown, beam, sample, cv2.INTER_LINEAR)
    mask = cv2.remap(scene.mask.astype(np.float32), beam, sample, cv2.INTER_LINEAR) > 0.5
    return frame.astype(np.uint8), mask


def dress(frame: np.ndarray, mask: np.ndarray, whole_screen: bool, rng: Rng) -> np.ndarray:
    """Add text, scales, calipers, colour and compression. A coloured frame comes back as RGB."""
    frame, (height, width) = frame.copy(), frame.shape
    if whole_screen:
        frame[: height // 16] = rng.integers(0, 70)
        frame[height // 4 : height // 2, width - 14 : width - 5] = np.linspace(255, 0, height // 2 - height // 4)[
            :, None
        ]
        for row in range(height // 6, height - 10, height // 12):
            frame[row, width - 26 : width - 20] = 220
    for line in range(8 if whole_screen else int(rng.random() < 0.25)):
        at = (3, 12 + 15 * line) if whole_screen else (int(rng.integers(width)), int(rng.integers(height)))
        cv2.putText(frame, str(rng.choice(_WORDS)), at, cv2.FONT_HERSHEY_PLAIN, 0.7, (230,), 1, cv2.LINE_AA)
    if rng.random() < 0.12:
        # Calipers also turn up away from lesions, or they would give them away.
        rows, columns = bounds(mask)
        ends = [(columns.start, (rows.start + rows.stop) // 2), (columns.stop, (rows.start + rows.stop) // 2)]
        if not mask.any() or rng.random() < 0.5:
            ends = [(int(rng.integers(width)), int(rng.integers(height))) for _ in range(2)]
        for end in ends:
            cv2.drawMarker(frame, end, (255,), cv2.MARKER_CROSS, 7)
        for x, y in np.linspace(ends[0], ends[1], 12).astype(int):
            frame[min(y, height - 1), min(x, width - 1)] = 255
    if rng.random() < 0.3:
        encoded = cv2.imencode(".jpg", frame, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 90))])[1]
        frame = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    if rng.random() < 0.04:
        return _doppler(frame, rng)
    if rng.random() < 0.06:
        powers = (0.8, 1.0, 1.4) if rng.random() < 0.6 else (1.25, 1.0, 0.8)
        return (255 * (frame[..., None] / np.float32(255)) ** np.array(powers, np.float32)).astype(np.uint8)
    return frame


def _doppler(frame: np.ndarray, rng: Rng) -> np.ndarray:
    """A colour box with red and blue flow in it."""
    coloured = np.repeat(frame[..., None], 3, axis=2)
    first, last = (np.rint(rng.uniform(low, low + 0.25, 2) * frame.shape).astype(int) for low in (0.1, 0.6))
    box = coloured[first[0] : last[0], first[1] : last[1]]
    flow = clouds(rng, box.shape[:2], rng.uniform(8, 20), rng.uniform(8, 20))
    strength = rng.uniform(1.2, 2)
    box[flow > strength], box[flow < -strength] = (240, rng.integers(20, 160), 0), (0, rng.integers(40, 170), 245)
    box[[0, -1]] = box[:, [0, -1]] = (200, 200, 120)
    return coloured
