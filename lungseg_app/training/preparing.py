"""Turning labelled cases into examples on disk, and into the card's record of them."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lungseg_app.errors import InputError, TrainingError
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import DIGEST_LENGTH
from lungseg_app.training.dataset import Dataset, Labelled

MAX_READERS = 4


def prepare(
    model: Segmenter, datasets: Sequence[Dataset], scratch: Path, report: Callable[[str], None]
) -> tuple[list[Group], dict[str, Any]]:
    """Each folder's examples, and its entry for the card."""
    groups: list[Group] = []
    data: dict[str, Any] = {}
    readers = ThreadPoolExecutor(min(torch.get_num_threads(), MAX_READERS))
    try:
        for number, dataset in enumerate(datasets):
            examples: list[Example] = []
            labels: dict[str, str] = {}
            left_out: dict[str, str] = {}
            stems = (scratch / f"{number}-{position}" for position in range(len(dataset.cases)))
            results = readers.map(partial(_examples, model, dataset), dataset.cases, stems)
            for case, (own, note) in zip(dataset.cases, results, strict=True):
                report(f"reading {dataset.name}")
                examples += own
                if note:
                    (labels if own else left_out)[case.id] = note
            if examples:
                groups.append(Group(examples, dataset.share_of(len(examples)), dataset.rehearsed))
            if examples or left_out:
                source = {"origin": dataset.origin} if dataset.origin else {"labels": labels}
                entry = {"cases": len(labels), **source} | ({"left_out": left_out} if left_out else {})
                data = merged(data, {dataset.name: entry})
    finally:
        readers.shutdown(cancel_futures=True)
    if all(group.rehearsed for group in groups):
        raise TrainingError(f"there is no labelled {model.modality} case to train {model.name} on{unused(data)}")
    return groups, data


def _examples(model: Segmenter, dataset: Dataset, case: Labelled, stem: Path) -> tuple[list[Example], str]:
    """With its label's digest or, if there are none, with the reason. Another modality's case has neither."""
    image, mask = case.read()
    if image.modality is not model.modality:
        return [], ""
    try:
        found, key = enumerate(model.examples(image, mask)), "" if dataset.origin else dataset.key(case)
        examples = [Example.stored(Path(f"{stem}-{n}.npy"), *parts, case.weight, key) for n, parts in found]
        return examples, mask.digest()[:DIGEST_LENGTH]
    except InputError as error:
        # A reader can label by brush what the model cannot work on. That must not stop all training.
        return [], str(error)


def only_drawn(data: dict[str, Any], drawn: Collection[str]) -> dict[str, Any]:
    """A label that was read but never drawn has not been learnt."""
    kept = {}
    for name, entry in data.items():
        labels = {case: digest for case, digest in entry.get("labels", {}).items() if f"{name}/{case}" in drawn}
        kept[name] = entry | {"cases": len(labels), "labels": labels} if "labels" in entry else entry
    return kept


def merged(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """A card lists every label that the weights have learnt from, in this run or one before it."""
    data = earlier | later
    for name in earlier.keys() & later.keys():
        if "labels" in earlier[name] and "labels" in later[name]:
            labels = earlier[name]["labels"] | later[name]["labels"]
            left_out = earlier[name].get("left_out", {}) | later[name].get("left_out", {})
            left_out = {case: why for case, why in left_out.items() if case not in labels}
            data[name] = {"cases": len(labels), "labels": labels} | ({"left_out": left_out} if left_out else {})
    return data


def unused(data: dict[str, Any]) -> str:
    """A remark on the cases that the model could not work on, if there were any."""
    reasons = [f"{case}: {why}" for entry in data.values() for case, why in entry.get("left_out", {}).items()]
    return f". Left out {len(reasons)}, such as {reasons[0]}" if reasons else ""
