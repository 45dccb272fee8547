"""Focal masses painted into any frame: darker, brighter or as bright as the tissue around them, as in a solid organ."""

from dataclasses import dataclass

import numpy as np

from lungseg_app.imaging.components import Window
from lungseg_app.simulators.ultrasound.fields import Rng, blur, bump, clouds, fade, log_uniform, lookup, mix, step

TRIES = 12
# How common each kind is, and its brightness relative to the tissue that it replaces.
_KINDS = {
    "hypoechoic": (0.34, 0.58, 0.88),
    "hyperechoic": (0.33, 1.1, 1.45),
    "isoechoic": (0.27, 0.88, 1.15),
    "cystic": (0.06, 0.1, 0.5),
}


@dataclass(frozen=True, eq=False)
class _Place:
    """Within ``window``: each pixel's offset from the centre, in radii, and ``field``, which is positive inside."""

    window: Window
    radius: float
    across: np.ndarray
    below: np.ndarray
    field: np.ndarray

    def noise(self, rng: Rng, features_a_radius: float) -> np.ndarray:
        return _noise(rng, self.field.shape, features_a_radius / self.radius)


def paint(frame: np.ndarray, taken: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """The frame with a mass clear of what is ``taken``, and the mass. That is empty if no even tissue had room."""
    painted, mass = frame.copy(), np.zeros(frame.shape, bool)
    share = log_uniform(rng, 0.022, 0.1) if rng.random() < 0.45 else rng.uniform(0.08, 0.27)
    if place := _place(frame, taken, share * max(frame.shape), rng):
        painted[place.window] = _mass(frame[place.window].astype(np.float32), place, max(frame.shape), rng)
        mass[place.window] = place.field > 0
    return painted, mass


def smoothed_over(frame: np.ndarray, taken: np.ndarray, rng: Rng) -> np.ndarray:
    """The frame with a stretch of plain tissue, filled in as a mass is but without a border.

    A network that sees both cannot tell a mass by the traces of its painting.
    """
    result = frame.copy()
    if place := _place(frame, taken, max(frame.shape) * rng.uniform(0.12, 0.4), rng):
        grey = _pushed_aside(frame[place.window].astype(np.float32), place, rng.uniform(0, 0.2))
        lit, reach = (frame[place.window] > 0).astype(np.float32), 0.35 * place.radius
        level = blur(grey, reach, reach) / (blur(lit, reach, reach) + 1e-3)
        plain = level * _speckle(grey, place, max(frame.shape), rng)
        result[place.window] = (mix(grey, plain, np.clip(2 * place.field, 0, 1)) * lit).clip(0, 255)
    return result


def _noise(rng: Rng, shape: tuple[int, ...], features_a_pixel: float) -> np.ndarray:
    return clouds(rng, shape, *(length * min(features_a_pixel, 1) for length in shape))


def _place(frame: np.ndarray, taken: np.ndarray, radius: float, rng: Rng) -> _Place | None:
    height, width = frame.shape
    for _ in range(TRIES):
        row, column = rng.triangular(0.13, 0.4, 0.75) * height, rng.triangular(0.1, 0.5, 0.9) * width
        window = (
            slice(max(0, int(row - 2 * radius)), height),
            slice(max(0, int(column - 2 * radius)), min(width, int(column + 2 * radius))),
        )
        y, x = np.mgrid[window].astype(np.float32)
        across, below = (x - column) / radius, (y - row) / radius
        turn, stretch = rng.normal(0, 0.6), rng.lognormal(0.06, 0.14)
        along, aside = across * np.cos(turn) + below * np.sin(turn), below * np.cos(turn) - across * np.sin(turn)
        field = 1 - np.hypot(along / stretch, aside * stretch)
        for features, spread in ((1.3, 0.1), (4, 0.03)):
            field += rng.uniform(0, spread) * _noise(rng, y.shape, features / radius)
        tissue = frame[window][field > 0]
        is_even = tissue.size > 12 and (tissue > 12).mean() > 0.9 and tissue.std() < 0.4 * tissue.mean() + 4
        if is_even and not taken[window][field > -0.3].any():
            return _Place(window, radius, across, below, field.astype(np.float32))
        radius *= 0.93
    return None


def _mass(grey: np.ndarray, place: _Place, side: int, rng: Rng) -> np.ndarray:
    """Lengths are in hundredths of the frame's longer ``side``."""
    kind = str(rng.choice(list(_KINDS), p=[share for share, *_ in _KINDS.values()]))
    radius, lit = 100 * place.radius / side, grey > 0
    depth = place.field * radius
    grey = _pushed_aside(grey, place, rng.uniform(0, 0.35))
    inside = step(2 * depth / (rng.uniform(0.5, 2 + 0.2 * radius) * np.exp(0.4 * place.noise(rng, 1.5))))

    level = np.median(grey[place.field > 0]) * rng.uniform(*_KINDS[kind][1:])
    filling = level * (1 - rng.normal(0.06, 0.08) * place.below.clip(-1.5, 1.5)) * _speckle(grey, place, side, rng)
    mottle = rng.uniform(0.02, 0.11) * (1 + (kind == "isoechoic")) * min(1, radius / 8)
    filling *= np.exp(mottle * (0.6 * place.noise(rng, 1.5) + 0.7 * place.noise(rng, 4) + 0.5 * place.noise(rng, 9)))
    if rng.random() < 0.15:
        necrosis = step(6 * (place.field - rng.uniform(0.35, 0.65) + 0.15 * place.noise(rng, 3)))
        filling *= 1 - rng.uniform(0.15, 0.5) * necrosis
    result = mix(grey, filling, inside)
    if kind == "isoechoic" or rng.random() < 0.3:
        halo = bump((depth - 0.5) / (rng.uniform(0.4, 1) + 0.05 * radius)) * np.clip(
            1 + 0.6 * place.noise(rng, 2), 0, 2
        )
        result *= 1 + rng.choice([-1, -1, -1, 1]) * rng.uniform(0.08, 0.3) * halo

    behind = np.clip(place.below, 0, 1) * (1 - inside) * fade(place.below / rng.uniform(2, 8))
    off_beam = np.abs(place.across - rng.normal(0, 0.15) * place.below)
    if rng.random() < 0.5:
        enhancement = rng.uniform(0.2, 0.6) if kind == "cystic" else rng.uniform(-0.2, 0.25)
        result *= 1 + enhancement * behind * step(6 * (0.85 - off_beam))
    if rng.random() < 0.25:
        result *= 1 - rng.uniform(0.08, 0.3) * behind * bump((off_beam - 1) * radius / 1.2)
    return (result * lit).clip(0, 255)


def _pushed_aside(grey: np.ndarray, place: _Place, share: float) -> np.ndarray:
    """A mass that grows bends the tissue around it."""
    rows, columns = np.indices(grey.shape)
    pull = share * place.radius * np.clip(1 + place.field / 0.8, 0, 1) ** 2
    return lookup(grey, columns - pull * place.across, rows - pull * place.below)


def _speckle(grey: np.ndarray, place: _Place, side: int, rng: Rng) -> np.ndarray:
    """The tissue's own, as a factor, without its vessels and layers."""
    grain, lit = side * rng.uniform(0.005, 0.014), (grey > 0).astype(np.float32)
    detail = np.log((grey + 4) / (blur(grey, grain, grain) / (blur(lit, grain, grain) + 1e-3) + 4)) * lit
    spread = np.sqrt(blur(np.square(detail), 1.5 * grain, 1.5 * grain)) + 0.01
    centre = np.array(np.unravel_index(place.field.argmax(), grey.shape)) + rng.normal(0, 0.2 * place.radius, 2)
    reach, mass = rng.lognormal(-0.1, 0.25) * place.radius, place.field > 0
    speckle = lookup((detail / spread).clip(-2, 2), centre[1] + reach * place.across, centre[0] + reach * place.below)
    return np.exp(speckle * np.median(spread[mass]) * rng.uniform(0.7, 1.4))
