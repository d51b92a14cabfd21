"""Shunter and the real kube-scheduler must agree on whether, and where, a pod can be bound.

Shunter gets each drawn cluster first. kube-scheduler then gets its twin, in which only the node
that Shunter chose has room, or all have if it chose none.
"""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backends.processes import eventually
from tests.engines.kubernetes import devices, volumes
from tests.engines.kubernetes.cluster import VOLUME_CLAIMS, VOLUMES, Site, chart_kubeconfig, clear
from tests.engines.kubernetes.drawn import FEATURES, Case

FIRST_SEED, CASES, AT_ONCE = int(os.environ.get("FIRST_SEED", "0")), 500, 125
QUIET_S = 3


def make(site, cases, scheduler):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda case: case.make(scheduler), cases))

    def have_controllers_acted():
        claims = (it for it in site.api.items(VOLUME_CLAIMS) if it["spec"].get("volumeName"))
        named = ((it["spec"].get("resourceClaims", ()), it["status"]) for it in site.pods())
        return (
            all(each["status"]["phase"] == "Bound" for each in claims)
            and all(each["status"]["phase"] != "Pending" for each in site.api.items(VOLUMES))
            and all(
                sum("resourceClaimTemplateName" in it for it in own)
                == len(status.get("resourceClaimStatuses", ()))
                for own, status in named
            )
        )

    eventually(have_controllers_acted, every_s=0.5)


def verdicts(site, prefix):
    """By seed, the number of its node, or else why it waits, once none has changed for a while."""
    found, changed_s = {}, time.monotonic()

    def have_settled():
        nonlocal found, changed_s
        before, found = found, {}
        for pod in site.pods(prefix):
            node, said = pod["spec"].get("nodeName"), pod["status"].get("conditions") or [{}]
            found[int(pod["metadata"]["name"][1:])] = (
                int(node[-1]) if node else said[0].get("message")
            )
        if any(type(found[seed]) is not type(before.get(seed)) for seed in found):
            changed_s = time.monotonic()
        return None not in found.values() and time.monotonic() > changed_s + QUIET_S

    eventually(have_settled, every_s=0.5)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("first", range(FIRST_SEED, FIRST_SEED + CASES, AT_ONCE))
def test_a_pod_is_bound_where_kube_scheduler_would_bind_it(plane, chart, tmp_path, first):
    seeds = range(first, first + AT_ONCE)
    clear(plane)
    with Site(plane, tmp_path, runs_pods=False) as site:
        devices.install_driver(site)
        volumes.run_provisioner(site)
        cases = {seed: Case(site, f"s{seed}", seed) for seed in seeds}
        make(site, cases.values(), "shunter")
        service = site.start_shunter(chart_kubeconfig(plane))
        service.await_logged("ready")
        ours = verdicts(site, "s")
        assert (service.process.poll(), site.auditor.given_twice) == (None, [])
        service.kill()
        chosen = {seed: it if isinstance(it, int) else None for seed, it in ours.items()}
        make(site, [Case(site, f"k{it}", it, chosen[it]) for it in seeds], "default-scheduler")
        site.start_kube_scheduler()
        theirs = verdicts(site, "k")
    unlike = {it: (ours[it], theirs[it]) for it in seeds if type(ours[it]) is not type(theirs[it])}
    assert not unlike, "\n".join(map(str, unlike.items()))
    seen = Counter((it, chosen[seed] is None) for seed in seeds for it in cases[seed].features)
    print(sorted(seen.items()), sum(each is not None for each in chosen.values()), "were bound")
    assert all(seen[feature, waits] >= 5 for feature in FEATURES for waits in (False, True))
