"""Real munged, slurmctld and slurmd, and slurmdbd if asked, in a network namespace of their own."""

import os
import re
import secrets
import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.backends.processes import PATIENCE_S, eventually
from tests.engines.isolation import ENDS_WITH_US, own_network
from tests.engines.slurm.config import KINDS, power_down, write_accounting, write_site
from tests.engines.slurm.programs import INSTALLED, INTERFACE, plugins, write_launchers

_PORTS = {"mariadbd": 3306, "slurmdbd": 6819, "slurmctld": 6817}


def _listens(daemon: str) -> bool:
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", _PORTS[daemon]))


class Daemons:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: dict[str, subprocess.Popen] = {}

    def start(self, *, accounting: bool, has_nodes: bool) -> None:
        key = self.folder / "munge.key"
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = {"socket": "sock", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        paths = [f"--{flag}={self.folder}/munge.{suffix}" for flag, suffix in files.items()]
        self._spawn("munged", "munged", "--foreground", "--force", *paths)
        self._await((self.folder / "munge.sock").exists)
        if accounting:
            self._start_accounting()
        self.start_controller()
        if not has_nodes:
            return
        nodes = re.findall(r"(?m)^NodeName=(\S+)", (self.folder / "slurm.conf").read_text())
        for node in nodes:
            self._spawn(node, "slurmd", "-D", "-N", node, "-d", f"{self.folder}/bin/slurmstepd")
        self._await(lambda: self._node_states() == dict.fromkeys(nodes, "idle"))

    def start_controller(self) -> None:
        self._spawn("slurmctld", "slurmctld", "-D")
        self._await(lambda: _listens("slurmctld"))

    def stop_controller(self, *, kill: bool = False) -> None:
        """Unless killed, it saves its state first."""
        with self._processes.pop("slurmctld") as process:
            process.kill() if kill else process.terminate()

    def stop(self) -> None:
        while self._processes:
            with self._processes.popitem()[1] as process:
                process.kill()

    def _start_accounting(self) -> None:
        (system_tables,) = INSTALLED.glob("usr/share/m*/m*_system_tables.sql")
        share = system_tables.parent
        (self.folder / "database/mysql").mkdir(parents=True)
        server = (
            "mariadbd",
            "--no-defaults",
            "--user=root",
            f"--basedir={INSTALLED}/usr",
            f"--lc-messages-dir={share}",
            f"--datadir={self.folder}/database",
            f"--tmpdir={self.folder}",
            f"--socket={self.folder}/database.sock",
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
            "--debug-no-sync",
            "--innodb-flush-log-at-trx-commit=0",
        )
        tables = "USE mysql;\n" + system_tables.read_text()
        made = subprocess.run(
            [*server, "--bootstrap"],
            input=tables,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if made.returncode:
            raise OSError(f"no database: {made.stderr[-2000:]}")
        self._spawn("mariadbd", *server)
        self._await(lambda: _listens("mariadbd"))
        self._spawn("slurmdbd", "slurmdbd", "-D")
        self._await(lambda: _listens("slurmdbd"))

    def _node_states(self) -> dict[str, str]:
        command = ["sinfo", "--noheader", "--Node", "--format=%N %T"]
        listed = subprocess.run(command, capture_output=True, text=True).stdout
        return dict(map(str.split, listed.splitlines()))

    def _spawn(self, name: str, *command: str) -> None:
        with (self.folder / f"{name}.out").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                [*ENDS_WITH_US, *command],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _await(self, condition: Callable[[], bool]) -> None:
        def holds() -> bool:
            for name, process in self._processes.items():
                if process.poll() is not None:
                    log = (self.folder / f"{name}.out").read_text()
                    raise OSError(f"{name} ended: {log[-2000:]}")
            return condition()

        eventually(holds, every_s=0.05)


def _add_address() -> None:
    """Without one besides loopback's, Slurm resolves no name. The link leads nowhere."""
    for words in (
        f"link add {INTERFACE} type veth peer name {INTERFACE}-end",
        f"address add 192.0.2.1/32 dev {INTERFACE}",
        f"link set {INTERFACE} up",
    ):
        subprocess.run(["ip", *words.split()], check=True, timeout=PATIENCE_S)


@contextmanager
def real_slurm(
    *,
    accounting: bool = False,
    has_nodes: bool = True,
    kinds: Sequence[str] = KINDS,
    settings: Mapping[str, str] | None = None,
    edit: Callable[[Path], object] = lambda folder: None,
) -> Iterator[Daemons]:
    """Inside the block, Slurm's commands are on PATH. `settings` replace those of slurm.conf.

    Only this thread, and what it starts there, can reach it. Raises OSError.
    """
    with TemporaryDirectory(prefix="shunter-slurm-") as name, own_network():
        folder = Path(name)
        folder.chmod(0o755)
        _add_address()
        for variable in list(os.environ):
            if variable.startswith(("SLURM", "SBATCH_", "SQUEUE_", "SINFO_", "SACCT_", "SRUN_")):
                del os.environ[variable]
        os.environ["PATH"] = f"{write_launchers(folder)}:{os.environ['PATH']}"
        os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
        extra = write_accounting(folder, plugins(), kinds) if accounting else {}
        write_site(folder, plugins(), kinds, {**extra, **(settings or {})})
        if not has_nodes:
            power_down(folder)
        edit(folder)
        daemons = Daemons(folder)
        try:
            daemons.start(accounting=accounting, has_nodes=has_nodes)
            yield daemons
        finally:
            daemons.stop()
