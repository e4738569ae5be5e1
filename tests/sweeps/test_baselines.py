"""Which stored baselines may serve the jobs of a later round."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from specdec_bench.sweeps.baselines import OwnBaselines


@pytest.mark.parametrize(
    ("launched_here", "continues", "age_min", "kept"),
    [(True, False, 300, True), (False, False, 1, False), (False, True, 1, True), (False, True, 300, False)],
)
def test_a_baseline_is_not_kept_over_a_long_wait_in_the_queue(launched_here, continues, age_min, kept):
    stored = SimpleNamespace(finished_at=datetime.now(UTC) - timedelta(minutes=age_min))
    state = SimpleNamespace(done={"off"}, good={"off": stored})
    baselines = OwnBaselines([], local=not continues, launched={"off"} if launched_here else set())
    assert baselines.keep({"off"}, state, continues) == kept == ("off" in baselines.launched)
