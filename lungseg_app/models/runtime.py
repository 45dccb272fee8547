"""Running a network: the one place that knows the device and the memory layout."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn


@cache
def device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def channels_last(tensor: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.contiguous_format)
    return tensor.to(device(), memory_format=layout)


def place(network: nn.Module) -> nn.Module:
    network.to(device())
    for parameter in network.parameters():
        parameter.data = channels_last(parameter.data)
    return network.eval()


def probabilities(network: nn.Module, inputs: np.ndarray, batch: int = 8) -> np.ndarray:
    """The sigmoid of the network's logits, for inputs indexed [sample, channel, ...]."""
    with torch.inference_mode():
        chunks = torch.from_numpy(np.ascontiguousarray(inputs, np.float32)).split(batch)
        return torch.cat([network(channels_last(chunk)).sigmoid().cpu() for chunk in chunks]).numpy()
