from tests.backends.processes import eventually
from tests.engines.dashboard import dashboard
from tests.engines.kubernetes.objects import until


def test_the_dashboard_shows_a_pod_and_says_where_its_log_is(site, serve):
    site.add_node("lonely")
    service = serve()
    site.add_pod("trainer", command=until("done"))
    eventually(lambda: service.logged("start"))
    views = dashboard(service.state, service.logged("start")[0]["job"])
    assert "trainer" in views["queue"]
    assert "on lonely:0" in views["queue"]
    assert "lonely" in views["nodes"]
    assert "kubectl logs" in views["job"]
