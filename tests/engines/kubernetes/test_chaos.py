"""A short form of the benchmark's run of faults."""

import pytest

from tests.engines.kubernetes.chaos import FAULTS, NOT_OURS, Chaos


@pytest.mark.slow
def test_no_job_suffers_from_what_shunter_does_among_faults(unjudged_site, relay, chart):
    outcome = Chaos(unjudged_site, relay, seed=1).play(30)
    assert [each for each in outcome.wrong if not each.startswith(NOT_OURS)] == []
    assert (outcome.faults.keys(), outcome.removed > 0) == (FAULTS.keys(), True)
