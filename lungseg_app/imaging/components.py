"""Connected parts of a mask. Voxels that touch at a corner are connected."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage, sparse

Window = tuple[slice, ...]
# Numbering takes four bytes a voxel, so a larger block is joined up from its runs.
MAX_NUMBERED = 4_000_000
# The spacing of a clip's frames: they are moments, so no distance reaches across them.
FRAMES_APART = 1e6


def bounds(mask: np.ndarray) -> Window:
    """The smallest block that holds every marked voxel; an empty block if there is none."""
    window: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(a for a in range(mask.ndim) if a != axis)
        marked = np.flatnonzero(mask[tuple(window)].any(axis=others))
        window.append(slice(int(marked[0]), int(marked[-1]) + 1) if marked.size else slice(0, 0))
    return tuple(window)


def start(window: Window) -> np.ndarray:
    return np.array([part.start for part in window])


def size(window: Window) -> np.ndarray:
    return np.array([part.stop - part.start for part in window])


def middle(window: Window) -> np.ndarray:
    return start(window) + (size(window) - 1) / 2


def centroid(window: Window, part: np.ndarray) -> np.ndarray:
    """As an index of the whole array."""
    return start(window) + np.argwhere(part).mean(axis=0)


def block(first: np.ndarray, count: np.ndarray) -> Window:
    return tuple(slice(int(a), int(a + n)) for a, n in zip(first, count, strict=True))


def whole(shape: Sequence[int]) -> Window:
    return tuple(slice(0, length) for length in shape)


def indices_in(window: Window) -> np.ndarray:
    """Of each of its voxels, in the array's order."""
    return np.mgrid[window].reshape(len(window), -1).T


def widened(window: Window, by: np.ndarray | int, shape: tuple[int, ...]) -> Window:
    """Never beyond an array of ``shape``."""
    low = np.maximum(start(window) - by, 0)
    return block(low, np.minimum(start(window) + size(window) + by, shape) - low)


def joined(windows: Sequence[Window]) -> Window:
    """The smallest block that holds them all."""
    return tuple(slice(min(p.start for p in axis), max(p.stop for p in axis)) for axis in zip(*windows, strict=True))


def numbered(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Each part's voxels numbered from 1, and the number of parts."""
    return ndimage.label(mask, np.ones((3,) * mask.ndim))


def parts(mask: np.ndarray) -> list[tuple[Window, np.ndarray]]:
    """Each part's bounding block, and its voxels within that block."""
    found: list[tuple[Window, np.ndarray]] = []
    waiting = [bounds(mask)] if mask.size else []
    while waiting:
        outer = waiting.pop()
        piece = mask[outer]
        # Lesions are sparse, so cutting along empty planes first leaves very little to label.
        if piece.size > 50_000 and (pieces := _between_gaps(piece)):
            waiting += [block(start(outer) + start(inner), size(inner)) for inner in reversed(pieces)]
        elif piece.size:
            own = _from_runs(piece) if piece.ndim == 3 and piece.size > MAX_NUMBERED else _from_numbers(piece)
            found += [(block(start(outer) + start(inner), size(inner)), part) for inner, part in own]
    return found


def _from_numbers(mask: np.ndarray) -> Iterator[tuple[Window, np.ndarray]]:
    numbers, _ = numbered(mask)
    return ((inner, numbers[inner] == number) for number, inner in enumerate(ndimage.find_objects(numbers), 1))


def _from_runs(mask: np.ndarray) -> Iterator[tuple[Window, np.ndarray]]:
    """Runs along the rows are counted through slices with a blank margin, so that none touches a false neighbour."""
    _, rows, width = shape = (len(mask), mask.shape[1] + 1, mask.shape[2] + 2)
    edges = (np.flatnonzero(np.diff(np.pad(section, ((0, 1), (1, 1))).ravel())) for section in mask)
    firsts, stops = np.concatenate([own + n * rows * width for n, own in enumerate(edges)]).reshape(-1, 2).T
    links = []
    for offset in width * np.array([1, rows - 1, rows, rows + 1]):
        low = np.searchsorted(stops, firsts + offset)
        counts = np.searchsorted(firsts, stops + offset, "right") - low
        touched = np.arange(counts.sum()) + np.repeat(low + counts - counts.cumsum(), counts)
        links.append((np.repeat(np.arange(len(firsts)), counts), touched))
    pairs = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(firsts),) * 2)
    numbers = sparse.csgraph.connected_components(graph, directed=False)[1]
    runs = np.c_[*np.unravel_index(firsts, shape), (stops - 1) % width][np.argsort(numbers, kind="stable")]
    for own in np.split(runs, np.bincount(numbers).cumsum()[:-1]):
        corner = own[:, :3].min(axis=0)
        part = np.zeros(own[:, [0, 1, 3]].max(axis=0) - corner + 1, bool)
        for section, row, first, last in (own - corner[[0, 1, 2, 2]]).tolist():
            part[section, row, first : last + 1] = True
        yield block(corner, np.array(part.shape)), part


def _between_gaps(mask: np.ndarray) -> list[Window]:
    """The bounding blocks between the empty planes of the first axis that has any."""
    for axis in range(mask.ndim):
        marked = mask.any(axis=tuple(a for a in range(mask.ndim) if a != axis))
        if not marked.all():
            edges = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2)
            inners = [(first, bounds(mask[(slice(None),) * axis + (slice(first, stop),)])) for first, stop in edges]
            return [
                block(start(inner) + first * (np.arange(mask.ndim) == axis), size(inner)) for first, inner in inners
            ]
    return []


def ball_diameter(volume: float) -> float:
    return float(np.cbrt(6 * volume / np.pi))


def dice(first: np.ndarray, second: np.ndarray) -> float:
    """Two empty masks agree fully."""
    total = np.count_nonzero(first) + np.count_nonzero(second)
    return float(2 * np.count_nonzero(first & second) / total) if total else 1.0


def depth(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Each marked voxel's distance to the nearest unmarked one. Beyond the array is unmarked."""
    return ndimage.distance_transform_edt(np.pad(mask, 1), sampling=spacing)[(slice(1, -1),) * mask.ndim]


def deepest(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The voxel farthest from the border; of equally deep ones, that nearest to the centroid.

    Of frames, only the largest is searched.
    """
    if mask.ndim == 3 and spacing[0] == FRAMES_APART:
        frame = int(np.argmax([np.count_nonzero(section) for section in mask]))
        return np.r_[frame, deepest(mask[frame], spacing[1:])]
    window = bounds(mask)
    depths = depth(mask[window], spacing)
    ties = np.argwhere(depths > depths.max() - 1e-6)
    offsets = (ties - np.argwhere(mask[window]).mean(axis=0)) * spacing
    return start(window) + ties[np.argmin(np.square(offsets).sum(axis=1))]
