from dataclasses import replace
from types import SimpleNamespace

import pytest

from shunter.backends.base import DeviceUse
from shunter.backends.local.confinement import device_filter
from shunter.backends.local.confinement.cgroups import Cgroups
from shunter.backends.local.hardware.gpus import Gpu, find_gpus
from shunter.model.events import Outcome
from tests.backends import nvml as codes
from tests.backends import rigs
from tests.backends.amd_sysfs import MI300X, MIB, RX7900, RYZEN, SERIAL, UUID, AmdServer, write
from tests.backends.test_confinement import verdict

INTEGRATED = {"hwmon/hwmon3/in1_input": 1020}
NAMES = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


@pytest.fixture
def server(tmp_path, monkeypatch):
    return AmdServer(tmp_path / "root", monkeypatch)


@pytest.fixture
def make_rig(tmp_path, monkeypatch):
    """Its GPUs are those that are found."""
    made, hardware = [], rigs.Hardware
    monkeypatch.setattr(rigs, "Hardware", lambda _, *rest: hardware(find_gpus(), *rest))

    def make(**options):
        made.append(rigs.LastingRig(tmp_path, **options))
        return made[-1]

    yield make
    for rig in made:
        rig.backend.close()


def seen_by(rig, *devices):
    """The values of ROCm's, HIP's and CUDA's variables, in a job whose submitter had set them."""
    script = ";".join(f'echo "${{{name}-unset}}"' for name in (*NAMES, "GPU_DEVICE_ORDINAL"))
    env = dict.fromkeys((*NAMES, "GPU_DEVICE_ORDINAL"), "7")
    start = rig.start(["/bin/sh", "-c", script], job=f"on{devices}", devices=devices, env=env)
    assert rig.end().outcome is Outcome.COMPLETED
    *values, ordinal = rig.output(start).splitlines()
    assert ordinal == "unset"
    return values


def uuids():
    return [gpu.uuid for gpu in find_gpus()]


def test_gpus_are_found_in_the_order_of_their_nodes(server):
    cards = [server.add() for _ in range(10)]
    assert find_gpus() == [Gpu("mi300x", card.uuid, MIB) for card in cards]
    assert cards[0].uuid == UUID


@pytest.mark.parametrize(
    ("model", "files", "kind"),
    [
        (MI300X | {"device_id": 0x74A5}, {"product_name": "AMD Instinct MI325 OAM"}, "mi325x"),
        (MI300X | {"device_id": 0x74B5}, {"product_name": ""}, "mi300x"),
        (MI300X | {"device_id": 0x74A2}, {"product_name": "AMD Instinct MI308X OAM"}, "mi308x"),
        ({"device_id": 0x740C, "simd_count": 416}, {}, "mi250"),
        ({"device_id": 0x740C, "simd_count": 440}, {}, "mi250x"),
        (RX7900, {"revision": "0xc8"}, "rx7900"),
        (RX7900, {"revision": "0xff"}, "gfx1100"),
    ],
)
def test_a_kind_comes_from_the_best_name_that_there_is(server, model, files, kind):
    write(server.root, {"usr/share/libdrm/amdgpu.ids": "1.0.0\n744C,\tC8,\tAMD Radeon RX 7900 XTX"})
    server.add(model, files)
    (gpu,) = find_gpus()
    assert gpu.kind.removesuffix("xtx") == kind


def test_memory_is_the_drivers_where_kfd_states_none(server):
    card = server.add(files={"mem_info_vram_total": 24560 << 20})
    assert find_gpus()[0].memory_mib == MIB
    (card.node / "mem_banks/0/properties").unlink()
    assert find_gpus()[0].memory_mib == 24560


@pytest.mark.parametrize(
    ("values", "chosen"),
    [
        (("2,0", None, None), [2, 0]),
        ((UUID.upper(), None, None), [0]),
        (("1,2", "1", "0"), [2]),
        (("1,2", None, "0"), [1]),
        (("1,9,2", None, None), [1]),
        (("", None, None), []),
        ((None, "", None), []),
        (("0", "0", ""), []),
    ],
)
def test_inherited_variables_choose_as_they_do_in_rocm(server, monkeypatch, values, chosen):
    cards = [server.add() for _ in range(3)]
    for name, value in zip(NAMES, values, strict=True):
        if value is not None:
            monkeypatch.setenv(name, value)
    assert uuids() == [cards[at].uuid for at in chosen]


def test_a_gpu_that_cannot_be_opened_is_not_counted(server, monkeypatch):
    in_no_container, in_no_cgroup, own = (server.add() for _ in range(3))
    in_no_container.render.unlink()
    (in_no_cgroup.node / "properties").unlink()
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert uuids() == [own.uuid]
    (server.root / "dev/kfd").unlink()
    assert uuids() == []


def test_integrated_graphics_are_used_only_when_named(server, monkeypatch):
    server.add(RYZEN, INTEGRATED, unique_id=0)
    card = server.add(RX7900)
    assert uuids() == [card.uuid]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert uuids() == ["AMD-0000:47:00.0"]


def test_one_beside_nvidias_is_used_only_when_named(server, monkeypatch):
    card, nvml = server.add(RX7900), server.add_nvidia(monkeypatch)
    # Slurm sets this for GPUs of any make.
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0")
    assert uuids() == ["GPU-a"]
    nvml.nvmlInit = codes.failing(codes.LIBRARY_NOT_FOUND)
    assert uuids() == []
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    assert uuids() == [card.uuid]


