"""A stand-in for pynvml, with the calls that Shunter makes and the codes of nvml.h."""

import sys
from types import SimpleNamespace

NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, DRIVER_NOT_LOADED = 3, 4, 6, 9
LIBRARY_NOT_FOUND, GPU_IS_LOST, VERSION_MISMATCH = 12, 15, 18


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({VERSION_MISMATCH: "RM has detected a version mismatch"}.get(value, value))
        self.value = value


def failing(code):
    def fail(*_):
        raise NVMLError(code)

    return fail


def install_nvml(monkeypatch, products):
    """A GPU for each name, UUID and memory. Setting a card's `error` fails every call about it."""
    state = {"used_mib": 0, "busy_percent": 0, "error": 0, "mig": 0, "compute_mode": 0}
    cards = [
        SimpleNamespace(name=name, uuid=uuid, mib=mib, pids=[], bus=at, minor=7 - at, **state)
        for at, (name, uuid, mib) in enumerate(products)
    ]

    def asking(answer):
        return lambda card: failing(card.error)() if card.error else answer(card)

    def by_uuid(uuid):
        found = [card for card in cards if card.uuid == uuid] or failing(NOT_FOUND)()
        return asking(lambda card: card)(found[0])

    answers = {
        "Name": lambda card: card.name,
        "UUID": lambda card: card.uuid,
        "MemoryInfo": lambda it: SimpleNamespace(total=it.mib << 20, used=it.used_mib << 20),
        "ComputeRunningProcesses": lambda card: [SimpleNamespace(pid=pid) for pid in card.pids],
        "UtilizationRates": lambda card: SimpleNamespace(gpu=card.busy_percent),
        "PciInfo": lambda card: SimpleNamespace(busId=f"00000000:{card.bus:02X}:00.0"),
        "MinorNumber": lambda card: card.minor,
        "MigMode": lambda card: [card.mig, card.mig],
        "ComputeMode": lambda card: card.compute_mode,
    }
    fake = SimpleNamespace(
        cards=cards,
        NVMLError=NVMLError,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: len(cards),
        nvmlDeviceGetHandleByIndex=lambda index: asking(lambda card: card)(cards[index]),
        nvmlDeviceGetHandleByUUID=by_uuid,
        **{f"nvmlDeviceGet{name}": asking(answer) for name, answer in answers.items()},
    )
    monkeypatch.setitem(sys.modules, "pynvml", fake)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return fake
