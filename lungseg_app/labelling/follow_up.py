"""What a patient's earlier scans say of a later one: which lesions to look for, where, and under which numbers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count, groupby

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.labelling import pairing, prompting
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.labelling.pairing import Track
from lungseg_app.measurements import Lesion, voxels_of
from lungseg_app.models.model import Proposal, Segmenter
from lungseg_app.models.regions import Patch
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.derived import Derived, fingerprint
from lungseg_app.store.labels import Labels


@dataclass(frozen=True)
class Baseline:
    """``case`` is the scan before. ``free`` is the first number that none of the patient's earlier lesions has.

    With a ``problem`` the scans could not be compared, and no track has a place.
    """

    case: str
    tracks: tuple[Track, ...]
    free: int
    problem: str | None = None

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.tracks)

    def track_of(self, lesion: Lesion) -> Track | None:
        return next((track for track in self.tracks if track.number == lesion.number), None)

    def missing(self, lesions: Sequence[Lesion]) -> list[Track]:
        numbers = {lesion.number for lesion in lesions}
        return [track for track in self.tracks if track.number not in numbers]


class FollowUp:
    """``current`` gives a case's label or, failing that, its proposal, with the lesions in it."""

    def __init__(
        self,
        cases: Cases,
        labels: Labels,
        models: LiveModels,
        derived: Derived,
        current: Callable[[Case], tuple[Mask, list[Lesion]]],
    ) -> None:
        self._cases, self._labels, self._models, self._derived, self.current = cases, labels, models, derived, current

    def baseline(self, case: Case) -> Baseline | None:
        """A blind reader gets none, since it would show them what another reader marked."""
        if not (earlier := self._cases.timelines.before(case)) or self._labels.record(case).is_blind:
            return None
        model, study = self._models.suited_to(Modality.CT).segmenter.fingerprint, self._labels.study
        labels = [self._labels.standing(scan).label for scan in earlier]
        unread = (model, study.without_model, study.readers > 1)
        subject = [
            (scan.image_key, label.number if label else unread) for scan, label in zip(earlier, labels, strict=True)
        ]
        return self._derived.get(Baseline, case, subject, lambda: self._made(earlier[-1], case))

    def _made(self, earlier: Case, case: Case) -> Baseline:
        before = self.baseline(earlier) or Baseline(earlier.id, (), 1)
        tracks, free = list(before.tracks), before.free
        try:
            lesions = self.current(earlier)[1]
            gone = [replace(track, vanished=track.vanished or bool(track.place)) for track in before.missing(lesions)]
            tracks = [*pairing.tracks_of(earlier.id, lesions), *gone]
            free = max(free, *(lesion.number + 1 for lesion in lesions), 1)
            image, found = self._cases.image(case), []
            for name, own in groupby(sorted(tracks, key=lambda track: track.case), lambda track: track.case):
                found += pairing.placed(list(own), self._cases.image(self._cases.get(name)), image)
        except InputError as error:
            unplaced = tuple(replace(track, place=None) for track in tracks)
            return Baseline(earlier.id, unplaced, free, f"not compared with {earlier.id}: {error}")
        return Baseline(earlier.id, tuple(sorted(found, key=lambda track: track.number)), free)

    def earlier(self, track: Track) -> tuple[Image, Mask, Lesion]:
        """The scan that last showed it."""
        mask, lesions = self.current(case := self._cases.get(track.case))
        if lesion := next((each for each in lesions if each.number == track.number), None):
            return self._cases.image(case), mask, lesion
        raise ConflictError(f"the label of {track.case!r} has just changed; try again")

    def prompted(self, case: Case, baseline: Baseline, model: Segmenter, proposal: Proposal) -> Proposal:
        def outline_of(track: Track) -> tuple[Image, Patch]:
            image, mask, lesion = self.earlier(track)
            return image, Patch(*voxels_of([lesion], mask)[0])

        return prompting.prompted(model, self._cases.image(case), proposal, baseline.tracks, outline_of)

    def renumbered(self, case: Case, lesions: list[Lesion]) -> list[Lesion]:
        """Each with the number of the earlier lesion that it is, or else with one that no earlier lesion has."""
        if not (baseline := self.baseline(case)):
            return lesions
        tracks = pairing.paired(baseline.tracks, self._cases.image(case), lesions)
        numbers = {position: track.number for position, track in tracks.items()}
        numbers = {n: each.number for n, each in enumerate(lesions) if each.number >= baseline.free} | numbers
        fresh = count(max(baseline.free, *(number + 1 for number in numbers.values()), 1))
        found = [replace(lesion, number=numbers.get(n) or next(fresh)) for n, lesion in enumerate(lesions)]
        return sorted(found, key=lambda lesion: lesion.number)
