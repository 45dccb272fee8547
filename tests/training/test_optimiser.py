"""Our Muon against torch's, and what it costs."""

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

from lungseg_app.models import catalogue
from lungseg_app.models.compiled import ANY
from lungseg_app.models.weights import SHIPPED
from lungseg_app.training.optimiser import COEFFICIENTS, ITERATIONS, Muon, Optimiser, orthogonalised


@pytest.mark.parametrize("shape", [(16, 24, 3, 3), (48, 16, 1, 1), (17, 19, 2, 3, 2)])
def test_kernels_move_as_under_torchs_muon(shape):
    torch.manual_seed(0)
    kernels = [nn.Parameter(torch.randn(shape)) for _ in range(2)]
    starts, matrices = ([kernel.detach().flatten(1).clone() for kernel in kernels] for _ in range(2))
    ours = Muon(kernels)
    ours.param_groups[0]["lr"] = 0.01
    theirs = torch.optim.Muon(matrices, 0.01, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw")
    for _ in range(4):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn(shape)
            matrix.grad = kernel.grad.flatten(1).clone()
        ours.step()
        theirs.step()
    for kernel, matrix, start in zip(kernels, matrices, starts, strict=True):
        # The difference is torch's bfloat16.
        assert (kernel.flatten(1) - matrix).norm() < 0.04 * (matrix - start).norm()


@pytest.mark.parametrize("rank", [0, 1, 5, 64])
def test_the_gram_form_is_the_plain_iteration_also_where_a_gradient_has_few_directions(rank):
    torch.manual_seed(rank)
    matrix = torch.randn(64, rank) * torch.logspace(0, -4, rank) @ torch.randn(rank, 576)
    left, values, right = torch.linalg.svd(matrix.double() / matrix.norm().clamp(min=1e-7), full_matrices=False)
    for _ in range(ITERATIONS):
        values = sum(factor * values**power for factor, power in zip(COEFFICIENTS, (1, 3, 5), strict=True))
    assert (orthogonalised(matrix[None])[0] - left * values @ right).norm() <= 0.02 * values.norm()


class Types(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        self.seen.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("model", catalogue.MODELS)
def test_a_step_needs_no_bfloat16_and_little_of_the_arithmetic_of_a_batch(model):
    for network in catalogue.load(SHIPPED / model).networks.values():
        module, sample = network.thaw(), torch.randn(1, *(40 if n == ANY else n for n in network.shape))
        with FlopCounterMode(display=False) as one_sample:
            module(sample).sum().backward()
        with FlopCounterMode(display=False) as step, Types() as types:
            Optimiser(module).step(1e-3)
        assert 0 < step.get_total_flops() < 0.15 * 16 * one_sample.get_total_flops()
        assert types.seen - {None} == {torch.float32}
