"""Which lesion of a later scan is which of a patient's earlier ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.optimize import linear_sum_assignment

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image
from lungseg_app.imaging.components import ball_diameter
from lungseg_app.imaging.matching import Registration
from lungseg_app.measurements import Lesion, ct
from lungseg_app.models.nodule.anatomy import axial_scan, shipped_anatomy
from lungseg_app.models.prompts import Point, as_point

# Two lesions are one if their centres lie within this much more than the larger one's radius.
SLACK_MM = 6.0
# Scans whose vessels correlate by less are not of one chest.
MIN_LIKENESS = 0.2
Centre = tuple[float, float, float]


@dataclass(frozen=True)
class Track:
    """A lesion as the scan ``case`` last showed it.

    ``place`` is the voxel of a later scan where it should be, if that scan shows the place. One that has ``vanished``
    was missing from a scan in between.
    """

    number: int
    case: str
    centre: Centre
    volume: float
    place: Point | None = None
    vanished: bool = False

    @property
    def diameter(self) -> float:
        return ball_diameter(self.volume)


def tracks_of(case: str, lesions: Sequence[Lesion]) -> list[Track]:
    return [Track(each.number, case, centre, each.volume or 0) for each in lesions if (centre := centre_of(each))]


def centre_of(lesion: Lesion) -> Centre | None:
    """The specks of a speckled mask have none."""
    return (figures.x, figures.y, figures.z) if isinstance(figures := lesion.figures, ct.Figures) else None


def likeness(registration: Registration, earlier: Image) -> float:
    axial, scan = axial_scan(earlier)
    survey = shipped_anatomy().survey(scan)
    inner = survey.grid.to_raster(np.argwhere(ndimage.minimum_filter(survey.searched, 7)))
    return registration.likeness(axial.turn_image(earlier).geometry.to_world(inner if len(inner) else survey.sites))


def placed(tracks: Sequence[Track], earlier: Image, later: Image) -> list[Track]:
    """Raises ``InputError`` unless both scans show the same lungs."""
    if likeness(registration := Registration(earlier, later), earlier) < MIN_LIKENESS:
        raise InputError("the two scans do not seem to show the same lungs")
    return [replace(track, place=voxel_at(later, registration.place(np.array(track.centre)))) for track in tracks]


def voxel_at(image: Image, point: np.ndarray) -> Point | None:
    index = np.rint(image.geometry.to_index(point))
    return as_point(index) if image.geometry.holds(index) else None


def paired(tracks: Sequence[Track], image: Image, lesions: Sequence[Lesion]) -> dict[int, Track]:
    """By position among the ``lesions``. A reader's word goes first, and the rest are paired by place and size."""
    found: dict[int, Track] = {}
    waiting, unpaired = list(tracks), []
    for position, lesion in enumerate(lesions):
        if track := _named(lesion, waiting):
            found[position] = track
            waiting.remove(track)
        elif lesion.figures and not (lesion.pairing and lesion.pairing.point is None):
            unpaired.append(position)
    waiting = [track for track in waiting if track.place]
    costs = np.array([[_cost(track, image, lesions[position]) for track in waiting] for position in unpaired])
    for row, column in zip(*linear_sum_assignment(costs), strict=True) if costs.size else ():
        if costs[row, column] < 1:
            found[unpaired[row]] = waiting[column]
    return found


def _named(lesion: Lesion, tracks: Sequence[Track]) -> Track | None:
    if not ((pairing := lesion.pairing) and pairing.point):
        return None
    gaps = {t: float(np.linalg.norm(np.subtract(t.centre, pairing.point))) for t in tracks if t.case == pairing.case}
    return min((track for track, gap in gaps.items() if gap <= track.diameter / 2), key=gaps.__getitem__, default=None)


def _cost(track: Track, image: Image, lesion: Lesion) -> float:
    """1 if they are too far apart to be one. Size only decides among those that are near enough."""
    gap = np.linalg.norm(image.geometry.to_world(track.place or ()) - centre_of(lesion))
    smaller, larger = sorted((track.diameter, lesion.diameter))
    apart = float(gap) / (SLACK_MM + larger / 2)
    return 1.0 if apart >= 1 else (apart + 1 - smaller / larger) / 2
