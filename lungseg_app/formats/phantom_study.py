"""How a model does on the scans of one phantom, by nodule type, size, voltage and noise."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import ndimage

from lungseg_app.evaluation.phantom import Outcome, ScanScore, Summary
from lungseg_app.formats.plots import BLUE, as_url, figure
from lungseg_app.imaging import Image
from lungseg_app.imaging.components import ball_diameter
from lungseg_app.imaging.dicom import looks_like_dicom, read_header
from lungseg_app.store.folder import Source
from lungseg_app.store.revisions import Proposed, Reading

SIZES_MM = (0, 3, 4, 5, 6, 8, 15, 30)
# By field of a summary: its heading, its column, what to multiply it by, and how it is written.
MEASURES = {
    "found": ("Found, %", "found_percent", 100, ".0f"),
    "bias": ("Volume bias, %", "bias_percent", 1, "+z.1f"),
    "repeatability": ("Repeatability, %", "repeatability_percent", 1, ".1f"),
    "iou": ("IoU with the label", "iou", 1, ".3f"),
}
_ABOUT = ("phantom", "model", "reference")
COLUMNS = (
    *(*_ABOUT, "factor", "level", "nodules"),
    *(column + end for _, column, _, _ in MEASURES.values() for end in ("", "_low", "_high")),
    "false_marks_a_scan",
)
NODULE_COLUMNS = (*_ABOUT, "id", "kv", "noise", "nodule", "type", "reference_mm3", "measured_mm3", "iou")
_TYPES = {"regular": "A, regular", "irregular": "B, irregular", "a": "A, regular", "b": "B, irregular"}
_ALL = "All"


@dataclass
class PhantomStudy:
    """``truth`` names the table of true nodules. Without one, labels are the reference.

    Of those, ``carried`` have not been read, and ``proposed`` began as a model's proposal.
    """

    name: str
    model: str
    truth: str | None
    scans: dict[str, ScanScore] = field(default_factory=dict)
    carried: int = 0
    proposed: int = 0

    def add(self, case: str, score: ScanScore, label: Reading | Proposed | None) -> None:
        self.scans[case] = score
        self.carried += isinstance(label, Proposed)
        self.proposed += bool(isinstance(label, Reading) and label.proposal and not label.proposal.maker.carried_from)

    @property
    def false_marks(self) -> float:
        return float(np.mean([score.false_marks for score in self.scans.values()]))

    @cached_property
    def groups(self) -> dict[str, dict[str, Summary]]:
        """By factor, then by level."""
        grouped: dict[str, dict[tuple[float, str], list[Outcome]]] = defaultdict(lambda: defaultdict(list))
        for score in self.scans.values():
            for each in score.outcomes:
                size = max(limit for limit in SIZES_MM if limit <= ball_diameter(each.volume) + 1e-3)
                levels = {_ALL: (0.0, "nodules"), "Type": (0.0, _TYPES.get(each.kind.lower(), each.kind))}
                for factor, value in {"Diameter from, mm": size, **score.settings}.items():
                    levels[factor] = (np.inf, "unknown") if value is None else (value, f"{value:g}")
                for factor, level in levels.items():
                    grouped[factor][level].append(each)
        return {factor: {key[1]: Summary.of(own[key]) for key in sorted(own)} for factor, own in grouped.items()}

    @cached_property
    def measures(self) -> list[str]:
        """Those that could be worked out."""
        return [name for name in MEASURES if any(getattr(s, name) for s in self.groups.get(_ALL, {}).values())]

    @property
    def table(self) -> list[list[str]]:
        """As people read it, under its headings."""

        def cell(summary: Summary, name: str) -> str:
            estimate, (_, _, factor, spec) = getattr(summary, name), MEASURES[name]
            return format(estimate.times(factor), spec) if estimate else ""

        return [
            ["Group", "Nodules", *(MEASURES[name][0] for name in self.measures)],
            *(
                [f"{factor}: {level}", str(summary.found.count), *(cell(summary, name) for name in self.measures)]
                for factor, levels in self.groups.items()
                for level, summary in levels.items()
            ),
        ]

    def _about(self) -> dict[str, object]:
        return dict(zip(_ABOUT, (self.name, self.model, "truth" if self.truth else "a reader's label"), strict=True))

    def rows(self) -> Iterator[dict[str, object]]:
        for factor, levels in self.groups.items():
            for level, summary in levels.items():
                row = self._about() | {"factor": factor, "level": level, "nodules": summary.found.count}
                for name, (_, column, times, _) in MEASURES.items():
                    if estimate := getattr(summary, name) and getattr(summary, name).times(times):
                        row |= {column: estimate.mean, f"{column}_low": estimate.low, f"{column}_high": estimate.high}
                yield row | {"false_marks_a_scan": self.false_marks if factor == _ALL else None}

    def nodule_rows(self) -> Iterator[dict[str, object]]:
        for case, score in self.scans.items():
            for each in score.outcomes:
                cells = (case, *score.settings.values(), each.nodule, each.kind, each.volume, each.measured, each.iou)
                yield self._about() | dict(zip(NODULE_COLUMNS[len(_ABOUT) :], cells, strict=True))

    @property
    def plot(self) -> str:
        factors = [factor for factor in self.groups if factor != _ALL]
        drawing = figure(11, 0.6 + 1.7 * len(self.measures))
        grid = drawing.subplots(len(self.measures), len(factors), sharex="col", sharey="row", squeeze=False)
        for column, factor in zip(grid.T, factors, strict=True):
            levels = self.groups[factor]
            for axes, name in zip(column, self.measures, strict=True):
                known = [
                    (x, e.times(MEASURES[name][2])) for x, s in enumerate(levels.values()) if (e := getattr(s, name))
                ]
                axes.plot(
                    [x for x, _ in known], [e.mean for _, e in known], "o", color=BLUE, clip_on=False, in_layout=False
                )
                for x, estimate in (each for each in known if each[1].low is not None):
                    axes.vlines(x, estimate.low, estimate.high, color=BLUE, alpha=0.45)
                axes.axhline(0, color="#566573", linewidth=0.8)
                axes.grid(color="#e6eaee")
            column[-1].set(xlabel=factor, xlim=(-0.5, len(levels) - 0.5))
            column[-1].set_xticks(range(len(levels)), list(levels), parse_math=False)
            column[-1].tick_params(
                "x", labelsize=7 if len(levels) > 10 or max(map(len, levels)) * len(levels) > 30 else 10
            )
        for axes, name in zip(grid[:, 0], self.measures, strict=True):
            axes.set(ylabel=MEASURES[name][0], ylim={"found": (0, 100), "iou": (0, 1)}.get(name))
        return as_url(drawing)


def tabled(studies: Iterable[PhantomStudy], by_nodule: bool) -> tuple[Sequence[str], list[dict[str, object]]]:
    """The columns and the rows."""
    rows = [row for study in studies for row in (study.nodule_rows() if by_nodule else study.rows())]
    return NODULE_COLUMNS if by_nodule else COLUMNS, rows


def settings_of(source: Source, image: Image) -> dict[str, float | None]:
    """The voltage and the noise."""
    first, columns = source.files[0], source.row.columns
    kv = _number(columns.get("kv") or (looks_like_dicom(first) and read_header(first).get("KVP")))
    if "noise_index" in columns:
        return {"kV": kv, "Noise index": _number(columns["noise_index"])}
    return {"kV": kv, "Noise, HU": _noise(image)}


def _number(text: object) -> float | None:
    try:
        value = float(str(text).lower().replace(",", ".").removesuffix("kvp").removesuffix("kv"))
    except ValueError:
        return None
    return value if np.isfinite(value) else None


def _noise(image: Image) -> float | None:
    """The spread in soft tissue, to the nearest 5 HU."""
    section = image.voxels[len(image.voxels) // 2].astype(np.float32)
    smooth = ndimage.uniform_filter(section, 9)
    spread = np.abs(section - smooth)[ndimage.minimum_filter(np.abs(smooth) < 150, 9)]
    return 5.0 * round(1.4826 * float(np.median(spread)) / 5) if spread.size else None
