from functools import partial

import pytest

from shunter.backends.slurm.backend import SlurmAccess, SlurmBackend, survey
from shunter.backends.slurm.programs import Programs
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.report.reasons import describe_refusal
from shunter.service.service import Service
from shunter.service.setup import Setup
from tests.backends.processes import eventually
from tests.backends.slurm.pretend import PretendSlurm


@pytest.fixture
def slurm(monkeypatch):
    pretend = PretendSlurm()
    monkeypatch.setattr(Programs, "_run", pretend.run)
    yield pretend
    assert not {"release", "hold", "requeuehold"} & {
        word for call in pretend.calls for word in call
    }


@pytest.fixture
def serve(slurm, tmp_path):
    """Each call ends the last service. With None for the state, no other follows."""
    services = []

    def start(state="state", steers=True, start_timeout_s=60, hand_back_s=120):
        if services:
            services.pop().close()
        slurm.writes_left = None
        if state is None:
            return None
        first, access = survey(), SlurmAccess(steers, 0.05, start_timeout_s, None, hand_back_s)
        setup = Setup(
            first.fleet.cluster,
            POLICIES["shunter"],
            Settings(min_run=0, restart_cost=0),
            partial(SlurmBackend, access, tmp_path / state, first=first),
            lambda *refused: describe_refusal(setup.cluster, *refused),
        )
        services.append(service := Service(setup, tmp_path / state))
        eventually(lambda: service.health().ready)
        return service

    yield start
    start(None)
