"""Jobs that are submitted to a service on Slurm send real packets."""

import json
import os
import re
import signal

import psutil
import pytest

from tests.backends.processes import eventually
from tests.engines.slurm.on_fabric import serve, slurm_on, submit_ring
from tests.engines.test_real_packets import CHATTER, LARGE, SMALL, every_counter


def status(service, job):
    return json.loads(service.run("status", job, "--json").stdout)


def planned_uplink(fabric, kind):
    rules = json.loads(fabric.ip("leaf0", "rule show"))
    (table,) = (rule["table"] for rule in rules if rule["src"] == fabric.addresses[f"{kind}0"])
    return int(table) % 1000


@pytest.mark.parametrize("routing", ["vclos", "auto"])
def test_two_jobs_keep_to_their_planned_links(build, site_on, routing):
    fabric = build(spines=3)
    site = site_on(slurm_on(fabric))
    service = serve(site, fabric, f"--routing={routing}")
    jobs = [
        submit_ring(
            service, fabric, kind, iterations=2, compute_ms=2000, bytes=size // 2, streams=32
        )
        for kind, size in (("a", SMALL), ("b", LARGE))
    ]
    eventually(lambda: len(fabric.rules()) == 4)
    small, large = (planned_uplink(fabric, kind) for kind in "ab")
    said = (
        "isolated on links of its own"
        if routing == "vclos"
        else "not isolated: its links are not reserved"
    )
    eventually(lambda: status(service, jobs[1])["network"] == said)
    assert not service.run("wait", *jobs).returncode
    (spare,) = set(fabric.uplinks) - {small, large}
    for sent in every_counter(fabric):
        assert SMALL < sent[small] < 2 * SMALL
        assert sent[large] > LARGE
        assert sent[spare] < CHATTER
    eventually(lambda: not fabric.rules())


def test_rules_go_with_a_crash_and_come_back_with_the_next_service(build, site_on):
    fabric = build(spines=2)
    site = site_on(slurm_on(fabric))
    service = serve(site, fabric, "--routing=vclos")
    job = submit_ring(service, fabric, "a", iterations=10_000, bytes=20_000)
    eventually(lambda: max(fabric.link_bytes(0, "tx")) > CHATTER and len(fabric.rules()) == 2)
    service.kill()
    eventually(lambda: not fabric.rules())
    service = serve(site, fabric, "--routing=vclos", state=service.state)
    eventually(lambda: status(service, job)["network"] == "isolated on links of its own")
    assert len(fabric.rules()) == 2
    # As when its machine dies: nothing is left to withdraw them, and the job ends meanwhile.
    children = psutil.Process(service.process.pid).children()
    (supervisor,) = (it for it in children if any("route_super" in word for word in it.cmdline()))
    os.kill(supervisor.pid, signal.SIGKILL)
    service.kill()
    site.run("scancel", f"--name=shunter-{job}")
    assert len(fabric.rules()) == 2
    serve(site, fabric, "--routing=vclos", state=service.state)
    eventually(lambda: not fabric.rules())


def test_jobs_on_one_link_get_turns_again_after_a_restart(build, site_on):
    fabric = build(spines=1)
    site = site_on(slurm_on(fabric))
    service = serve(site, fabric)
    jobs = [submit_ring(service, fabric, kind, iterations=10_000, bytes=950_000) for kind in "ab"]

    def have_turns():
        lines = [path.read_text() for path in site.folder.glob(".shunter-*.cadence")]
        turns = [line.split() for line in lines if re.fullmatch(r"\S+ \S+\s*", line)]
        return len(turns) == 2 and turns[0][0] == turns[1][0] and turns[0][1] != turns[1][1]

    site.await_that(have_turns)
    service.process.terminate()
    service.process.wait(60)
    assert not have_turns()
    service = serve(site, fabric, state=service.state)
    site.await_that(have_turns)
    assert not service.run("cancel", *jobs).returncode
    site.await_that(lambda: not list(site.folder.glob(".shunter-*")))
