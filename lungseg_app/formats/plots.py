"""Plots and pictures for a page that needs no other file."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from lungseg_app.evaluation.reader_pairs import PairAgreement
    from lungseg_app.measurements import Lesion

BLUE = "#0b63b6"


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def figure(width_inches: float, height_inches: float) -> Figure:
    # Matplotlib takes half a second to import, and most pages have no plot.
    from matplotlib.figure import Figure

    return Figure((width_inches, height_inches), layout="constrained")


def as_url(drawing: Figure) -> str:
    drawing.savefig(file := io.BytesIO(), format="png", dpi=100)
    return data_url(file.getvalue(), "png")


def area_plot(lesion: Lesion, count: int, checked: Sequence[int] | None) -> str:
    """Over a clip of ``count`` frames, with gaps where a reader has not checked it."""
    areas, axes = np.full(count, np.nan), (drawing := figure(6.6, 1.8)).subplots()
    for frame in checked or range(count):
        areas[frame] = lesion.areas.get(frame, 0)
    axes.plot(np.arange(1, count + 1), areas, ".-", color=BLUE, markersize=3, clip_on=False)
    axes.plot(lesion.slice, areas[lesion.k], "o", color="#e69f00")
    axes.set(xlabel="Frame", ylabel=f"Area, {lesion.unit}²", ylim=(0, 1.15 * np.nanmax(areas)), xlim=(0, count + 1))
    axes.locator_params("x", integer=True)
    return as_url(drawing)


def bland_altman_plot(pair: PairAgreement) -> str:
    (first, second), axes = np.transpose(pair.diameters), (drawing := figure(4.4, 3.3)).subplots()
    axes.plot((first + second) / 2, first - second, "o", color=BLUE, alpha=0.5, markersize=4)
    if limits := pair.diameter_limits:
        for estimate, style in ((limits.bias, "-"), (limits.lower, "--"), (limits.upper, "--")):
            axes.axhline(estimate.mean, color="#566573", linestyle=style, linewidth=1)
    axes.set(xlabel=f"Mean diameter, {pair.unit}", ylabel=f"First less second, {pair.unit}")
    return as_url(drawing)
