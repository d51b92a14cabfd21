"""The admin's rules, idle GPUs and notifications."""

import time

import pytest

from shunter.backends.base import DeviceUse
from shunter.model import reasons
from shunter.model.events import Outcome
from shunter.service.errors import Unrunnable
from shunter.service.jobs import idle
from shunter.service.jobs.site_limits import SiteLimits
from tests.backends.processes import eventually
from tests.receiver import receiver
from tests.service.scripted import ME

OTHER = ME._replace(name="other")


@pytest.fixture
def hook():
    with receiver() as server:
        yield server


@pytest.fixture
def quick_looks(monkeypatch):
    monkeypatch.setattr(idle, "_LOOK_EVERY_S", 0.02)


def use(device, idle_s, busy=0.0):
    return DeviceUse(0, device, 0, (), idle_s, busy=busy)


@pytest.mark.parametrize(
    ("limits", "asked", "given"),
    [
        (SiteLimits(), {}, None),
        (SiteLimits(default_time=60), {}, 60),
        (SiteLimits(default_time=60), {"endless": True}, None),
        (SiteLimits(default_time=60, max_time=90), {"endless": True}, 90),
        (SiteLimits(default_time=60, max_time=90), {"time_limit_s": 90}, 90),
        (SiteLimits(max_time=90), {}, 90),
    ],
)
def test_a_job_gets_the_sites_time_limit(lab, limits, asked, given):
    assert lab.job(lab.start(setup={"limits": limits}).submit(**asked)).time_limit_s == given


@pytest.mark.parametrize("policy", ["shunter", "fifo", "fairshare"])
@pytest.mark.parametrize("cap", ["gpus_per_user", "running_per_user"])
def test_a_cap_holds_back_one_user_alone_and_outlasts_a_restart(lab, policy, cap):
    def start():
        return lab.start("a=1x2,b=1x4", policy, {"limits": SiteLimits(**{cap: 2})}, has_caps=True)

    start().submit(array=[0, 1, 2])
    other = lab.submit(OTHER)
    assert lab.running == ["1_0", "1_1", other]
    assert isinstance(start().job("1_2").reason, reasons.OverCap)
    lab.end("1_0")
    assert lab.running == ["1_1", "1_2", other]


def test_what_the_rules_could_never_allow_is_refused(lab):
    lab.start("a=1x4", setup={"limits": SiteLimits(max_time=60, gpus_per_user=2)}, has_caps=True)
    with pytest.raises(Unrunnable, match="longest time limit here is 1m"):
        lab.submit(time_limit_s=61)
    with pytest.raises(Unrunnable, match="me is limited to 2"):
        lab.submit(devices=3)


@pytest.mark.parametrize("endless", [False, True])
def test_no_gpu_idles_for_a_job_that_would_have_to_wait_for_an_endless_one(lab, endless):
    lab.start("gpu=1x2")
    for name, devices, ran_s in [("serve", 1, 60), ("train", 1, 3600), ("gang", 2, 60)] * 3:
        lab.end(lab.submit(name=name, devices=devices), ran_s=ran_s)
    server = lab.submit(name="serve", endless=endless)
    lab.submit(name="gang", devices=2)
    assert (lab.submit(name="train") in lab.running) is endless
    assert (lab.service.forecasts([server], 60)[server].finish is None) is endless


def test_a_job_is_reclaimed_only_after_a_warning_and_only_if_all_its_gpus_stay_idle(
    lab, hook, quick_looks
):
    setup = {"limits": SiteLimits(reclaim_idle=1.0), "destinations": {"lab": hook.url}}
    job = lab.start("gpu=1x2", setup=setup | {"told_of_idle": "lab"}).submit(devices=2)
    lab.backend.uses = [use(0, 1e6), use(1, 0.0, 1.0)]
    eventually(lambda: lab.service.usage()[0].measured_s > 1.5)
    assert (lab.job(job).warning, lab.backend.stopped) == ("", set())
    (row,) = lab.service.usage()
    assert row.used_s == pytest.approx(row.measured_s / 2)
    lab.backend.uses, began_s = [use(0, 1e6), use(1, 1e6)], time.monotonic()
    eventually(lambda: "will be ended" in lab.job(job).warning or lab.backend.stopped)
    eventually(lambda: lab.backend.stopped)
    assert time.monotonic() - began_s >= 0.5
    lab.end(job, Outcome.STOPPED)
    assert "ended by the site's rule" in lab.job(job).error
    eventually(lambda: hook.titles() == [f"Job {job} is idle"])


def test_by_default_an_idle_job_is_only_reported(lab, hook, quick_looks):
    job = lab.start(setup={"destinations": {"lab": hook.url}}).submit(notify=["lab"])
    lab.backend.uses = [use(0, 1e7)]
    eventually(lambda: hook.got and lab.service.usage()[0].measured_s > 0.2)
    assert (hook.titles(), lab.backend.stopped) == ([f"Job {job} is idle"], set())


def test_use_is_stored_by_the_hour(lab, quick_looks):
    job = lab.start().submit()
    lab.backend.uses = [use(0, 0.0, 0.5)]
    eventually(lambda: lab.service.usage()[0].used_s)
    lab.end(job)
    (row,), now_s = lab.start().service.usage(), time.time()
    assert row.used_s == pytest.approx(row.measured_s / 2) and row.used_s
    assert lab.service.usage(now_s - 9000, now_s - 4000) == lab.service.usage(now_s + 4000) == []


@pytest.mark.parametrize(
    ("occasions", "outcome", "titles"),
    [
        (None, Outcome.COMPLETED, ["has finished"]),
        (None, Outcome.FAILED, ["has ended"]),
        (["start", "fail"], Outcome.COMPLETED, ["has started"]),
        (["start", "fail"], Outcome.FAILED, ["has started", "has ended"]),
    ],
)
def test_an_array_notifies_once_of_each_thing_asked_for(lab, hook, occasions, outcome, titles):
    setup = {"destinations": {"own": f"{hook.url}/{{user}}"}}
    chosen = {"notify_on": occasions} if occasions else {}
    lab.start(setup=setup).submit(array=[0, 1], notify=["own"], **chosen)
    lab.end("1_0", outcome, code=int(outcome is Outcome.FAILED))
    lab.start(setup=setup).end("1_1")
    marker = lab.submit(notify=["own"], notify_on=["start"])
    eventually(lambda: f"Job {marker} has started" in hook.titles())
    assert hook.titles()[:-1] == [f"Job 1 {each}" for each in titles]
    assert {path for path, _ in hook.got} == {"/me"}


def test_a_slow_destination_holds_up_nothing_and_a_name_stays_text(lab, hook):
    urls = {"slow": f"{hook.url}/slow?rto=600", "chat": f"{hook.url}/chat?format=markdown"}
    lab.start(setup={"destinations": urls})
    name = "[x](http://a) @everyone\nBcc: <!channel>"
    for _ in range(3):
        lab.end(lab.submit(name=name, notify=["slow", "chat"]), error="secret", code=0)
    eventually(lambda: [path for path, _ in hook.got].count("/chat") == 3)
    text = next(body["message"] for path, body in hook.got if path == "/chat")
    assert not any(it in text for it in ("](", "@everyone", "\n", "<!", "secret")), text
