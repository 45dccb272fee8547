"""Videos, which FFmpeg reads and writes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging.geometry import Geometry, check_size
from lungseg_app.imaging.image import Image

# It takes a tenth of a second to import, and most commands meet no video.
if TYPE_CHECKING:
    import av

ENDINGS = (
    *(".mp4", ".avi", ".mov", ".gif", ".m4v", ".mpg", ".mpeg", ".wmv", ".asf", ".webm", ".mkv", ".ogv", ".flv"),
    *(".3gp", ".ts", ".mts", ".m2ts", ".m2v", ".vob", ".dv", ".mxf", ".h264", ".mjpeg"),
)
# FFmpeg goes by content, and would follow a playlist to other files or hosts.
_CONTAINERS = "mov,avi,gif,mpeg,mpegvideo,mpegts,asf,matroska,ogg,flv,dv,mxf,m4v,h264,hevc,mjpeg,jpeg_pipe"


def read_video(path: Path, upright: bool = True) -> Image:
    """Unless it is left as it is stored, it is turned and mirrored as a player shows it."""
    import av

    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _CONTAINERS}) as container:
        if not isinstance(stream := container.streams.best("video"), av.VideoStream):
            raise InputError("it holds no picture")
        check_size((stream.cctx.width, stream.cctx.height, stream.frames))
        stream.cctx.thread_type, frames = "SLICE", container.decode(stream)
        if (first := next(frames, None)) is None:
            raise InputError("none of its frames can be decoded")
        layout, times = _layout(first) if upright else np.eye(2), []

        def pictures() -> Iterator[np.ndarray]:
            for frame in chain([first], frames):
                times.append(frame.time)
                yield _laid_out(frame.to_ndarray(width=first.width, height=first.height, format="rgb24"), layout)

        image = Image.of_frames(pictures())
        frame_ms = _frame_ms(stream, times)
        spacing = np.abs(layout) @ (1, float(stream.sample_aspect_ratio or 1))
    geometry = Geometry.upright(image.voxels.shape, (1, *spacing / spacing[0]), calibrated=False)
    return replace(image, geometry=geometry, frame_ms=frame_ms)


def _layout(frame: av.VideoFrame) -> np.ndarray:
    """The signed permutation that takes a stored row and column to those on the screen."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return np.eye(2)
    turn = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[1::-1, 1::-1].T
    return np.sign(turn) * (np.abs(turn) > np.abs(turn[:, ::-1]))


def _laid_out(picture: np.ndarray, layout: np.ndarray) -> np.ndarray:
    picture = picture.swapaxes(0, 1) if layout[0, 1] else picture
    return np.flip(picture, tuple(np.flatnonzero(layout.sum(axis=1) < 0).tolist()))


def _frame_ms(stream: av.VideoStream, times: list[float | None]) -> float | None:
    """The mean time from one frame to the next. A video that ends well before its header says is refused."""
    if len(times) > 1 and None not in times:
        step = float(np.ptp(np.array(times))) / (len(times) - 1)
    else:
        step = float(1 / stream.guessed_rate) if stream.guessed_rate else 0
    # An AVI's length is its count of frames, some of which may only repeat the last.
    seconds = float(max(stream.duration or 0, stream.frames) * (stream.time_base or 0))
    if len(times) < stream.frames and (len(times) + 1) * step < 0.9 * seconds:
        raise InputError(f"only {len(times)} of its {stream.frames} frames can be decoded")
    return 1000 * step or None


def write_video(pictures: Iterable[np.ndarray], frame_ms: float, path: Path) -> None:
    """RGB pictures as H.264, which any browser or player shows. That needs even sides, so they may gain a pixel."""
    import av

    with av.open(path, "w", "mp4", options={"movflags": "faststart"}) as container:
        rate = Fraction(1000 / frame_ms).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, {"preset": "ultrafast", "crf": "24"})
        for number, picture in enumerate(pictures):
            if not number:
                stream.cctx.height, stream.cctx.width = (length + length % 2 for length in picture.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        container.mux(stream.encode())
