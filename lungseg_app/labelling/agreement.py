"""How well a folder's readers agree with one another, and with the model."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.evaluation.consensus import SharedLesion
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.reader_pairs import Agreement, Comparison, Match, PairAgreement
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import dice, start
from lungseg_app.labelling.notices import counted
from lungseg_app.labelling.panel import Answer, Panel
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import Lesion
from lungseg_app.progress import progress
from lungseg_app.store.cases import Case
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import FINAL, Act, Decision, Reading


@dataclass(frozen=True)
class CaseComparisons:
    pairs: tuple[Comparison, ...]


def independent_readings(record: Record) -> list[Reading]:
    """A study's blind readings or, outside a study, each person's latest that grew from nobody else's."""
    if record.is_blind:
        return []
    if len(record.standing.blind) > 1:
        return sorted(record.standing.blind, key=lambda reading: reading.reader)
    own: dict[int, Reading] = {}
    readings = {reading.number: reading for reading in record.of_kind(Reading)}
    for step in record.revisions:
        if isinstance(step, Reading) and step.is_personal:
            before = readings.get(step.started_from or 0)
            if not before or (before.number in own and before.reader == step.reader):
                own[step.number] = step
        elif isinstance(step, Decision) and step.act is Act.WITHDRAW:
            own.clear()
    latest = {reading.reader: reading for reading in own.values() if reading.tag == FINAL}
    return [latest[reader] for reader in sorted(latest)]


def agreement(workspace: Workspace) -> Agreement:
    records, problems = workspace.labels.records(), []
    cases = [(case, readings) for case, record in records if len(readings := independent_readings(record)) > 1]
    by_pair, dices = defaultdict(list), []
    for case, readings in progress(cases, unit="case"):
        try:
            comparisons = _of_case(workspace, workspace.cases.get(case.id), readings)
        except InputError as error:
            problems.append(f"{case.id}: {error}")
            continue
        if among_people := [each.dice for each in comparisons if not each.with_model]:
            dices.append(float(np.mean(among_people)))
        else:
            problems.append(f"{case.id}: its readers checked no frame in common")
        for each in comparisons:
            by_pair[case.modality, each.unit, each.with_model, each.readers].append((case.source.patient, each))
    remarks = []
    if waiting := sum(record.is_blind and bool(record.standing.blind) for _, record in records):
        remarks.append(f"Left out until all their readers have submitted: {counted(waiting, 'case')}.")
    if helped := sum(any(reading.proposal for reading in readings) for _, readings in cases):
        remarks.append(
            f"In {counted(helped, 'case')} readers started from a proposal,"
            " which raises their agreement with one another and with the model."
        )
    pairs = [PairAgreement.of(key[0], by_pair[key]) for key in sorted(by_pair)]
    return Agreement(float(np.mean(dices)) if dices else None, len(dices), pairs, remarks, problems)


def _of_case(workspace: Workspace, case: Case, readings: Sequence[Reading]) -> tuple[Comparison, ...]:
    live = workspace.models.suited_to(case.modality)
    attributes = {
        each.name: each.values for each in workspace.labels.study.attributes_for(case.modality) if each.values
    }

    def compared() -> CaseComparisons:
        panel = workspace.blind_reading.panel(case, readings)
        found = [*_pairs(panel, list(combinations(panel.answers, 2)), attributes, False)]
        try:
            model = Answer(live.title, workspace.proposals.unprompted(case, live)[0].mask)
        except InputError:
            # It refuses a scan in which it finds no lung, and so has marked nothing there.
            model = Answer(live.title, Mask.empty(panel.image.geometry))
        return CaseComparisons((*found, *_pairs(panel, [(each, model) for each in panel.answers], attributes, True)))

    subject = [reading.number for reading in readings], live.title, live.segmenter.fingerprint, attributes
    return workspace.derived.get(CaseComparisons, case, subject, compared).pairs


def _pairs(
    panel: Panel, pairs: Sequence[tuple[Answer, Answer]], attributes: dict[str, tuple[str, ...]], with_model: bool
) -> Iterator[Comparison]:
    for pair in (replace(panel, answers=pair) for pair in pairs):
        if pair.frames == ():
            continue
        shared = [lesion for lesion in pair.lesions if lesion.least_dice]
        alone = [sum(not e.least_dice and bool(e.outlines[n].any()) for e in pair.lesions) for n in range(2)]
        yield Comparison(
            readers=(pair.answers[0].reader, pair.answers[1].reader),
            with_model=with_model,
            unit=panel.image.geometry.unit,
            dice=float(dice(*(mask.voxels for mask in pair.masks))),
            alone=(alone[0], alone[1]),
            matches=tuple(filter(None, (_match(pair, lesion, attributes, with_model) for lesion in shared))),
        )


def _match(pair: Panel, lesion: SharedLesion, attributes: dict[str, tuple[str, ...]], with_model: bool) -> Match | None:
    first, second = pair.pieces(lesion, 0), pair.pieces(lesion, 1)
    if not (first and second):
        return None
    geometry = pair.image.geometry.moved_to(start(lesion.window), lesion.outlines[0].shape)
    scores = score(Mask(lesion.outlines[0], geometry), Mask(lesion.outlines[1], geometry), pair.image.modality)
    # The model's word on texture or shape is the one that is measured from its outline.
    ours, theirs = first[0].attributes, second[0].row() if with_model else second[0].attributes
    ratings = {
        name: (ours[name], theirs[name])
        for name, values in attributes.items()
        if ours.get(name) in values and theirs.get(name) in values
    }
    return Match((_size(first), _size(second)), scores.assd, scores.mssd, ratings)


def _size(pieces: Sequence[Lesion]) -> float:
    return sum(piece.volume or piece.area or 0 for piece in pieces)
