"""The labels that a live model has not learnt, and whether there are enough of them to retrain it unasked."""

import math

from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Reading
from lungseg_app.store.split import names_of

AUTOMATIC = "retrain after"
# After a run that made a version, the next waits for at least this share of a batch.
FURTHER_SHARE = 0.25


def new_labels(workspace: Workspace, model: str) -> list[Reading]:
    """Those that the live version's training never drew, less any that it had and was not to learn or could not."""
    live = workspace.versions.all(model)[workspace.versions.live(model)]
    card, held_out = workspace.versions.card(model, live.number), workspace.split.all()

    def was_set_aside(case: Case, label: Reading) -> bool:
        is_held_out = any(map(held_out.get, names_of(case.source.patient, case.digest)))
        return label.created < (live.created or 0) and (is_held_out or card.left_out(case.id))

    return [
        label
        for case, label in workspace.labels.counting()
        if case.modality is catalogue.MODELS[model].modality
        and not (card.has_learnt(case.id, label.mask) or was_set_aside(case, label))
    ]


def note_attempt(workspace: Workspace, model: str, when: float) -> None:
    workspace.database.set_setting(f"{model} last trained", when)


def is_due(workspace: Workspace, model: str) -> bool:
    """Labels stay new after a run that came to nothing, but the same ones are not tried twice."""
    if not (batch := workspace.database.setting(AUTOMATIC, 0)):
        return False
    times = [label.created for label in new_labels(workspace, model)]
    tried = workspace.database.setting(f"{model} last trained", 0)
    made_a_version = (workspace.versions.all(model)[-1].created or 0) > tried
    further = math.ceil(FURTHER_SHARE * batch) if made_a_version else 1
    return len(times) >= batch and sum(time > tried for time in times) >= further
