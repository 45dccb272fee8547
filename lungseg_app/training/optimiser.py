"""Muon for convolution kernels and AdamW for the rest."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

MOMENTUM, WEIGHT_DECAY = 0.9, 0.05
# Muon's quintic Newton-Schulz iteration (Jordan et al., 2024).
COEFFICIENTS, ITERATIONS = (3.4445, -4.7750, 2.0315), 5


def orthogonalised(matrices: Tensor) -> Tensor:
    """A batch of matrices, each with its singular values moved near 1.

    Kernels are many times as wide as they are tall, so the iteration runs on their small Gram matrices.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)

    def polynomial(gram: Tensor) -> Tensor:
        result = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        result.diagonal(dim1=1, dim2=2).add_(a)
        return result

    product = factor = polynomial(gram := matrices @ matrices.mT)
    for _ in range(ITERATIONS - 1):
        factor = polynomial(gram := factor @ gram @ factor)
        product = factor @ product
    return product @ matrices


class Muon(torch.optim.Optimizer):
    """``torch.optim.Muon`` with ``match_rms_adamw``, but in float32, and for kernels as they are.

    Torch's always orthogonalises in bfloat16, which takes seconds a step on a CPU that lacks it.
    """

    def __init__(self, kernels: Sequence[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group], by_shape = self.param_groups, defaultdict(list)
        for kernel in (kernel for kernel in group["params"] if kernel.grad is not None):
            # With its channels last, a kernel is a matrix without a copy.
            gradient, state = kernel.grad.movedim(1, -1).flatten(1), self.state[kernel]
            if not state:
                state["momentum_buffer"] = torch.zeros_like(gradient)
            momentum = state["momentum_buffer"].lerp_(gradient, 1 - MOMENTUM)
            by_shape[gradient.shape].append((kernel.movedim(1, -1), gradient.lerp(momentum, MOMENTUM)))
        for shape, pairs in by_shape.items():
            kernels, directions = zip(*pairs, strict=True)
            for kernel, update in zip(kernels, orthogonalised(torch.stack(directions)), strict=True):
                kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
                kernel.sub_(update.reshape(kernel.shape), alpha=group["lr"] * 0.2 * max(shape) ** 0.5)


class Optimiser:
    def __init__(self, network: nn.Module) -> None:
        kernels: list[Tensor] = []
        others: list[Tensor] = []
        for parameter in network.parameters():
            (kernels if parameter.ndim > 2 and min(parameter.shape[:2]) >= 16 else others).append(parameter)
        self._parts = [Muon(kernels), torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0, fused=True)]

    def step(self, rate: float) -> None:
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{key}": value
            for number, part in enumerate(self._parts)
            for index, state in part.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [part.state_dict() for part in self._parts]
        for name, value in tensors.items():
            number, index, key = name.split(".")
            states[int(number)]["state"].setdefault(int(index), {})[key] = value
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
