"""A picture of each lesion, outlined on the slice or frame where it is deepest."""

import textwrap
from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, block, bounds, size, start, whole, widened
from lungseg_app.imaging.orientation import Axial
from lungseg_app.measurements import Lesion
from lungseg_app.models.nodule.enhancement import lung_window
from lungseg_app.models.subpleural.anatomy import pleural_line

PANEL, SMALL_PANEL = 512, 256
MAX_PANELS = 12
_OUTLINE, _TEXT, _BOX, _PLEURA = (255, 200, 0), (255, 255, 255), (80, 190, 255), (0, 220, 160)
# Okabe and Ito's, which colour-blind readers can tell apart.
READER_COLOURS = ((230, 159, 0), (86, 180, 233), (0, 190, 130), (240, 228, 66), (214, 121, 187), (235, 80, 0))


class _Sections:
    """CT is shown axially in the lung window, as from the feet."""

    def __init__(self, image: Image, mask: Mask) -> None:
        self._image, self._is_ct, self._unit = image, image.modality is Modality.CT, image.geometry.unit
        self._axial = Axial.on_screen(image)
        self.voxels, self.marked = self._axial.turn(image.voxels), self._axial.turn(mask.voxels)
        self._spacing = image.geometry.spacing[list(self._axial.order)][1:]

    def place(self, lesion: Lesion) -> np.ndarray:
        return self._axial.turn_point(np.array([lesion.k, lesion.j, lesion.i]))

    def radius(self, lesion: Lesion) -> np.ndarray:
        """In rows and columns."""
        return lesion.diameter / 2 / (self._spacing if self._unit == "mm" else np.ones(2))

    def zoom(self, side: int, window: Window) -> np.ndarray:
        return self._spacing * side / (self._spacing * size(window)).max()

    def draw(self, section: int, side: int, window: Window | None = None, width: int = 1) -> np.ndarray:
        """RGB, with the mask's outline just outside it."""
        window = window or whole(self.voxels.shape[1:])
        panel = self.picture(section, side, window)
        panel[_rim(self.inside(section, window, panel), width)] = _OUTLINE
        return panel

    def add_pleura(self, panel: np.ndarray, section: int, window: Window) -> None:
        """Dotted, on ultrasound, since depth and contact are measured from it."""
        for point in () if self._is_ct else pleural_line(self._image, section)[::3]:
            row, column = (point + 0.5 - start(window)) / size(window) * panel.shape[:2]
            cv2.circle(panel, (int(column), int(row)), 1, _PLEURA, -1)

    def inside(self, section: int, window: Window, panel: np.ndarray) -> np.ndarray:
        """Which pixels of a panel the mask holds."""
        return cv2.resize(self.marked[section][window].astype(np.float32), panel.shape[1::-1]) > 0.5

    def picture(self, section: int, side: int, window: Window) -> np.ndarray:
        if self._is_ct:
            shown = np.rint(255 * lung_window(self.voxels[section][window])).astype(np.uint8)
        else:
            shown = self._image.shown(section)[window]
        shape = np.maximum(np.rint(size(window) * self.zoom(side, window)), 1).astype(int)[::-1].tolist()
        method = cv2.INTER_AREA if shape[0] < shown.shape[1] else cv2.INTER_LINEAR
        panel = cv2.resize(np.ascontiguousarray(shown), shape, interpolation=method)
        return panel if panel.ndim == 3 else cv2.cvtColor(panel, cv2.COLOR_GRAY2RGB)

    def numbered(self, section: int, lesions: Sequence[Lesion]) -> np.ndarray:
        """A whole slice or frame, with these lesions' numbers."""
        panel, zoom = self.draw(section, PANEL), self.zoom(PANEL, whole(self.voxels.shape[1:]))
        for lesion in lesions:
            row, column = (self.place(lesion)[1:] + (0, 1.2) * self.radius(lesion)) * zoom
            _write(panel, str(lesion.number), (int(min(column + 5, panel.shape[1] - 22)), int(max(row, 14))), _OUTLINE)
        return panel


def _rim(inside: np.ndarray, width: int) -> np.ndarray:
    return cv2.dilate(inside.view(np.uint8), np.ones((2 * width + 1,) * 2, np.uint8)) > inside


