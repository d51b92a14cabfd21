"""The work of `shunter run`: a service in this process, with its store in memory."""

import json
import os
import signal
import sys
import time
from base64 import b64decode
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

from shunter.backends.local.backend import LocalBackend
from shunter.backends.local.logs import new_log_folder
from shunter.backends.network.switches import Switches
from shunter.cli.flags import Flags
from shunter.cli.serving.setup import (
    declared_cluster,
    find_machine,
    live_policy,
    live_settings,
    make_setup,
)
from shunter.formats.config.service_options import LiveOptions
from shunter.formats.jobs.description import JobDescription
from shunter.formats.jobs.jobs_file import read_jobs_file
from shunter.formats.jobs.sbatch_lines import options_in
from shunter.report.foreground.progress import REFRESH_S, watching
from shunter.report.foreground.summary import summary_data, summary_text
from shunter.report.foreground.view import JobStatus, RunView, State
from shunter.report.text import as_text, outliving
from shunter.service.access import Caller
from shunter.service.errors import Unavailable
from shunter.service.jobs.register import Notice
from shunter.service.loop.scheduler import Scheduler
from shunter.service.service import Service


def run_file(path: Path, flags: Flags, logs: Path, as_json: bool) -> int:
    """Gives the exit status."""
    options = LiveOptions(**flags)
    live_policy(options)
    declared = declared_cluster(options)
    file = read_jobs_file(path, declared)
    for _, job in file.jobs:
        _warn_of_sbatch_lines(job)
    machine = find_machine(file.slots, declared, path)
    settings = replace(
        live_settings(options, machine.cluster),
        restart_cost=flags.get("restart_cost", file.restart_cost),
        sample_fractions=file.sample_fractions,
    )
    switches, has_news = Switches(machine.cluster, file.network), Event()
    with (
        catch_signals(has_news.set) as caught,
        TemporaryDirectory(prefix="shunter-", ignore_cleanup_errors=True) as folder,
    ):
        jobs = {each.name: JobStatus(each) for _, each in file.jobs}
        view = RunView(jobs, machine.cluster, new_log_folder(logs), switches, time.time())
        backend = partial(LocalBackend, machine, view.logs, switches, Path(folder), lasting=False)
        setup = make_setup(options, settings, machine.cluster, backend, machine)
        with watching(view, sys.stderr) as show:

            def watch(scheduler: Scheduler, notices: Sequence[Notice]) -> None:
                show(scheduler, notices)
                if notices:
                    has_news.set()

            setup.watcher, setup.names_are_ids = watch, True
            with Service(setup, None) as service, _unless_crashed(service):
                owned = [
                    (Caller(os.geteuid(), user, is_admin=True), job) for user, job in file.jobs
                ]
                service.submit_together(owned)
                _see_through(service, has_news, caught)
        view.close(now_s := time.time())
        _print_summary(view, now_s, options.policy, as_json)
    has_failed = any(status.state is not State.FINISHED for status in view.jobs.values())
    return 128 + caught[0] if caught else int(has_failed or bool(switches.left_behind))


def _warn_of_sbatch_lines(job: JobDescription) -> None:
    for word, script in job.scripts.items():
        lines = b64decode(script).decode(errors="replace").split("\n")
        if options := [each.written for each in options_in(lines, Path(word))]:
            cause = f"a jobs file ignores {', '.join(options)} in {word}; use `shunter submit`"
            print(as_text(f"shunter: warning: {job.name}: {cause}"), file=sys.stderr)


@contextmanager
def _unless_crashed(service: Service) -> Iterator[None]:
    """It has logged why, and its jobs count as interrupted."""
    try:
        yield
    except Unavailable:
        if not service.has_crashed:
            raise


def _see_through(service: Service, has_news: Event, caught: list[int]) -> None:
    """The first signal stops all runs. On the second, closing the service kills them."""
    is_cancelled = False
    while len(caught) < 2 and service.has_work():
        if caught and not is_cancelled:
            is_cancelled = True
            service.cancel_all(Caller(os.geteuid(), "a signal", is_admin=True))
        has_news.wait(REFRESH_S)
        has_news.clear()


def _print_summary(view: RunView, now_s: float, policy: str, as_json: bool) -> None:
    with outliving(sys.stdout):
        if as_json:
            print(json.dumps({"policy": policy, **summary_data(view, now_s)}))
        else:
            # An ASCII locale lacks the signs for a spread, and that must not fail the run.
            encoding = sys.stdout.encoding
            print(summary_text(view, now_s).encode(encoding, "replace").decode(encoding))


@contextmanager
def catch_signals(interrupt: Callable[[], None]) -> Iterator[list[int]]:
    """Yield the list of signals caught so far. `interrupt` is called on a thread of its own.

    A handler would not do: it waits for the main thread, which may just have gone to sleep.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        # Under nohup it is ignored, and the jobs are meant to outlive the terminal.
        numbers.append(signal.SIGHUP)
    caught: list[int] = []
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def relay() -> None:
        while received := os.read(reader, 1):
            # A closing terminal hangs up twice, which must not cost the jobs their grace.
            if received[0] in numbers and not (caught and received[0] == signal.SIGHUP):
                caught.append(received[0])
                interrupt()

    thread = Thread(target=relay, daemon=True)
    thread.start()
    earlier_fd = signal.set_wakeup_fd(writer)
    earlier = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        yield caught
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(earlier_fd)
        os.close(writer)
        thread.join()
        os.close(reader)
