"""The rules for gangs of pods. Each rule is a file."""

import json

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes.objects import kueue_gang, until

SWITCH = 'if [ $3 = add ]; then touch "rule-$0-$5"; else rm "rule-$0-$5"; fi'


@pytest.fixture
def routed(site, serve):
    """Starts a service for two nodes of two GPUs, each on its own leaf."""
    for name in "ab":
        site.add_node(name, gpus=2)
    (site.folder / "cluster.yaml").write_text(
        "nodes: [{names: 'a,b', kind: a100, devices: 2}]\n"
        "fabric: {leaves: 2, spines: 2, link_gbps: 100}\n"
    )
    addresses = {name: [f"10.0.{at}.1", f"10.0.{at}.2"] for at, name in enumerate("ab")}
    network = {"addresses": addresses, "route_command": ["sh", "-c", SWITCH, "{switch}"]}
    config = {"cluster": "cluster.yaml", "routing": "vclos", "network": network}
    (site.folder / "service.yaml").write_text(json.dumps(config))
    return lambda **options: serve(f"--config={site.folder}/service.yaml", **options)


def rules(site):
    return sorted(path.name for path in site.folder.glob("rule-*"))


def await_words(service, words):
    def said():
        return json.loads(service.run("status", "1", "--json").stdout or "{}").get("network", "")

    eventually(lambda: said().startswith(words), every_s=0.2)


def test_a_gangs_rules_follow_it_through_a_failover(site, routed):
    service = routed()
    for rank in range(2):
        site.add_pod(
            f"gang-{rank}", gpus=2, command=until("gang"), hostNetwork=True, **kueue_gang("gang", 2)
        )
    await_words(service, "isolated on links of its own")
    assert rules(site) == [f"rule-leaf{at}-10.0.{at}.{nic}" for at in (0, 1) for nic in (1, 2)]
    service.kill()
    eventually(lambda: not rules(site))
    site.api.delete("/apis/coordination.k8s.io/v1/namespaces/shunter/leases")
    await_words(routed(), "isolated on links of its own")
    assert len(rules(site)) == 4
    site.finish("gang")
    eventually(lambda: not rules(site))


@pytest.mark.parametrize(
    ("shape", "cause", "count"),
    [
        ({"gpus": 2}, "its pods lack hostNetwork", 4),
        ({"gpus": 1, "hostNetwork": True}, "the site does not say which NICs", 0),
    ],
)
def test_a_gang_whose_flows_may_miss_the_rules_is_not_called_isolated(
    site, routed, shape, cause, count
):
    service, marks = routed(), kueue_gang("gang", 2)
    marks["annotations"] |= {"shunter/pods-per-node": "1"}
    for rank in range(2):
        site.add_pod(f"gang-{rank}", command=until("gang"), **shape, **marks)
    await_words(service, f"not isolated: {cause}")
    eventually(lambda: len(rules(site)) == count)
