"""The one way in which Shunter reaches Slurm."""

import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from tempfile import TemporaryFile
from typing import NamedTuple

_PATIENCE_S = 90.0
_PERSONAL_DEFAULTS = ("SQUEUE_", "SINFO_", "SBATCH_", "SCANCEL_", "SCONTROL_", "SACCT_")
_READING = (("squeue",), ("sinfo",), ("sacct",), ("scontrol", "show"))
_LONGEST_CAUSE = 300


class SlurmError(Exception):
    """A program failed. What it was to change may have changed all the same."""


class Call(NamedTuple):
    """One command line of Slurm's, with its input."""

    words: tuple[str, ...]
    script: str = ""
    job_env: Mapping[str, str] | None = None
    """For sbatch to pass on. As its own environment, it would let a user direct root's program."""
    is_due_anyway: bool = False
    """Even after a failure earlier in its series."""


class Programs:
    """Runs Slurm's client programs, from argument lists and never through a shell."""

    def __init__(self, may_write: bool) -> None:
        self._may_write = may_write
        kept = (name for name in os.environ if not name.startswith(_PERSONAL_DEFAULTS))
        self._env = {name: os.environ[name] for name in kept} | {
            "SLURM_TIME_FORMAT": "%s",
            "SLURM_BITSTR_LEN": "0",
        }
        # Owners choose names and comments, so any fixed separator could forge a field or a row.
        self._separator = f"|{secrets.token_hex(6)}|"

    def speaks_for(self, uid: int) -> bool:
        """Whether that user's opt-in is addressed to this process. Advice is for everyone."""
        return not self._may_write or os.geteuid() in (0, uid)

    def run(self, call: Call) -> str:
        """Raises SlurmError."""
        words = call.words
        if not (self._may_write or any(words[: len(each)] == each for each in _READING)):
            raise SlurmError(f"shadow mode does not run {words[0]}")
        if call.job_env is None:
            return self._run(words, call.script, ())
        with TemporaryFile() as file:
            file.write("".join(f"{key}={text}\0" for key, text in call.job_env.items()).encode())
            file.seek(0)
            number = file.fileno()
            return self._run([*words, f"--export-file={number}"], call.script, [number])

    def read(self, *words: str) -> str:
        return self.run(Call(words))

    def table(self, words: Sequence[str], fields: Sequence[str]) -> Iterator[dict[str, str]]:
        """The rows of squeue or sinfo, with each spelling of nothing as an empty string."""
        form = ",".join(f"{field}:0{self._separator}" for field in fields)
        return self._rows([*words, "--noheader", f"--Format={form}"], fields)

    def records(self, options: Sequence[str], fields: Sequence[str]) -> Iterator[dict[str, str]]:
        """The same of sacct."""
        form = "--parsable", f"--delimiter={self._separator}", f"--format={','.join(fields)}"
        return self._rows(["sacct", "--noheader", *options, *form], fields)

    def _rows(self, words: Sequence[str], fields: Sequence[str]) -> Iterator[dict[str, str]]:
        *cells, rest = self.read(*words).split(self._separator)
        if rest.strip() or len(cells) % len(fields):
            raise SlurmError(f"{words[0]} printed something other than the fields asked for")
        plain = ["" if (cell := each.strip()) in ("(null)", "N/A") else cell for each in cells]
        for at in range(0, len(plain), len(fields)):
            yield dict(zip(fields, plain[at : at + len(fields)], strict=True))

    def _run(self, words: Sequence[str], script: str, files: Sequence[int]) -> str:
        try:
            done = subprocess.run(
                words,
                input=script,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=self._env,
                pass_fds=files,
                timeout=_PATIENCE_S,
            )
        except subprocess.TimeoutExpired:
            raise SlurmError(f"{words[0]} did not answer in {_PATIENCE_S:g} s") from None
        except OSError as error:
            raise SlurmError(f"cannot run {words[0]}: {error.strerror}") from None
        if done.returncode:
            cause = " ".join((done.stderr or done.stdout).split())[-_LONGEST_CAUSE:]
            cause = cause or f"exit status {done.returncode}"
            raise SlurmError(cause if cause.startswith(words[0]) else f"{words[0]}: {cause}")
        return done.stdout
