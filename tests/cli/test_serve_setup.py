"""Each of these is refused before any site is reached."""

from dataclasses import replace

import pytest

from shunter.cli.serving import kubernetes as serve_kubernetes
from shunter.cli.serving import slurm as serve_slurm
from shunter.cli.serving.setup import setup_of
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.config.service_options import ServiceConfig
from shunter.model.errors import InputError
from shunter.model.fabric import Routing

ROUTED = NetworkAccess(
    addresses={"a": ["10.0.0.1"], "b": ["10.0.1.1"]}, route_command=["ssh", "{switch}"]
)


@pytest.fixture(autouse=True)
def no_sites(monkeypatch):
    def reach(config, state):
        pytest.fail("it went on to the site")

    monkeypatch.setattr(serve_kubernetes, "reach_kubernetes", reach)
    monkeypatch.setattr(serve_slurm, "reach_slurm", reach)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scheduler_name": "ours"}, "--scheduler-name needs --backend kubernetes"),
        ({"lease_namespace": "ml"}, "--lease-namespace needs --backend kubernetes"),
        ({"backend": "slurm", "api_rate": 5}, "--api-rate needs --backend kubernetes"),
        ({"job_namespaces": ["ml"]}, "job_namespaces needs --backend kubernetes"),
        ({"shadow": True}, "--shadow needs --backend kubernetes or slurm"),
        ({"backend": "slurm", "interleave": True}, "--interleave needs a --cluster file that"),
        ({"backend": "slurm", "routing": Routing.VCLOS}, "--routing vclos needs a --cluster file"),
        ({"backend": "kubernetes", "routing": Routing.VCLOS}, "vclos needs a --cluster file"),
        ({"backend": "slurm", "cluster": "a100=2x4"}, "the file must give a `fabric`"),
        ({"backend": "kubernetes", "routing": Routing.IDEAL}, "can only be simulated"),
    ],
)
def test_a_setting_that_the_back_end_cannot_follow_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        setup_of(ServiceConfig(**settings), tmp_path)


@pytest.mark.parametrize(
    ("backend", "fabric", "network", "message"),
    [
        *(
            (it, "", None, "wait for routes that nothing sets")
            for it in ("local", "slurm", "kubernetes")
        ),
        ("local", ", infiniband: true", None, "InfiniBand ignores"),
        ("local", ", optical: true", ROUTED, "use ocs-vclos"),
        ("slurm", "", ROUTED, "needs --no-shadow"),
        (
            "kubernetes",
            "",
            replace(ROUTED, launch=["ssh", "{node}"]),
            "launch needs --backend local",
        ),
    ],
)
def test_no_job_waits_for_routes_that_would_not_be_set(tmp_path, backend, fabric, network, message):
    (file := tmp_path / "cluster.yaml").write_text(
        "nodes: [{names: 'a,b', kind: gpu, devices: 1}]\n"
        f"fabric: {{leaves: 2, spines: 1, link_gbps: 100{fabric}}}\n"
    )
    config = ServiceConfig(
        backend=backend, cluster=str(file), routing=Routing.VCLOS, network=network
    )
    with pytest.raises(InputError, match=message):
        setup_of(config, tmp_path)


def test_a_sites_runs_are_never_abandoned(tmp_path):
    with pytest.raises(InputError, match="--abandon-runs needs --backend local"):
        setup_of(ServiceConfig(backend="slurm"), tmp_path, abandon_runs=True)


@pytest.mark.parametrize("flag", ["--api-rate", "--alpha", "--fairness"])
def test_not_a_number_is_refused(shunter, tmp_path, flag):
    status, _, err = shunter("serve", "--backend", "kubernetes", "--state", tmp_path, flag, "nan")
    assert status == 2
    assert flag in err
