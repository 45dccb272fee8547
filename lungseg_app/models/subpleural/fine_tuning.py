"""Where fine-tuning BRN starts from, and how fast it goes, by how well the networks already do on a site's frames."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import dice
from lungseg_app.models.examples import Example
from lungseg_app.models.network import Network, Weights
from lungseg_app.models.regions import Region
from lungseg_app.models.runtime import probabilities
from lungseg_app.models.subpleural import samples
from lungseg_app.models.subpleural.anatomy import shipped_anatomy
from lungseg_app.models.task import FineTuning
from lungseg_app.models.weights import SHIPPED

MASSES = SHIPPED / "brn" / "masses"
BATCH, JUDGED = 8, 48
STEPS = {"global": 190, "local": 140}
# The first layers take a third of a step's time, and few labels teach them little.
FROZEN = ("encoder.conv1", "encoder.bn1", "encoder.layer1")
# By the global stage's Dice. The lower that is, the more there is to learn and the less to forget.
RATES = {0.5: 1.5e-3, 0.9: 4e-4}
# On lung the global stage has the anatomy to forget, and would leak into fluid. The local one learns readers' borders.
GLOBAL_RATES_ON_LUNG = {0.4: 1e-3, 0.65: 1e-4}
# Under this Dice, the weights for masses are the better start unless they do worse by more than the margin.
# They know little of the chest, so on lung they must do better by as much.
UNFAMILIAR, MARGIN = 0.65, 0.1
# Small masses are common, and a network that has seen few is unsure of their borders.
THRESHOLDS_FOR_MASSES = {"candidate": 0.15, "small_share": 0.003, "border": 0.38}


def prepared(
    networks: Mapping[str, Network], examples: Sequence[Example], may_restart: bool
) -> tuple[dict[str, FineTuning], dict[str, Any]]:
    """Also gives the settings that change. Only the shipped networks ``may_restart`` from the weights for masses."""
    judged, settings = examples[:: -(-len(examples) // JUDGED)], {}
    known = _dice(networks["global"], judged)
    rates, margin = dict.fromkeys(STEPS, RATES), MARGIN
    if _is_lung(judged):
        rates["global"], margin = GLOBAL_RATES_ON_LUNG, -MARGIN
    is_new = may_restart and known < UNFAMILIAR
    if is_new and _dice(for_masses(networks["global"].as_loaded(), "global"), judged) > known - margin:
        for name, network in networks.items():
            for_masses(network, name)
        settings = {"thresholds": THRESHOLDS_FOR_MASSES}
    return {name: FineTuning(steps, _rate(rates[name], known), FROZEN) for name, steps in STEPS.items()}, settings


def for_masses(network: Network, name: str) -> Network:
    """They are stored as the tensors that differ from the shipped ones."""
    network.thaw().load_state_dict(Weights.read(MASSES / f"{name}.safetensors", None).tensors, strict=False)
    return network


def _rate(rates: Mapping[float, float], known: float) -> float:
    return float(np.interp(known, list(rates), list(rates.values())))


def _is_lung(examples: Sequence[Example]) -> bool:
    warnings = [shipped_anatomy().warning(Image.of_frames([example.open()[0].voxels])) for example in examples]
    return 2 * warnings.count(None) >= len(warnings)


def _dice(network: Network, examples: Sequence[Example]) -> float:
    scores = []
    for frame, numbers in (example.open() for example in examples):
        region = Region.whole(numbers.shape, network.shape[1:])
        heat = probabilities(network.module, samples.picture(frame, region)[None])[0, 0]
        scores.append(dice(heat > 0.5, region.sample(numbers > 0) > 0.5))
    return float(np.mean(scores))
