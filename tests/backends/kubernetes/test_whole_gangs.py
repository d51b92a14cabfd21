"""A gang whose member has finished, and been deleted, is not a half-started one."""

import time

import pytest

from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.pod_view import WHOLE
from shunter.backends.kubernetes.runs import life_cycle, upkeep
from tests.backends.kubernetes.pretend import gang
from tests.backends.kubernetes.test_scheduling import states
from tests.backends.processes import eventually


def start_gang(api, serve):
    api.add_node("a", gpus=2)
    for n in range(2):
        api.add_pod(f"gang-{n}", notes=gang("g", 2))
    service, pods = serve(), api.things["pods"]
    eventually(lambda: all(WHOLE in pod["metadata"]["annotations"] for pod in pods.values()))
    return service


def finish_and_delete(api):
    api.end("gang-1")
    api.remove("pods", "gang-1")


def see_the_rest_finish(api, service):
    time.sleep(3 * life_cycle.PATIENCE_S)
    assert api.placed() == {"gang-0": "a"}
    api.end("gang-0")
    eventually(lambda: states(service) == {"g": "finished"})


@pytest.mark.parametrize("state", ["state", "empty"])
def test_a_new_leader_lets_the_rest_run(api, serve, state):
    start_gang(api, serve).close()
    finish_and_delete(api)
    see_the_rest_finish(api, serve(state))


def test_an_end_and_a_deletion_may_come_in_one_batch(api, serve, monkeypatch):
    service = start_gang(api, serve)
    with monkeypatch.context() as patch:
        patch.setattr(Connection, "deliver", lambda _: None)
        finish_and_delete(api)
        time.sleep(0.1)
    see_the_rest_finish(api, service)


def test_an_expired_watch_may_miss_both(api, serve):
    service = start_gang(api, serve)
    api.is_silent = True
    finish_and_delete(api)
    api.expire_watches()
    see_the_rest_finish(api, service)


def test_a_replacement_without_room_still_sends_the_gang_back(api, serve):
    start_gang(api, serve).close()
    api.remove("pods", "gang-1")
    api.add_pod("theirs", schedulerName="other", nodeName="a")
    api.add_pod("gang-1", notes=gang("g", 2))
    serve("empty")
    eventually(lambda: list(api.placed("gang").values()) == [None, None])


def test_a_mark_that_was_copied_from_another_pod_is_void(api, serve):
    api.add_node("a")
    api.add_pod("gang-0", notes=gang("g", 2) | {WHOLE: "another-uid"}, nodeName="a")
    serve()
    eventually(lambda: list(api.placed().values()) == [None])


def test_a_refused_mark_is_sent_again(api, serve, monkeypatch):
    monkeypatch.setattr(upkeep, "_TRY_AGAIN_S", 0.01)
    refused = set()

    def refuse_once(path):
        name = path.split("/")[-2]
        if path.endswith("/status") and api.placed()[name] and name not in refused:
            refused.add(name)
            raise ApiError(500, "not now")

    api.before = refuse_once
    start_gang(api, serve)
    assert refused == {"gang-0", "gang-1"}
