"""What a case costs its reader."""

import pytest

from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.summary import summary
from tests.support.images import sonogram
from tests.support.labels import opened, proposed, submit


def test_only_readings_that_started_from_a_proposal_count_and_a_break_does_not_swamp_the_time(tmp_path):
    for seed in range(8):
        write_image(sonogram(seed)[0], tmp_path / f"{seed}.png")
    workspace = opened(tmp_path)
    for seed, seconds in enumerate((10, 20, 30, 40, 50, 60, 1500)):
        proposal, mask = proposed(workspace, str(seed))
        mask = mask if seed < 2 else sonogram(seed)[1]
        reading = submit(workspace, str(seed), mask, "ann", started_from=proposal.number, seconds=seconds, clicks=seed)
    submit(workspace, "6", mask, "ann", started_from=reading.number, seconds=1, clicks=90)
    submit(workspace, "7", sonogram(7)[1], "ann", seconds=1, clicks=90)

    [row] = summary(workspace)["effort"]["ultrasound"]
    assert (row["version"], row["cases"], row["seconds"]) == (0, 7, {"value": 40, "low": 10, "high": 1500})
    assert row["clicks"] == pytest.approx({"value": 3, "low": 1.002, "high": 4.998}, abs=1e-3)
    assert row["unchanged"] == pytest.approx({"value": 2 / 7, "low": 0.082, "high": 0.641}, abs=1e-3)
