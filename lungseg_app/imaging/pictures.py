"""Stills, which carry no pixel size."""

from pathlib import Path

import numpy as np
from PIL import Image as Picture
from PIL import ImageOps, ImageSequence

from lungseg_app.imaging.geometry import check_size

STILL_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
# Our own limits are checked on the header, and say what they are.
Picture.MAX_IMAGE_PIXELS = None


def read_still(path: Path, *, indices: bool = False) -> np.ndarray:
    """[page, row, column, colour], upright as a viewer shows it. ``indices`` leaves a palette unapplied."""
    pages = []
    with Picture.open(path, formats=["PNG", "JPEG", "BMP", "TIFF"]) as file:
        # Only a TIFF's pages are frames: a JPEG's further pictures are previews.
        count = getattr(file, "n_frames", 1) if file.format == "TIFF" else 1
        check_size((*file.size, count))
        for _, page in zip(range(count), ImageSequence.Iterator(file), strict=False):
            upright = ImageOps.exif_transpose(page)
            if not (upright.mode.startswith(("I", "F")) or upright.mode == "L" or (indices and upright.mode == "P")):
                black = Picture.new("RGBA", upright.size, "black")
                upright = Picture.alpha_composite(black, upright.convert("RGBA")).convert("RGB")
            pages.append(np.atleast_3d(np.asarray(upright)))
    return np.stack(pages)


def write_still(pixels: np.ndarray, path: Path) -> None:
    Picture.fromarray(pixels).save(path, compress_level=3)
