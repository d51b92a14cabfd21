import os

import pytest

from shunter.backends.binding import bind, job_of
from shunter.backends.local.hardware.gpus import Gpu
from shunter.backends.local.hardware.machine import Hardware, LocalDevice, build_machine, find_cores
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.jobs_file import SlotKind
from shunter.model.cluster import Cluster, Node
from shunter.model.job import Config

LAPTOP = Hardware([], [4, 5, 6, 7], 8192)
SERVER = LAPTOP._replace(gpus=[Gpu("h100", "GPU-h"), Gpu("t4", "GPU-t")])


def bound(machine, **fields):
    description = JobDescription(command=["train"], workdir="/", **fields)
    job = job_of(description, "a", 0, "", "")
    return bind(job, description, machine.cluster, machine.slot_cores), description


def test_second_hardware_threads_come_last(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3, 9})
    for core, siblings in enumerate(["0-1", "0-1", "2-3", "2-3"]):
        (tmp_path / f"cpu{core}/topology").mkdir(parents=True)
        (tmp_path / f"cpu{core}/topology/thread_siblings_list").write_text(siblings)
    assert find_cores(tmp_path) == [0, 2, 9, 1, 3]


def test_slots_get_cores_of_their_own():
    machine = build_machine(LAPTOP, [SlotKind("big", cores=2), SlotKind("small", count=2)])
    assert machine.cluster.devices == {"big": 1, "small": 2}
    assert [device.cores for device in machine.devices[0]] == [(4, 5), (6,), (7,)]
    assert not machine.lacking


def test_declared_devices_use_real_ones_first_and_never_one_twice():
    declared = Cluster((Node("a", ("gpu", "gpu", "gpu", "H100")), Node("b", ("cpu",) * 5)))
    machine = build_machine(SERVER, declared=declared)
    gpus, slots = machine.devices
    assert (gpus[0], gpus[3]) == (LocalDevice("GPU-t"), LocalDevice("GPU-h"))
    assert len({device.gpu_uuid for device in gpus}) == 4
    assert [slot.cores for slot in slots] == [(4,), (5,), (6,), (7,), (4,)]
    assert machine.lacking == {"gpu": 2, "cpu": 1}


@pytest.mark.parametrize(("hardware", "kinds"), [(SERVER, ["h100", "t4"]), (LAPTOP, ["cpu"])])
def test_a_job_that_names_no_kind_gets_gpus_if_there_are_any(hardware, kinds):
    job, _ = bound(build_machine(hardware))
    assert job.configs == tuple(map(Config, kinds))
    assert not job.sample_kinds


def test_a_named_kind_overrides_its_family():
    kinds = {"t4": {"command": ["other"], "sample": ["trial"]}, "gpu": {}}
    job, description = bound(build_machine(SERVER), kinds=kinds)
    assert [description.on(kind, "gpu").command for kind in ("h100", "t4")] == [
        ["train"],
        ["other"],
    ]
    assert job.sample_kinds == {"t4"}


def test_a_job_takes_enough_slots_for_its_cpus():
    machine = build_machine(LAPTOP, [SlotKind("pair", cores=2, count=2)])
    job, _ = bound(machine, kinds={"cpu": {}}, cpus=3)
    assert job.configs == (Config("pair", (2,), cpu_milli=3000),)


def test_gpus_of_one_product_and_two_sizes_are_two_kinds_that_its_name_accepts():
    sizes = [81_251, 40_536, 40_960]
    gpus = [Gpu("a100", f"GPU-{size}", size) for size in sizes] + [Gpu("h100", "GPU-c")]
    machine = build_machine(LAPTOP._replace(gpus=gpus))
    assert machine.cluster.device_memory_mib == {"a100-80gb": 81_251, "a100-40gb": 40_536}
    job, _ = bound(machine, device_memory_mib=50_000, pack=True)
    assert job.configs == (Config("a100-80gb"), Config("h100"))
    job, _ = bound(machine, kinds={"a100": {}})
    assert job.configs == (Config("a100-80gb"), Config("a100-40gb"))


@pytest.mark.parametrize(
    ("kinds", "names"),
    [
        (("H100", "gpu", "big", "cpu"), ["h100", "t4", "cpu-2core-big", "cpu-1core"]),
        (("h100", "h100", "t4"), ["t4"]),
        (("gpu", "gpu"), []),
        (("big", "big", "cpu"), []),
    ],
)
def test_only_real_and_like_devices_have_a_name_in_the_references(kinds, names):
    machine = build_machine(SERVER, [SlotKind("big", cores=2)], Cluster((Node("a", kinds),)))
    assert list(machine.hardware_names.values()) == names
