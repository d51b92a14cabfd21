from dataclasses import replace
from types import SimpleNamespace

import pytest

from shunter.backends.base import DeviceUse
from shunter.backends.local.hardware.nvml import is_library_replaced
from shunter.model.commands import Stop
from shunter.model.events import Outcome
from tests.backends import nvml as codes
from tests.backends.nvml import failing, install_nvml
from tests.backends.rigs import LastingRig


@pytest.fixture
def nvml(monkeypatch):
    return install_nvml(monkeypatch, [("NVIDIA H100 PCIe", f"GPU-{it}", 80_000) for it in "abc"])


@pytest.fixture
def gpu(monkeypatch, nvml):
    """The rig's first."""
    gpu = nvml.cards[0]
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
    assert rig.backend.observe()[0] == DeviceUse(0, 0, 900, (4242,), 0.0, busy=0.0)
    rig.start(["touch", "ran"])
    end = rig.end()
    assert (end.outcome, "process 4242" in end.error) == (Outcome.NOT_STARTED, True)
    assert not (rig.folder / "ran").exists()


def test_idle_time_counts_while_one_run_holds_the_gpu_and_does_nothing(rig, gpu):
    def idle_at(now_s, busy_percent=0):
        gpu.now_s, gpu.busy_percent = now_s, busy_percent
        use, _ = rig.backend.observe()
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
    for name in ("MemoryInfo", "UtilizationRates", "ComputeRunningProcesses"):
        monkeypatch.setattr(f"pynvml.nvmlDeviceGet{name}", failing(codes.NOT_SUPPORTED))
    rig.start(["sleep", "120"])
    for gpu.now_s in (0, 100):
        assert rig.backend.observe()[0] == DeviceUse(0, 0, None, (), 0.0)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"error": codes.GPU_IS_LOST}, "fallen off the bus"),
        ({"mig": 1}, "MIG mode"),
        ({"compute_mode": 2}, "prohibited"),
    ],
)
def test_a_gpu_that_no_job_can_use_says_why_and_starts_none(rig, gpu, change, cause):
    vars(gpu).update(change)
    assert [cause in use.fault for use in rig.backend.observe()] == [True, False]
    rig.start(["true"])
    end = rig.end()
    assert (end.outcome, cause in end.error) == (Outcome.NOT_STARTED, True)


def test_an_upgraded_driver_is_noticed(tmp_path):
    line = "7f00-7f10 r-xp 00000000 08:01 42 /usr/lib/libnvidia-ml.so.550.54.15"
    for ending, is_replaced in (("\n", False), (" (deleted)\n", True)):
        (tmp_path / "maps").write_text(line + ending)
        assert is_library_replaced(tmp_path / "maps") is is_replaced


def test_no_job_joins_another_on_a_gpu_in_exclusive_mode(rig, gpu):
    gpu.compute_mode = 3
    rig.start(["sleep", "120"])
    rig.backend.send([replace(rig.start_of(["true"], job="second"), packed=True)])
    end = rig.end()
    assert (end.run_id, end.outcome, "exclusive" in end.error) == (2, Outcome.NOT_STARTED, True)


@pytest.mark.parametrize(
    ("third", "indexes"),
    [({}, "1,0"), ({"bus": -1}, "2,1"), ({"bus": -1, "error": codes.NO_PERMISSION}, "1,0")],
)
def test_a_job_is_given_indexes_as_cuda_counts_them(rig, nvml, third, indexes):
    vars(nvml.cards[2]).update(third)
    script = "echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES $SHUNTER_GPU_UUIDS"
    start = rig.start(["sh", "-c", script], devices=(1, 0), extra_env={"CUDA_DEVICE_ORDER": "x"})
    rig.end()
    assert rig.output(start).split() == ["PCI_BUS_ID", indexes, "GPU-b,GPU-a"]
