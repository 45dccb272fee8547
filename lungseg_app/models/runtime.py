"""Running a torch module: the one place that knows the device, the precision and the memory layout."""

import os
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

GPU_BATCH, CPU_BATCH = 64, 8


@cache
def device() -> torch.device:
    """Under torchrun, each process takes its own GPU."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")) % torch.cuda.device_count())


def channels_last(tensor: Tensor) -> Tensor:
    layout = {4: torch.channels_last, 5: torch.channels_last_3d}.get(tensor.ndim, torch.contiguous_format)
    return tensor.to(device(), memory_format=layout)


def on_device(array: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(array)).to(device()).float()


def crops_at_once() -> int:
    """A CPU gains nothing from a batch, and saves work by finishing one lesion before it looks at the next."""
    return 16 if device().type == "cuda" else 1


def place(network: nn.Module) -> nn.Module:
    network.to(device())
    for parameter in network.parameters():
        parameter.data = channels_last(parameter.data)
    return network.eval()


def has_bfloat16() -> bool:
    """Whether bfloat16 is faster here, and allowed. Training and the compiled networks both go by this."""
    if device().type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # Without its matrix units, an Intel processor takes half as long again in bfloat16 as in float32.
    cpu = torch.cpu.get_capabilities()
    is_faster = cpu.get("amx_bf16") or (cpu.get("avx512_bf16") and "Intel" not in cpu["cpu_name"])
    # oneDNN heeds ONEDNN_MAX_CPU_ISA, but also says yes where it would only emulate bfloat16.
    return bool(is_faster) and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def within_memory[Result](work: Callable[[int], Result], batch: int) -> tuple[Result, int]:
    """Gives ``work`` half the batch size for as long as it runs out of GPU memory. Also gives the size that fit."""
    while True:
        try:
            return work(batch), batch
        except torch.OutOfMemoryError:
            if batch == 1:
                raise
        batch = -(-batch // 2)
        torch.cuda.empty_cache()


def probabilities(network: nn.Module, inputs: np.ndarray | Tensor) -> np.ndarray:
    """The sigmoid of a torch module's logits, for inputs indexed [sample, channel, ...]."""
    samples = inputs if isinstance(inputs, Tensor) else torch.from_numpy(np.ascontiguousarray(inputs, np.float32))
    on_gpu = device().type == "cuda"

    def run(batch: int) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device().type, torch.bfloat16, enabled=on_gpu and has_bfloat16()):
            return torch.cat([network(channels_last(c)).float().sigmoid().cpu() for c in samples.split(batch)]).numpy()

    return within_memory(run, min(len(samples), GPU_BATCH if on_gpu else CPU_BATCH))[0]


def pooled(encode: Callable[[Tensor], list[Tensor]], sample: np.ndarray) -> np.ndarray:
    """The mean of each channel of an encoder's two deepest maps."""
    with torch.inference_mode():
        maps = encode(channels_last(torch.from_numpy(sample[None]).float()))[-2:]
        return torch.cat([level[0].flatten(1).mean(1) for level in maps]).cpu().numpy()
