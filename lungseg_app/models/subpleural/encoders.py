"""Five-block encoders. Their parameters are named as in the ImageNet checkpoints that they start from."""

import torch
from monai.networks.nets.resnet import ResNetBlock
from safetensors.torch import load_file
from torch import Tensor, nn

from lungseg_app.errors import InputError


class Encoder(nn.Module):
    """``forward`` gives the top of each block, shallowest first."""

    widths: tuple[int, ...]
    checkpoint: str
    first_kernel: str

    def load_imagenet(self) -> None:
        """The grey channel gets the sum of the colour kernels, and any prompt channels start near nothing."""
        from huggingface_hub import hf_hub_download

        try:
            tensors = load_file(hf_hub_download(self.checkpoint, "model.safetensors"))
        except Exception as error:
            raise InputError(f"training from scratch needs {self.checkpoint} from huggingface.co: {error}") from error
        own = self.state_dict()
        grey = tensors[self.first_kernel].sum(1, keepdim=True)
        tensors[self.first_kernel] = torch.cat([grey, 0.3 * own[self.first_kernel][:, 1:].cpu()], 1)
        self.load_state_dict(own | {key: value for key, value in tensors.items() if key in own})


class VGG16(Encoder):
    """The paper's encoder."""

    widths = (64, 128, 256, 512, 512)
    checkpoint, first_kernel = "timm/vgg16.tv_in1k", "features.0.weight"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.features = nn.Sequential()
        self._tops: list[int] = []
        for width, repeats in zip(self.widths, (2, 2, 3, 3, 3), strict=True):
            if self._tops:
                self.features.append(nn.MaxPool2d(2, ceil_mode=True))
            for _ in range(repeats):
                self.features.extend([nn.Conv2d(channels, width, 3, padding=1), nn.ReLU(inplace=True)])
                channels = width
            self._tops.append(len(self.features) - 1)

    def forward(self, features: Tensor) -> list[Tensor]:
        taps = []
        for index, layer in enumerate(self.features):
            features = layer(features)
            if index in self._tops:
                taps.append(features)
        return taps


def _stage(inputs: int, width: int, stride: int) -> nn.Sequential:
    shortcut = nn.Sequential(nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width))
    first = ResNetBlock(inputs, width, 2, stride, shortcut if stride > 1 else None)
    return nn.Sequential(first, ResNetBlock(width, width, 2))


class SlimResNet(Encoder):
    """ResNet-18 with a narrow last block of its own, which leaves under a third of the weights."""

    widths = (64, 64, 128, 256, 128)
    checkpoint, first_kernel = "timm/resnet18.tv_in1k", "conv1.weight"

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(channels, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2 = _stage(64, 64, 1), _stage(64, 128, 2)
        self.layer3, self.slim = _stage(128, 256, 2), _stage(256, 128, 2)

    def forward(self, image: Tensor) -> list[Tensor]:
        taps = [self.bn1(self.conv1(image)).relu_()]
        taps.append(self.layer1(nn.functional.max_pool2d(taps[0], 3, 2, 1)))
        for block in (self.layer2, self.layer3, self.slim):
            taps.append(block(taps[-1]))
        return taps


ENCODERS = {"vgg16": VGG16, "resnet18": SlimResNet}
