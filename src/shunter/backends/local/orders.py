"""What a run's supervisor on one node is told: the command, its limits and its environment."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import ceil, inf
from pathlib import Path
from shutil import disk_usage
from tempfile import gettempdir
from uuid import uuid4

from shunter.backends.launch import KeptScript, User
from shunter.backends.local.confinement import device_filter
from shunter.backends.local.confinement.cgroups import DEVICES, Cgroups
from shunter.backends.local.hardware.gpu_watch import GpuWatch
from shunter.backends.local.hardware.machine import Machine
from shunter.backends.local.identity import remove_as
from shunter.backends.local.logs import LogFolder
from shunter.backends.local.rendezvous import LOOPBACK, Rendezvous, inheritable
from shunter.backends.local.run import LocalRun
from shunter.backends.local.slurm_setting import ON_PATH, install_programs, slurm_variables
from shunter.backends.local.supervision.member import Member
from shunter.backends.local.supervision.output import LogRoom
from shunter.backends.local.supervision.script_copy import ScriptOrder
from shunter.backends.local.supervision.spawn import LaunchOrder
from shunter.formats.config.network_access import NetworkAccess
from shunter.formats.jobs.description import Recipient
from shunter.formats.jobs.values import RESERVED, RUN_TOKEN
from shunter.model.cluster import Slot
from shunter.model.commands import Start

_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


@dataclass(frozen=True)
class Orders:
    """Writes the order for each node of a run, and makes the cgroup that it names."""

    machine: Machine
    gpus: GpuWatch
    access: NetworkAccess
    logs: LogFolder
    cgroups: Cgroups | None
    logs_cut: dict[User | None, tuple[int, int]] = field(default_factory=dict)
    """How many of each user's last logs in a row were cut, and the bytes that were then free."""

    def of(self, run: LocalRun, member: Member) -> LaunchOrder:
        """Raises OSError."""
        start, launch, job = run.start, run.launch, run.launch.job
        slot, is_whole = start.placement[member.rank], start.sample is None
        node, own = self.machine.cluster.nodes[slot.node].name, launch.arguments(start.sample)
        arguments = self.access.on_node(node, own)
        where = f"{start.config.kind} of {node}" if start.placement[1:] else start.config.kind
        # A run on GPUs has none, and so is not pinned.
        cores = sorted({core for each in self.machine.devices_at(slot) for core in each.cores})
        cgroup, log = self.confine(run, member), self.logs.of_launch(start, launch)
        hides_gpus = bool(cgroup and self._hide_other_gpus(cgroup, slot))
        left_s, ahead_s = launch.time_left_s(start), job.warn_ahead_s or inf
        has_error_log = is_whole and launch.error_log not in (None, log)
        return LaunchOrder(
            arguments=arguments,
            terminal=job.terminal,
            workdir=str(launch.workdir),
            env=self._environment(run, member, cores, hides_gpus),
            script=self._script(run, member, len(arguments) - len(own)),
            cores=cores,
            cgroup=str(cgroup) if cgroup else None,
            token=member.token,
            user=launch.user,
            umask=job.umask,
            log=str(log),
            is_state_log=log == self.logs.of_run(start).absolute(),
            log_room=self._log_room(launch.user),
            error_log=str(launch.error_log) if has_error_log else None,
            input=str(launch.input) if launch.input else None,
            truncate=job.truncate and is_whole and not (launch.restarts or member.rank),
            heading=f"{datetime.now():%F %T} on {where}: {shlex.join(arguments)}",
            reports=str(run.reports) if run.reports else None,
            time_limit_s=left_s,
            # A warning at its very start would only kill it.
            warn_ahead_s=ahead_s if ahead_s < (left_s or 0.0) else None,
            grace_s=job.effective_grace_s,
            stop_signal=launch.stop_signal,
            whole_tree=job.recipient == Recipient.TREE,
            folder=str(member.folder.path) if run.lasting else None,
        )

    def confine(self, run: LocalRun, member: Member) -> Path | None:
        """Its cgroup, with its limits set. Raises OSError."""
        if not self.cgroups:
            return None
        name = f"job-{run.start.job_id}-run-{run.start.run_id}-{member.rank}"
        return self.cgroups.limit(name, run.start.config.memory_mib)

    def note_end(self, run: LocalRun, member: Member) -> None:
        """Of a run's processes on one node."""
        user, report = run.launch.user, member.record and member.record.get("report")
        if report and "is_log_cut" in report:
            cuts, _ = self.logs_cut.pop(user, (0, 0))
            if report["is_log_cut"]:
                self.logs_cut[user] = cuts + 1, disk_usage(self.logs.path).free
        elif not report and (script := run.launch.script(run.start.sample)):
            # Its supervisor did not live to remove the copy.
            remove_as(
                user, script.original.with_name(self._copy_name(script, run.start, member.rank))
            )

    def _log_room(self, user: User | None) -> LogRoom | None:
        if not (limit_bytes := self.logs.limit_bytes):
            return None
        cuts, free_bytes = self.logs_cut.get(user, (0, 0))
        if cuts and disk_usage(self.logs.path).free > 2 * free_bytes:
            cuts, self.logs_cut[user] = 0, (0, 0)
        disk = self.logs.path.stat().st_dev
        return LogRoom(disk=disk, limit_bytes=limit_bytes, logs_cut=cuts)

    def _copy_name(self, script: KeptScript, start: Start, rank: int) -> str:
        return script.copy_name(f"{self.logs.path} {start.job_id} {rank}")

    def _hide_other_gpus(self, cgroup: Path, slot: Slot) -> bool:
        assert self.cgroups
        if DEVICES in self.cgroups.gaps or (minors := self.gpus.minors(slot)) is None:
            return False
        device_filter.allow_only(cgroup, minors)
        if others := self.gpus.other_amd_minors(slot):
            device_filter.close_dri(cgroup, others)
        return True

    def _environment(
        self, run: LocalRun, member: Member, cores: list[int], hides_gpus: bool
    ) -> dict[str, str]:
        start, launch, rank = run.start, run.launch, member.rank
        first, slot = start.placement[0], start.placement[rank]
        base = inheritable({**({} if run.lasting else os.environ), **launch.job.env})
        env = {**launch.defaults(), **base, "PWD": str(launch.workdir)}
        if threads := len(cores) or ceil(start.config.cpu_milli / 1000):
            env |= dict.fromkeys(_THREAD_COUNTS, str(max(threads // launch.job.slurm_tasks, 1)))
        if slot_kind := self.machine.slot_kinds.get(start.config.kind):
            env |= slot_kind.env
        node = self.machine.cluster.nodes[first.node].name
        address = self.access.address(node, next(iter(first.devices), 0))
        env |= Rendezvous(address or LOOPBACK, run.plan.port).variables(start, rank)
        if launch.job.slurm_env is not None:
            on_machine = self.gpus.indexes(slot, sees_only_these=False)
            env |= _as_text(slurm_variables(start, launch, rank, threads, on_machine))
        env |= launch.job.extra_env
        if launch.job.slurm_env is not None:
            programs = install_programs(self.logs.path / "programs")
            env["PATH"] = f"{programs}{os.pathsep}{env.get('PATH', os.defpath)}"
            # A login shell may set PATH afresh, and reads this file after that.
            env.setdefault("BASH_ENV", str(programs / ON_PATH))
        uuids = [each.gpu_uuid for each in self.machine.devices_at(slot) if each.gpu_uuid]
        given = launch.variables(start) | {
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            **self.gpus.variables(slot, sees_only_these=hides_gpus),
            "SHUNTER_CADENCE": run.cadence,
            "SHUNTER_GPU_UUIDS": ",".join(uuids),
            "SHUNTER_REPORTS": run.reports,
            RUN_TOKEN: member.token,
        }
        return {name: text for name, text in env.items() if name not in RESERVED} | _as_text(given)

    def _script(self, run: LocalRun, member: Member, words_before: int) -> ScriptOrder | None:
        if not (script := run.launch.script(run.start.sample)):
            return None
        return ScriptOrder(
            position=words_before + script.position,
            base64=script.base64,
            original=str(script.original),
            copy_name=self._copy_name(script, run.start, member.rank),
            elsewhere=f"{gettempdir()}/shunter-{uuid4().hex}{script.original.suffix}",
        )


def _as_text(variables: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in variables.items() if value is not None}
