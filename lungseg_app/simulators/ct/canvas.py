"""A block of a real scan that is painted on. Positions are in millimetres along its axes."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from lungseg_app.imaging.components import numbered
from lungseg_app.simulators.ct.nodule import Nodule

LUNG_HU = -850
# Air is closed over vessels up to this wide.
VESSEL_MM = 7.0


class Wall(NamedTuple):
    """A point on the pleura, and the direction from it into the lung."""

    point: np.ndarray
    inward: np.ndarray


def unit(vector: np.ndarray) -> np.ndarray:
    return vector / (np.linalg.norm(vector) + 1e-9)


class Canvas:
    def __init__(self, hounsfield: np.ndarray, spacing: np.ndarray, rng: np.random.Generator) -> None:
        self.hounsfield, self.spacing, self.rng = hounsfield.astype(np.float32), spacing, rng
        self._air = hounsfield < -450
        self.lung = self.closed_air(VESSEL_MM)
        axes = (np.arange(n, dtype=np.float32) * np.float32(s) for n, s in zip(hounsfield.shape, spacing, strict=True))
        self._axes = np.meshgrid(*axes, indexing="ij", sparse=True)
        self._blur_mm = rng.uniform(0.35, 0.7)
        self._noise_hu = max(5.0, 2 * float(np.quantile(np.abs(np.diff(self.hounsfield)), 0.25)))

    def closed_air(self, vessel_mm: float) -> np.ndarray:
        width = (1, *(2 * np.ceil(vessel_mm / 2 / self.spacing[1:]).astype(int) + 1))
        return ndimage.minimum_filter(ndimage.maximum_filter(self._air, width), width)

    def direction(self) -> np.ndarray:
        return unit(self.rng.standard_normal(3))

    def height(self, point: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """How far each voxel lies beyond ``point`` in that direction."""
        z, y, x = (axis - np.float32(p) for axis, p in zip(self._axes, point, strict=True))
        return z * float(direction[0]) + y * float(direction[1]) + x * float(direction[2])

    def distance(self, point: np.ndarray) -> np.ndarray:
        return np.sqrt(sum(np.square(axis - np.float32(p)) for axis, p in zip(self._axes, point, strict=True)))

    def wall_near(self, point: np.ndarray) -> Wall | None:
        """None if there is only lung in the block."""
        flesh = ndimage.minimum_filter(~self.lung & (self.hounsfield > -200), (1, 5, 5))
        if not flesh.any():
            return None
        nearest = self.spacing * self._nearest(flesh, point)
        around = np.argwhere(self.lung & (self.distance(nearest) < 12)) * self.spacing
        inward = unit((around.mean(axis=0) if len(around) else point) - nearest)
        return Wall(nearest + 2 * self.spacing[1] * inward, inward)

    def grain(self, size_mm: float) -> np.ndarray:
        """Smooth noise of unit spread."""
        bases = []
        for axis, step in zip(map(np.ravel, self._axes), self.spacing, strict=True):
            sigma = max(size_mm, 0.5 * step)
            knots = np.arange(-sigma, axis[-1] + 2 * sigma, 1.5 * sigma)
            basis = np.exp(-0.5 * np.minimum(np.square((axis[:, None] - knots) / sigma), 40))
            bases.append((basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype(np.float32))
        noise = self.rng.standard_normal([basis.shape[1] for basis in bases], np.float32)
        return bases[1] @ np.tensordot(bases[0], noise, 1) @ bases[2].T

    def mottle(self, spread: float, size_mm: float) -> np.ndarray:
        """A factor that varies about 1, and is never negative."""
        return np.maximum(1 + spread * self.grain(size_mm), 0)

    def blurred(self, field: np.ndarray, sigma_mm: float) -> np.ndarray:
        return ndimage.gaussian_filter(field.astype(np.float32), sigma_mm / self.spacing, truncate=2.5)

    def lump(self, nodule: Nodule) -> np.ndarray:
        """Like ``strands`` and ``sheet``, the share of each voxel that it fills."""
        share = np.zeros(self.hounsfield.shape, np.float32)
        window, inside = nodule.fractions(self.spacing, share.shape)
        share[window] = inside
        return share

    def strands(self, firsts: np.ndarray, courses: np.ndarray, radii_mm: np.ndarray) -> np.ndarray:
        """Each bends a little, and tapers from its first point to that plus its course."""
        along, lengths = np.linspace(0, 1, 150)[:, None, None], np.linalg.norm(courses, axis=1, keepdims=True)
        points = firsts + along * courses + np.sin(np.pi * along) * lengths * self.rng.normal(0, 0.1, courses.shape)
        volumes = np.pi * np.square(radii_mm[:, None] * (1 - 0.7 * along)) * lengths / len(along)
        edges = [(np.arange(n + 1) - 0.5) * step for n, step in zip(self.hounsfield.shape, self.spacing, strict=True)]
        return np.histogramdd(points.reshape(-1, 3), edges, weights=volumes.ravel() / self.spacing.prod())[0]

    def sheet(self, point: np.ndarray, normal: np.ndarray, thickness_mm: np.ndarray | float) -> np.ndarray:
        """Gently curved. In thick slices it is wider and fainter."""
        voxel_mm = np.float32(np.linalg.norm(normal * self.spacing))
        height = self.height(point, normal) + np.square(self.distance(point)) * np.float32(self.rng.normal(0, 0.006))
        covered = np.minimum(thickness_mm / 2 + voxel_mm / 2 - np.abs(height), thickness_mm)
        return np.clip(covered / voxel_mm, 0, 1)

    def part_at(self, mask: np.ndarray, point: np.ndarray) -> np.ndarray:
        """The connected part nearest to the point."""
        numbers, _ = numbered(mask)
        return mask & (numbers == numbers[self._nearest(mask, point)])

    def _nearest(self, mask: np.ndarray, point: np.ndarray) -> tuple[np.intp, ...]:
        return np.unravel_index(np.where(mask, self.distance(point), np.inf).argmin(), mask.shape)

    def fill(self, share: np.ndarray, hounsfield: float, blur_mm: float = 0.0) -> None:
        """Solid tissue, in which vessels vanish. It is as noisy as the scan."""
        filling = (
            hounsfield
            + self.rng.uniform(0.7, 1.3) * self._noise_hu * self.grain(0.4)
            + self.rng.uniform(0, 14) * self.grain(2.5)
        )
        self.hounsfield += np.minimum(self.blurred(share, blur_mm or self._blur_mm), 1) * (filling - self.hounsfield)

    def veil(self, added: np.ndarray, blur_mm: float = 0.0) -> None:
        """So many Hounsfield units more in aerated lung, and none in flesh: vessels show through."""
        added = np.minimum(self.blurred(added, blur_mm or self._blur_mm), -LUNG_HU)
        self.hounsfield += added * np.clip(self.hounsfield / LUNG_HU, 0, 1.1)
