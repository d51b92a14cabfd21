"""How busy a run's GPUs are. Its supervisor on each node keeps that in a file for the service."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock, Thread

from shunter.backends.local.hardware import nvml

VARIABLE = "SHUNTER_GPU_USE"
"""The file's path, to which the node's rank is added."""

_LOOK_EVERY_S, _LOOKS_A_WRITE = 1.0, 5


@contextmanager
def reporting() -> Iterator[None]:
    """For a supervisor. A thread does it, as the driver or the disk may hang."""
    base, writing = os.environ.get(VARIABLE), Lock()
    if not (base and (visible := os.environ.get("CUDA_VISIBLE_DEVICES"))):
        yield
        return
    path = Path(f"{base}.{os.environ.get('SLURM_NODEID', 0)}")
    Thread(target=_report, args=(path, visible.split(","), writing), daemon=True).start()
    try:
        yield
    finally:
        if writing.acquire(timeout=_LOOK_EVERY_S):
            with suppress(OSError):
                path.unlink()


def _report(path: Path, visible: list[str], writing: "Lock") -> None:
    import pynvml

    try:
        pynvml.nvmlInit()
        seen = [card for card in nvml.cards() if not nvml.is_withheld(card)]
    except pynvml.NVMLError:
        return
    cards = [it for at, it in enumerate(seen) if str(at) in visible or it.get("UUID") in visible]
    busy_at_s = [time.monotonic()] * len(cards)
    while len(cards) == len(visible):
        shares = [0.0] * len(cards)
        for _ in range(_LOOKS_A_WRITE):
            time.sleep(_LOOK_EVERY_S)
            for at, card in enumerate(cards):
                rates = card.get("UtilizationRates")
                shares[at] += (rates.gpu if rates else 0) / 100 / _LOOKS_A_WRITE
                # A GPU that does not answer is not known to be idle.
                if not rates or rates.gpu:
                    busy_at_s[at] = time.monotonic()
        gpus = [[time.monotonic() - it, share] for it, share in zip(busy_at_s, shares, strict=True)]
        report = {"job": os.environ.get("SLURM_JOB_ID"), "written_s": time.time(), "gpus": gpus}
        with writing, suppress(OSError):
            (draft := path.with_name(f"{path.name}~")).write_text(json.dumps(report))
            draft.replace(path)
