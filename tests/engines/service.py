"""A `shunter serve` process, and the commands that talk to it."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import mkdtemp

from tests.backends.processes import eventually
from tests.engines.isolation import ENDS_WITH_US

SHUNTER = (sys.executable, "-m", "shunter")


class Shunter:
    """With a new state folder unless one is given. `before` may change who runs it."""

    def __init__(
        self,
        folder: Path,
        *flags: str,
        state: Path | None = None,
        env: Mapping[str, str] | None = None,
        before: Sequence[str] = (),
    ) -> None:
        own = Path(mkdtemp(dir=folder))
        self.state, self.log = state or own / "state", own / "log"
        self._env = {"HOME": str(own), "SHUNTER_STATE": str(self.state), "COLUMNS": "200"}
        self._env |= env or {}
        self._folder, self._before = folder, before
        command = [*before, *ENDS_WITH_US, *SHUNTER, "serve", *flags]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(command, env=self._env, stdout=log, stderr=log)

    def logged(self, event: str) -> list[dict]:
        lines = self.log.read_text().split("\n")[:-1]
        entries = (json.loads(line) for line in lines if line.startswith("{"))
        return [entry for entry in entries if entry["event"] == event]

    def await_logged(self, event: str) -> None:
        def has_logged() -> bool:
            assert self.process.poll() is None, self.log.read_text()
            return bool(self.logged(event))

        eventually(has_logged, every_s=0.05)

    def run(self, *arguments: str) -> subprocess.CompletedProcess:
        return subprocess.run(
            [*self._before, *SHUNTER, *arguments],
            env=self._env,
            cwd=self._folder,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
