"""One patient's lesions over time, as a table and a plot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from lungseg_app.formats.plots import as_url, figure
from lungseg_app.measurements.change import Change

COLUMNS = ("patient", "lesion", "id", "date", "volume", "change_percent", "doubling_days", "change", "read_by")
MAX_PLOTTED = 10


@dataclass(frozen=True)
class Observation:
    """Without a reader, the outline is the model's. A lesion that lies outside the scan has no volume."""

    lesion: int
    case: str
    date: date
    volume: float | None
    change: Change
    reader: str | None


@dataclass(frozen=True)
class Course:
    """The observations are in order of lesion, then of date."""

    patient: str
    scans: int
    observations: Sequence[Observation]

    def rows(self) -> Iterator[dict[str, object]]:
        for each in self.observations:
            change = (each.change.percent, each.change.doubling_days, each.change.words)
            cells = (self.patient, each.lesion, each.case, each.date.isoformat(), each.volume, *change, each.reader)
            yield dict(zip(COLUMNS, cells, strict=True))

    @property
    def plot(self) -> str:
        """Of the largest lesions. On its logarithmic scale, steady doubling is a straight line."""
        from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

        measured = (each for each in self.observations if each.volume)
        lines = [list(own) for _, own in groupby(measured, lambda each: each.lesion)]
        largest = sorted(lines, key=lambda line: -max(each.volume or 0 for each in line))[:MAX_PLOTTED]
        axes = (drawing := figure(8, 3.4)).subplots()
        for line in (line for line in lines if line in largest):
            days, volumes = [each.date.toordinal() for each in line], [each.volume or 0 for each in line]
            axes.semilogy(days, volumes, "o-", label=f"Lesion {line[0].lesion}")
        dates = sorted({each.date for each in self.observations})
        axes.set_xticks([each.toordinal() for each in dates], map(str, dates), rotation=30 * (len(dates) > 4))
        axes.yaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.set(ylabel="Volume, mm³", ylim=(axes.get_ylim()[0] / 1.5, axes.get_ylim()[1] * 1.5))
        axes.grid(color="#e6eaee")
        drawing.legend(loc="outside right upper", frameon=False)
        return as_url(drawing)
