"""How a model does on the scans of one phantom, by nodule type, size, voltage and noise."""

import io
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from lungseg_app.evaluation.metrics import score
from lungseg_app.formats.report import data_url
from lungseg_app.formats.result import Result
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import joined
from lungseg_app.imaging.dicom import looks_like_dicom, read_header
from lungseg_app.measurements import measure, voxels_of
from lungseg_app.models.regions import Patch
from lungseg_app.store.folder import Source

SIZES_MM = (0, 3, 4, 5, 6, 8, 15, 30)
MEASURES = ("Found, %", "IoU", "Volume error, %")
_TYPES = {"regular": "A, regular", "irregular": "B, irregular"}


@dataclass
class PhantomStudy:
    name: str
    model: str
    scans: int = 0
    carried: int = 0
    _false_marks: int = 0
    # By factor, then by its level's order and name: each nodule's three measures.
    _groups: dict[str, dict[tuple[float, str], list[tuple[float, ...]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(list))
    )

    def add(self, reference: Result, proposal: Mask) -> None:
        self.scans, self.carried = self.scans + 1, self.carried + (not reference.reading)
        self._false_marks += score(proposal, reference.mask, reference.image.modality).false_marks
        marked = measure(reference.image, proposal)
        marks = [(mark, Patch(*part)) for mark, part in zip(marked, voxels_of(marked, proposal), strict=True)]
        settings = {"kV": _kv(reference.source), **_noise(reference.source, reference.image)}
        for lesion, (window, part) in zip(reference.lesions, voxels_of(reference.lesions, reference.mask), strict=True):
            measures = (0.0, np.nan, np.nan)
            if own := [(mark, patch) for mark, patch in marks if patch.within(window)[part].any()]:
                both = joined([window, *(patch.window for _, patch in own)])
                ours, theirs = (
                    np.any([patch.within(both) for _, patch in own], axis=0),
                    Patch(window, part).within(both),
                )
                error = sum(mark.volume or 0 for mark, _ in own) / (lesion.volume or 1) - 1
                measures = (100.0, (ours & theirs).sum() / (ours | theirs).sum(), 100 * error)
            size, kind = max(limit for limit in SIZES_MM if limit <= lesion.diameter), lesion.row().get("shape")
            levels = {
                "Type": (0.0, _TYPES.get(kind or "", "unknown")),
                "Diameter from, mm": (size, str(size)),
                **settings,
            }
            for factor, level in levels.items():
                self._groups[factor][level].append(measures)

    @property
    def false_marks(self) -> float:
        return self._false_marks / self.scans

    def _means(self, factor: str) -> Iterator[tuple[str, int, np.ndarray]]:
        for (_, name), measures in sorted(self._groups[factor].items()):
            yield name, len(measures), np.ma.masked_invalid(measures).mean(axis=0).filled(np.nan)

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return [
            (
                f"{factor}: {name}",
                str(count),
                f"{found:.0f} %",
                *((f"{iou:.3f}", f"{error:+.1f} %") if found else ("", "")),
            )
            for factor in self._groups
            for name, count, (found, iou, error) in self._means(factor)
        ]

    @property
    def plot(self) -> str:
        figure = Figure((11, 6), layout="constrained")
        grid = figure.subplots(len(MEASURES), max(1, len(self._groups)), sharex="col", sharey="row", squeeze=False)
        for column, factor in zip(grid.T, self._groups, strict=False):
            names, _, means = zip(*self._means(factor), strict=True)
            for axes, values in zip(column, np.transpose(means), strict=True):
                axes.plot(range(len(names)), values, "o" if factor == "Type" else "o-", color="#0b63b6", clip_on=False)
                axes.grid(color="#e6eaee")
                axes.margins(x=0.3 if len(names) < 3 else 0.05)
            column[-1].set(xlabel=factor, xticks=range(len(names)), xticklabels=names)
            column[-1].tick_params("x", labelsize=7 if len(names) > 10 else 10)
            column[-1].axhline(0, color="#566573", linewidth=0.8)
        for axes, name, limits in zip(grid[:, 0], MEASURES, ((0, 100), (0, 1), None), strict=True):
            axes.set(ylabel=name, ylim=limits)
        figure.savefig(file := io.BytesIO(), format="png", dpi=100)
        return data_url(file.getvalue(), "png")


def _level(text: object) -> tuple[float, str]:
    try:
        value = float(str(text).lower().replace(",", ".").removesuffix("kvp").removesuffix("kv"))
    except ValueError:
        return np.inf, "unknown"
    return (value, f"{value:g}") if np.isfinite(value) else (np.inf, "unknown")


def _kv(source: Source) -> tuple[float, str]:
    first = source.files[0]
    return _level(source.row.columns.get("kv") or (looks_like_dicom(first) and read_header(first).get("KVP")))


def _noise(source: Source, image: Image) -> dict[str, tuple[float, str]]:
    """The scanner's setting if ``cases.csv`` has it, else the spread in soft tissue to the nearest 5 HU."""
    if "noise_index" in source.row.columns:
        return {"Noise index": _level(source.row.columns["noise_index"])}
    section = image.voxels[len(image.voxels) // 2].astype(np.float32)
    smooth = ndimage.uniform_filter(section, 9)
    spread = np.abs(section - smooth)[ndimage.minimum_filter(np.abs(smooth) < 150, 9)]
    return {"Noise, HU": _level(5 * round(1.4826 * float(np.median(spread)) / 5) if spread.size else None)}
