"""A Slurm site as its users and administrators see it."""

import json
import os
import pwd
import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

from tests.backends.processes import PATIENCE_S, eventually
from tests.engines.service import SHUNTER, Shunter
from tests.engines.slurm.calls import Calls
from tests.engines.slurm.daemons import Daemons

USER, OTHER_USER = "nobody", "daemon"
"""Every Debian has them. Slurm grants them nothing."""
STEER = ("--no-shadow", "--min-run=0")
HOSTILE = (
    "$(touch pwned)",
    "`touch pwned`; touch pwned",
    "a|b\n99|RUNNING|c",
    "x Priority=0 JobId=1 'q\" \\",
    "--help",
    "\x1b[2J[bold]<b>é",
)


def opt_in(*options: str, begin: str = "now+10minutes") -> tuple[str, str]:
    return f"--comment={' '.join(('shunter', *options))}", f"--begin={begin}"


def until(name: str) -> str:
    """A script that ends once `Site.finish` is given that name."""
    return f"while [ ! -e {name}.finish ]; do sleep 0.1; done"


def as_user(name: str) -> tuple[str, ...]:
    """It may still read, since Python and the programs can lie in a folder that only root opens."""
    if name == "root":
        return ()
    ids = f"--reuid={name}", f"--regid={pwd.getpwnam(name).pw_gid}", "--clear-groups"
    return "setpriv", *ids, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"


class Site(ExitStack):
    """Leaving it ends its services, and then its jobs."""

    poll: str | None = "0.3s"

    def __init__(self, daemons: Daemons) -> None:
        super().__init__()
        self.daemons = daemons
        self.folder = Path(mkdtemp(dir=daemons.folder))
        self.folder.chmod(0o777)
        self.calls = Calls(self.folder / "calls", daemons.folder / "bin")
        self.services: list[Shunter] = []
        self._env = {"PATH": self.calls.path, "SLURM_CONF": os.environ["SLURM_CONF"]}
        self.callback(self._empty_the_queue)
        self.callback(self.calls.stop_pausing)

    def run(self, *command: str, user: str = "root", stdin: str = "", env=None) -> str:
        done = subprocess.run(
            [*as_user(user), *command],
            input=stdin,
            env=env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert not done.returncode, done.stderr
        return done.stdout

    def shunter(self, *arguments: str, user: str = "root") -> str:
        """A command that needs no service."""
        return self.run(*SHUNTER, *arguments, user=user, env=self._env | {"HOME": str(self.folder)})

    def launch(
        self, *flags: str, state: Path | None = None, user: str = "root", before=()
    ) -> Shunter:
        service = Shunter(
            self.folder,
            *("--backend=slurm", *[f"--poll={self.poll}"] * bool(self.poll), *flags),
            state=state or self.folder / f"state-{len(self.services)}",
            env=self._env,
            before=(*before, *as_user(user)),
        )
        self.callback(service.kill)
        self.services.append(service)
        return service

    def serve(self, *flags: str, **options) -> Shunter:
        service = self.launch(*flags, **options)
        service.await_logged("ready")
        return service

    def sbatch(self, script: str, *flags: str, user: str = USER) -> str:
        command = ("sbatch", "--parsable", "--output=%j.out", "--open-mode=append", *flags)
        return self.run(*command, user=user, stdin=f"#!/bin/sh\n{script}\n").strip()

    def job(self, job_id: str) -> dict:
        (job,) = json.loads(self.run("scontrol", "--json", "show", "job", job_id))["jobs"]
        return job

    def state(self, job_id: str) -> str:
        return self.run("squeue", "--noheader", "--states=all", "--format=%T", "-j", job_id).strip()

    def queue(self, *, with_watchdog: bool = False) -> list[str]:
        rows = (it.partition(" ") for it in self.run("squeue", "-h", "--format=%i %j").split("\n"))
        listed = ((job, name) for job, _, name in rows if job[:1].isdigit())
        return [job for job, name in listed if with_watchdog or name != "shunter-watchdog"]

    def field(self, job_id: str, name: str) -> str:
        words = "squeue", "--noheader", "--states=all", f"--Format={name}:0", "-j", job_id
        return self.run(*words).strip()

    def output(self, job_id: str) -> list[str]:
        """From all its runs, without Slurm's own remarks."""
        path = self.folder / f"{job_id}.out"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line for line in lines if not line.startswith(("slurmstepd", "srun", "Terminated"))]

    def finish(self, name: str) -> None:
        (self.folder / f"{name}.finish").touch()

    def await_that(self, condition: Callable[[], object]) -> None:
        eventually(lambda: self.calls.tend() or condition(), 0.05, 3 * PATIENCE_S)

    def await_state(self, state: str, *job_ids: str) -> None:
        for job_id in job_ids:
            self.await_that(lambda: self.state(job_id) == state)  # noqa: B023

    def _empty_the_queue(self) -> None:
        def is_empty() -> bool:
            if left := self.queue(with_watchdog=True):
                subprocess.run(["scancel", *left], capture_output=True, timeout=PATIENCE_S)
            return not left

        eventually(is_empty, every_s=0.1)
