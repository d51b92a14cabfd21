"""Ended jobs as a trace, which `simulate` replays."""

from collections.abc import Iterable, Iterator

from shunter.model.trace import TraceRow
from shunter.service.jobs.tasks import Task
from shunter.service.setup import Setup


def trace_rows(tasks: Iterable[Task], setup: Setup) -> Iterator[TraceRow]:
    """Each job as it last ran, from when it became eligible: a replay knows no dependencies."""
    spec, configs = None, {}
    for task in tasks:
        if task.spec is not spec:
            spec, configs = (
                task.spec,
                {each.kind: each for each in setup.bind(task.spec).configs},
            )
        assert task.kind and task.start_s
        config, body = configs.get(task.kind), spec.description
        yield TraceRow(
            task.id,
            # A retry or a release makes a job eligible anew.
            min(task.eligible_s or spec.submit_s, task.start_s),
            len(task.devices.split()),
            task.ran_s,
            user=spec.user,
            team=spec.team,
            kinds=(task.kind,),
            cpu_milli=config.cpu_milli * len(config.parts) if config else 0,
            memory_mib=config.memory_mib * len(config.parts) if config else 0,
            time_limit_s=body.time_limit_s,
            priority=body.priority,
            preemptible=body.preemptible,
            name=spec.name,
        )
