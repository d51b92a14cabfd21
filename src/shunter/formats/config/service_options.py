"""The settings of `run` and `serve`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.limits import MAX_NUMBER
from shunter.formats.text.values import parse_memory_mib
from shunter.model.declaration import Setting, time_setting
from shunter.model.errors import InputError, quoted
from shunter.model.settings import POLICIES, TEAMS_FILE, SchedulerOptions

_SLURM, _RULES = "Under Slurm", "Rules for submitted jobs"
_ADDRESS = re.compile(r"(?:(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):)?([0-9]{1,5})")


class Address(NamedTuple):
    """Where the service listens for TCP."""

    host: str
    port: int


def parse_address(text: str) -> Address:
    """`PORT` or `HOST:PORT`. Only a host that is written out leaves loopback."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or not 0 < int(match[3]) < 2**16:
        raise ValueError(f"{quoted(text)} is not PORT or HOST:PORT, with a port from 1 to 65535")
    return Address(match[1] or match[2] or "127.0.0.1", int(match[3]))


def _kubernetes(help: str, metavar: str | None = "NAME", **more: Any) -> Setting:
    return Setting(help, "Under Kubernetes", metavar, backends=("kubernetes",), **more)


def _slurm_time(help: str, least_s: float = 0.1, **more: Any) -> Setting:
    return time_setting(help, _SLURM, least_s=least_s, backends=("slurm",), **more)


def _cap(help: str) -> Setting:
    return Setting(help, _RULES, "N", bounds=(1, 200_000))


class Tls(NamedTuple):
    """The files with which the service speaks HTTPS."""

    certificate: Path
    key: Path


@dataclass(frozen=True, kw_only=True)
class LiveOptions(SchedulerOptions):
    """The settings that `run` and `serve` both take."""

    policy: Annotated[
        str,
        Setting(
            "Who runs when, and on what: such as fifo, backfill, fairshare or allox.",
            POLICIES,
            "NAME",
        ),
    ] = "shunter"
    cluster: Annotated[
        str | None,
        Setting(
            "Schedule on these devices, even ones that this machine lacks. Under Kubernetes or"
            " Slurm, it gives only the fabric.",
            metavar="FILE|KIND=NODESxDEVICES,...",
            shown_default="this machine's",
        ),
    ] = None
    teams: Annotated[Path | None, TEAMS_FILE] = None


@dataclass(frozen=True, kw_only=True)
class ServiceConfig(LiveOptions):
    """The settings of `serve`. Each is a key of its configuration file, and most are flags."""

    backend: Annotated[str, Setting("What runs the jobs.", metavar="local|kubernetes|slurm")] = (
        "local"
    )
    state: Annotated[
        Path | None,
        Setting(
            "The folder for the store, logs and socket. Clients name it in SHUNTER_STATE.",
            metavar="DIR",
        ),
    ] = None
    listen: Annotated[
        Address | None,
        Setting(
            "Also serve TCP and the dashboard, with tokens.",
            metavar="[HOST:]PORT",
            parse=parse_address,
        ),
    ] = None
    tls: Annotated[Tls | None, Setting("Serve HTTPS, and not HTTP.", has_flag=False)] = None
    admins: Annotated[
        list[int],
        Setting("Who may change any job, besides the service's own user.", has_flag=False),
    ] = field(default_factory=list)
    open_metrics: Annotated[bool, Setting("Serve /metrics without a token.", has_flag=False)] = (
        False
    )
    log_limit: Annotated[
        int,
        Setting(
            "The most that a job's log holds in the state folder.",
            metavar="SIZE",
            shown_default="4G",
            bounds=(1, 2**40),
            parse=parse_memory_mib,
            backends=("local",),
        ),
    ] = 4096
    default_time: Annotated[
        float | None, time_setting("The time limit of a job that gives none.", _RULES, 1)
    ] = None
    max_time: Annotated[float | None, time_setting("The longest time limit.", _RULES, 1)] = None
    gpus_per_user: Annotated[int | None, _cap("The most GPUs that one user may hold.")] = None
    running_per_user: Annotated[int | None, _cap("The most jobs that one user may run.")] = None
    jobs_per_user: Annotated[int, _cap("The most jobs that one user may have queued.")] = 50_000
    reclaim_idle: Annotated[
        float | None,
        time_setting(
            "End a job whose GPUs have all been idle so long, after a warning.",
            _RULES,
            1,
            shown_default="never",
            backends=("local", "slurm"),
        ),
    ] = None
    notify: Annotated[
        dict[str, str], Setting("Where users may have notifications sent.", has_flag=False)
    ] = field(default_factory=dict)
    notify_idle: Annotated[
        str | None, Setting("The destination that hears of every idle job.", has_flag=False)
    ] = None
    cgroup: Annotated[
        Path | None,
        Setting(
            "A cgroup v2 folder that is delegated to the service, in which it confines jobs.",
            metavar="DIR",
            shown_default="its own, if systemd has delegated that",
            backends=("local",),
        ),
    ] = None
    network: Annotated[
        NetworkAccess | None,
        Setting("How nodes and switches are reached.", has_flag=False),
    ] = None
    shadow: Annotated[
        bool | None,
        Setting(
            "Under Kubernetes or Slurm: change nothing, and say what it would do.",
            shown_default="on under Slurm",
            backends=("kubernetes", "slurm"),
        ),
    ] = None
    kubeconfig: Annotated[
        Path | None, _kubernetes("The credentials; by default the pod's own.", "FILE")
    ] = None
    scheduler_name: Annotated[str, _kubernetes("The schedulerName to answer to.")] = "shunter"
    lease_namespace: Annotated[
        str | None, _kubernetes("Where the Lease is; by default the credentials' namespace.")
    ] = None
    deployment: Annotated[
        str | None, _kubernetes("The Deployment that runs it, beside the Lease.", has_flag=False)
    ] = None
    job_namespaces: Annotated[
        list[str], _kubernetes("Where `submit --image` may make pods.", has_flag=False)
    ] = field(default_factory=list)
    job_template: Annotated[
        Path | None, _kubernetes("The pod template of `submit --image`.", has_flag=False)
    ] = None
    api_rate: Annotated[
        float, _kubernetes("The most requests a second.", "N", bounds=(1, MAX_NUMBER))
    ] = 1000
    poll: Annotated[
        float | None,
        _slurm_time("The gap between reads of Slurm.", shown_default="5s, or 12s in shadow mode"),
    ] = None
    hand_back_after: Annotated[
        float, _slurm_time("Slurm takes its jobs back once the service is silent so long.", 4)
    ] = 120.0
    watchdog_options: Annotated[
        str,
        Setting(
            "More options of sbatch for the job that does so.", _SLURM, "TEXT", backends=("slurm",)
        ),
    ] = ""
    start_timeout: Annotated[
        float, _slurm_time("Take back a released job that has not started by then.")
    ] = 60.0
    partition: Annotated[
        str | None, Setting("Where `submit` runs jobs.", _SLURM, "NAME", backends=("slurm",))
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_time and (self.default_time or 0) > self.max_time:
            raise InputError("--default-time is longer than --max-time")
        if self.notify_idle and self.notify_idle not in self.notify:
            raise InputError(f"notify_idle: `notify` has no destination {quoted(self.notify_idle)}")

    @property
    def url(self) -> str | None:
        """Where a browser on this machine finds the service."""
        if not self.listen:
            return None
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.listen.host, self.listen.host)
        host = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls else 'http'}://{host}:{self.listen.port}/"
