"""The back end under the real service and engine, against an API server in memory."""

import logging
import random
from itertools import count

import pytest

from shunter.backends.kubernetes.client.api import NO_ANSWER, ApiError
from shunter.formats.jobs.description import JobDescription
from shunter.policy.registry import POLICIES
from shunter.service.access import Caller
from shunter.service.errors import Conflict, Unrunnable
from tests.backends.kubernetes.pretend import GPU, gang
from tests.backends.processes import eventually

ADMIN = Caller(0, "root", is_admin=True)
PREEMPTIBLE = {"shunter/preemptible": "true"}
BUDGET = "Cannot evict pod as it would violate the pod's disruption budget."


def bound(api, prefix=""):
    return sorted(filter(None, api.placed(prefix).values()))


def await_bound(api, prefix, pods):
    eventually(lambda: len(bound(api, prefix)) == pods)
    return bound(api, prefix)


def states(service):
    return {job.name: job.state for job in [*service.history(ADMIN), *service.queue(ADMIN)]}


def refusing(words, status=403, message="not today"):
    def refuse(path):
        if path.endswith(words):
            raise ApiError(status, message)

    return refuse


def test_pods_are_jobs_and_other_schedulers_pods_keep_their_room(api, serve):
    api.add_node("a")
    api.add_pod("theirs", 3, schedulerName="other", nodeName="a")
    api.add_pod("wide", 2)
    service = serve()
    eventually(lambda: api.reason("wide") == "needs 2 nvidia-gpu, 1 free")
    assert sum(device.held_outside for device in service.nodes()[0].devices) == 3
    api.end("theirs")
    await_bound(api, "wide", 1)
    api.end("wide", 7)
    eventually(lambda: [job.exit_code for job in service.history(ADMIN)] == [7])


def test_tiny_pods_keep_to_each_nodes_count_and_ports(api, serve):
    for name in "abc":
        api.add_node(name, pods=4)
    for n in range(4):
        api.add_pod(f"port-{n}", 0, port=80)
    serve()
    assert await_bound(api, "port", 3) == ["a", "b", "c"]
    for n in range(10):
        api.add_pod(f"tiny-{n}", 0)
    await_bound(api, "", 12)


def test_a_gang_spreads_if_only_that_has_room(api, serve):
    for name in "ab":
        api.add_node(name)
        api.add_pod(f"on-{name}", 2, schedulerName="other", nodeName=name)
    for n in range(4):
        api.add_pod(f"gang-{n}", notes=gang("g", 4))
    serve()
    assert await_bound(api, "gang", 4) == ["a", "a", "b", "b"]


@pytest.mark.parametrize("state", ["state", "empty"])
def test_a_half_bound_gang_is_completed_ahead_of_older_pods(api, serve, state):
    api.add_node("a")
    serve().close()
    api.add_pod("older", 2)
    api.add_pod("gang-0", 2, gang("g", 2, may_run_again=False), nodeName="a")
    api.add_pod("gang-1", 2, gang("g", 2, may_run_again=False))
    service = serve(state)
    await_bound(api, "gang", 2)
    assert states(service) == {"g": "running", "older": "waiting"}


def test_a_gang_that_cannot_be_completed_waits_again_as_copies(api, serve):
    api.add_node("a")
    api.add_pod("theirs", 2, schedulerName="other", nodeName="a")
    api.add_pod("gang-0", 2, gang("g", 2), nodeName="a")
    api.add_pod("gang-1", 2, gang("g", 2))
    service = serve()
    eventually(lambda: list(api.placed("gang").values()) == [None, None])
    pods = [write for write in api.writes if write[1] == "pods"]
    assert pods[:2] == [("POST", "pods", ""), ("POST", "pods", "eviction")]
    api.end("theirs")
    await_bound(api, "gang", 2)
    assert [job.id for job in service.queue(ADMIN)] == ["1"]


def test_a_refused_dry_run_binds_no_member(api, serve):
    api.add_node("a")
    api.before = refusing("gang-1/binding?dryRun=All")
    for n in range(2):
        api.add_pod(f"gang-{n}", notes=gang("g", 2))
    serve()
    eventually(lambda: "not today" in (api.reason("gang-0") or ""))
    assert bound(api) == []


