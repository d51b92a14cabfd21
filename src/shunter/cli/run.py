"""`shunter run`: schedule a file of jobs on this machine."""

import json
import os
import sys
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from shunter.cli.flags import Flags, with_flags
from shunter.cli.live import (
    check_network_options,
    find_machine,
    live_policy,
    live_settings,
    require_linux,
)
from shunter.cli.options import AsJson
from shunter.formats.service_options import LiveOptions


@with_flags(LiveOptions)
def run(
    jobs: Annotated[Path, typer.Argument(metavar="JOBS.yaml", help="The file of jobs.")],
    flags: Flags,
    logs: Annotated[
        Path, typer.Option(metavar="DIR", help="Each run adds a folder of logs here.")
    ] = Path("shunter-logs"),
    as_json: AsJson = False,
) -> None:
    """Run a file of jobs on this machine's GPUs and cores, and exit with their result."""
    require_linux("run")
    options = LiveOptions(**flags)

    from shunter.backends.local.backend import LocalBackend
    from shunter.backends.local.logs import new_log_folder
    from shunter.backends.network.switches import Switches
    from shunter.backends.request import bind
    from shunter.cli.run_references import consult, remember
    from shunter.engine.engine import Engine
    from shunter.estimate.estimator import Estimator
    from shunter.formats.clusters import read_cluster
    from shunter.formats.jobs_file import read_jobs_file
    from shunter.report.live_scene import Scene
    from shunter.report.live_summary import summary_data, summary_text
    from shunter.report.live_table import outliving, watching
    from shunter.service.board import State
    from shunter.service.loop import LiveLoop
    from shunter.service.measurements import measured_references
    from shunter.service.signals import catch_signals

    policy_type = live_policy(options.policy)
    declared = None if options.cluster is None else read_cluster(options.cluster)
    check_network_options(declared, options.routing, options.interleave)
    file = read_jobs_file(jobs, declared)
    machine = find_machine(file.slots, declared, jobs)
    settings = replace(
        live_settings(options, machine.cluster),
        restart_cost=flags.get("restart_cost", file.restart_cost),
        sample_fractions=file.sample_fractions,
    )
    bound = [bind(request, machine.cluster, machine.slot_cores) for request in file.requests]
    launches = {(job.id, kind): each for job, by_kind in bound for kind, each in by_kind.items()}
    folder = new_log_folder(logs)
    if any(len(job.sample_kinds) > 1 for job, _ in bound):
        # Loaded on first use, the solver would take a core from a sample that is being timed.
        import_module("shunter.policy.match.assignment")

    estimator = Estimator(machine.cluster, settings, partial(consult, machine.hardware_names))
    engine = Engine(machine.cluster, policy_type, estimator, live=True)
    switches = Switches(machine.cluster, file.site)
    loop = LiveLoop(engine, estimator, LocalBackend(machine, launches, folder, switches))
    kinds_asked = {request.job.id: list(request.options) for request in file.requests}
    scene = Scene(
        loop.board,
        machine.cluster,
        engine.reason,
        kinds_asked,
        folder,
        launches,
        estimator,
        switches,
    )

    with catch_signals(loop.interrupt) as caught:
        with watching(scene, sys.stderr) as watcher:
            loop.run([job for job, _ in bound], watcher)
        statuses, host = loop.board.jobs.values(), os.uname().nodename
        remember(measured_references(statuses, launches, machine.hardware_names, host))
        with outliving(sys.stdout):
            if as_json:
                print(json.dumps({"policy": options.policy, **summary_data(scene, loop.now_s())}))
            else:
                # An ASCII locale lacks the signs for a spread, and that must not fail the run.
                encoding = sys.stdout.encoding
                print(
                    summary_text(scene, loop.now_s()).encode(encoding, "replace").decode(encoding)
                )
    if caught:
        raise typer.Exit(128 + caught[0])
    if switches.left_behind or any(status.state is not State.FINISHED for status in statuses):
        raise typer.Exit(1)
