"""The BRN paper's nine metrics, the nodule paper's three, and lesion counts, for one case."""

import math
from dataclasses import dataclass

import numpy as np

from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.components import bounds, dice, numbered, parts

# A mark has found a lesion if they share this much of their union.
MIN_OVERLAP = 0.1


@dataclass(frozen=True)
class Scores:
    """None means undefined. Two empty masks agree fully; one empty mask gives no overlap and no distance.

    ``jaccard`` is also the nodule paper's "accuracy": with the two shares of the union it adds up to 1.
    """

    dice: float
    accuracy: float
    sensitivity: float | None
    specificity: float | None
    precision: float | None
    matthews: float
    jaccard: float
    assd: float | None
    mssd: float | None
    false_positive_share: float
    false_negative_share: float
    lesions: int
    found: int
    false_marks: int
    unit: str


def score(result: Mask, reference: Mask, modality: Modality) -> Scores:
    """Of a clip, only the reference's checked frames count. Distances in ultrasound stay within a frame."""
    ours, theirs = _compared(result, reference, modality)
    total = reference.voxels[_frames(reference, modality)].size
    hits = int(np.count_nonzero(ours & theirs))
    extra, missed = int(np.count_nonzero(ours)) - hits, int(np.count_nonzero(theirs)) - hits
    union = hits + extra + missed
    rest = total - union

    spacing = reference.geometry.voxel_size
    if modality is Modality.CT:
        distances = _surface_distances(ours, theirs, spacing)
    else:
        by_frame = [_surface_distances(a, b, spacing[1:]) for a, b in zip(ours, theirs, strict=True)]
        distances = np.concatenate([np.zeros(0), *by_frame])
    distances = distances if union else np.zeros(1)
    spread = math.sqrt((hits + extra) * (hits + missed) * (rest + extra) * (rest + missed))
    touched = [bool(ours[block][part].any()) for block, part in parts(theirs)]
    return Scores(
        dice=2 * hits / (hits + union) if union else 1.0,
        accuracy=(hits + rest) / total,
        sensitivity=_ratio(hits, hits + missed),
        specificity=_ratio(rest, rest + extra),
        precision=_ratio(hits, hits + extra),
        matthews=(hits * rest - extra * missed) / spread if spread else float(extra == missed == 0),
        jaccard=hits / union if union else 1.0,
        assd=float(distances.mean()) if distances.size else None,
        mssd=float(distances.max()) if distances.size else None,
        false_positive_share=extra / max(union, 1),
        false_negative_share=missed / max(union, 1),
        lesions=len(touched),
        found=sum(touched),
        false_marks=sum(not theirs[block][part].any() for block, part in parts(ours)),
        unit=reference.geometry.unit,
    )


@dataclass(frozen=True)
class Result:
    """What a reader would have to mend in a proposal. A mark that merely touches a lesion has not found it."""

    dice: float
    missed: int
    false_marks: int

    @property
    def errors(self) -> int:
        return self.missed + self.false_marks

    @classmethod
    def of(cls, result: Mask, reference: Mask, modality: Modality) -> Result:
        ours, theirs = _compared(result, reference, modality)
        if not (ours.any() and theirs.any()):
            return cls(float(ours.any() == theirs.any()), len(parts(theirs)), len(parts(ours)))
        (marks, mark_count), (lesions, lesion_count) = numbered(ours), numbered(theirs)
        (mark, lesion), shared = np.unique([marks[ours & theirs], lesions[ours & theirs]], axis=1, return_counts=True)
        union = np.bincount(marks[ours])[mark] + np.bincount(lesions[theirs])[lesion] - shared
        found, true = (len(set(numbers[shared >= MIN_OVERLAP * union])) for numbers in (lesion, mark))
        return cls(dice(ours, theirs), lesion_count - found, mark_count - true)


def _frames(reference: Mask, modality: Modality) -> slice | list[int]:
    return slice(None) if modality is Modality.CT else list(reference.labelled_frames)


def _compared(result: Mask, reference: Mask, modality: Modality) -> tuple[np.ndarray, np.ndarray]:
    """Both masks on the frames that count, cut to what either marks."""
    if not result.geometry.matches(reference.geometry):
        raise ValueError("expected both masks on one grid")
    ours, theirs = (mask.voxels[_frames(reference, modality)] for mask in (result, reference))
    window = bounds(ours | theirs)
    return ours[window], theirs[window]


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _surface_distances(first: np.ndarray, second: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """From each border voxel of either mask to the other's border, pooled."""
    if not (first.any() and second.any()):
        return np.zeros(0)
    from monai.metrics import get_mask_edges, get_surface_distance

    borders = get_mask_edges(first, second, crop=False)
    distances = (get_surface_distance(origin, to, spacing=spacing) for origin, to in (borders, borders[::-1]))
    return np.concatenate([np.asarray(each, float) for each in distances])