def test_a_deleted_member_is_replaced_or_else_the_rest_go_back(api, serve):
    api.add_node("a")
    for n in range(2):
        api.add_pod(f"gang-{n}", notes=gang("g", 2))
    serve()
    await_bound(api, "gang", 2)
    api.remove("pods", "gang-1")
    api.add_pod("gang-1", notes=gang("g", 2))
    await_bound(api, "gang", 2)
    api.remove("pods", "gang-1")
    eventually(lambda: list(api.placed().values()) == [None])
    eventually(lambda: api.reason(*api.placed()) == "its gang has 1 of its 2 pods")


def test_a_lost_answer_to_a_binding_gives_no_room_away(api, serve):
    api.add_node("a", gpus=1)
    api.after = refusing("first/binding", NO_ANSWER)
    api.add_pod("first")
    api.add_pod("second")
    service = serve()
    eventually(lambda: api.reason("second"))
    assert [job.runs for job in service.queue(ADMIN)] == [1, 0]


def test_a_budget_sends_the_urgent_pod_to_another_victim(api, serve):
    api.add_node("a", gpus=2)
    for name in ("one", "other"):
        api.add_pod(name, notes=PREEMPTIBLE)
    service, refused = serve(), []
    await_bound(api, "", 2)

    def guard_first_victim(path):
        if "eviction" in path and refused in ([], [path]):
            refused[:] = [path]
            raise ApiError(429, BUDGET)

    api.before = guard_first_victim
    api.add_pod("urgent", priority=10)
    await_bound(api, "urgent", 1)
    assert api.placed()[refused[0].split("/")[-2]] == "a"
    eventually(lambda: sorted(states(service).values()) == ["running", "running", "waiting"])
    api.end("urgent")
    await_bound(api, "o", 2)


def test_a_pod_that_ends_as_it_is_preempted_has_finished(api, serve):
    api.add_node("a", gpus=1)
    api.add_pod("victim", notes=PREEMPTIBLE)
    service = serve()
    await_bound(api, "", 1)
    api.after = lambda path: path.endswith("eviction?dryRun=All") and api.end("victim")
    api.add_pod("urgent", priority=10)
    eventually(lambda: states(service) == {"victim": "finished", "urgent": "running"})
    assert api.placed("victim") == {}


def test_a_copy_is_dropped_if_its_original_stays(api, serve):
    api.add_node("a", gpus=1)
    api.add_pod("victim", notes=PREEMPTIBLE)
    serve()
    await_bound(api, "", 1)
    api.before = refusing("/eviction", 429, BUDGET)
    api.add_pod("urgent", priority=10)
    eventually(lambda: ("DELETE", "pods", "") in api.writes)
    assert api.placed() == {"victim": "a", "urgent": None}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_pod_outlives_the_last_node(api, serve, policy):
    api.add_node("a")
    api.add_pod("p", notes=PREEMPTIBLE)
    service = serve(policy=policy)
    await_bound(api, "p", 1)
    api.remove("nodes", "a")
    eventually(lambda: list(api.placed().values()) == [None])
    api.add_node("b")
    assert await_bound(api, "p", 1) == ["b"]
    assert [(job.id, job.runs) for job in service.queue(ADMIN)] == [("1", 2)]


def test_a_restart_keeps_ids_and_collects_what_ended_meanwhile(api, serve):
    api.add_node("a", gpus=2)
    for name in ("ends", "stays", "waits", "withdrawn"):
        api.add_pod(name)
    first = serve()
    await_bound(api, "", 2)
    first.close()
    api.end("ends")
    api.remove("pods", "withdrawn")
    service = serve()
    await_bound(api, "waits", 1)
    assert [job.id for job in service.queue(ADMIN)] == ["2", "3"]
    assert {job.name: job.state for job in service.history(ADMIN)} == {
        "ends": "finished",
        "withdrawn": "cancelled",
    }


def test_a_relist_finds_what_the_watch_missed(api, serve):
    api.add_node("a")
    api.add_pod("blocker", 4, schedulerName="other", nodeName="a")
    api.add_pod("p")
    serve()
    api.is_silent = True
    api.remove("pods", "blocker")
    api.expire_watches()
    await_bound(api, "p", 1)


def test_cancel_deletes_and_hold_keeps(api, serve):
    api.add_node("a")
    api.add_pod("cancelled")
    api.add_pod("held", notes=PREEMPTIBLE)
    service = serve()
    await_bound(api, "", 2)
    with pytest.raises(Conflict, match="would not come back: its pod has no controller"):
        service.hold(ADMIN, "1", discard_work=True)
    service.cancel(ADMIN, "1")
    service.hold(ADMIN, "2")
    eventually(lambda: states(service) == {"cancelled": "cancelled", "held": "held"})
    assert list(api.placed().values()) == [None]
    service.release(ADMIN, "2")
    await_bound(api, "held", 1)


