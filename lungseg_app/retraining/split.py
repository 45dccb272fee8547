"""Which labelled cases are trained on, and which are held out to judge a new version. No case ever moves."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from lungseg_app.imaging.perceptual_hash import SAME
from lungseg_app.store.split import names_of

ONE_IN = 5
MIN_HELD_OUT = 3
# A patient with this many different images can lend some, while there is no other patient to hold out.
MIN_LENDER = 6


@dataclass(frozen=True, eq=False)
class Member:
    """``image`` is a digest of the case's voxels."""

    id: str
    patient: str
    image: str
    perceptual_hash: np.ndarray

    @property
    def names(self) -> tuple[str, str]:
        return names_of(self.patient, self.image)


def assign(members: Sequence[Member], assigned: Mapping[str, bool], learnt: Collection[str]) -> dict[str, bool]:
    """Whether each patient and image that is not yet in the split is held out. ``learnt`` cases never are.

    A patient's images, and copies of an image, go together. One case in five is held out, and three of the first nine.
    """
    copies, everything = _copies(members), dict(assigned)
    related = _related(members, copies)
    groups: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        groups[related[member.names[0]]].append(member)

    held = sum(is_held_out(member, assigned) is True for member in members)
    wanted = max(len(members) // ONE_IN, min(MIN_HELD_OUT, len(members) // 3))
    for group in sorted(groups.values(), key=lambda group: min(_lot(member.patient) for member in group)):
        known = {assigned[member.names[0]] for member in group if member.names[0] in assigned}
        known = known or {assigned[member.names[1]] for member in group if member.names[1] in assigned}
        if known or any(member.id in learnt for member in group):
            held_out = known == {True}
        else:
            share = (held + len(group)) / len(members)
            held_out = share <= 1 / 2 if held < wanted else share <= 1 / 3 and not _lot(group[0].patient)[0]
            held += held_out * len(group)
        for member in group:
            everything.setdefault(member.names[0], held_out)

    of_copies = {copies[name]: side for name, side in assigned.items() if name in copies}
    for member in members:
        if member.id in learnt:
            of_copies.setdefault(copies[member.names[1]], False)
    images = Counter(patient for patient, _ in {(member.patient, copies[member.names[1]]) for member in members})
    lending = not any(everything[member.names[0]] for member in members)
    for member in sorted(members, key=lambda member: _lot(member.image)):
        if (original := copies[member.names[1]]) not in of_copies:
            lent = lending and held < wanted and images[member.patient] >= MIN_LENDER
            of_copies[original] = lent or everything[member.names[0]]
            held += lent
        everything.setdefault(member.names[1], of_copies[original])
    return {name: side for name, side in everything.items() if name not in assigned}


def is_held_out(member: Member, assigned: Mapping[str, bool]) -> bool | None:
    """Whether a case is held out. None if it may be used for neither: its patient is, but its image was trained on."""
    patient, image = (assigned.get(name) for name in member.names)
    return None if patient and image is False else patient or image


def independent(members: Sequence[Member], by_patient: bool) -> dict[str, str]:
    """By case, a name that it shares with copies of its image and, ``by_patient``, with its patient's cases."""
    copies = _copies(members)
    groups = _related(members, copies) if by_patient else copies
    return {member.id: groups[member.names[1]] for member in members}


def _related(members: Sequence[Member], copies: Mapping[str, str]) -> DisjointSet:
    related = DisjointSet(name for member in members for name in member.names)
    for member in members:
        related.merge(member.names[0], member.names[1])
        related.merge(member.names[1], copies[member.names[1]])
    return related


def _lot(name: str) -> tuple[int, int]:
    return divmod(int.from_bytes(hashlib.sha256(name.encode()).digest()), ONE_IN)[::-1]


def _copies(members: Sequence[Member]) -> dict[str, str]:
    """For each image, the one of its copies that stands for them all."""
    names = [member.names[1] for member in members]
    same, vectors = DisjointSet(names), np.array([member.perceptual_hash for member in members], np.float32)
    for first in range(0, len(names), 1000):
        for one, other in np.argwhere(vectors[first : first + 1000] @ vectors[: first + 1000].T > SAME):
            same.merge(names[first + one], names[other])
    return {name: same[name] for name in names}
