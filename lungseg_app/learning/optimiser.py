"""Muon for convolution kernels and AdamW for the rest."""

import torch
from torch import Tensor, nn


class Optimiser:
    """Muon wants matrices, so it is given each kernel as a flat view of the same memory."""

    def __init__(self, network: nn.Module) -> None:
        self._kernels: list[tuple[Tensor, Tensor]] = []
        others = []
        for parameter in network.parameters():
            if parameter.ndim > 2 and min(parameter.shape[:2]) >= 16:
                self._kernels.append((parameter, parameter.data.movedim(1, -1).view(len(parameter), -1)))
            else:
                others.append(parameter)
        matrices = [matrix for _, matrix in self._kernels]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.Muon(matrices, weight_decay=0.05, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0.0),
        ]

    def step(self, rate: float) -> None:
        for parameter, matrix in self._kernels:
            matrix.grad = None if parameter.grad is None else parameter.grad.movedim(1, -1).reshape(matrix.shape)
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
