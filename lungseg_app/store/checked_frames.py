"""Which frames of a clip count as checked when a mask comes without saying so: from Slicer, a script or a file."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from lungseg_app.imaging import Mask


def frame_digests(mask: Mask) -> list[str]:
    return [hashlib.blake2b(np.packbits(frame).data, digest_size=8).hexdigest() for frame in mask.voxels]


def repainted(mask: Mask, earlier_digests: Sequence[str]) -> set[int]:
    pairs = enumerate(zip(frame_digests(mask), earlier_digests, strict=True))
    return {frame for frame, (now, earlier) in pairs if now != earlier}


def with_checked_frames(
    mask: Mask, start: Mask | None, last_sent: Sequence[str] = (), touched: Collection[int] = ()
) -> Mask:
    """Those that were checked in ``start`` and are unchanged, and those that were worked in and hold a mark.

    If there are none, the marked ones. An empty mask says that all are healthy. A frame was worked in if it is one of
    ``touched``, or differs from the mask that was last sent, whose frames have the digests ``last_sent``.
    """
    marked = replace(mask, frames=None).labelled_frames
    if start is None or not mask.voxels.any():
        return replace(mask, frames=marked)
    at_start = frame_digests(start)
    kept = set(start.frames or ()) - repainted(mask, at_start)
    worked_in = repainted(mask, last_sent or at_start).union(touched).intersection(marked)
    return replace(mask, frames=tuple(sorted(kept | worked_in)) or marked)


def from_file(mask: Mask, label: Mask | None) -> Mask:
    """A file has its marked frames checked. One of our own lists its frames, and is an edit of the case's ``label``."""
    if not mask.frames:
        return with_checked_frames(mask, None)
    return with_checked_frames(mask, replace(label, frames=mask.frames) if label else mask)
