"""A picture of each lesion, outlined on the slice or frame where it is deepest."""

from collections.abc import Sequence

import cv2
import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.orientation import Axial
from lungseg_app.lesions import Lesion
from lungseg_app.models.nodule.enhancement import lung_window

PANEL = 512
MAX_PANELS = 12
_OUTLINE, _TEXT = (255, 200, 0), (255, 255, 255)


def overlay(image: Image, mask: Mask, lesions: Sequence[Lesion]) -> np.ndarray:
    """RGB. CT is shown axially in the lung window, as from the feet; the largest lesions come first."""
    voxels, marked, spacing = image.voxels, mask.voxels, image.geometry.spacing
    points = [np.array([lesion.k, lesion.j, lesion.i]) for lesion in lesions]
    if image.modality is Modality.CT:
        axial = Axial.of(image.geometry)
        voxels, marked, spacing = axial.turn(voxels), axial.turn(marked), spacing[list(axial.order)]
        points = [axial.turn_point(point) for point in points]
    sections = list(dict.fromkeys(int(point[0]) for point in points))[:MAX_PANELS] or [len(voxels) // 2]
    zoom = spacing[1:] * PANEL / (spacing[1:] * voxels.shape[1:]).max()
    size = np.maximum(np.rint(voxels.shape[1:] * zoom), 1).astype(int)[::-1].tolist()

    panels = []
    for section in sections:
        grey = voxels[section]
        if image.modality is Modality.CT:
            grey = np.rint(255 * lung_window(grey)).astype(np.uint8)
        panel = cv2.cvtColor(cv2.resize(np.ascontiguousarray(grey), size), cv2.COLOR_GRAY2RGB)
        inside = (cv2.resize(marked[section].astype(np.float32), size) > 0.5).view(np.uint8)
        panel[cv2.dilate(inside, np.ones((3, 3), np.uint8)) > inside] = _OUTLINE
        for lesion, point in zip(lesions, points, strict=True):
            if point[0] == section:
                row, column = point[1:] * zoom
                clear = 0.6 * lesion.diameter * zoom[1] / (spacing[2] if lesion.unit == "mm" else 1) + 5
                _write(panel, str(lesion.number), (int(min(column + clear, size[0] - 22)), int(max(row, 14))), _OUTLINE)
        if not lesions:
            _write(panel, "no lesion marked", (6, size[1] - 8), _TEXT)
        panels.append(panel)
    across = min(len(panels), 3 if len(panels) > 4 else 2)
    panels += [np.zeros_like(panels[0])] * (-len(panels) % across)
    return np.vstack([np.hstack(panels[first : first + across]) for first in range(0, len(panels), across)])


def _write(panel: np.ndarray, text: str, at: tuple[int, int], colour: tuple[int, int, int]) -> None:
    for ink, thickness in (((0, 0, 0), 3), (colour, 1)):
        cv2.putText(panel, text, at, cv2.FONT_HERSHEY_SIMPLEX, 0.5, ink, thickness, cv2.LINE_AA)
