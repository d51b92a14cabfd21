"""A stand-in for pynvml, with the calls that Shunter makes."""

import sys
from types import SimpleNamespace


class NVMLError(Exception):
    pass


def install_nvml(monkeypatch, products):
    """A GPU for each name, UUID and memory, and one more that this process may not open."""
    cards = [
        SimpleNamespace(name=name, uuid=uuid, mib=mib, used_mib=0, busy_percent=0, pids=[])
        for name, uuid, mib in products
    ]

    def by_index(index):
        if index == len(cards):
            raise NVMLError("Insufficient Permissions")
        return cards[index]

    def by_uuid(uuid):
        for card in cards:
            if card.uuid == uuid:
                return card
        raise NVMLError("Not Found")

    def memory(card):
        return SimpleNamespace(total=card.mib << 20, used=card.used_mib << 20)

    def processes(card):
        return [SimpleNamespace(pid=pid, usedGpuMemory=None) for pid in card.pids]

    fake = SimpleNamespace(
        cards=cards,
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: len(cards) + 1,
        nvmlDeviceGetHandleByIndex=by_index,
        nvmlDeviceGetHandleByUUID=by_uuid,
        nvmlDeviceGetName=lambda card: card.name,
        nvmlDeviceGetUUID=lambda card: card.uuid,
        nvmlDeviceGetMemoryInfo=memory,
        nvmlDeviceGetComputeRunningProcesses=processes,
        nvmlDeviceGetUtilizationRates=lambda card: SimpleNamespace(gpu=card.busy_percent),
    )
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return fake
