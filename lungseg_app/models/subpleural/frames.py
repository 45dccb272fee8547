"""A frame as the ultrasound networks take it."""

import cv2
import numpy as np

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import size
from lungseg_app.imaging.sector import Sector
from lungseg_app.models.regions import Raster

# The networks' crops show no more detail than this.
MAX_SIDE = 448


def raster(image: Image, frame: int, sector: Sector) -> Raster:
    """The scan alone. Its longer side is 100 units, since most frames come without a pixel size."""
    pixel = image.geometry.spacing[1:]
    return Raster(image.voxels[frame][sector.window] * sector.inside, pixel * 100 / (size(sector.window) * pixel).max())


def small_raster(image: Image, frame: int, sector: Sector) -> Raster:
    whole = raster(image, frame, sector)
    shape = np.ceil(size(sector.window) / max(1, size(sector.window).max() / MAX_SIDE)).astype(int)
    voxels = cv2.resize(whole.voxels, shape[::-1].tolist(), interpolation=cv2.INTER_AREA)
    return Raster(voxels, whole.spacing * whole.voxels.shape / shape)


def spread_over(image: Image, count: int) -> list[int]:
    """Up to so many frames, from the first to the last."""
    return np.unique(np.linspace(0, len(image.voxels) - 1, count).astype(int)).tolist()
