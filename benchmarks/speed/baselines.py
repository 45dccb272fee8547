"""The networks that others would run, in torch float32. Random weights take as long as trained ones."""

import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import BasicUNetPlusPlus, SegResNet

from benchmarks.speed.inputs import timed, usual
from lungseg_app.imaging import Image
from lungseg_app.models.subpleural.brn import BRN

TIMED_SLICES = 5


@torch.inference_mode()
def radiology_recipe(scan: Image) -> float:
    """The network time of MONAI Label's radiology app: SegResNet at 1.5 mm, in windows of 96 that overlap by 0.4."""
    network = SegResNet(3, 32, 1, 2, blocks_down=(1, 2, 2, 4), blocks_up=(1, 1, 1)).eval()
    volume = torch.rand(1, 1, *(round(length / 1.5) for length in scan.geometry.spacing * scan.voxels.shape))
    return timed(sliding_window_inference, volume, (96, 96, 96), 2, network, 0.4)


@torch.inference_mode()
def every_slice(scan: Image) -> float:
    """The nodule paper's way, a 2-D U-Net++ of widths 32 to 512. A few slices are timed, and stand for the rest."""
    network, section = (
        BasicUNetPlusPlus(2, 1, 1, (32, 64, 128, 256, 512, 32)).eval(),
        torch.rand(1, 1, *scan.voxels.shape[1:]),
    )
    return len(scan.voxels) * usual(lambda: network(section), TIMED_SLICES)


@torch.inference_mode()
def dual_stage_vgg() -> float:
    network, frame = BRN("vgg16", 1, (16, 24, 32, 48, 64)).eval(), torch.rand(1, 1, 256, 256)
    return 2 * usual(lambda: network(frame), 9)


@torch.inference_mode()
def sam_first_click() -> float:
    """The networks of SAM 2.1 tiny alone."""
    from transformers import Sam2Model

    model = Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny", use_kernels=False).eval()
    click = {"input_points": torch.full((1, 1, 1, 2), 512.0), "input_labels": torch.ones(1, 1, 1, dtype=torch.int)}
    return usual(lambda: model(pixel_values=torch.rand(1, 3, 1024, 1024), **click))
