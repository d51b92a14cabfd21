import pytest

from shunter.estimate.traffic import derived_traffic
from shunter.model.traffic import Collective, Phase, Traffic


@pytest.mark.parametrize(
    ("collective", "devices", "length_ms"),
    [
        (Collective.RING, 2, 32),
        (Collective.RING, 8, 56),
        (Collective.HALVING_DOUBLING, 8, 56),
        (Collective.HALVING_DOUBLING, 12, 120),
        (Collective.TREE, 2, 32),
        (Collective.TREE, 64, 64),
        (Collective.ALL_TO_ALL, 8, 28),
        (Collective.PIPELINE, 8, 8),
    ],
)
def test_400_megabytes_of_gradients_at_100_gbps(collective, devices, length_ms):
    assert derived_traffic(1e8, devices, 200, 100, collective) == Traffic(
        200, (Phase(200 - length_ms, length_ms, 1, collective),)
    )


def test_the_phase_is_cut_to_the_iteration():
    assert derived_traffic(1e10, 8, 200, 100).phases == (Phase(0, 200),)


def test_one_device_sends_nothing():
    assert derived_traffic(1e8, 1, 200, 100).phases == ()
