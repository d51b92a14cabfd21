from functools import partial

import pytest

from shunter.backends.kubernetes import backend, explainer, pending, reporter
from shunter.backends.kubernetes.client import connection, lease
from shunter.backends.kubernetes.runs import life_cycle
from shunter.model.settings import Settings
from shunter.policy.registry import POLICIES
from shunter.report.reasons import describe, describe_refusal
from shunter.service.service import Service
from shunter.service.setup import Setup
from tests.backends.kubernetes.pretend import PretendApi
from tests.backends.processes import eventually

HASTE = [
    (backend, "_TICK_S", 0.01),
    (connection, "_GATHER_S", 0.002),
    (life_cycle, "PATIENCE_S", 0.3),
    (life_cycle, "JOB_BACK_OFF_S", 0.2),
    (lease, "_RETRY_S", 0.02),
    (reporter, "_RESYNC_GAP_S", 0.01),
    (pending, "_RECONSIDER_EVERY_S", 0.01),
    (explainer, "_FIRST_WAIT_S", 0.0),
    (explainer, "_LOOK_AGAIN_S", 0.02),
]


@pytest.fixture
def api():
    pretend = PretendApi()
    yield pretend
    assert pretend.overcommitted == []


@pytest.fixture
def serve(api, tmp_path, monkeypatch):
    """Each call ends the last service, and starts another."""
    for module, name, value in HASTE:
        monkeypatch.setattr(module, name, value)
    services = []

    def start(
        state="state", is_shadow=False, policy="shunter", job_namespaces=("default",), **more
    ):
        if services:
            services.pop().close()
        access = backend.KubernetesAccess(
            api, "shunter", "system", is_shadow, frozenset(job_namespaces), deployment="ours"
        )
        setup = Setup(
            backend.present_cluster(api),
            POLICIES[policy],
            Settings(min_run=0, restart_cost=0, **more),
            partial(backend.KubernetesBackend, access, tmp_path / state / "logs"),
            lambda *refused: describe_refusal(setup.cluster, *refused),
            describe_reason=describe,
        )
        services.append(service := Service(setup, tmp_path / state))
        eventually(lambda: service.health().ready)
        return service

    yield start
    for service in services:
        service.close()
