import pytest

from shunter.backends.local.hardware.gpus import Gpu, find_gpus, kind_of
from tests.backends.nvml import NVMLError, install_nvml


@pytest.fixture
def nvml(monkeypatch):
    """Three GPUs, and a fourth that this process may not open."""
    cards = [
        ("NVIDIA H100 PCIe", "GPU-aa1", 81559),
        ("NVIDIA H100 PCIe", "GPU-aa2", 81559),
        ("Tesla T4", "GPU-b", 15360),
    ]
    return install_nvml(monkeypatch, cards)


def test_finds_the_gpus_that_it_may_open(nvml):
    h100s = [Gpu("h100", uuid, 81559) for uuid in ("GPU-aa1", "GPU-aa2")]
    assert find_gpus() == [*h100s, Gpu("t4", "GPU-b", 15360)]


def test_a_gpu_that_states_no_memory_is_still_found(nvml):
    def fail(_):
        raise NVMLError("Not Supported")

    nvml.nvmlDeviceGetMemoryInfo = fail
    assert [gpu.memory_mib for gpu in find_gpus()] == [None] * 3


def test_no_driver_is_no_gpus_and_no_noise(nvml, capsys):
    def fail():
        raise NVMLError("NVML Shared Library Not Found")

    nvml.nvmlInit = fail
    assert find_gpus() == []
    assert capsys.readouterr() == ("", "")


def test_a_garbled_name_does_not_lose_the_gpu(nvml):
    nvml.nvmlDeviceGetName = lambda _: b"\xf8".decode()
    assert [gpu.kind for gpu in find_gpus()] == ["gpu"] * 3


@pytest.mark.parametrize(
    ("visible", "uuids"),
    [
        ("", []),
        ("2, 0", ["GPU-b", "GPU-aa1"]),
        ("0,-1,1", ["GPU-aa1"]),
        ("1,9,0", ["GPU-aa2"]),
        ("1,1", ["GPU-aa2"]),
        ("GPU-b,GPU-aa2", ["GPU-b", "GPU-aa2"]),
        ("GPU-aa", []),
    ],
)
def test_respects_an_inherited_choice(nvml, monkeypatch, visible, uuids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [gpu.uuid for gpu in find_gpus()] == uuids


@pytest.mark.parametrize(
    ("product", "kind"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA A100-SXM4-40GB", "a100"),
        ("Tesla V100-PCIE-16GB", "v100"),
        ("NVIDIA GeForce RTX 4090", "rtx4090"),
        ("NVIDIA GeForce GTX 1080 Ti", "gtx1080ti"),
        ("NVIDIA RTX 6000 Ada Generation", "rtx6000ada"),
        ("NVIDIA RTX A6000", "rtxa6000"),
        ("NVIDIA TITAN V", "titanv"),
    ],
)
def test_kind_comes_from_the_product_name(product, kind):
    assert kind_of(product) == kind
