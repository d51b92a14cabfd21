import os
from contextlib import ExitStack, closing

import pytest

from tests.engines.kubernetes.cluster import LIVE, Site, chart_kubeconfig, clear, install_chart
from tests.engines.kubernetes.control_plane import control_plane
from tests.engines.kubernetes.relay import Relay


@pytest.fixture(scope="package")
def plane():
    with ExitStack() as stack:
        try:
            started = stack.enter_context(control_plane())
        except OSError as error:
            give_up = pytest.fail if os.environ.get("CI") else pytest.skip
            give_up(f"no control plane: {error}")
        yield started


@pytest.fixture(scope="package")
def chart(plane):
    install_chart(plane, LIVE, "--set=jobNamespaces={default}")


@pytest.fixture
def unjudged_site(plane, tmp_path):
    clear(plane)
    with Site(plane, tmp_path) as site:
        yield site
        # Shown only if the test fails.
        for service in site.services:
            print(service.log.read_text()[-6000:])
        print(plane.run("kubectl", "get", "pods,events", "-o", "wide") if site.services else "")


@pytest.fixture
def site(unjudged_site):
    """Every test that uses it is also judged by the auditor."""
    yield unjudged_site
    assert unjudged_site.auditor.overcommitted() == []
    assert unjudged_site.auditor.half_started() == []
    assert unjudged_site.auditor.given_twice == []
    assert [each.logged("error") for each in unjudged_site.services if each.logged("error")] == []


@pytest.fixture
def relay(plane):
    with closing(Relay(plane)) as relay:
        yield relay


@pytest.fixture
def serve(site, relay, chart):
    """Starts Shunter under the chart's service account, by way of the relay."""

    def start(*flags, release=LIVE, state=None):
        kubeconfig = chart_kubeconfig(site.plane, release, relay.port)
        service = site.start_shunter(kubeconfig, *flags, state=state)
        service.await_logged("ready")
        return service

    yield start
    assert [request for request in relay.answered if request[-1] in (401, 403)] == []


@pytest.fixture
def allowing(tmp_path):
    (config := tmp_path / "allowing.yaml").write_text("job_namespaces: [default]\n")
    return f"--config={config}"
