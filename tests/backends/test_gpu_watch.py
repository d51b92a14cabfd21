from dataclasses import replace
from types import SimpleNamespace

import pytest

from shunter.backends.base import DeviceUse
from shunter.model.commands import Stop
from shunter.model.events import Outcome
from tests.backends.nvml import NVMLError, install_nvml
from tests.backends.rigs import LastingRig


@pytest.fixture
def gpu(monkeypatch):
    """The rig's first. Its second is one that the machine lacks."""
    gpu = install_nvml(monkeypatch, [("NVIDIA H100 PCIe", "GPU-a", 80_000)]).cards[0]
    clock = SimpleNamespace(monotonic=lambda: gpu.now_s)
    monkeypatch.setattr("shunter.backends.local.hardware.gpu_watch.time", clock)
    gpu.now_s = 0.0
    return gpu


@pytest.fixture
def rig(tmp_path, gpu):
    rig = LastingRig(tmp_path)
    yield rig
    rig.backend.close()


def test_a_gpu_that_an_outsider_uses_is_reported_and_left_alone(rig, gpu):
    gpu.pids, gpu.used_mib = [4242], 900
    assert rig.backend.observe() == [DeviceUse(0, 0, 900, (4242,), 0.0)]
    rig.start(["touch", "ran"])
    end = rig.end()
    assert (end.outcome, "process 4242" in end.error) == (Outcome.NOT_STARTED, True)
    assert not (rig.folder / "ran").exists()


def test_idle_time_counts_while_one_run_holds_the_gpu_and_does_nothing(rig, gpu):
    def idle_at(now_s, busy_percent=0):
        gpu.now_s, gpu.busy_percent = now_s, busy_percent
        (use,) = rig.backend.observe()
        assert use.outside_pids == ()
        return use.idle_s

    assert [idle_at(0), idle_at(10)] == [0, 0]
    rig.start(["sleep", "120"])
    gpu.pids = [4242]
    assert [idle_at(20), idle_at(50), idle_at(60, 3), idle_at(70), idle_at(75)] == [0, 30, 0, 0, 5]
    gpu.pids = []
    rig.backend.send([Stop(1)])
    rig.end()
    rig.start(["sleep", "120"])
    assert idle_at(80) == 0


@pytest.mark.parametrize(
    ("peak_mib", "need_mib", "fits"),
    [(60_000, 20_000, True), (60_000, 20_001, False), (40_000, None, True), (40_001, None, False)],
)
def test_packing_goes_by_the_most_memory_that_was_measured(rig, gpu, peak_mib, need_mib, fits):
    rig.start(["sleep", "120"], device_memory_mib=1)
    gpu.pids, gpu.used_mib = [4242], peak_mib
    rig.backend.observe()
    gpu.used_mib = 1000
    start = rig.start_of(["true"], job="second", device_memory_mib=need_mib)
    rig.backend.send([replace(start, packed=True)])
    assert rig.end().outcome is (Outcome.COMPLETED if fits else Outcome.NOT_STARTED)


def test_a_gpu_that_says_nothing_is_neither_taken_nor_idle(rig, gpu, monkeypatch):
    def refuse(_):
        raise NVMLError("Not Supported")

    for name in ("MemoryInfo", "UtilizationRates", "ComputeRunningProcesses"):
        monkeypatch.setattr(f"pynvml.nvmlDeviceGet{name}", refuse)
    rig.start(["sleep", "120"])
    for gpu.now_s in (0, 100):
        assert rig.backend.observe() == [DeviceUse(0, 0, None, (), 0.0)]
