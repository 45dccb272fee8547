"""The BRN paper's baselines, as decoders on our encoder. MONAI has the U-Net's; its FCN is bound to a ResNet-50."""

import torch
from monai.networks.nets.flexible_unet import UNetDecoder
from torch import Tensor, nn
from torch.nn import functional

from lungseg_app.models.layers import conv, conv_block, resized
from lungseg_app.models.subpleural.encoders import SlimResNet

WIDTH = 32


class Baseline(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = SlimResNet(1)

    def forward(self, image: Tensor) -> Tensor:
        return resized(self.decode(self.encoder(image)).float(), image, "bilinear")

    def decode(self, taps: list[Tensor]) -> Tensor:
        raise NotImplementedError


class FCN(Baseline):
    """FCN-8s: the sum of scores from the three deepest taps."""

    def __init__(self) -> None:
        super().__init__()
        self.scores = nn.ModuleList(conv(2, width, 1, 1) for width in self.encoder.widths[2:])

    def decode(self, taps: list[Tensor]) -> Tensor:
        return sum(resized(score(tap), taps[2], "bilinear") for score, tap in zip(self.scores, taps[2:], strict=True))


class UNet(Baseline):
    def __init__(self) -> None:
        super().__init__()
        # MONAI's decoder wants a tap at full size too, which it does not read.
        taps, widths = (1, *self.encoder.widths), (48, 32, 24, 16, 8)
        self.decoder = UNetDecoder(
            2, taps, widths, "relu", "batch", 0.0, False, "deconv", "default", "nearest", None, False
        )
        self.head = conv(2, widths[-1], 1, 1)

    def decode(self, taps: list[Tensor]) -> Tensor:
        return self.head(self.decoder([taps[0], *taps]))


class PSP(Baseline):
    """Pyramid pooling of the two deepest taps, joined to the tap at an eighth of the size."""

    def __init__(self) -> None:
        super().__init__()
        deep, self.bins = sum(self.encoder.widths[3:]), (1, 2, 5, 10)
        self.pools = nn.ModuleList(conv_block(2, deep, WIDTH, 1) for _ in self.bins)
        joined = self.encoder.widths[2] + WIDTH * len(self.bins)
        self.head = nn.Sequential(conv_block(2, joined, WIDTH), conv(2, WIDTH, 1, 1))

    def decode(self, taps: list[Tensor]) -> Tensor:
        deep = torch.cat([taps[3], resized(taps[4], taps[3])], 1)
        levels = (pool(functional.adaptive_avg_pool2d(deep, n)) for pool, n in zip(self.pools, self.bins, strict=True))
        return self.head(torch.cat([taps[2], *(resized(level, taps[2], "bilinear") for level in levels)], 1))


class Amulet(Baseline):
    """Every tap is brought to every level, and each level refines the prediction of the one below it."""

    def __init__(self) -> None:
        super().__init__()
        self.shrink = nn.ModuleList(conv_block(2, width, 8, 1) for width in self.encoder.widths)
        self.levels = nn.ModuleList(nn.Sequential(conv_block(2, 41, 16), conv(2, 16, 1, 1)) for _ in range(5))

    def decode(self, taps: list[Tensor]) -> Tensor:
        taps = [shrink(tap) for shrink, tap in zip(self.shrink, taps, strict=True)]
        logits = torch.zeros_like(taps[-1][:, :1])
        for level, tap in zip(self.levels, reversed(taps), strict=True):
            logits = resized(logits, tap, "bilinear")
            logits = logits + level(torch.cat([logits, *(resized(other, tap, "bilinear") for other in taps)], 1))
        return logits
