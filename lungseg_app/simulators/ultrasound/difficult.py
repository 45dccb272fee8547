"""A chest with what misleads a network on real scans: the lung base, muscle, dim lung and half-aerated lung."""

from functools import cached_property

import numpy as np

from lungseg_app.imaging.components import parts
from lungseg_app.simulators.ultrasound import lesion
from lungseg_app.simulators.ultrasound.fields import (
    blur,
    bump,
    clouds,
    fade,
    log_uniform,
    lookup,
    mix,
    noise_at,
    ripple,
    speckle,
    step,
)
from lungseg_app.simulators.ultrasound.probe import BEAMS, SAMPLES
from lungseg_app.simulators.ultrasound.scene import GRID, Part, Scene

# The share of a real liver frame's depth that is taken to be the body wall.
REAL_WALL = 0.13
CRUMB = 15


class DifficultScene(Scene):
    COUNTS, SLOPE, OFF_CENTRE = (0.27, 0.59, 0.11, 0.03), 0.24, 0.19

    @cached_property
    def _abdomen(self) -> np.ndarray | None:
        """A real liver frame whose wall ends where ours does, relative to the brightness just under that.

        It serves as wall, as lesion and as liver, so that looking real tells a network nothing.
        """
        rng = self.rng
        if not self.textures.liver:
            return None
        real = self.textures.liver[int(rng.integers(len(self.textures.liver)))].astype(np.float32)
        real = real[:, :: rng.choice([-1, 1])]
        zoom, depth = log_uniform(rng, 0.45, 1.1), self.probe.depth_mm
        rows = np.interp(self.layer, (0, self.wall_mm, self.wall_mm + depth), (0, REAL_WALL, REAL_WALL + zoom))
        share = min(zoom * rng.uniform(0.9, 1.4), 1)
        columns = np.linspace(0, share, BEAMS)[None] + rng.uniform(0, 1 - share)
        real = np.maximum(real - 0.6 * np.quantile(real[::4, ::4], 0.03), 0) + 3
        usual = np.median(real[len(real) // 6 : len(real) // 3])
        return lookup(real / usual, columns * real.shape[1], rows * len(real))

    def _wall(self) -> np.ndarray:
        rng, grain = self.rng, self.grain
        wall = super()._wall()
        if self._abdomen is not None and rng.random() < 0.22:
            wall = self.tissue * (0.85 * self._abdomen) ** rng.uniform(0.8, 1.5)
        if rng.random() < 0.15:
            wavy = self.layer + grain * clouds(rng, GRID, 8, 3)
            sheets = noise_at(rng, self.x / (grain * rng.uniform(40, 150)), wavy / (grain * rng.uniform(0.8, 2)))
            wall = wall * rng.uniform(0.4, 1) + rng.uniform(0.2, 0.7) * np.clip(sheets - rng.uniform(0, 0.7), 0, 1)
        for _ in range(rng.choice(3, p=[0.6, 0.3, 0.1])):
            # The belly of a muscle is dark and speckled, and has a bright floor, as a lesion does.
            middle, half = rng.uniform(0.35, 0.8) * self.wall_mm, rng.uniform(0.15, 0.6) * self.width_mm
            thickness = rng.uniform(0.5, 1) * min(self.wall_mm - middle, 0.8 * middle)
            u = (self.x - rng.normal(0, 0.25) * self.width_mm) / half
            v = (self.layer - middle) / thickness + rng.normal(0, 0.3) * u
            edge = (1 - np.abs(v) - np.abs(u) ** rng.uniform(2, 4)) * thickness / grain
            fibres = lesion.specks(rng, self.x / rng.uniform(1, 4), self.layer, grain, -rng.uniform(0.3, 1.5))
            wall = mix(wall, wall * rng.uniform(0.15, 0.6) + self.tissue * rng.uniform(0.1, 0.8) * fibres, step(edge))
            wall += rng.uniform(0, 0.35) * bump(edge / rng.uniform(0.8, 2))
        return wall

    def _lung(self, wall: np.ndarray) -> np.ndarray:
        rng, grain, depth = self.rng, self.grain, self.probe.depth_mm
        lung = super()._lung(wall)
        pleura = np.maximum(self._surface(self.below > 0), 2)
        beyond = self.range - pleura
        if rng.random() < 0.25:
            # The haze may build up only some way under the pleura.
            lung *= 1 - rng.uniform(0.2, 0.6) * fade(beyond / (depth * rng.uniform(0.08, 0.35)))
        if rng.random() < 0.25:
            # Or it builds up late only between two ribs. Unlike a lesion, that patch has no bright floor.
            across = (self.x - rng.normal(0, 0.12) * self.width_mm) / (self.width_mm * rng.uniform(0.12, 0.45))
            patch = np.hypot(across, beyond / (depth * rng.uniform(0.06, 0.25))) + 0.2 * clouds(rng, GRID, 20, 12)
            lung *= 1 - rng.uniform(0.2, 0.5) * step((1 - patch) * rng.uniform(1.5, 3))
        if rng.random() < 0.2:
            mirrored = lookup(wall.astype(np.float32), np.arange(BEAMS)[None], (pleura - beyond) / depth * SAMPLES)
            mirrored = np.minimum(blur(mirrored, 1, 1.5) / self.tissue, 2.5)
            lung *= mix(np.ones(GRID), mirrored, rng.uniform(0.3, 0.9) * fade(beyond / pleura))
        if rng.random() < 0.3:
            lung *= np.exp(rng.uniform(0.1, 0.3) * clouds(rng, GRID, rng.uniform(4, 12), rng.uniform(3, 8)))
        if rng.random() < 0.3:
            dashes = lesion.specks(rng, self.lung_x / rng.uniform(1.5, 6), self.below, grain, -rng.uniform(0.3, 1.8))
            lung *= 1 + rng.uniform(0.2, 1) * dashes * fade(beyond / (depth * rng.uniform(0.1, 0.6)))
        if rng.random() < 0.15:
            lung *= np.exp(rng.uniform(0.25, 0.6) * np.tanh(2 * self._streaks(rng.uniform(3, 9))))
        if rng.random() < 0.15:
            lung += self._deep_echoes()
        return lung

    def _deep_echoes(self) -> np.ndarray:
        """A bright, broken patch far down: spine, bowel gas or a ghost of either."""
        rng, depth = self.rng, self.probe.depth_mm
        across = self.x - rng.normal(0, 0.4) * self.width_mm
        down = self.range - rng.uniform(0.55, 0.9) * depth + rng.normal(0, 0.35) * across
        patch = bump(across / (depth * rng.uniform(0.06, 0.35))) * bump(down / (depth * rng.uniform(0.02, 0.07)))
        return rng.uniform(0.15, 0.6) * patch * (0.3 + lesion.specks(rng, across / 2, down, 1.5 * self.grain, 0.3))

    def _shape(self, across: np.ndarray, width: float, height: float) -> tuple[np.ndarray, bool]:
        if self.rng.random() < 0.14:
            # An early consolidation is a shallow dent in the pleura.
            height = min(height, max(width * self.rng.uniform(0.17, 0.35), 3.5 * self.grain))
        if self.rng.random() < 0.35:
            return lesion.angular(self.rng, across, self.below, width, height), True
        return super()._shape(across, width, height)

    def _filling(
        self, level: float, relative: np.ndarray, air: np.ndarray, across: np.ndarray, field: np.ndarray, size: float
    ) -> np.ndarray:
        """A hepatised lobe is as bright as liver, and holds bronchi, vessels and fissures."""
        rng, grain = self.rng, self.grain
        x, y, is_large = across / size, self.below / size, size > 22 * grain
        if self._abdomen is not None and rng.random() < 0.4:
            detail = np.clip(self._abdomen / blur(self._abdomen, 7, 5), 0.5, 1.6)
            relative = np.sqrt(np.maximum(relative, 0)) * detail ** rng.uniform(0.8, 1.8)
        if rng.random() < 0.3 and is_large:
            level = max(level, self.tissue * rng.uniform(0.7, 1.2))
        if rng.random() < 0.4:
            crowding = 0.6 * noise_at(rng, 3 * x, 3 * y) - rng.uniform(0.9, 2) - 1.5 * (1 - step(10 * field - 1.2))
            pockets = lesion.specks(rng, across, self.below, grain * log_uniform(rng, 0.8, 2.2), crowding)
            air = 0.5 * air + rng.uniform(0.15, 0.7) * pockets
        for _ in range(rng.choice(4, p=[0.6, 0.2, 0.12, 0.08]) * is_large):
            turn, u, v = rng.uniform(0, np.pi), x - rng.normal(0, 0.2), y - rng.uniform(0.2, 0.7)
            along, aside = u * np.cos(turn) + v * np.sin(turn), v * np.cos(turn) - u * np.sin(turn)
            line = bump((aside + 0.03 * noise_at(rng, 4 * x, 4 * y)) * size / (grain * rng.uniform(0.6, 1.6)))
            line *= bump(along / rng.uniform(0.1, 0.5)) * step(1 + noise_at(rng, 12 * x, 12 * y))
            if rng.random() < 0.4:
                relative = relative * (1 - 0.8 * line)
            else:
                air = air + rng.uniform(0.1, 0.45) * line
        return level * relative + air

    def _around(self, echo: np.ndarray, level: float, across: np.ndarray, field: np.ndarray, size: float) -> np.ndarray:
        """Lung that still holds much air is no part of the lesion, though dark gaps join it to the lesion."""
        rng, grain = self.rng, self.grain
        if rng.random() < 0.45:
            reach = rng.uniform(0.15, 0.7) * np.clip(
                0.6 + noise_at(rng, 1.5 * across / size, self.below / size), 0, 1.5
            )
            zone = step((field + reach) * 6 - 1) * step(self.below / grain - 1) * ~self.mask
            dot = grain * log_uniform(rng, 0.8, 2.4)
            pockets = lesion.specks(rng, across, self.below, dot, rng.uniform(-0.1, 0.6))
            hazy = mix(echo, level, rng.uniform(0.25, 0.7))
            echo = mix(echo, hazy + rng.uniform(0.1, 0.55) * pockets, zone)
        return echo

    def _add_neighbours(self, wall: np.ndarray) -> None:
        if (kind := self.rng.random()) < (0.24 if self.lesion_width else 0.36):
            self._add_base(wall)
        elif kind > 0.96:
            self._add_liver(wall)

    def _add_base(self, wall: np.ndarray) -> None:
        """The diaphragm slopes away under the lung. It is seen through a lesion or fluid, but hardly through air."""
        rng, grain, depth = self.rng, self.grain, self.probe.depth_mm
        side, deep = rng.choice([-1, 1]), np.maximum(self.layer - self.wall_mm, 0)
        if self.lesion_width:
            edge = float(side) * self.lesion_x + self.lesion_width * rng.uniform(0.25, 0.7)
        else:
            edge = rng.uniform(-0.6, 0.35) * self.width_mm
        slope = log_uniform(rng, 0.35, 2.2)
        dome = slope * deep * (1 - deep / (depth * rng.uniform(0.6, 2.5)))
        beyond = (side * self.x - edge + dome + grain * clouds(rng, GRID, 5, 4)) / np.hypot(1, slope)
        under = step((self.layer - self.wall_mm) / grain)
        fluid = np.zeros(GRID, np.float32)
        if rng.random() < 0.3:
            gap = depth * log_uniform(rng, 0.02, 0.25) * np.clip(0.4 + deep / (0.3 * depth), 0, 1.3)
            gap = np.minimum(gap * np.exp(0.2 * clouds(rng, GRID, 6, 5)), 0.35 * self.lesion_width or depth)
            fluid = step((beyond + gap) / grain) * step(-beyond / grain) * under
        aerated = (self.below > 0) & (beyond < 0) & ~self.mask & (fluid < 0.5)
        passed = np.cumsum(aerated, axis=0, dtype=np.float32) / SAMPLES
        seen = blur(fade(passed / log_uniform(rng, 0.02, 0.25) - 0.5), 1, rng.uniform(0.7, 3))

        self.echo = mix(
            self.echo, self.tissue * rng.uniform(0, 0.2) * (1 + 0.4 * clouds(rng, GRID, 40, 25)), fluid * seen
        )
        organ = step(beyond / grain) * under * seen
        tissue = self._heart(beyond) if rng.random() < 0.15 else self._organ(beyond)
        self.echo = mix(self.echo, mix(wall, tissue, step(deep / grain - 2)), organ)
        line = bump(beyond / (grain * rng.uniform(0.9, 2.8))) * np.clip(1 + 0.45 * clouds(rng, GRID, 9, 7), 0.1, None)
        self.echo += log_uniform(rng, 0.1, 0.65) * line * under * seen
        self.echo += rng.uniform(0, 0.25) * bump(deep / grain - 3) * organ
        self._claim(organ > 0.5, Part.ORGAN)
        self._claim(fluid * seen > 0.5, Part.FLUID)
        self.mask &= beyond < -grain

    def _organ(self, beyond: np.ndarray) -> np.ndarray:
        rng, grain = self.rng, self.grain
        level = self.tissue * rng.uniform(0.35, 1.2)
        if self._abdomen is not None and rng.random() < 0.55:
            return level * self._abdomen ** rng.uniform(0.8, 1.4)
        vessels = noise_at(rng, self.x / (grain * rng.uniform(5, 14)), self.layer / (5 * grain)) - rng.uniform(1.7, 3)
        organ = (
            level * (1 + 0.07 * clouds(rng, GRID, 40, 25)) * (1 - 0.8 * step(4 * vessels) + 0.6 * bump(5 * vessels + 1))
        )
        organ += level * lesion.specks(rng, self.x, self.layer, grain, -rng.uniform(1.6, 3))
        far = self.probe.depth_mm * rng.uniform(0.25, 0.9) * np.exp(0.15 * clouds(rng, GRID, 4, 4))
        organ = mix(organ, self.haze * np.exp(0.4 * clouds(rng, GRID, 20, 8)), step((beyond - far) / (4 * grain)))
        return organ + (rng.random() < 0.6) * self._deep_echoes()

    def _heart(self, beyond: np.ndarray) -> np.ndarray:
        """Dark chambers between bands of muscle."""
        rng, size = self.rng, self.probe.depth_mm * self.rng.uniform(0.25, 0.5)
        septa = np.abs(noise_at(rng, self.x / size, self.layer / size)) - rng.uniform(0.15, 0.4)
        inside = np.minimum(beyond, self.layer - self.wall_mm) / size - rng.uniform(0.1, 0.25)
        chambers = step(8 * septa) * step(20 * inside)
        muscle = self.tissue * rng.uniform(0.5, 1.2) * np.exp(0.25 * clouds(rng, GRID, 30, 15))
        return muscle * (1 - rng.uniform(0.7, 0.97) * chambers)

    def _add_ribs_and_losses(self) -> None:
        """Also uneven gain, and grain that is coarser than a scanner's speckle."""
        super()._add_ribs_and_losses()
        for window, piece in parts(self.mask):
            # Nobody outlines a crumb that a shadow or the diaphragm has cut off.
            if piece.sum() < CRUMB or self.below[window][piece].min() > 0.15 * self.probe.depth_mm:
                self.mask[window] &= ~piece
        rng = self.rng
        if rng.random() < 0.35:
            self.echo *= np.exp(rng.uniform(0.1, 0.35) * ripple(rng, SAMPLES, rng.uniform(3, 8)))[:, None]
        if rng.random() < 0.3:
            self.echo *= 1 + rng.uniform(0.04, 0.18) * speckle(rng, GRID, rng.uniform(0.6, 1.8), rng.uniform(1.5, 4))
        if self._abdomen is not None and rng.random() < 0.3:
            real = np.roll(self._abdomen, rng.integers(SAMPLES), axis=0)
            self.echo *= np.clip(real / blur(real, 2, 2), 0.7, 1.4) ** rng.uniform(0.7, 1.6)
