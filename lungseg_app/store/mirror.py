"""``labels/final``: each case's label that counts, where other tools expect it and may put a new one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging.files import replacing, split_ending
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.measurements import measure, records_of
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.checked_frames import from_file
from lungseg_app.store.database import Database
from lungseg_app.store.folder import FINAL_LABELS, file_stem, label_files, signature, strays
from lungseg_app.store.labels import Labels
from lungseg_app.store.revisions import FILE, FOLDER, Reading, Submission

_WRITABLE = (".nii.gz", ".nii", ".nrrd", ".mha", ".png")


class Mirror:
    def __init__(self, database: Database, cases: Cases, labels: Labels) -> None:
        self._database, self._cases, self._labels = database, cases, labels
        self._folder = database.studies / FINAL_LABELS
        self._listed: dict[str, list[Path]] = {}
        self._refused: dict[str, tuple[str, str]] = {}
        self._strays: list[str] = []

    def problems(self) -> list[str]:
        return [*(problem for _, problem in list(self._refused.values())), *self._strays]

    @contextmanager
    def changing(self, case: Case) -> Iterator[None]:
        """Around any change of a case's label. What someone has just put in the folder becomes a reading first."""
        with self._database.lock:
            self._sync(case)
            yield
            # The revision is safe by now. If the disk has just filled up, a later refresh writes the mirror.
            with suppress(OSError):
                self._sync(case)

    def refresh(self) -> None:
        """Take in the masks that have appeared, and bring the rest up to date."""
        self._listed, labels = label_files(self._folder), {case.id: label for case, label in self._labels.counting()}
        known = {
            row[0]: tuple(row[1:]) for row in self._database.run("SELECT id, mirrored, mirror_signature FROM cases")
        }
        for case in self._cases.all():
            final = labels.get(case.id)
            with suppress(FileNotFoundError):
                now = (final and final.number, signature(self._listed.get(file_stem(case.id), [])))
                if now == known[case.id] and case.id not in self._refused:
                    continue
            with self._database.lock:
                self._sync(case)
        stems = set(map(file_stem, known))
        self._strays = strays({stem: files for stem, files in self._listed.items() if stem not in stems})

    def _files(self, case: Case) -> list[Path]:
        stem = file_stem(case.id)
        likely = {*self._listed.get(stem, ()), *(self._folder / f"{stem}{e}" for e in (*_WRITABLE, ".seg.nrrd"))}
        return sorted((path for path in likely if path.exists()), key=lambda path: path.name)

    def _sync(self, case: Case) -> None:
        [(mirrored, seen)] = self._database.run("SELECT mirrored, mirror_signature FROM cases WHERE id = ?", case.id)
        files, before = self._files(case), (mirrored, seen)
        now = signature(files)
        if self._refused.get(case.id, ("",))[0] != now or not files:
            self._refused.pop(case.id, None)
            if now != seen:
                mirrored = self._take_in(case, files, mirrored) if files else None
        final = self._labels.standing(case).label
        if (final and final.number) != mirrored:
            files = self._rewrite(case, files, final)
        # A refused file is looked at again, and so reported again, at each start.
        after = (final and final.number, seen if case.id in self._refused else signature(files))
        if after != before:
            self._database.run("UPDATE cases SET mirrored = ?, mirror_signature = ? WHERE id = ?", *after, case.id)

    def _take_in(self, case: Case, files: list[Path], mirrored: int | None) -> int | None:
        """The revision that the folder holds, once the newest of a case's files has been considered."""
        path = max(files, key=lambda file: file.stat().st_mtime_ns)
        try:
            return self._reading_of(case, path, mirrored).number
        except InputError as error:
            self._refused[case.id] = signature(files), str(error)
            return mirrored

    def _reading_of(self, case: Case, path: Path, mirrored: int | None) -> Reading:
        image, name = self._cases.image(case), f"{FINAL_LABELS / path.name}"
        mask = read_mask(path, image, name=name)
        # A copy has new times, and a killed server may not have noted what it wrote; neither holds anything new.
        digest, replaced = mask.digest(), self._labels.revision(mirrored)
        for known in (self._labels.standing(case).label, replaced):
            if isinstance(known, Reading) and known.holds(digest):
                return known
        start = replaced if isinstance(replaced, Reading) and replaced.image_digest == case.digest else None
        submission, before = Submission(reader=FOLDER, role=FILE), None
        if start:
            before = self._labels.mask(case, start)
            records = records_of(measure(image, before, None, start.lesions, for_records=True), before, start.lesions)
            submission = replace(submission, started_from=start.number, lesions=records)
        with naming(name):
            return self._labels.add_reading(case, from_file(mask, before) if case.is_clip else mask, submission, path)

    def _rewrite(self, case: Case, files: list[Path], final: Reading | None) -> list[Path]:
        """Keep the format that the folder already had. What is replaced is kept, if it is no reading already."""
        # Only NRRD can list a clip's checked frames.
        writable = (".nrrd",) if case.is_clip else _WRITABLE
        endings = [ending for path in files if (ending := split_ending(path.name)[1]) in writable]
        target = self._folder / (file_stem(case.id) + [*endings, case.ending][0])
        for path in files if case.id in self._refused or len(files) > 1 else ():
            self._labels.files.keep_file(path)
        if final:
            with replacing(target) as draft:
                write_mask(self._labels.mask(case, final), draft)
        for path in files:
            if not (final and path == target):
                path.unlink()
        self._refused.pop(case.id, None)
        return [target] if final else []
