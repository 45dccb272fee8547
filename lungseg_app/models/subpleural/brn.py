"""The Boundary Restored Network (Xu et al. 2020, doi:10.1007/s10278-020-00356-8)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lungseg_app.models.layers import conv, conv_block, resized
from lungseg_app.models.subpleural.encoders import ENCODERS

LEVELS = 5


class BRN(nn.Module):
    """Returns logits at the input's size: the lesion's, and then any further ``outputs``.

    Level 0 is the shallowest. Each decoder step joins its own tap, the step below it through a transposed
    convolution, and every deeper step through a short connection.
    """

    def __init__(
        self, encoder: str, channels: int, widths: Sequence[int], short_width: int = 8, outputs: int = 1
    ) -> None:
        super().__init__()
        self.encoder = ENCODERS[encoder](channels)
        self.projections = nn.ModuleList(
            conv_block(2, tap, width, kernel=1) for tap, width in zip(self.encoder.widths, widths, strict=True)
        )
        steps = range(LEVELS - 1)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(widths[m + 1], widths[m], 2, stride=2) for m in steps)
        self.shorts = nn.ModuleDict(
            {f"{deep}to{m}": conv(2, widths[deep], short_width, 1) for m in steps for deep in range(m + 2, LEVELS)}
        )
        self.steps = nn.ModuleList(
            conv_block(2, 2 * widths[m] + (LEVELS - m - 2) * short_width, widths[m]) for m in steps
        )
        self.head = conv(2, widths[0], outputs, kernel=1)

    def forward(self, image: Tensor) -> Tensor:
        levels = [project(tap) for project, tap in zip(self.projections, self.encoder(image), strict=True)]
        return resized(self.decode(levels).float(), image, "bilinear")

    def decode(self, levels: list[Tensor]) -> Tensor:
        """From the projected taps, which it replaces, to logits at the first one's size."""
        for m in reversed(range(LEVELS - 1)):
            tap = levels[m]
            up = self.ups[m](levels[m + 1])[..., : tap.shape[2], : tap.shape[3]]
            shorts = [resized(self.shorts[f"{d}to{m}"](levels[d]), tap, "bilinear") for d in range(m + 2, LEVELS)]
            levels[m] = self.steps[m](torch.cat([tap, up, *shorts], 1))
        return self.head(levels[0])
