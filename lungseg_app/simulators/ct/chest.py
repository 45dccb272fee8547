"""A chest phantom: wall, bones, heart, lungs with a vessel tree, and nodules."""

from dataclasses import dataclass

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.components import block
from lungseg_app.simulators.ct import scanner
from lungseg_app.simulators.ct.nodule import Nodule

VIEW_MM = (240.0, 330.0)
LUNG_LENGTH_MM = 230.0


@dataclass(frozen=True)
class Design:
    """The defaults are the paper's. A ``length_mm`` under that of the lungs gives a slab through their middle."""

    nodules: int = 60
    diameters_mm: tuple[float, float] = (2.0, 8.0)
    hounsfield: tuple[float, float] = (20.0, 100.0)
    pixel_mm: float = 0.7
    slice_mm: float = 0.625
    length_mm: float = 250.0

    def __post_init__(self) -> None:
        for name, values, low, high in (
            ("nodule count", (self.nodules,), 0, 250),
            ("diameters", self.diameters_mm, 1, 60),
            ("pixel size", (self.pixel_mm,), 0.3, 3),
            ("slice step", (self.slice_mm,), 0.3, 6),
            ("length", (self.length_mm,), 12, 400),
        ):
            if not all(low <= value <= high for value in values):
                raise InputError(f"expected the {name} from {low} to {high}, got {' to '.join(map(str, values))}")

    @property
    def spacing(self) -> np.ndarray:
        return np.array([self.slice_mm, self.pixel_mm, self.pixel_mm])

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(np.rint((self.length_mm, *VIEW_MM) / self.spacing).astype(int).tolist())


