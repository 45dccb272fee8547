"""Building blocks shared by the networks."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Conv3d(nn.Conv3d):
    """Tiny maps are convolved in float32: the CPU's bfloat16 weight gradient is wrong on them."""

    def forward(self, input: Tensor) -> Tensor:  # noqa: A002
        if min(input.shape[2:]) > 3 * self.stride[0]:
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.float()).to(input.dtype)


def conv(dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1, bias: bool = True) -> nn.Module:
    kind: Any = nn.Conv2d if dims == 2 else _Conv3d
    return kind(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=bias)


def conv_block(dims: int, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    norm = nn.BatchNorm2d if dims == 2 else nn.BatchNorm3d
    return nn.Sequential(conv(dims, inputs, outputs, kernel, stride, bias=False), norm(outputs), nn.ReLU(inplace=True))


def resized(features: Tensor, like: Tensor, mode: str = "nearest") -> Tensor:
    return functional.interpolate(features, like.shape[2:], mode=mode)
