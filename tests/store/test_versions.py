"""Promoting and rolling back."""

import pytest

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.store.database import Database
from lungseg_app.store.versions import Versions


@pytest.fixture
def versions(tmp_path):
    versions = Versions(Database(tmp_path))
    for _ in range(3):
        (tmp_path / "trained").mkdir()
        versions.promote("brn", versions.add("brn", tmp_path / "trained", 0, "").number)
    return versions


def test_rolling_back_undoes_promotions_one_by_one(versions):
    for _ in range(2):
        versions.promote("brn", 1)
    assert [versions.roll_back("brn") for _ in range(2)] == [3, 2]
    versions.promote("brn", 3)
    assert [versions.roll_back("brn") for _ in range(3)] == [2, 1, 0] and versions.live("brn") == 0
    with pytest.raises(InputError, match="nothing to roll back"):
        versions.roll_back("brn")


def test_a_roll_back_that_names_the_live_version_happens_once(versions):
    assert versions.roll_back("brn", live=3) == 2
    with pytest.raises(ConflictError, match="v2 is live now"):
        versions.roll_back("brn", live=3)
    assert versions.live("brn") == 2
