"""Which version of each model answers for a studies folder."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lungseg_app.imaging import Modality
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import SHIPPED
from lungseg_app.store.database import STATE, Database
from lungseg_app.store.versions import Versions


@dataclass(frozen=True)
class LiveModel:
    """Weights that a user named have no ``version``."""

    segmenter: Segmenter
    version: int | None

    @property
    def title(self) -> str:
        state = self.segmenter.fingerprint if self.version is None else f"v{self.version}"
        return f"{self.segmenter.name} {state}"


class LiveModels:
    """Follows promotions, whichever process makes them. Without ``versions``, the shipped models are live."""

    def __init__(self, versions: Versions | None) -> None:
        self._versions = versions
        self._pinned: dict[str, int] = {}
        self._chosen: Segmenter | None = None

    @classmethod
    def for_command(cls, studies: Path | None, weights: Path | None = None) -> LiveModels:
        """As they are now, so that no command mixes versions. A folder that was never served gets no store."""
        models = cls(Versions(Database(studies)) if studies and (studies / STATE).is_dir() else None)
        models._pinned = {name: models._number(name) for name in catalogue.MODELS}
        models._chosen = catalogue.load(weights) if weights else None
        return models

    def _number(self, name: str) -> int:
        return self._pinned[name] if self._pinned else self._versions.live(name) if self._versions else 0

    def named(self, name: str) -> LiveModel:
        if self._chosen and self._chosen.name == name:
            return LiveModel(self._chosen, None)
        number = self._number(catalogue.kind_named(name).name)
        return LiveModel(_loaded(self._versions.folder(name, number) if self._versions else SHIPPED / name), number)

    def suited_to(self, modality: Modality, name: str = catalogue.AUTO) -> LiveModel:
        """Unless ``name`` asks for a certain one."""
        return self.named(catalogue.name_for(modality) if name == catalogue.AUTO else name)


_loaded = lru_cache(maxsize=2 * len(catalogue.MODELS))(catalogue.load)
