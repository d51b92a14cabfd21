"""Questions to NVML, whose answers differ by driver, by GPU and by the GPU's health."""

from pathlib import Path
from typing import Any

NO_PERMISSION, DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND = 4, 9, 12
_FAULTS = {15: "it has fallen off the bus", 16: "it needs a reset"}
"""By NVML's return code."""
_PROHIBITED = 2


class Card:
    """One GPU. A question that it cannot answer gives None, and may reveal a fault."""

    def __init__(self, finder: str, key: int | str) -> None:
        """`finder` says what `key` is: `Index` or `UUID`."""
        self.fault = ""
        self.error: Exception | None = None
        self.handle = self._call(f"HandleBy{finder}", key)

    def get(self, question: str) -> Any:
        return None if self.handle is None else self._call(question, self.handle)

    def is_exclusive(self) -> bool:
        """Whether only one process may use it at a time."""
        return bool(self.get("ComputeMode"))

    def obstacle(self) -> str:
        """Why no job can use it, after the questions so far."""
        if (self.get("MigMode") or [0])[0]:
            return "it is in MIG mode"
        if self.get("ComputeMode") == _PROHIBITED:
            return "its compute mode is prohibited"
        return self.fault

    def _call(self, question: str, subject: object) -> Any:
        import pynvml

        try:
            return getattr(pynvml, f"nvmlDeviceGet{question}")(subject)
        except pynvml.NVMLError as error:
            self.fault, self.error = _FAULTS.get(code_of(error), self.fault), error
        except (AttributeError, UnicodeDecodeError):
            # Older bindings lack some calls, and drivers under WSL garble the name.
            pass
        return None


def code_of(error: Exception | None) -> int:
    return int(getattr(error, "value", 0))


def cards() -> list[Card]:
    """In the order of the PCI bus, as nvidia-smi has them. Raises NVMLError."""
    import pynvml

    found = [Card("Index", index) for index in range(pynvml.nvmlDeviceGetCount())]
    buses = [card.get("PciInfo") for card in found]
    if not all(buses):
        return found
    return [found[at] for at in sorted(range(len(found)), key=lambda at: buses[at].busId)]


def is_withheld(card: Card) -> bool:
    """By a container or a cgroup. CUDA does not count such a GPU."""
    return card.handle is None and code_of(card.error) in (0, NO_PERMISSION)


def is_library_replaced(maps: Path = Path("/proc/self/maps")) -> bool:
    """After an upgrade, new programs load a library that the running driver refuses."""
    lines = maps.read_bytes().splitlines()
    return any(b"libnvidia-ml.so" in line and line.endswith(b"(deleted)") for line in lines)
