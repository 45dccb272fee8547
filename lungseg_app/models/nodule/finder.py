"""A small 3-D U-Net that marks likely nodules throughout the lungs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from lungseg_app.imaging.components import Window, block, bounds, size, start, widened
from lungseg_app.models.layers import conv, conv_block, resized
from lungseg_app.models.network import Network
from lungseg_app.models.prompts import Point, as_point
from lungseg_app.models.regions import Patch, Raster, Region

STRIDE = 2
LIMITS_HU = (-1024, 300)
MULTIPLE = 8
_FACES = np.r_[np.eye(3, dtype=int), -np.eye(3, dtype=int)]
# In the finder's cells: what its deepest level spans, a slab's thickness, and the margin above and below that.
_CELLS, _SLAB, _MARGIN = MULTIPLE // STRIDE, 64, 8


class FinderNetwork(nn.Module):
    """Returns one logit for each cube of 2 x 2 x 2 input voxels."""

    def __init__(self, widths: Sequence[int], channels: int = 1) -> None:
        super().__init__()
        top, mid, low = widths
        self.top = nn.Sequential(conv_block(3, channels, top, 4, STRIDE), conv_block(3, top, top))
        self.mid = nn.Sequential(conv_block(3, top, mid, 2, 2), conv_block(3, mid, mid), conv_block(3, mid, mid))
        self.low = nn.Sequential(conv_block(3, mid, low, 2, 2), conv_block(3, low, low), conv_block(3, low, mid))
        self.mid_up = nn.Sequential(conv_block(3, 2 * mid, mid, 1), conv_block(3, mid, top))
        self.top_up = nn.Sequential(conv_block(3, 2 * top, top, 1), conv(3, top, 1, 1))
        nn.init.constant_(self.top_up[-1].get_parameter("bias"), -4.0)

    def encode(self, inputs: Tensor) -> list[Tensor]:
        top = self.top(inputs)
        mid = self.mid(top)
        return [top, mid, self.low(mid)]

    def forward(self, inputs: Tensor) -> Tensor:
        top, mid, low = self.encode(inputs)
        mid = self.mid_up(torch.cat([mid, resized(low, mid)], 1))
        return self.top_up(torch.cat([top, resized(mid, top)], 1))


@dataclass(frozen=True)
class Candidate:
    """A place in the scan, and the block that was marked around it. Only masses have a ``wide`` view's probability."""

    point: Point
    window: Window
    probability: float
    wide: float = 0.0


def standardised[Array: (np.ndarray, Tensor)](hounsfield: Array) -> Array:
    hounsfield += 600
    hounsfield /= 400
    return hounsfield[None]


def finder_input(scan: Raster, region: Region) -> np.ndarray:
    return standardised(region.sample(scan.voxels, LIMITS_HU))


def find(
    network: Network, scan: Raster, lungs: tuple[Region, np.ndarray], step_mm: float, floor: float
) -> list[Candidate]:
    """Every peak above ``floor`` within the lungs, most likely first."""
    grid, mask = lungs
    box = bounds(mask)
    centre = grid.to_raster(start(box) + (size(box) - 1) / 2)
    shape = np.ceil(size(box) * grid.step * scan.spacing / step_mm / MULTIPLE).astype(int) * MULTIPLE
    fine = Region(centre, step_mm / scan.spacing, tuple(np.maximum(shape, 2 * MULTIPLE).tolist()))
    cells = Region(centre, STRIDE * fine.step, tuple(length // STRIDE for length in fine.shape))
    inside = Region(grid.to_crop(centre), cells.step / grid.step, cells.shape).sample(mask) > 0.5
    heat = _heat(network, scan, fine, inside)

    last, candidates = np.subtract(scan.voxels.shape, 1), []
    for probability, middle, corners in peaks(heat, floor):
        low, high = (np.rint(cells.to_raster(corner)).clip(0, last) for corner in corners)
        point = as_point(cells.to_raster(middle).clip(0, last))
        candidates.append(Candidate(point, block(low, high - low + 1), probability))
    return candidates


def peaks(heat: np.ndarray, floor: float) -> Iterator[tuple[float, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
    """Each one's height, its middle and the corners of its blob, highest first.

    A lesser peak on the flank of a greater one is the same lesion. Cells that meet only at an edge are two lesions.
    """
    cells = np.argwhere(heat > floor)
    beside = (cells[:, None] + _FACES).clip(0, np.subtract(heat.shape, 1))
    maxima = cells[heat[tuple(cells.T)] >= heat[tuple(beside.T)].max(axis=0, initial=0)]
    taken = np.zeros(heat.shape, bool)
    for peak in sorted(maxima, key=lambda index: -heat[tuple(index)]):
        if taken[tuple(peak)]:
            continue
        height, near = float(heat[tuple(peak)]), block(np.maximum(peak - 20, 0), np.full(3, 41))
        numbers, _ = ndimage.label(heat[near] > 0.6 * height)
        blob = numbers == numbers[tuple(peak - start(near))]
        is_flank = (blob & taken[near]).any()
        taken[near] |= blob
        if not is_flank:
            where = np.argwhere(blob) + start(near)
            mean = np.average(where, axis=0, weights=heat[tuple(where.T)] ** 2)
            yield height, mean if blob[as_point(mean - start(near))] else peak, (where.min(0), where.max(0))


def _heat(network: Network, scan: Raster, fine: Region, inside: np.ndarray) -> np.ndarray:
    """Only blocks that hold lung are looked at, each with a margin. They also bound the memory that it takes."""
    heat = np.zeros(inside.shape, np.float32)
    for first in range(0, len(inside), _SLAB):
        slab = np.zeros_like(inside)
        slab[first : first + _SLAB] = inside[first : first + _SLAB]
        if not slab.any():
            continue
        wanted = widened(bounds(slab), np.array([_MARGIN, 2, 2]), inside.shape)
        low = start(wanted) // _CELLS * _CELLS
        count = np.maximum(-(-(start(wanted) + size(wanted) - low) // _CELLS), 2) * _CELLS
        region = Region(fine.to_raster(STRIDE * (low + count / 2) - 0.5), fine.step, as_point(STRIDE * count))
        inputs = standardised(region.sample_on_device(scan.voxels, LIMITS_HU))
        own = bounds(slab)
        heat[own] = Patch(block(low, count), network(inputs[None])[0, 0]).within(own)
    return heat * inside
