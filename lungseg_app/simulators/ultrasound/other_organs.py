"""Scans without lung: a solid organ, the heart, a hollow full of fluid, or a limb or neck."""

import numpy as np

from lungseg_app.simulators.ultrasound import lesion
from lungseg_app.simulators.ultrasound.difficult import DifficultScene
from lungseg_app.simulators.ultrasound.fields import bump, clouds, log_uniform, mix, noise_at, step
from lungseg_app.simulators.ultrasound.scene import GRID, Part


class OtherOrgan(DifficultScene):
    COUNTS = (1, 0, 0, 0)

    def _pleura(self) -> np.ndarray:
        """An organ's capsule is fainter."""
        return self.rng.uniform(0, 0.5) * super()._pleura()

    def _lung(self, wall: np.ndarray) -> np.ndarray:
        rng, depth = self.rng, self.probe.depth_mm
        self.haze = self.tissue * rng.uniform(0.6, 1.5)
        kind = rng.choice(["solid", "heart", "hollow", "limb"], p=[0.27, 0.3, 0.2, 0.23])
        if kind == "heart":
            return (self._heart(self.below) if rng.random() < 0.4 else self._chambers()) + self._deep_echoes()
        if kind == "limb":
            echo = self._wall()
            for _ in range(rng.integers(3)):
                echo = self._with_oval(echo, depth * log_uniform(rng, 0.03, 0.16), log_uniform(rng, 1, 12))
            return echo
        echo = self._organ(self.below)
        if kind == "hollow":
            return self._with_oval(echo, depth * rng.uniform(0.12, 0.3), rng.uniform(0.9, 1.8))
        if rng.random() < 0.5:
            echo = self._with_oval(echo, depth * rng.uniform(0.12, 0.22), rng.uniform(1.2, 2.4), is_kidney=True)
        return echo

    def _chambers(self) -> np.ndarray:
        """The whole heart: two or four black chambers in walls of muscle, in dim surroundings."""
        rng, size = self.rng, self.probe.depth_mm * self.rng.uniform(0.25, 0.42)
        x, y = (self.x - rng.normal(0, 0.15) * size) / size, self.below / size - rng.uniform(0.8, 1.1)
        turn = rng.choice([0, 1.2]) + rng.normal(0, 0.25)
        along = y * np.cos(turn) + x * np.sin(turn) + 0.07 * noise_at(rng, 2 * x, 2 * y)
        aside = x * np.cos(turn) - y * np.sin(turn) + 0.07 * noise_at(rng, 2 * x, 2 * y)
        outer = np.abs(1 - np.hypot(along, aside / rng.uniform(0.55, 0.8)))
        septum, valves = np.abs(aside - rng.normal(0, 0.15)), 2.5 * np.abs(along - rng.uniform(0.1, 0.45))
        inside = step(10 * (1 - np.hypot(along, aside / 0.7)))
        walls = np.maximum(bump(outer / rng.uniform(0.08, 0.2)), inside * bump(np.minimum(septum, valves) / 0.09))
        around = self.tissue * mix(np.full(GRID, rng.uniform(0.1, 0.8)), rng.uniform(0, 0.2), inside)
        return mix(around, self.tissue * rng.uniform(0.8, 1.6) * np.exp(0.45 * clouds(rng, GRID, 12, 9)), walls)

    def _with_oval(self, echo: np.ndarray, radius: float, length: float, is_kidney: bool = False) -> np.ndarray:
        """A kidney has a bright middle. A vessel or a bladder is black, and brightens what lies behind it."""
        rng, grain = self.rng, self.grain
        u = (self.x - rng.normal(0, 0.2) * self.width_mm) / (radius * length)
        v = (self.below - radius * rng.uniform(1, 2.2)) / radius + rng.normal(0, 0.3) * u
        field = 1 - np.hypot(u, v) + rng.uniform(0, 0.07) * noise_at(rng, u, v)
        inside = step(field * radius / grain)
        if is_kidney:
            sinus = step(6 * (field - 0.5) + noise_at(rng, 5 * u, 3 * v))
            filling = self.tissue * rng.uniform(0.4, 0.9) * np.exp(0.2 * clouds(rng, GRID, 16, 12))
            filling += rng.uniform(0.15, 0.4) * sinus * (0.5 + lesion.specks(rng, self.x, self.below, 2 * grain, 0.3))
        else:
            filling = np.full(GRID, self.tissue * rng.uniform(0, 0.15))
            echo = echo * (1 + rng.uniform(0.5, 3) * np.cumsum(inside, axis=0) / len(inside))
        return mix(echo, filling, inside) + rng.uniform(0.03, 0.35) * bump(field * radius / (1.5 * grain))

    def _add_neighbours(self, wall: np.ndarray) -> None:
        self.parts[:] = Part.UNKNOWN

    def _add_ribs_and_losses(self) -> None:
        """Most of these are scanned clear of the ribs."""
        if self.rng.random() < 0.3:
            super()._add_ribs_and_losses()
