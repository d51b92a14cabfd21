"""A pod's first container as local processes, which end as a container's would."""

import errno
import os
import re
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from tests.backends.processes import eventually
from tests.engines.isolation import ENDS_WITH_US

_MARK = "STAND_IN_POD_UID"


def _expand(text: str, env: dict[str, str]) -> str:
    """As the kubelet does: `$(NAME)` is replaced if it is known, and `$$` is `$`."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)", lambda m: "$" if m[0] == "$$" else env.get(m[1], m[0]), text
    )


def _field(pod: dict, path: str) -> str:
    if keyed := re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", path):
        return pod["metadata"].get(keyed[1], {}).get(keyed[2], "")
    if path in ("status.podIP", "status.hostIP"):
        return "127.0.0.1"
    part, name = path.split(".")
    return pod[part][name]


def _environment(pod: dict, container: dict) -> dict[str, str]:
    env: dict[str, str] = {}
    for entry in container.get("env", ()):
        if source := entry.get("valueFrom"):
            env[entry["name"]] = _field(pod, source["fieldRef"]["fieldPath"])
        else:
            env[entry["name"]] = _expand(entry.get("value", ""), env)
    return env


class Container:
    """Raises FileNotFoundError for a missing command."""

    def __init__(self, pod: dict, workdir: Path, log: Path) -> None:
        spec = pod["spec"]["containers"][0]
        env = _environment(pod, spec)
        self._uid = pod["metadata"]["uid"]
        self._is_init = not pod["spec"].get("shareProcessNamespace")
        command = [_expand(word, env) for word in spec["command"] + spec.get("args", [])]
        if not shutil.which(command[0]):
            raise FileNotFoundError(errno.ENOENT, "not on the PATH", command[0])
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [*ENDS_WITH_US, *command],
                env={"PATH": os.environ["PATH"], **env, _MARK: self._uid},
                cwd=spec.get("workingDir", workdir),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def terminate(self) -> None:
        """Only the command is told. As a container's process 1, it needs a handler to hear."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        handled = int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (signal.SIGTERM - 1) & 1
        if handled or not self._is_init:
            self.process.terminate()

    def end(self) -> int:
        """Kills all that is left, however detached, and gives the command's exit code."""
        self.process.kill()
        code = self.process.wait()
        while left := self._descendants():
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            eventually(lambda: not psutil.wait_procs(left, timeout=0.05)[1])
        return code if code >= 0 else 128 - code

    def _descendants(self) -> list[psutil.Process]:
        network = Path("/proc/thread-self/ns/net").readlink()
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                is_near = Path(f"/proc/{process.pid}/ns/net").readlink() == network
                if is_near and process.environ().get(_MARK) == self._uid:
                    found.append(process)
        return found
