"""The output of `submit --image` jobs, which is kept here because it goes with its pod."""

import io
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import BinaryIO

from shunter.backends.kubernetes.client.api import Api, ApiError

MOST_BYTES = 16 * 2**20
"""Of one run's log."""

_LINES_A_LOOK = 200


class PodLogs:
    """Any thread may call, and each call blocks."""

    def __init__(self, api: Api, folder: Path) -> None:
        self._api, self._folder = api, folder

    def tail(self, pod_path: str) -> list[str]:
        text = self._fetch(pod_path, f"tailLines={_LINES_A_LOOK}&")
        return text.decode(errors="replace").split("\n")[:-1]

    def keep(self, job_id: str, run_id: int, pod_path: str) -> None:
        """As much as there is by now."""
        folder = self._folder / job_id
        if text := self._fetch(pod_path, ""):
            with suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                with NamedTemporaryFile(dir=folder, delete=False) as file:
                    file.write(text)
                path = folder / f"{run_id:012}.log"
                is_longer = not path.exists() or path.stat().st_size < len(text)
                if is_longer:
                    Path(file.name).replace(path)
                else:
                    Path(file.name).unlink()

    def open(self, job_id: str) -> BinaryIO:
        """Its runs' logs, one after another."""
        paths = sorted((self._folder / job_id).glob("*.log"))
        return io.BytesIO(b"".join(path.read_bytes() for path in paths))

    def _fetch(self, pod_path: str, options: str) -> bytes:
        self._api.await_turn()
        try:
            return self._api.call("GET", f"{pod_path}/log?{options}limitBytes={MOST_BYTES}")
        except ApiError:
            # Its container has not begun, or has gone.
            return b""
