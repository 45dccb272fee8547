"""Stills and videos, which carry no pixel size."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image as Picture
from PIL import ImageOps, ImageSequence

from lungseg_app.errors import InputError
from lungseg_app.imaging.geometry import check_size

STILL_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
VIDEO_ENDINGS = (".mp4", ".avi")
# Our own limits are checked on the header, and say what they are.
Picture.MAX_IMAGE_PIXELS = None


def to_grey(frames: np.ndarray, white: float | None = None) -> np.ndarray:
    """8-bit luma from [frame, row, column, colour]. Deeper pictures are scaled so that ``white`` becomes 255."""
    if frames.dtype != np.uint8:
        frames = np.rint(np.clip(frames * (255 / (white or max(float(frames.max()), 1.0))), 0, 255)).astype(np.uint8)
    if frames.shape[-1] < 3:
        return np.ascontiguousarray(frames[..., 0])
    return np.stack([cv2.cvtColor(np.ascontiguousarray(frame[..., :3]), cv2.COLOR_RGB2GRAY) for frame in frames])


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


def read_video(path: Path) -> np.ndarray:
    """Grey frames."""
    with path.open("rb") as file:
        opening = file.read(12)
    # FFmpeg goes by content, and would follow a playlist to other files or hosts.
    if opening[4:8] != b"ftyp" and opening[8:] != b"AVI ":
        raise InputError("it is not an MP4 or AVI video")
    video = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG)
    try:
        keys = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_COUNT)
        width, height, count = (int(video.get(key)) for key in keys)
        check_size((width, height, count))
        frames = []
        while (frame := video.read()[1]) is not None:
            frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
            check_size((*frames[-1].shape[::-1], len(frames)))
    finally:
        video.release()
    # A header's count is an estimate, so only a clear shortfall means damage.
    if not frames or len(frames) < 0.9 * count - 1:
        raise InputError(f"only {len(frames)} of its {max(count, 0)} frames can be decoded")
    return np.stack(frames)


def write_still(pixels: np.ndarray, path: Path) -> None:
    Picture.fromarray(pixels).save(path, compress_level=3)
