"""The models by name, and moving their networks to and from disk."""

import hashlib
import shutil
from collections.abc import Collection
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.imaging import Modality
from lungseg_app.imaging.files import replacing
from lungseg_app.models.model import Segmenter
from lungseg_app.models.network import Weights
from lungseg_app.models.nodule.segmenter import NoduleSegmenter
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.models.weights import CARD, Card

AUTO = "auto"
GENERAL, SCOPE = "general", "scope.safetensors"
MODELS: dict[str, type[Segmenter]] = {"brn": SubpleuralSegmenter, "wi_unetpp": NoduleSegmenter}


def kind_named(name: str) -> type[Segmenter]:
    if name not in MODELS:
        raise NotFoundError(f"there is no model {name!r}; expected {' or '.join(MODELS)}")
    return MODELS[name]


def name_for(modality: Modality) -> str:
    return next(name for name, kind in MODELS.items() if kind.modality is modality)


def build(card: Card, folder: Path | None) -> Segmenter:
    """The model that a card describes, with the weights of those of its networks that have been trained."""
    model = kind_named(card.model)(card.settings)
    for name, network in model.networks.items():
        if folder and card.steps(name):
            network.load(Weights.read(folder / f"{name}.safetensors", card.settings))
    if folder and card.has_scope:
        model.read_scope(folder / SCOPE, load(folder / GENERAL))
    return model


def general_of(folder: Path) -> Path:
    """The weights that answer for images unlike those that the model in ``folder`` was fine-tuned on."""
    return folder / GENERAL if Card.read(folder).has_scope else folder


def save_scope(model: Segmenter, general: Path, folder: Path) -> None:
    """With a copy of the general weights, so that a version answers the same after an upgrade."""
    if not model.scope:
        return
    model.scope.write(folder / SCOPE)
    for name in (CARD, *(f"{network}.safetensors" for network in model.networks)):
        with replacing(folder / GENERAL / name) as draft:
            shutil.copyfile(general / name, draft)


def load(folder: Path) -> Segmenter:
    """A model that is fit to answer."""
    card = Card.read(folder)
    model = build(card, folder)
    if untrained := [name for name in model.networks if not card.steps(name)]:
        raise InputError(f"the {untrained[0]} network in {folder} has never been trained")
    model.fingerprint = hashlib.sha256((repr(card) + model.shared_weights).encode()).hexdigest()[:12]
    return model


def save_network(network: nn.Module, path: Path, without: Collection[str] = ()) -> None:
    """Kernels are stored as float16, which halves the file and moves no mask measurably."""
    tensors = {
        key: value.detach().to("cpu", torch.float16 if value.ndim > 1 else value.dtype).contiguous()
        for key, value in network.state_dict().items()
        if key not in without
    }
    with replacing(path) as draft:
        save_file(tensors, draft)
