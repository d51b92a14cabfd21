"""The back ends' contract, kept by pods under the chart's service account.

One case cannot apply: that closing leaves nothing. Pods belong to the cluster, and a scheduler
that hands over to a standby must leave them running. The opposite is tested in its place.
"""

from contextlib import closing
from itertools import count

import pytest

from shunter.backends.kubernetes.backend import KubernetesAccess, KubernetesBackend
from shunter.backends.kubernetes.client.api import Api
from shunter.backends.kubernetes.client.credentials import Credentials
from shunter.backends.kubernetes.submitted.manifests import RUN_LABEL
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.job import Config, Job
from tests.backends import test_contract as contract
from tests.backends.processes import is_gone, with_detached_worker, worker_in
from tests.engines.kubernetes.cluster import LIVE, chart_kubeconfig
from tests.engines.site_rig import SiteRig

CASES = {name: case for name, case in vars(contract).items() if name.startswith("test_")}
del CASES["test_closing_leaves_nothing_and_grants_no_grace"]
globals().update(CASES)


class PodRig(SiteRig):
    """Its devices are a node's two GPUs."""

    def __init__(self, site) -> None:
        self._site, self.folder = site, site.folder
        self._launches, self._run_ids = {}, count(1)
        site.add_node("a", gpus=2)
        api = Api(Credentials(chart_kubeconfig(site.plane)), 1000)
        access = KubernetesAccess(api, "shunter", LIVE, job_namespaces=frozenset({"default"}))
        self.backend = KubernetesBackend(access, self.folder / "logs", self.launch)

    def start(self, command, **options) -> Start:
        start = super().start(command, **options)
        self.serve_until(lambda: self._pods_of(start))
        return start

    def start_of(self, command, *, job="job", devices=(0,), sample=None, **launch) -> Start:
        self.remember(job, command, image="none", env={}, **launch)
        config = Config("a100", (len(devices),))
        self.backend.enlist(job, None, Job(job, 0, (config,), team="default"))
        return Start(next(self._run_ids), job, config, (Slot(0, devices),), None, sample)

    def output(self, start: Start) -> str:
        """As the node has it, from every pod that was made for that run."""
        return "".join(self._site.agent.log_of(pod).read_text() for pod in self._pods_of(start))

    def _pods_of(self, start: Start) -> list[dict]:
        pods = self._site.auditor.ever_bound()
        return [pod for pod in pods if pod["metadata"]["labels"][RUN_LABEL] == str(start.run_id)]


@pytest.fixture
def rig(site, chart):
    rig = PodRig(site)
    with closing(rig.backend):
        rig.survey()
        yield rig


def test_closing_leaves_pods_running(rig, site):
    rig.start(with_detached_worker(obeys_term=True))
    site.await_pods("", "Running")
    worker = worker_in(rig.folder)
    rig.backend.close()
    (running,) = site.pods(phase="Running")
    assert "deletionTimestamp" not in running["metadata"]
    assert not is_gone(worker)
