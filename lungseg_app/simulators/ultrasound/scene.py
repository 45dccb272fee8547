"""The chest under the probe: wall, ribs, pleura, lung artefacts, lesions and distractors."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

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
    step,
)
from lungseg_app.simulators.ultrasound.probe import BEAMS, SAMPLES, Probe

GRID = (SAMPLES, BEAMS)


class Part(IntEnum):
    """What a pixel shows. A lesion is part of the lung, and ``ORGAN`` is liver, spleen or heart."""

    UNKNOWN = 0
    WALL = 1
    PLEURA = 2
    LUNG = 3
    ORGAN = 4
    FLUID = 5
    SHADOW = 6


@dataclass(frozen=True)
class Textures:
    """Pieces of real frames: soft tissue, the insides of lesions, and healthy liver with a column for each beam."""

    tissue: Sequence[np.ndarray] = ()
    lesion: Sequence[np.ndarray] = ()
    liver: Sequence[np.ndarray] = ()


class Scene:
    """``echo`` is the brightness of each beam sample before speckle, ``mask`` the lesions and ``parts`` the anatomy.

    The same seed with another ``slide_mm`` gives the same chest at another moment of breathing.
    """

    # How often there are 0 to 3 lesions, and the spreads of the pleura's slope and of their place across it.
    COUNTS, SLOPE, OFF_CENTRE = (0.2, 0.69, 0.09, 0.02), 0.16, 0.14

    def __init__(self, seed: int, textures: Textures, slide_mm: float = 0.0, lesions: int | None = None) -> None:
        self.rng = rng = np.random.default_rng(seed)
        self.textures, self.probe = textures, Probe.random(rng)
        self.x, y = self.probe.positions()
        self.range = self.probe.ranges
        depth = self.probe.depth_mm
        self.grain = max(0.3, depth / 110) * rng.uniform(0.7, 1.3)
        self.wall_mm = float(np.clip(log_uniform(rng, 9, 42), 0.08 * depth, 0.45 * depth))
        self.width_mm = self.probe.width_at(self.wall_mm)
        self.tissue = rng.uniform(0.12, 0.5)
        self.lung_x = self.x - slide_mm

        # Depth below the skin as the layers run: between the probe's own curve and the chest's.
        across = self.x / self.width_mm
        bend = rng.normal(0, self.SLOPE) * across + rng.uniform(-0.1, 0.3) * across**2 + 0.012 * ripple(rng, BEAMS, 4)
        sag = np.clip(bend * self.width_mm, -0.6 * self.wall_mm, 2 * self.wall_mm)
        self.layer = mix(self.range, y, rng.uniform(0, 1)) - sag * np.minimum(self.range / self.wall_mm, 1)
        fluid = np.zeros(BEAMS, np.float32)
        if rng.random() < 0.12:
            slope = np.linspace(-1, 1, BEAMS, dtype=np.float32) * rng.normal(0, 1.2)
            fluid = np.maximum(0.7 + slope + 0.15 * ripple(rng, BEAMS, 3), 0) * depth * rng.uniform(0.03, 0.25)
        self.below = self.layer - self.wall_mm - fluid

        wall = self._wall()
        self.echo = mix(wall, self._lung(wall), step(self.below / self.grain + 1))
        self.echo += self._pleura()
        effusion = step((self.layer - self.wall_mm) / self.grain) * step(-self.below / self.grain - 1)
        self.echo = mix(self.echo, rng.uniform(0, 0.06), effusion)
        self.mask = np.zeros(GRID, bool)
        on_pleura = np.abs(self.below) < 0.012 * depth
        shown = [on_pleura, self.below > 0, effusion > 0.5]
        self.parts = np.select(shown, [Part.PLEURA, Part.LUNG, Part.FLUID], Part.WALL).astype(np.uint8)
        count = rng.choice([0, 1, 2, 3], p=self.COUNTS) if lesions is None else lesions
        # The side to which the lesions lean. Ribs and the liver keep to the other.
        self.lesion_x, self.lesion_width = rng.normal(0, self.OFF_CENTRE) * self.width_mm, 0.0
        for number in range(count):
            self._add_lesion(wall, number)
        self._add_neighbours(wall)
        self._add_ribs_and_losses()

    def _surface(self, beyond: np.ndarray) -> np.ndarray:
        """For each beam, the range at which ``beyond`` starts."""
        return np.where(beyond.any(axis=0), self.range[beyond.argmax(axis=0), 0], 2 * self.probe.depth_mm)

    def _wall(self) -> np.ndarray:
        rng, grain = self.rng, self.grain
        if self.textures.tissue and rng.random() < 0.35:
            scale = log_uniform(rng, 1.8, 4.5) / grain
            real = lesion.borrowed(rng, self.textures.tissue, self.x * scale * rng.uniform(0.5, 1), self.layer * scale)
            return self.tissue * blur(real, 0.4, 0.4) ** rng.uniform(0.7, 1.2)
        wavy = self.layer + rng.uniform(0.3, 2) * grain * clouds(rng, GRID, 12, rng.uniform(2, 7))
        bands = noise_at(rng, self.x / (1.5 * self.width_mm), wavy * rng.uniform(2, 7) / self.wall_mm)
        slanted = wavy + rng.normal(0, 0.12) * self.x * np.sign(bands)
        fibres = noise_at(rng, self.x / (grain * log_uniform(rng, 4, 25)), slanted / (grain * rng.uniform(0.7, 1.6)))
        fascia = noise_at(rng, self.x / (grain * log_uniform(rng, 20, 90)), wavy / (grain * rng.uniform(0.9, 2)))
        wall = self.tissue * np.exp(rng.uniform(0.1, 0.45) * bands + rng.uniform(0.08, 0.35) * fibres)
        wall += rng.uniform(0.05, 0.55) * np.clip(fascia - rng.uniform(0.2, 1.2), 0, 1.2)
        wall *= np.exp(rng.uniform(0, 0.25) * clouds(rng, GRID, 25, 12))
        # Intercostal muscle is dark, and is no lesion; the skin is bright.
        muscle = bump((self.layer / self.wall_mm - rng.uniform(0.6, 0.95)) / rng.uniform(0.08, 0.3))
        wall *= 1 - rng.uniform(-0.2, 0.75) * muscle * step(1 + ripple(rng, BEAMS, 3))
        return wall + rng.uniform(0, 0.4) * fade(self.range / (grain * rng.uniform(1, 4)))

    def _pleura(self) -> np.ndarray:
        rng, grain = self.rng, self.grain
        ragged = rng.choice([0.15, 0.5, 1.1], p=[0.5, 0.3, 0.2])
        line = self.below + ragged * grain * noise_at(rng, self.lung_x / (3 * grain), self.range * 0)
        strength = max(0, rng.uniform(-0.05, 0.5)) * np.clip(
            1 + (0.15 + 0.4 * ragged) * ripple(rng, BEAMS, 20), 0, None
        )
        return strength * bump(line / (grain * log_uniform(rng, 0.6, 2.6)) - 0.5)

    def _streaks(self, features: float) -> np.ndarray:
        """A value for each beam that slides with the lung."""
        at = self.lung_x[min(int(self.wall_mm / self.probe.depth_mm * SAMPLES), SAMPLES - 1)][None]
        return noise_at(self.rng, at * features / self.width_mm, at * 0)[0]

    def _lung(self, wall: np.ndarray) -> np.ndarray:
        """Aerated lung shows only artefacts: haze, A-lines, a mirror of the wall, and B-lines."""
        rng, depth = self.rng, self.probe.depth_mm
        pleura = np.maximum(self._surface(self.below > 0), 2)
        beyond = self.range - pleura
        self.haze = min(self.tissue * log_uniform(rng, 0.5, 2), 0.7)
        lung = self.haze * fade(beyond / (depth * log_uniform(rng, 0.25, 2.5)))
        lung += rng.uniform(0, 0.3) * fade(beyond / (self.grain * rng.uniform(2, 10)))
        lung *= np.exp(
            rng.uniform(0.03, 0.25) * self._streaks(rng.uniform(3, 10)) + rng.uniform(0, 0.1) * self._streaks(30)
        )
        lung *= np.exp(rng.uniform(0, 0.2) * clouds(rng, GRID, 14, 8) + rng.uniform(0, 0.1) * clouds(rng, GRID, 50, 20))
        if rng.random() < 0.55:
            rounds = self.range / pleura
            facing = bump(np.gradient(blur(pleura[None], 0, 4)[0]) * BEAMS / self.width_mm / rng.uniform(0.15, 0.6))
            a_lines = bump((rounds - np.rint(rounds)) * pleura / (self.grain * rng.uniform(1, 2.5))) * (rounds > 1.5)
            lung += rng.uniform(0.05, 0.4) * a_lines * facing * fade(rounds / 2.5 - 0.6)
            repeat = lookup(wall.astype(np.float32), np.arange(BEAMS)[None], rounds % 1 * pleura / depth * SAMPLES)
            lung *= 1 + rng.uniform(0, 0.5) * (np.minimum(blur(repeat, 1, 2) / self.tissue, 2) - 1) * fade(rounds / 3)
        if rng.random() < 0.45:
            b_lines = np.clip(self._streaks(rng.uniform(6, 28)) - rng.uniform(0, 1.2), 0, 1)
            lung += rng.uniform(0.1, 0.4) * b_lines * fade(beyond / (depth * rng.uniform(0.4, 3)))
        return lung

    def _add_lesion(self, wall: np.ndarray, number: int) -> None:
        rng, grain, room = self.rng, self.grain, self.probe.depth_mm - self.wall_mm
        small = number > 0 or rng.random() < 0.27
        width = float(np.clip(self.width_mm * (rng.uniform(0.07, 0.26) if small else rng.uniform(0.25, 0.95)), 5, 150))
        height = float(
            np.clip(width * log_uniform(rng, 0.3 if small else 0.45, 1.6), 3.5 * grain, min(0.8 * room, 150))
        )
        centre = self.lesion_x
        if number:
            centre += (-1) ** number * (self.lesion_width / 2 + width * rng.uniform(0.7, 1.6))
        self.lesion_width = self.lesion_width or width
        across = self.lung_x - centre
        field, airy = self._shape(across, width, height)
        top = self.below + (rng.random() < 0.3) * rng.uniform(0, 0.15) * height * np.clip(field, 0, 1)
        mask = (field > 0) & (top > 0)
        # Slivers along the pleura and between shreds are there to see, but nobody outlines them.
        core = blur(mask, *(0.05 * np.sqrt([mask.sum(), mask.sum()]) * (1, 1.2)).tolist()) > 0.56
        size = np.sqrt(width * height)

        # Behind the lesion the sound meets air: a bright, broken band, then haze and comet tails.
        thickness = blur(mask.sum(axis=0)[None] * self.probe.depth_mm / SAMPLES, 0, rng.uniform(0.7, 3))[0]
        floor = np.where(mask.any(axis=0), self.probe.depth_mm - self._surface(mask[::-1]), 2 * self.probe.depth_mm)
        beyond = self.range - floor
        behind = blur(beyond > 0, 0.7, rng.uniform(0.6, 2.5))
        facing = 1 / (1 + np.square(np.gradient(thickness) * BEAMS / self.width_mm * rng.uniform(0.1, 0.9)))
        tails = np.exp(rng.uniform(0.05, 0.35) * self._streaks(rng.uniform(8, 30)))
        glow = self.haze * rng.uniform(0.7, 1.5) + rng.uniform(0, 0.3) * facing
        glow = glow * tails * fade(beyond / (self.probe.depth_mm * log_uniform(rng, 0.2, 2.5)))
        glow += rng.uniform(0.03, 0.45) * facing * tails * fade(beyond / (grain * log_uniform(rng, 1.5, 12)))
        blotches = noise_at(rng, across / (grain * rng.uniform(3, 9)), self.below / (grain * rng.uniform(2, 6)))
        glow *= np.exp(rng.uniform(0, 0.35) * blotches * fade(beyond / (height * rng.uniform(0.3, 2))))
        echo = mix(self.echo, glow, behind * np.minimum(0.3 + 2 * thickness / height, 1) * ~self.mask)
        # Around it lies half-aerated lung: bright shreds with dark gaps between them.
        rim = bump(field * size / (2 * grain * log_uniform(rng, 1, 6)) + 0.7) * step(self.below / (0.2 * height) - 1)
        rim *= np.clip(0.8 + 0.5 * noise_at(rng, 2.5 * across / size, 2.5 * self.below / size), 0, 1.3)
        shred = grain * log_uniform(rng, 1.2, 3.2)
        shreds = np.clip(noise_at(rng, across / (shred * rng.uniform(1, 2.2)), self.below / shred) + 0.1, 0, 1.5)
        echo *= 1 - rim * rng.uniform(0, 0.6 if airy else 0.25)
        echo += rim * shreds * rng.uniform(0.05, 0.7 if airy else 0.35) * mix(facing, 1, rng.random())
        if rng.random() < 0.3:
            # A side that the beam only grazes is lost in shadow.
            side = rng.choice([-1, 1]) * across / width
            echo *= 1 - rng.uniform(0.4, 0.9) * step((side - rng.uniform(0.2, 0.45)) * 8) * step(
                self.below / (3 * grain)
            )

        relative, air = lesion.inside(rng, across, self.below, field, size, grain, airy)
        if self.textures.lesion and rng.random() < 0.3:
            real = lesion.borrowed(rng, self.textures.lesion, across * 2.5 / grain, self.below * 2.5 / grain)
            relative = relative * np.minimum(real, 2.2) ** 0.7
        level = min(self.tissue * rng.uniform(0.2, 1.05) * (1 + 0.7 * (rng.random() < 0.15)), 1.25 * self.haze)
        level *= 0.8 if small else 1
        softness = log_uniform(rng, 0.5, 3.2)
        filling = self._filling(level, relative, air, across, field, size)
        self.echo = mix(self._around(echo, level, across, field, size), filling, blur(mask, softness, softness))
        # Over the lesion the pleural line fades, but may not vanish.
        cover = bump(top / (grain * rng.uniform(0.5, 1.2))) * step(field * 10)
        self.echo = mix(self.echo, wall, cover * 0.7)
        self.echo += cover * max(0, rng.uniform(-0.2, 0.25)) * step(1 + ripple(rng, BEAMS, 8))
        if not small and rng.random() < 0.1:
            # A tongue of fluid beside it is darker, and without echoes.
            side = rng.choice([-1, 1]) * across / width
            fluid = (side > 0.2) & ~mask & (self.below > 0) & (self.below < height * rng.uniform(0.4, 1) * (1.1 - side))
            self.echo = mix(self.echo, 0.15 * level, blur(fluid, 1.5, 1.5))
            self.parts[fluid] = Part.FLUID
        self.mask |= core

    def _shape(self, across: np.ndarray, width: float, height: float) -> tuple[np.ndarray, bool]:
        return lesion.shape(self.rng, across, self.below, width, height)

    def _filling(
        self, level: float, relative: np.ndarray, air: np.ndarray, across: np.ndarray, field: np.ndarray, size: float
    ) -> np.ndarray:
        return level * relative + air

    def _around(self, echo: np.ndarray, level: float, across: np.ndarray, field: np.ndarray, size: float) -> np.ndarray:
        """The picture around a lesion of brightness ``level``."""
        return echo

    def _add_neighbours(self, wall: np.ndarray) -> None:
        if self.rng.random() < 0.13:
            self._add_liver(wall)

    def _add_liver(self, wall: np.ndarray) -> None:
        """Liver or spleen looks like a consolidation, but lies beyond the diaphragm and runs out of the picture."""
        rng, grain = self.rng, self.grain
        side = -np.sign(self.lesion_x)
        edge = side * self.lesion_x + self.lesion_width * rng.uniform(0.45, 0.8) + rng.uniform(0, 0.1) * self.width_mm
        deep = np.maximum(self.layer - self.wall_mm, 0)
        reach = self.probe.depth_mm * rng.uniform(0.4, 0.9)
        dome = rng.uniform(0, 1.2) * deep * (1 - deep * rng.uniform(1, 2) / reach)
        beyond = side * self.x - edge + dome
        organ = step(beyond / grain) * step((self.layer - self.wall_mm) / grain + 2)
        liver = self.tissue * rng.uniform(0.6, 1.2) * (1 + 0.06 * clouds(rng, GRID, 40, 25))
        liver *= 1 - 0.8 * step(3 * noise_at(rng, self.x / (9 * grain), self.layer / (5 * grain)) - 6)
        liver = mix(wall, liver, step((self.layer - self.wall_mm) / grain - 3))
        liver += rng.uniform(0.05, 0.3) * bump((self.layer - self.wall_mm) / grain - 3)
        self.echo = mix(self.echo, liver, organ)
        self.echo += (
            rng.uniform(0.2, 0.6) * bump(beyond / (grain * rng.uniform(1.5, 3.5))) * step(deep / (0.2 * reach) - 1)
        )
        self._claim(organ >= 0.5, Part.ORGAN)

    def _claim(self, region: np.ndarray, part: Part) -> None:
        """What lies there under the wall is no lung."""
        self.parts[region & (self.layer > self.wall_mm)] = part
        self.mask &= ~region

    def _add_ribs_and_losses(self) -> None:
        rng, grain = self.rng, self.grain
        heard = np.ones(GRID, np.float32)
        if rng.random() < 0.6:
            gap = max(rng.uniform(22, 45), self.lesion_width * rng.uniform(0.9, 1.5) + 12)
            first = self.lesion_x + gap * (0.5 + rng.normal(0, 0.08) if self.lesion_width else rng.random())
            for centre in first + gap * np.arange(-2, 2):
                half_width, half_height = rng.uniform(4.5, 10), min(rng.uniform(2.5, 6), 0.25 * self.wall_mm)
                u, v = (self.x - centre) / half_width, (self.layer - self.wall_mm + 1.3 * half_height) / half_height
                radius = np.sqrt(u * u + v * v)
                self.echo = mix(self.echo, self.echo * rng.uniform(0.15, 0.5), step((1 - radius) * 4))
                self.echo += rng.uniform(0, 0.5) * bump((radius - 1) * half_height / grain) * step(-3 * v - 1)
                # Cartilage lets the sound through, and bone does not.
                loss = rng.uniform(0, 0.3) if rng.random() < 0.15 else rng.uniform(0.6, 0.97)
                heard *= 1 - loss * np.logical_or.accumulate((radius < 1) & (v > -0.5), axis=0)
            heard = blur(heard, 2, rng.uniform(1, 5))
        beam = np.linspace(-1, 1, BEAMS, dtype=np.float32)
        for side in (-1, 1):
            lost = step((side * beam - rng.uniform(0.4, 1)) / rng.uniform(0.1, 0.45))
            heard *= 1 - (rng.random() < 0.55) * rng.uniform(0.5, 1) * lost
        self.echo *= heard
        self.mask &= heard > 0.33
        self.parts[heard <= 0.33] = Part.SHADOW
