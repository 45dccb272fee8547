"""Subpleural lesions: their shapes and what is inside them."""

from collections.abc import Sequence

import numpy as np

from lungseg_app.simulators.ultrasound.fields import Rng, bump, log_uniform, lookup, mix, noise_at, step


def shape(rng: Rng, across: np.ndarray, below: np.ndarray, width: float, height: float) -> tuple[np.ndarray, bool]:
    """A field that is positive in the lesion, and whether that is a consolidation rather than a tumour.

    ``across`` is measured from the lesion's middle and ``below`` from the pleura, in the units of its size.
    """
    kind = rng.choice(["tumour", "wedge", "shredded"], p=[0.46, 0.27, 0.27])
    v = below / height
    u = 2 * across / width - rng.normal(0, 0.35) * v
    if kind == "tumour":
        sunk = rng.uniform(-0.3, 0.48)
        power = rng.uniform(1.7, 2.8)
        field = 1 - (np.abs(u) ** power + np.abs((v - sunk) / (1 - sunk)) ** power) ** (1 / power)
        lobes, rough = rng.uniform(0.01, 0.13), rng.uniform(0, 0.035)
    else:
        power = rng.uniform(0.9, 1.5) if kind == "wedge" else rng.uniform(1.4, 4)
        field = 1 - (np.abs(u) ** power + np.abs(v) ** power) ** (1 / power)
        lobes, rough = rng.uniform(0.04, 0.17), rng.uniform(0.01, 0.04 if kind == "wedge" else 0.09)
    size = np.sqrt(width * height)
    x, y = across / size, below / size
    return field + lobes * noise_at(rng, 3.2 * x, 3.2 * y) + rough * noise_at(rng, 11 * x, 9 * y), kind != "tumour"


def angular(rng: Rng, across: np.ndarray, below: np.ndarray, width: float, height: float) -> np.ndarray:
    """The same field for a consolidation that ends at fissures and septa, so that its sides are straight."""
    u, v, sides = 2 * across / width, below / height, int(rng.integers(3, 6))
    angles = np.linspace(0, np.pi, sides) + rng.normal(0, 0.3, sides)
    reaches = [(u * np.cos(angle) + v * np.sin(angle)) / rng.uniform(0.7, 1.05) for angle in angles.tolist()]
    x, y = (length / np.sqrt(width * height) for length in (across, below))
    lobes, rough = rng.uniform(0.02, 0.11), rng.uniform(0.005, 0.05)
    field = 1 - np.max([*reaches, np.hypot(u, v) / 1.35], axis=0)
    return field + lobes * noise_at(rng, 3 * x, 3 * y) + rough * noise_at(rng, 11 * x, 9 * y)


def specks(rng: Rng, across: np.ndarray, below: np.ndarray, dot: float, crowding: np.ndarray | float) -> np.ndarray:
    """Pockets of air, from 0 to 1. They cover half at a ``crowding`` of 0, and are rare at -2."""
    slant = below + rng.normal(0, 0.35) * across
    fine = noise_at(rng, across / (dot * rng.uniform(1.1, 2.2)), slant / dot)
    return np.clip(0.85 * fine + 0.5 * noise_at(rng, across / (3 * dot), slant / (2.2 * dot)) + crowding, 0, 1)


def inside(
    rng: Rng, across: np.ndarray, below: np.ndarray, field: np.ndarray, size: float, grain: float, airy: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Relative echogenicity with necrosis and vessels, and the brightness that trapped air adds."""
    x, y = across / size, below / size
    echo = (
        1 + rng.uniform(0.03, 0.22) * noise_at(rng, 4 * x, 4 * y) + rng.uniform(-0.25, 0.6) * (np.clip(y, 0, 1) - 0.4)
    )
    echo += rng.uniform(0, 0.28) * noise_at(rng, across / (2.5 * grain), below / (1.5 * grain))
    if rng.random() < 0.2:
        dead = noise_at(rng, 4 * x, 4 * y) + 2.5 * np.minimum(field, 0.6) - rng.uniform(1.2, 2.2)
        echo = mix(echo, rng.uniform(0.05, 0.5), step(3 * dead))
    if rng.random() < 0.15:
        echo *= 1 - 0.7 * bump(6 * noise_at(rng, 2 * x, 3 * y)) * step(3 * noise_at(rng, 4 * x, 4 * y) - 1)
    air = np.zeros_like(echo)
    if rng.random() < (0.85 if airy else 0.3):
        dot = grain * log_uniform(rng, 0.9, 2.4)
        slant = below + rng.normal(0, 0.4) * across
        spots = noise_at(rng, across / (dot * rng.uniform(1.2, 2.4)), slant / dot)
        crowding = 0.45 * noise_at(rng, 3 * x, 3 * y) + rng.uniform(0, 0.8) * (np.clip(y, 0, 1) - 0.5)
        # Air that touches the border counts as lung.
        crowding -= 1 - step(10 * field - 1.2)
        air = np.clip(spots + crowding - rng.uniform(0.9, 2.1), 0, 1) * rng.uniform(0.25, 0.8)
    return echo, air


def borrowed(rng: Rng, textures: Sequence[np.ndarray], across: np.ndarray, down: np.ndarray) -> np.ndarray:
    """One of some real textures, with its mean brought to 1, at coordinates that count its pixels."""
    texture = textures[int(rng.integers(len(textures)))].astype(np.float32)
    return lookup((texture + 8) / (texture.mean() + 8), across + rng.uniform(0, texture.shape[1]), down)