class Chest:
    """``hounsfield`` is the object itself, before any scanner. ``fractions`` is the nodules' share of each voxel."""

    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        self.design = design
        self._middle_mm = (np.array(design.shape) - 1) / 2 * design.spacing
        self._middle_mm[0] += rng.uniform(-0.2, 0.2) * max(0, LUNG_LENGTH_MM - design.length_mm)
        self._size = rng.uniform(0.88, 1.0, 3).astype(np.float32)
        # Some phantoms have only air between their vessels, and some a foam.
        self._lung_hu = -1000.0 if rng.random() < 0.6 else rng.uniform(-950, -830)
        axes = zip(design.shape, design.spacing, self._middle_mm, strict=True)
        z, y, x = self._axes = [(np.arange(n) * step - middle).astype(np.float32) for n, step, middle in axes]
        self.hounsfield = np.stack([self._slice(height, y[:, None], x[None]) for height in z])
        vessel_hu = rng.uniform(-20, 70)
        # A cast tree has fewer and thicker twigs than a real one, and they end bluntly.
        twigs = int(np.exp(rng.uniform(np.log(500), np.log(4000))))
        self._twig_mm = 0.42 * (4000 / twigs) ** 0.36
        for side in (-1, 1):
            points = rng.uniform((-120, -90, 0), (120, 90, 145), (twigs, 3)) * (1, 1, side)
            hilum, served = np.array([10.0, 5, 25 * side]), points[self._lung_depth(*points.T) > 2]
            self._draw_vessel(hilum * (1, 1, 0), hilum, len(served), vessel_hu)
            self._grow(hilum, served, vessel_hu)
        self.fractions = np.zeros(design.shape, np.float32)
        self.nodules: list[Nodule] = []
        diameters = np.sort(rng.uniform(*design.diameters_mm, design.nodules))[::-1]
        for number, diameter in enumerate(diameters.tolist()):
            self._place(diameter, "AB"[number % 2], rng)

    def scanned(self, protocol: scanner.Protocol, rng: np.random.Generator) -> tuple[Image, Mask]:
        """A scan, and the voxels that nodules fill at least half of."""
        geometry = Geometry.upright(self.design.shape, self.design.spacing)
        voxels = scanner.scan(self.hounsfield, self.design.spacing, protocol, rng)
        return Image(voxels, geometry, Modality.CT), Mask(self.fractions >= 0.5, geometry)

    def lungs(self) -> np.ndarray:
        return self._lung_depth(*np.meshgrid(*self._axes, indexing="ij", sparse=True)) > 0

    def _lung_depth(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Roughly the distance inside the lungs' surface; negative outside."""
        z, y, x = z / self._size[0], y / self._size[1], x / self._size[2]
        cage = 85 * (1 - np.sqrt((x / 138) ** 2 + (y / 88) ** 2 + (np.maximum(z + 20, 0) / 140) ** 4))
        heart = np.sqrt(((x - 14) / 1.25) ** 2 + (y + 28) ** 2 + ((z + 45) / 1.4) ** 2) - 46
        midline = np.abs(x) - 14 - 12 * np.exp(-np.square((y - 55) / 30))
        dome = 0.7 * (z + 80 + ((np.abs(x) - 60) ** 2 + (y + 10) ** 2) / 190)
        return np.minimum(np.minimum(cage, heart), np.minimum(midline, dome))

    def _slice(self, z: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        def share(depth_mm: np.ndarray) -> np.ndarray:
            return np.clip(0.5 + depth_mm / np.float32(self.design.pixel_mm), 0, 1)

        skin = 112 * (1 - np.sqrt((x / 162 / self._size[2]) ** 2 + (y / 114 / self._size[1]) ** 2))
        ribs = 4 - np.hypot(skin - 14, ((z + 0.35 * y) % 26 - 13) * 0.7)
        spine = 17 - np.hypot(x, y - 58 * self._size[1])
        tissue = -1000 + 920 * share(skin) + 120 * share(skin - 6) + 450 * share(np.maximum(ribs, spine))
        return (tissue + (self._lung_hu - tissue) * share(self._lung_depth(z, y, x))).astype(np.float32)

    def _grow(self, root: np.ndarray, points: np.ndarray, hu: float) -> None:
        """Run part of the way to the middle of the points to be served, then split them along their longest axis."""
        middle = points.mean(axis=0)
        tip = root + (middle - root) * (0.45 if len(points) > 1 else 1)
        self._draw_vessel(root, tip, len(points), hu)
        if len(points) > 1:
            along = (points - middle) @ np.linalg.eigh(np.cov(points.T))[1][:, -1]
            for half in (along > 0, along <= 0):
                self._grow(tip, points[half], hu)

    def _draw_vessel(self, first: np.ndarray, last: np.ndarray, twigs: int, hu: float) -> None:
        first, last, radius = first + self._middle_mm, last + self._middle_mm, self._twig_mm * twigs**0.36
        spacing, shape = self.design.spacing, self.design.shape
        low = np.clip(np.floor((np.minimum(first, last) - radius) / spacing) - 1, 0, shape)
        count = (np.clip(np.ceil((np.maximum(first, last) + radius) / spacing) + 2, 0, shape) - low).astype(int)
        if count.min() < 1:
            return
        offsets = (np.moveaxis(np.indices(count), 0, -1) + low) * spacing - first
        course = last - first
        offsets -= np.clip(offsets @ course / (course @ course + 1e-9), 0, 1)[..., None] * course
        share = np.clip(0.5 + (radius - np.linalg.norm(offsets, axis=-1)) / spacing.mean(), 0, 1)
        share *= min(1.0, 2 * radius / spacing.mean())
        voxels = self.hounsfield[block(low, count)]
        np.maximum(voxels, self._lung_hu + (hu - self._lung_hu) * share, out=voxels)

    def _place(self, diameter: float, kind: str, rng: np.random.Generator) -> None:
        """A nodule may touch a vessel or the wall, and a large one may enclose twigs."""
        spacing, extent = self.design.spacing, np.subtract(self.design.shape, 1) * self.design.spacing
        margin = np.minimum(0.8 * diameter + 1, extent / 2)
        for _ in range(3000):
            centre = rng.uniform(margin, extent - margin)
            gaps = [np.linalg.norm(centre - n.centre_mm) - 0.85 * (diameter + n.diameter_mm) for n in self.nodules]
            if self._lung_depth(*(centre - self._middle_mm)) < 0.5 * diameter or min(gaps, default=9) < 4:
                continue
            nodule = Nodule.random(rng, centre, diameter, rng.uniform(*self.design.hounsfield), kind)
            window, share = nodule.fractions(spacing, self.design.shape)
            voxels = self.hounsfield[window]
            if np.average(voxels, weights=share + 1e-9) < self._lung_hu + 40:
                voxels += (nodule.hounsfield - voxels) * share
                self.fractions[window] += share
                self.nodules.append(nodule)
                return
        raise InputError(f"there is no room for {self.design.nodules} nodules; ask for fewer, or for a greater length")
