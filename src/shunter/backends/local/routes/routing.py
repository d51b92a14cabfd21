"""Gives a run with routes a route supervisor, and hears from it whether the run may begin."""

import json
import shlex
from collections import Counter
from contextlib import suppress

from shunter.backends.local.logs import LogFolder
from shunter.backends.local.routes import route_supervisor as route_supervisor
from shunter.backends.local.routes.child import Child
from shunter.backends.local.run import LocalRun
from shunter.backends.local.supervision.orders import Orders
from shunter.backends.network.switches import Switches
from shunter.model.events import Outcome

_TRIES = 3


class RouteControl:
    def __init__(self, switches: Switches, orders: Orders, logs: LogFolder) -> None:
        self._switches = switches
        self._orders = orders
        self._logs = logs
        self._failures: Counter[str] = Counter()

    def begin(self, run: LocalRun) -> Child | None:
        """None if there is nothing to apply. Raises OSError."""
        self._logs.note(run.start, run.launch, self._switches.shown(run.start))
        if not (run.start.route and self._switches.access.route_command):
            return None
        return Child(route_supervisor.__file__, self._order(run), self._logs.of_run(run.start))

    def newly_applied(self, run: LocalRun, received: bytes) -> bool:
        routed = self._switches.routed
        if run.start.run_id in routed or not received.startswith(route_supervisor.APPLIED):
            return False
        routed.add(run.start.run_id)
        self._failures.pop(run.start.job_id, None)
        return True

    def ended(self, run: LocalRun, received: bytes) -> None:
        report = self._report(run, received.removeprefix(route_supervisor.APPLIED))
        self._switches.left_behind += report["left_behind"]
        if run.start.run_id not in self._switches.routed:
            self._refuse(run, report["error"])

    def _order(self, run: LocalRun) -> route_supervisor.RouteOrder:
        return self._orders.for_routes(self._switches.edits(run.start), self._logs.path)

    def _report(self, run: LocalRun, received: bytes) -> route_supervisor.RouteReport:
        with suppress(ValueError):
            report: route_supervisor.RouteReport = json.loads(received)
            return report
        changes = self._order(run)["changes"]
        left = [shlex.join(words) for change in changes for words in change["withdraw"]]
        return route_supervisor.RouteReport(
            error="the process that applied them died", left_behind=left
        )

    def _refuse(self, run: LocalRun, error: str) -> None:
        """The run's routes were not applied, so it never began."""
        if run.told_to_stop:
            run.end_early(Outcome.STOPPED)
            return
        self._failures[run.start.job_id] += 1
        hopeless = self._failures[run.start.job_id] >= _TRIES
        error = f"cannot apply its routes{f' in {_TRIES} tries' if hopeless else ''}: {error}"
        run.end_early(Outcome.FAILED if hopeless else Outcome.NOT_STARTED, error)
        self._logs.note(run.start, run.launch, [error])
