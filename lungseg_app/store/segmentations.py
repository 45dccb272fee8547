"""Taking in the DICOM segmentations that lie in a studies folder."""

from contextlib import suppress
from pathlib import Path

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.checked_frames import from_file
from lungseg_app.store.folder import signature
from lungseg_app.store.labels import Labels
from lungseg_app.store.mask_files import received_name
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.revisions import DICOM_SEG, FILE, FINAL, Decision, Reading, Submission

LATE_TAG = "dicom_seg"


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
        """Once, and never over a label that came another way or was decided on. Gives any reason for refusing it."""
        name = received_name(path)

        def readings() -> list[Reading]:
            return [revision for revision in self._labels.history(case) if isinstance(revision, Reading)]

        def is_known() -> bool:
            return any((r.received, r.image_digest) == (name, case.digest) for r in readings())

        if is_known():
            return None
        try:
            mask = read_seg(path, self._cases.image(case))
            with self._mirror.changing(case), naming(path.name):
                if not is_known():
                    decided = any(isinstance(revision, Decision) for revision in self._labels.history(case))
                    late = decided or any(r.tag == FINAL and r.reader != DICOM_SEG for r in readings())
                    submission = Submission(reader=DICOM_SEG, role=FILE, tag=LATE_TAG if late else FINAL)
                    self._labels.add_reading(case, from_file(mask, None) if case.is_clip else mask, submission, path)
        except InputError as error:
            return str(error)
        return None