def test_hold_spares_a_bare_pod_whose_binding_the_watch_has_not_shown(api, serve):
    api.add_node("a", gpus=1)
    api.add_pod("first")
    api.add_pod("second")
    service = serve()
    await_bound(api, "first", 1)
    with api.lock:
        api.end("first")
        api.is_silent = True
    await_bound(api, "second", 1)
    with pytest.raises(Conflict, match="would not come back"):
        service.hold(ADMIN, "2", discard_work=True)


def test_a_deposed_leader_ends(api, serve):
    api.add_node("a")
    service = serve()
    with api.lock:
        api.put("leases", {"metadata": {"name": "shunter"}, "spec": {"holderIdentity": "other"}})
    eventually(lambda: not service.is_alive)
    assert service.has_crashed


def test_shadow_mode_follows_its_own_choices_and_writes_nothing(api, serve, caplog):
    caplog.set_level(logging.INFO)
    api.add_node("a", gpus=1)
    service = serve(is_shadow=True)
    api.add_pod("first")
    api.add_pod("second", nodeName="a")
    eventually(lambda: states(service) == {"first": "running", "second": "waiting"})
    api.end("first")
    eventually(lambda: caplog.text.count("would_bind") == 2)
    assert "really_bound" in caplog.text
    assert api.writes == []


def test_an_images_pod_is_made_in_the_form_that_was_chosen(api, serve):
    api.add_node("a", gpus=1)
    api.add_pod("theirs", schedulerName="other", nodeName="a")
    service = serve()
    kinds = {"gpu": {}, "cpu": {"command": ["on-cpu"]}}
    with pytest.raises(Unrunnable, match="give --image"):
        service.submit(ADMIN, JobDescription(command=["on-gpu"], workdir="/"))
    job = service.submit(
        ADMIN, JobDescription(command=["on-gpu"], workdir="/", image="x", kinds=kinds)
    )
    await_bound(api, "shunter", 1)
    (name,) = api.placed("shunter")
    (container,) = api.things["pods"][name]["spec"]["containers"]
    assert container["command"] == ["on-cpu"]
    assert api.things["pods"][name]["spec"]["automountServiceAccountToken"] is False
    assert GPU not in container["resources"]["limits"]
    api.logs[name] = b"hello\nprogress 0.5\n"
    api.end(name, 3)
    service.wait(job.id).result(30)
    (view,) = service.status(ADMIN, job.id)
    assert (view.exit_code, view.done) == (3, 0.5)
    assert service.read_log(ADMIN, job.id).data == api.logs[name]


@pytest.mark.parametrize("seed", range(3))
def test_every_job_runs_whatever_comes_between(api, serve, seed):
    draw, names, owed = random.Random(seed), count(), set()
    for name in "abc":
        api.add_node(name, pods=5)
    service = serve()

    def drop_some(path):
        if "leases" not in path and draw.random() < 0.1:
            raise ApiError(NO_ANSWER, "no answer")

    def finish_whole_jobs():
        assert service.is_alive
        with api.lock:
            for job, size in list(owed):
                if len(bound(api, f"{job}-")) == size:
                    owed.remove((job, size))
                    for name in api.placed(f"{job}-"):
                        api.end(name)
        return not owed

    api.before = api.after = drop_some
    for step in range(25):
        job, size, gpus = f"j{next(names)}", draw.choice([1, 1, 2, 3]), draw.randrange(3)
        notes, priority = gang(job, size) | PREEMPTIBLE, draw.randrange(2)
        for n in range(size):
            api.add_pod(f"{job}-{n}", gpus, notes, priority=priority)
        owed.add((job, size))
        service.nodes()
        if step % 4 == 0:
            finish_whole_jobs()
        elif step % 7 == 0:
            api.add_node(f"n{step}", pods=5)
        elif step % 11 == 0:
            service = serve(draw.choice(["state", f"empty{step}"]))
    api.before = api.after = lambda path: None
    eventually(finish_whole_jobs)

    def finish_copies():
        """A pod that ends between its copy and its eviction runs once more."""
        with api.lock:
            for name in [name for name, node in api.placed().items() if node]:
                assert "shunter/replaces" in api.things["pods"][name]["metadata"]["annotations"]
                api.end(name)
        return not service.queue(ADMIN)

    eventually(finish_copies)
