"""Which label counts. A history is written as steps such as "ann reads a from 1" and "rev flag 2"."""

import pytest

from lungseg_app.store.revisions import FINAL, Act, Decision, Reading
from lungseg_app.store.standing import standing_of

ROLES = {"rev": "reviewer", "folder": "file"}


def standing_after(history):
    steps = []
    for number, step in enumerate(filter(None, history.split("; ")), 1):
        who, act, what, *rest = step.split()
        place = {"number": number, "case_id": "case", "image_digest": "image", "created": number}
        if act in ("reads", "edits", "drafts"):
            how = {"approves": act == "edits", "tag": FINAL if act == "reads" else act}
            start = int(rest[1]) if rest else None
            steps.append(
                Reading(**place, **how, reader=who, role=ROLES.get(who, "annotator"), mask=what, started_from=start)
            )
        else:
            steps.append(Decision(**place, act=Act(act), reading=steps[int(what) - 1], by=who))
    return standing_of(steps)


@pytest.mark.parametrize(
    ("history", "state", "label"),
    [
        ("", "unread", None),
        ("ann reads a", "read", 1),
        ("rev reads a", "read", 1),
        ("ann reads a; ann reads b", "read", 2),
        ("ann reads a; bob reads b from 1", "read", 2),
        ("ann reads a; bob reads b", "disputed", 1),
        ("ann reads a; rev reads b", "disputed", 1),
        ("ann reads a; ann reads b; bob reads c from 1", "disputed", 2),
        ("ann reads a; bob drafts b", "read", 1),
        # Either reader, or a reviewer, settles a dispute.
        ("ann reads a; bob reads b; bob reads c from 2", "disputed", 1),
        ("ann reads a; bob reads b; bob reads a from 1", "read", 3),
        ("ann reads a; bob reads b; ann reads b from 2", "read", 3),
        ("ann reads a; bob reads b; rev choose 2", "approved", 2),
        ("ann reads a; bob reads b; rev choose 1", "approved", 1),
        ("ann reads a; bob reads b; rev edits c", "approved", 3),
        # Only a reviewer takes an approval away.
        ("ann reads a; rev approve 1; ann reads b from 1", "disputed", 1),
        ("ann reads a; rev edits b; bob reads c from 2", "disputed", 2),
        ("ann reads a; rev approve 1; folder reads b from 1", "disputed", 1),
        ("ann reads a; rev approve 1; rev reads b from 1", "read", 3),
        # A flag stays until the mask changes or a reviewer lifts it.
        ("ann reads a; rev flag 1", "flagged", None),
        ("ann reads a; rev flag 1; ann reads a from 1", "flagged", None),
        ("ann reads a; rev flag 1; bob reads a", "flagged", None),
        ("ann reads a; rev flag 1; bob reads b", "read", 3),
        ("ann reads a; rev flag 1; rev lift 1", "read", 1),
        ("ann reads a; rev flag 1; rev approve 1", "approved", 1),
        ("ann reads a; rev approve 1; rev flag 1; rev lift 1", "read", 1),
        ("ann reads a; rev edits b; rev flag 1", "flagged", None),
        ("ann reads a; bob reads b; rev flag 2; bob reads b from 2", "flagged", None),
        ("ann reads a; bob reads b; rev flag 2; rev lift 2", "disputed", 1),
        # A restore brings back a reading with whatever is on it.
        ("ann reads a; bob reads b from 1; rev restore 1", "read", 1),
        ("ann reads a; rev flag 1; rev restore 1", "flagged", None),
        ("ann reads a; rev flag 1; ann reads b; rev restore 1", "flagged", None),
        ("ann reads a; rev flag 1; ann reads a; rev restore 3", "flagged", None),
        ("ann reads a; rev approve 1; rev edits b; rev restore 1", "approved", 1),
        ("ann reads a; bob drafts b; rev restore 2", "read", 2),
        ("ann reads a; rev edits b; rev discard 2", "read", 1),
        ("ann reads a; bob reads b; rev withdraw 1", "unread", None),
        ("ann reads a; rev approve 1; rev withdraw 1; bob reads b", "read", 4),
        ("ann reads a; rev note 1", "read", 1),
    ],
)
def test_a_history_gives_a_state_and_a_label(history, state, label):
    standing = standing_after(history)
    assert (standing.state, standing.label and standing.label.number) == (state, label)


def test_each_disputing_reader_is_a_rival_once_and_the_approval_keeps_its_reviewer():
    standing = standing_after("ann reads a; rev approve 1; bob reads b; cat reads c; bob reads d")
    assert [(rival.reader, rival.number) for rival in standing.rivals] == [("cat", 4), ("bob", 5)]
    assert (standing.label.reader, standing.approval.by) == ("ann", "rev")
