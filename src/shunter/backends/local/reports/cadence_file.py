"""The file from which every rank of a run reads when to start its iterations."""

from contextlib import suppress
from pathlib import Path

from shunter.model.traffic import Cadence


def write_cadence(path: Path, cadence: Cadence | None) -> None:
    """No file means no cadence. A job that misses one is only slower, so errors are passed over."""
    with suppress(OSError):
        if cadence is None:
            path.unlink()
        else:
            # A rank must never read half a line.
            draft = path.with_suffix(".draft")
            draft.write_text(f"{float(cadence.period_ms)!r} {float(cadence.shift_ms)!r}\n")
            draft.chmod(0o644)
            draft.replace(path)
