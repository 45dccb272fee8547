"""Taking in the DICOM segmentations that lie in a studies folder."""

from contextlib import suppress
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.folder import signature
from lungseg_app.store.labels import FINAL, Labels, received_name
from lungseg_app.store.mirror import Mirror

AUTHOR, SECOND_TAG = "DICOM SEG", "dicom_seg"


class Segmentations:
    def __init__(self, cases: Cases, labels: Labels, mirror: Mirror) -> None:
        self._cases, self._labels, self._mirror = cases, labels, mirror
        self._seen: dict[tuple[str, Path, str], str | None] = {}

    def problems(self) -> list[str]:
        return [problem for problem in self._seen.values() if problem]

    def refresh(self) -> None:
        seen = {}
        for case in self._cases.all():
            for path in case.source.segmentations:
                with suppress(FileNotFoundError):
                    key = (case.digest, path, signature([path]))
                    seen[key] = self._seen[key] if key in self._seen else self._take_in(case, path)
        self._seen = seen

    def _take_in(self, case: Case, path: Path) -> str | None:
        """Once only, and never over a label that came another way. Gives the reason if it cannot be used."""
        name = received_name(path)

        def is_known() -> bool:
            return any((r.received, r.image_digest) == (name, case.digest) for r in self._labels.history(case))

        if is_known():
            return None
        try:
            mask = read_seg(path, self._cases.image(case))
        except InputError as error:
            return str(error)
        with self._mirror.changing(case):
            if not is_known():
                others = any(r.tag == FINAL and r.author != AUTHOR for r in self._labels.history(case))
                self._labels.add(case, SECOND_TAG if others else FINAL, mask, AUTHOR, {}, path, shown=False)
        return None
