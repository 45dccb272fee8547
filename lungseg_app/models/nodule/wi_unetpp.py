"""WI-U-Net++ (Technology and Health Care 2023, doi:10.3233/THC-236041), in two or three dimensions."""

from collections.abc import Sequence

import torch
from monai.networks.utils import pixelshuffle, pixelunshuffle
from torch import Tensor, nn
from torch.nn import functional

from lungseg_app.models.layers import conv, conv_block, resized

DEPTH = 4


class WIUNetPlusPlus(nn.Module):
    """Returns five channels of logits: the result, then the four heads on x(0,1) to x(0,4).

    Input channel 0 is the original image. With ``stride`` 1 the top level has the input's size, as in the paper.
    With 2 it has half that size and each head predicts the sub-voxels, which is several times faster.
    The 2-D form also takes volumes, one slice at a time.
    """

    def __init__(self, dims: int, channels: int, widths: Sequence[int], stride: int = 1, detail_width: int = 8) -> None:
        super().__init__()
        self.dims = dims
        self.nodes = nn.ModuleDict()
        for m, width in enumerate(widths):
            first = (
                conv_block(dims, widths[m - 1], width) if m else conv_block(dims, channels, width, 2 + stride, stride)
            )
            self.nodes[f"x{m}0"] = nn.Sequential(first, conv_block(dims, width, width))
            for n in range(1, DEPTH - m + 1):
                squeeze = conv_block(dims, n * width + widths[m + 1], width, kernel=1)
                self.nodes[f"x{m}{n}"] = nn.Sequential(squeeze, conv_block(dims, width, width))
        self.stride = stride
        self.heads = nn.ModuleList(conv(dims, widths[0], stride**dims, kernel=1) for _ in range(DEPTH))
        self.head_scores = nn.Parameter(torch.linspace(-1, 1, DEPTH))
        # The detail head sees every full-size voxel, folded into channels like the heads' sub-voxels.
        folded = stride**dims
        self.detail = nn.Sequential(
            conv(dims, (1 + DEPTH) * folded, detail_width),
            nn.ReLU(inplace=True),
            conv(dims, detail_width, folded),
        )

    def down(self, features: Tensor) -> Tensor:
        pool = functional.max_pool2d if self.dims == 2 else functional.max_pool3d
        return pool(features, 2, ceil_mode=True)

    def head_weights(self) -> Tensor:
        return self.head_scores.softmax(0)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == self.dims + 3:
            slices = self.forward(inputs.transpose(1, 2).flatten(0, 1))
            return slices.unflatten(0, (len(inputs), -1)).transpose(1, 2)
        shape = inputs.shape[2:]
        if any(length % self.stride for length in shape):
            inputs = functional.pad(inputs, [p for length in shape[::-1] for p in (0, -length % self.stride)])

        x = {(0, 0): self.nodes["x00"](inputs)}
        for diagonal in range(1, DEPTH + 1):
            x[diagonal, 0] = self.nodes[f"x{diagonal}0"](self.down(x[diagonal - 1, 0]))
            for n in range(1, diagonal + 1):
                m = diagonal - n
                joined = [*(x[m, k] for k in range(n)), resized(x[m + 1, n - 1], x[m, 0])]
                x[m, n] = self.nodes[f"x{m}{n}"](torch.cat(joined, 1))

        heads = [head(x[0, n]).float() for n, head in enumerate(self.heads, 1)]
        integrated = sum(weight * head for weight, head in zip(self.head_weights(), heads, strict=True))
        image = pixelunshuffle(inputs[:, :1], self.dims, self.stride)
        detail = self.detail(torch.cat([image, *(head.sigmoid() for head in heads)], 1))
        logits = pixelshuffle(torch.cat([integrated + detail, *heads], 1), self.dims, self.stride)
        return logits[tuple(map(slice, (*logits.shape[:2], *shape)))]
