"""Each network against its paper's equations."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from lungseg_app.models.nodule.enhancement import clahe, enhance, kirsch, lung_window
from lungseg_app.models.nodule.wi_unetpp import WIUNetPlusPlus
from lungseg_app.models.subpleural.brn import BRN
from lungseg_app.models.task import outline_loss

WIDTHS = (4, 6, 8, 10, 12)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def traced(modules, network, inputs):
    """Each named module's input and output in one pass, and the network's output."""
    seen = {}
    for name, module in modules.items():
        module.register_forward_hook(lambda _, given, out, name=name: seen.update({name: (given[0], out)}))
    return seen, network.eval()(inputs)


def test_the_lung_window_runs_from_minus_1350_to_150():
    assert lung_window(np.array([-3024, -1350, -600, 150, 900])).tolist() == [0, 0, 0.5, 1, 1]


def test_kirsch_is_the_largest_of_the_eight_compass_responses():
    north, north_west = (
        np.array([[5, 5, 5], [-3, 0, -3], [-3, -3, -3]]),
        np.array([[5, 5, -3], [5, 0, -3], [-3, -3, -3]]),
    )
    slices = np.random.default_rng(0).random((2, 9, 7))
    kernels = [np.rot90(kernel, turns)[None] for kernel in (north, north_west) for turns in range(4)]
    assert np.allclose(kirsch(slices), np.max([ndimage.correlate(slices, k, mode="nearest") for k in kernels], axis=0))


def test_the_channels_are_window_then_clahe_then_kirsch_of_clahe():
    hounsfield = np.random.default_rng(0).normal(-800, 25, (2, 64, 64)).astype(np.float32)
    window, equalised, edges = enhance(hounsfield, -600, 1500, 2.0, 2)
    assert np.allclose((window + 2) / 4, lung_window(hounsfield), atol=1e-6)
    assert clahe(lung_window(hounsfield)).std() > 1.5 * lung_window(hounsfield).std()
    assert np.allclose(3 * edges, kirsch((equalised + 1) / 2), atol=1e-4)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("dims", "shape"), [(2, (37, 50)), (3, (17, 22, 19)), (2, (3, 22, 19))])
def test_wi_unet_gives_a_result_and_four_heads_at_any_size(dims, shape, stride):
    network = WIUNetPlusPlus(dims, 7, WIDTHS, stride).eval()
    assert network(torch.randn(2, 7, *shape)).shape == (2, 5, *shape)


@pytest.mark.parametrize("dims", [2, 3])
def test_every_node_takes_what_the_unet_plus_plus_equation_says(dims):
    network = WIUNetPlusPlus(dims, 3, WIDTHS)
    seen, _ = traced(network.nodes, network, torch.randn(1, 3, *(32,) * dims))
    x = {(int(name[1]), int(name[2])): output for name, (_, output) in seen.items()}
    assert set(x) == {(m, n) for m in range(5) for n in range(5 - m)}
    pool = torch.nn.MaxPool2d(2) if dims == 2 else torch.nn.MaxPool3d(2)
    for m, n in set(x) - {(0, 0)}:
        if n == 0:
            expected = pool(x[m - 1, 0])
        else:
            up = torch.nn.functional.interpolate(x[m + 1, n - 1], scale_factor=2)
            expected = torch.cat([*(x[m, k] for k in range(n)), up], 1)
        assert torch.equal(seen[f"x{m}{n}"][0], expected)


def test_the_result_is_the_weighted_sum_of_the_heads_plus_detail_from_them_and_the_image():
    network, inputs = WIUNetPlusPlus(2, 3, WIDTHS), torch.randn(1, 3, 32, 48)
    network.head_scores.data = torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    seen, output = traced({"detail": network.detail, **network.nodes}, network, inputs)
    heads, (given, detail) = output[:, 1:], seen["detail"]
    for n in range(4):
        assert torch.allclose(heads[:, n], network.heads[n](seen[f"x0{n + 1}"][1])[:, 0])
    assert torch.allclose(given, torch.cat([inputs[:, :1], heads.sigmoid()], 1))
    weighted = 0.1 * heads[:, 0] + 0.2 * heads[:, 1] + 0.3 * heads[:, 2] + 0.4 * heads[:, 3]
    assert torch.allclose(output[:, 0], weighted + detail[:, 0], atol=1e-6)


def test_each_heads_channels_are_the_sub_voxels_in_the_order_that_the_detail_head_sees_the_images():
    network, inputs = WIUNetPlusPlus(3, 1, WIDTHS, stride=2), torch.randn(1, 1, 16, 20, 24)
    seen, output = traced({"detail": network.detail, "head": network.heads[2]}, network, inputs)
    assert torch.equal(seen["detail"][0][:, 0b101], inputs[:, 0, 1::2, ::2, 1::2])
    assert torch.equal(seen["head"][1][:, 0b101], output[:, 3, 1::2, ::2, 1::2])


def test_the_two_dimensional_form_sees_one_slice_at_a_time():
    network, volume = WIUNetPlusPlus(2, 2, WIDTHS).eval(), torch.randn(1, 2, 3, 16, 16)
    assert torch.allclose(network(volume)[:, :, 1], network(volume[:, :, 1]), atol=1e-6)


@pytest.mark.parametrize("network", [WIUNetPlusPlus(2, 5, WIDTHS), BRN("resnet18", 5, WIDTHS), BRN("vgg16", 5, WIDTHS)])
def test_every_weight_and_prompt_channel_has_a_say(network):
    inputs = torch.randn(2, 5, 45, 67, requires_grad=True)
    logits = network(inputs)
    assert logits.shape[2:] == (45, 67)
    logits[:, 0].square().sum().backward()
    assert all(parameter.grad.any() for parameter in network.parameters())
    assert inputs.grad.abs().amax(dim=(0, 2, 3)).all()


def test_vgg16_has_its_thirteen_convolutions_and_is_tapped_at_the_top_of_each_block():
    encoder = BRN("vgg16", 1, WIDTHS).encoder
    convolutions = [index for index, layer in enumerate(encoder.features) if isinstance(layer, torch.nn.Conv2d)]
    assert convolutions == [0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28]
    shapes = [tuple(tap.shape[1:3]) for tap in encoder(torch.randn(1, 1, 32, 32))]
    assert shapes == [(64, 32), (128, 16), (256, 8), (512, 4), (512, 2)]


@pytest.mark.parametrize("encoder", ["resnet18", "vgg16"])
def test_each_brn_step_joins_its_tap_the_upsampled_step_below_and_all_deeper_levels(encoder):
    network = BRN(encoder, 1, WIDTHS)
    modules = {f"{kind}{m}": part for kind in ("steps", "projections") for m, part in enumerate(getattr(network, kind))}
    seen, _ = traced(modules | {"head": network.head}, network, torch.randn(1, 1, 64, 96))
    level = [seen[f"steps{m}"][1] for m in range(4)] + [seen["projections4"][1]]
    for m in range(4):
        assert isinstance(network.ups[m], torch.nn.ConvTranspose2d)
        shorts = [
            torch.nn.functional.interpolate(network.shorts[f"{d}to{m}"](level[d]), level[m].shape[2:], mode="bilinear")
            for d in range(m + 2, 5)
        ]
        expected = torch.cat([seen[f"projections{m}"][1], network.ups[m](level[m + 1]), *shorts], 1)
        assert torch.equal(seen[f"steps{m}"][0], expected)
    assert seen["head"][0] is level[0] and network.head.weight.shape == (1, WIDTHS[0], 1, 1)


def test_the_loss_is_sigmoid_cross_entropy_plus_dice():
    logits, target = torch.zeros(1, 1, 2, 2), torch.tensor([[[[1.0, 1], [0, 0]]]])
    assert outline_loss(logits, target, torch.ones(1)).item() == pytest.approx(3 * np.log(2) + 2 / 5)
    assert outline_loss(logits, 0 * target, torch.ones(1)).item() == pytest.approx(3 * np.log(2))
