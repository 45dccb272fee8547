"""Videos as recorders and phones write them."""

import struct
from fractions import Fraction

import av


def save_video(frames, path, codec="libx264", rate=20, layout="yuv420p", aspect=None):
    """``frames`` are grey or RGB."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, width=frames.shape[2], height=frames.shape[1], pix_fmt=layout)
        stream.cctx.bit_rate = 8_000_000
        if aspect:
            stream.cctx.sample_aspect_ratio = Fraction(*aspect)
        for frame in frames:
            picture = av.VideoFrame.from_ndarray(frame.copy(), "gray" if frame.ndim == 2 else "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return path


def set_display_matrix(path, a, b, c, d):
    """A player shows the stored pixel (x, y) of an MP4 at (a x + c y, b x + d y)."""
    content = bytearray(path.read_bytes())
    struct.pack_into(">6i", content, content.rindex(b"tkhd") + 44, *(value << 16 for value in (a, b, 0, c, d, 0)))
    path.write_bytes(content)
    return path
