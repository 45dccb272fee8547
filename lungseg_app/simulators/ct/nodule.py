"""Nodule shapes, known to a fraction of a voxel."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial.transform import Rotation

from lungseg_app.imaging.components import Window, block


def _directions(rng: np.random.Generator, count: int) -> np.ndarray:
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


_SPHERE = _directions(np.random.default_rng(0), 20_000)


@dataclass(frozen=True, eq=False)
class Nodule:
    """Type A is a smooth spheroid. Type B also has lobes, dents and a rough edge.

    ``diameter_mm`` is that of a ball of the same volume. Positions are in millimetres along the array's axes.
    """

    centre_mm: np.ndarray
    diameter_mm: float
    hounsfield: float
    type: str
    squeeze: np.ndarray
    bumps: np.ndarray

    @classmethod
    def random(
        cls, rng: np.random.Generator, centre_mm: np.ndarray, diameter_mm: float, hu: float, kind: str
    ) -> Nodule:
        elongation = rng.uniform(0.8, 1.3) ** np.array([2 / 3, -1 / 3, -1 / 3])
        squeeze = Rotation.from_quat(rng.standard_normal(4)).as_matrix() / elongation
        # Each row is a direction, a height and a sharpness.
        lobes = np.c_[_directions(rng, 9), rng.uniform(-0.25, 0.45, 9), rng.uniform(5, 14, 9)]
        spikes = np.c_[_directions(rng, 30), rng.uniform(-0.12, 0.28, 30), rng.uniform(25, 70, 30)]
        return cls(centre_mm, diameter_mm, hu, kind, squeeze, np.r_[lobes, spikes] if kind == "B" else np.zeros((0, 5)))

    @property
    def volume_mm3(self) -> float:
        return np.pi / 6 * self.diameter_mm**3

    def flattened(self, direction: np.ndarray, ratio: float) -> Nodule:
        """So many times as thick in that direction, with the same volume. Above 1 it is drawn out."""
        along = np.outer(direction, direction)
        return replace(self, squeeze=(along / ratio + (np.eye(3) - along) * ratio**0.5) @ self.squeeze)

    def _relative_radius(self, directions: np.ndarray) -> np.ndarray:
        bumps = self.bumps.astype(np.float32)
        closeness = directions.astype(np.float32) @ bumps[:, :3].T - 1
        return np.exp(np.exp(np.maximum(closeness * bumps[:, 4], -20)) @ bumps[:, 3])

    def fractions(self, spacing: np.ndarray, shape: tuple[int, ...]) -> tuple[Window, np.ndarray]:
        """The block of a grid that it lies in, and the share of each voxel that it fills."""
        radii = self._relative_radius(_SPHERE)
        scale = self.diameter_mm / 2 / np.cbrt(np.mean(radii**3))
        reach = max(1.25, 1 / np.linalg.norm(self.squeeze, -2)) * scale * radii.max() + spacing
        low = np.clip(np.floor((self.centre_mm - reach) / spacing), 0, shape)
        count = (np.clip(np.ceil((self.centre_mm + reach) / spacing) + 1, 0, shape) - low).astype(int)
        offsets = (np.indices(count).reshape(3, -1).T + low) * spacing - self.centre_mm

        def excess(points: np.ndarray) -> np.ndarray:
            squeezed = points @ self.squeeze
            distance = np.linalg.norm(squeezed, axis=1) + 1e-9
            return distance - scale * self._relative_radius(squeezed / distance[:, None])

        beyond = excess(offsets)
        share = (beyond < 0).astype(np.float32)
        # Only voxels near the surface are subdivided; a mass needs fewer parts than a speck.
        border = np.abs(beyond) < np.linalg.norm(spacing)
        parts = np.clip(np.ceil(24 * spacing / self.diameter_mm), 2, 6).astype(int)
        within = ((np.indices(parts).reshape(3, -1).T + 0.5) / parts - 0.5) * spacing
        share[border] = np.mean([excess(offsets[border] + shift) < 0 for shift in within], axis=0)
        return block(low, count), share.reshape(count)
