"""The global and the local BRN, from a card's settings."""

from functools import partial
from typing import Any

from torch import nn

from lungseg_app.models import prompts
from lungseg_app.models.network import Network


def stages(settings: dict[str, Any]) -> dict[str, Network]:
    """After the lesion's map, the global one gives one for each name in the settings' ``anatomy``."""
    whole, crop, channels = settings["global_size"], settings["framing"]["size"], 1 + prompts.CHANNELS
    return {
        "global": Network(partial(_brn, settings, 1, 1 + len(settings.get("anatomy", ()))), (1, whole, whole)),
        "local": Network(partial(_brn, settings, channels, 1), (channels, crop, crop)),
    }


def _brn(settings: dict[str, Any], inputs: int, outputs: int) -> nn.Module:
    from lungseg_app.models.subpleural.brn import BRN

    return BRN(settings["encoder"], inputs, settings["widths"], outputs=outputs)
