"""A probe's beams, and where their samples lie."""

from dataclasses import dataclass

import numpy as np

from lungseg_app.simulators.ultrasound.fields import Rng, log_uniform

SAMPLES, BEAMS = 256, 160
_FLAT_MM = 5000.0


@dataclass(frozen=True)
class Probe:
    """Beams fan out from an apex ``radius_mm`` behind the skin. A linear probe has its apex far away."""

    kind: str
    radius_mm: float
    angle: float
    depth_mm: float

    @classmethod
    def random(cls, rng: Rng) -> Probe:
        kind = rng.choice(["convex", "linear", "phased"], p=[0.62, 0.25, 0.13])
        if kind == "linear":
            return cls("linear", _FLAT_MM, rng.uniform(30, 58) / _FLAT_MM, rng.uniform(25, 65))
        if kind == "convex":
            return cls("convex", rng.uniform(30, 70), np.radians(rng.uniform(50, 78)), log_uniform(rng, 50, 190))
        return cls("phased", rng.uniform(3, 18), np.radians(rng.uniform(60, 90)), log_uniform(rng, 60, 180))

    @property
    def ranges(self) -> np.ndarray:
        """Each sample's distance from the skin, as a column."""
        return np.linspace(0, self.depth_mm, SAMPLES, dtype=np.float32)[:, None]

    def width_at(self, range_mm: float) -> float:
        return (self.radius_mm + range_mm) * self.angle

    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        """Across and down from the middle of the probe's face, in millimetres."""
        angles = np.linspace(-self.angle / 2, self.angle / 2, BEAMS)
        reach = self.radius_mm + self.ranges.astype(float)
        return (reach * np.sin(angles)).astype(np.float32), (reach * np.cos(angles) - self.radius_mm).astype(np.float32)

    def to_beams(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The beam and sample numbers at screen positions."""
        behind = y + np.float32(self.radius_mm)
        beam = (np.arctan2(x, behind) / self.angle + 0.5) * (BEAMS - 1)
        return beam, (np.sqrt(x * x + behind * behind) - self.radius_mm) / self.depth_mm * (SAMPLES - 1)
