"""A quick version of the simulation in docs/statistics.md. It is seeded, so it cannot fail by chance."""

import pytest

from benchmarks.calibration import DESIGNS, calibrate, stop_early


@pytest.mark.parametrize("design", DESIGNS)
def test_false_alarms_are_rare_and_intervals_cover(design):
    found = calibrate(30, design, 300)
    assert max(found.false_alarms, found.unpaired_false_alarms) <= 0.05
    for covers in (found.summary_covers, found.change_covers):
        assert sum(covers) / len(covers) >= 0.93


@pytest.mark.parametrize("drop, share", [(0, 1 / 3), (0.1, 1 / 10)])
def test_early_stopping_saves_calls_and_changes_no_verdict(drop, share):
    found = stop_early(drop, 20)
    assert found.share_of_calls <= share and found.early == found.whole