def test_a_partitioned_gpu_is_listed_once_and_starts_nothing(server, make_rig):
    for part in range(2):
        server.add(files={"current_compute_partition": "DPX"}, location_id=0x4700 | part)
    server.add(files={"current_compute_partition": "SPX"})
    assert [gpu.fault for gpu in find_gpus()] == ["it is partitioned (DPX)", ""]
    (rig := make_rig()).start(["true"])
    assert "partitioned" in rig.end().error


def test_a_job_sees_only_its_own_gpus_and_a_cpu_job_none(server, make_rig):
    first, second, rig = server.add(), server.add(), make_rig()
    assert seen_by(rig, 1) == [second.uuid, "0", "0"]
    assert seen_by(rig, 1, 0) == [f"{second.uuid},{first.uuid}", "0,1", "0,1"]
    assert seen_by(rig, 2) == ["", "", ""]


@pytest.mark.parametrize("serial", [0, SERIAL])
def test_a_gpu_without_a_uuid_of_its_own_is_given_by_index(server, make_rig, serial):
    server.add(RYZEN, INTEGRATED, unique_id=0)
    for _ in range(2):
        server.add(RX7900, unique_id=serial)
    assert seen_by(make_rig(), 1) == ["2", "0", "0"]


def test_a_service_without_gpus_gives_its_jobs_none(server, make_rig, monkeypatch):
    server.add()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert seen_by(make_rig(), 0) == ["", "", ""]


def test_on_a_server_with_both_makes_a_job_sees_only_one(server, make_rig, monkeypatch):
    card, _ = server.add(), server.add_nvidia(monkeypatch)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    rig = make_rig()
    assert [seen_by(rig, 0), seen_by(rig, 1)] == [["", "", "0"], [card.uuid, "0", ""]]


def test_a_displays_gpu_changes_nothing_for_cuda_jobs(server, make_rig, monkeypatch):
    server.add(RX7900)
    server.add_nvidia(monkeypatch)
    assert seen_by(make_rig(), 0) == ["unset", "unset", "0"]


def test_an_outsider_takes_only_the_gpus_that_it_has_memory_or_a_queue_on(server, make_rig):
    first, second, rig = server.add(), server.add(), make_rig()
    opened = {f"vram_{card.gpu_id}": 0 for card in server.cards}
    server.run(41, opened)
    server.run(42, opened | {f"vram_{first.gpu_id}": 900 << 20})
    server.run(43, opened | {"queues/0/gpuid": second.gpu_id})
    uses = [DeviceUse(0, 0, 900, (42,), 0.0, busy=0.0), DeviceUse(0, 1, 283, (43,), 0.0, busy=0.0)]
    assert rig.backend.observe() == uses
    rig.start(["true"])
    assert "process 42," in rig.end().error


def test_a_held_gpu_is_idle_only_while_it_says_so(server, make_rig, monkeypatch):
    card, rig = server.add(), make_rig()
    rig.start(["sleep", "120"])

    def idle_at(now_s, busy_percent):
        clock = SimpleNamespace(monotonic=lambda: now_s)
        monkeypatch.setattr("shunter.backends.local.hardware.gpu_watch.time", clock)
        write(card.pci, {"gpu_busy_percent": busy_percent})
        return rig.backend.observe()[0].idle_s

    readings = [(0, 0), (30, 0), (40, 97), (50, ""), (60, "")]
    assert [idle_at(*reading) for reading in readings] == [0, 30, 0, 0, 0]


@pytest.mark.parametrize(("spare_mib", "fits"), [(0, True), (-1, False)])
def test_packing_goes_by_the_memory_in_use(server, make_rig, spare_mib, fits):
    card, rig = server.add(), make_rig()
    rig.start(["sleep", "120"])
    write(card.pci, {"mem_info_vram_used": 150_000 << 20})
    start = rig.start_of(["true"], job="second", device_memory_mib=MIB - 150_000 - spare_mib)
    rig.backend.send([replace(start, packed=True)])
    assert rig.end().outcome is (Outcome.COMPLETED if fits else Outcome.NOT_STARTED)


def test_a_gpu_that_has_gone_says_so(server, make_rig):
    first, _, rig = server.add(), server.add(), make_rig()
    (first.node / "properties").unlink()
    assert [use.fault for use in rig.backend.observe()] == ["its driver no longer lists it", ""]


def test_a_confined_job_cannot_open_the_others_and_counts_from_zero(
    server, make_rig, tmp_path, monkeypatch
):
    for _ in range(2):
        server.add(RX7900, unique_id=0)
    write(tmp_path / "cgroup", {"cgroup.controllers": "pids"})
    programs = []
    monkeypatch.setattr(device_filter, "_attach", lambda _, program: programs.append(program))
    rig = make_rig(cgroups=Cgroups(tmp_path / "cgroup"))

    def closed_to(device):
        programs.clear()
        rocr, *_ = seen_by(rig, device)
        read_character = 2 << 16 | 2
        assert all(verdict(each, read_character, 1, 0) for each in programs)
        return rocr, [
            minor
            for minor in range(256)
            if not all(verdict(each, read_character, 226, minor) for each in programs)
        ]

    assert [closed_to(1), closed_to(2)] == [("0", [0, 128]), ("", [0, 1, 128, 136])]