def overlay(image: Image, mask: Mask, lesions: Sequence[Lesion], warning: str | None = None) -> np.ndarray:
    """One panel for each slice or frame in which a lesion is deepest; the largest lesions come first."""
    sections, panels = _Sections(image, mask), []
    deepest_in = [int(sections.place(lesion)[0]) for lesion in lesions]
    for section in list(dict.fromkeys(deepest_in))[:MAX_PANELS] or [len(sections.voxels) // 2]:
        own = [lesion for lesion, place in zip(lesions, deepest_in, strict=True) if place == section]
        panel = sections.numbered(section, own)
        if own:
            sections.add_pleura(panel, section, whole(sections.voxels.shape[1:]))
        else:
            _write(panel, "no lesion marked", (6, len(panel) - 8), _TEXT)
        panels.append(panel)
    across = min(len(panels), 3 if len(panels) > 4 else 2)
    panels += [np.zeros_like(panels[0])] * (-len(panels) % across)
    rows = [np.hstack(panels[first : first + across]) for first in range(0, len(panels), across)]
    return _under(warning, np.vstack(rows))


def overlay_frames(image: Image, mask: Mask, lesions: Sequence[Lesion], warning: str | None) -> Iterator[np.ndarray]:
    """Every frame of a clip, outlined."""
    sections = _Sections(image, mask)
    for frame in range(len(image.voxels)):
        panel = sections.numbered(frame, [lesion for lesion in lesions if frame in lesion.areas])
        _write(panel, f"frame {frame + 1} of {len(image.voxels)}", (6, len(panel) - 8), _TEXT)
        yield _under(warning, panel)


def thumbnail(image: Image, mask: Mask) -> np.ndarray:
    """The slice or frame with the most lesion in it, or the middle one."""
    sections = _Sections(image, mask)
    areas = [np.count_nonzero(section) for section in sections.marked]
    return sections.draw(int(np.argmax(areas)) if any(areas) else len(areas) // 2, SMALL_PANEL)


def section_picture(image: Image, mask: Mask, section: int, window: Window | None = None) -> np.ndarray:
    """One slice or frame as screens lay it out, or a ``window`` of it."""
    return _Sections(image, mask).draw(section, PANEL, window, width=2)


def outlines_picture(image: Image, masks: Sequence[Mask], filled: Mask, section: int, window: Window) -> np.ndarray:
    """Each reader's outline in their colour. Each lies a little outside the last, so that equal ones all show."""
    sections = _Sections(image, filled)
    panel = sections.picture(section, PANEL, window)
    tinted = sections.inside(section, window, panel)
    panel[tinted] = 0.7 * panel[tinted] + 0.3 * np.array([255, 60, 60])
    for position, mask in reversed(list(enumerate(masks))):
        inside = _Sections(image, mask).inside(section, window, panel)
        panel[_rim(inside, 2 * position + 2) & ~_rim(inside, 2 * position)] = READER_COLOURS[
            position % len(READER_COLOURS)
        ]
    return panel


def side_by_side(image: Image, before: Mask, after: Mask, label: Mask) -> np.ndarray:
    """The three on the slice or checked frame in which the first two differ most."""
    views, frames = [_Sections(image, mask) for mask in (before, after, label)], label.frames
    differing = [np.count_nonzero(a != b) for a, b in zip(views[0].marked, views[1].marked, strict=True)]
    section = max(frames or range(len(differing)), key=differing.__getitem__)
    window = None
    if image.modality is Modality.CT and differing[section]:
        window = widened(bounds(views[0].marked[section] != views[1].marked[section]), 40, views[0].marked.shape[1:])
    return np.hstack([view.draw(section, SMALL_PANEL, window) for view in views])


def close_up(image: Image, mask: Mask, lesion: Lesion) -> tuple[np.ndarray, np.ndarray]:
    """A lesion's whole slice or frame with a box on it, and what is in that box."""
    sections = _Sections(image, mask)
    (section, *centre), shape = sections.place(lesion), sections.voxels.shape[1:]
    window = widened(block(np.array(centre), np.ones(2)), np.ceil(2 * sections.radius(lesion)).astype(int) + 12, shape)
    context, zoom = sections.draw(section, SMALL_PANEL), sections.zoom(SMALL_PANEL, whole(shape))
    first, last = (
        (corner * zoom).astype(int)[::-1].tolist() for corner in (start(window), start(window) + size(window))
    )
    cv2.rectangle(context, first, last, _BOX)
    sections.add_pleura(detail := sections.draw(section, SMALL_PANEL, window), section, window)
    return context, detail


def _under(warning: str | None, picture: np.ndarray) -> np.ndarray:
    """The warning gets a band of its own, clear of the scanner's text."""
    lines = textwrap.wrap(warning or "", max(12, picture.shape[1] // 9))
    band = np.zeros((20 * len(lines), *picture.shape[1:]), np.uint8)
    for number, line in enumerate(lines):
        _write(band, line, (6, 20 * number + 14), _OUTLINE)
    return np.vstack([band, picture])


def _write(panel: np.ndarray, text: str, at: tuple[int, int], colour: tuple[int, int, int]) -> None:
    for ink, thickness in (((0, 0, 0), 3), (colour, 1)):
        cv2.putText(panel, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, thickness, cv2.LINE_AA)
