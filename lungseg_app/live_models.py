"""The models that a command uses on a folder. A folder that was never served or trained is only read."""

from functools import cache
from pathlib import Path

from lungseg_app.imaging import Modality
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import SHIPPED
from lungseg_app.store.database import STATE, Database
from lungseg_app.store.versions import Versions


class Models:
    """The models in force for a folder: ``weights`` if given, else its live versions, else the shipped ones."""

    def __init__(self, studies: Path | None, weights: Path | None = None) -> None:
        self._chosen = catalogue.load(weights) if weights else None
        self._versions = Versions(Database(studies)) if studies and (studies / STATE).is_dir() else None
        self._live = {name: self._versions.live(name) if self._versions else 0 for name in catalogue.MODELS}

    def suited_to(self, modality: Modality) -> Segmenter:
        return self.named(catalogue.name_for(modality))

    def named(self, name: str) -> Segmenter:
        if self._chosen and self._chosen.name == name:
            return self._chosen
        return _loaded(self._versions.folder(name, self._live[name]) if self._versions else SHIPPED / name)

    def title(self, name: str) -> str:
        return (
            f"{name} {self._chosen.fingerprint}"
            if self._chosen and self._chosen.name == name
            else f"{name} v{self._live[name]}"
        )


_loaded = cache(catalogue.load)
