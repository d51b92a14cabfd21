"""Turns accepted actions into commands, holding each start until its devices are really free."""

from shunter.model.commands import Command, Start, Stop
from shunter.model.fabric import Route
from shunter.state.entries import Run


class Dispatcher:
    def __init__(self) -> None:
        self.leaving: dict[int, Run] = {}
        """Stopped runs whose exit is not yet confirmed."""
        self.reserved: dict[int, Run] = {}
        self._commands: list[Command] = []

    def start(self, run: Run) -> None:
        self.reserved[run.id] = run

    def stop(self, run: Run) -> None:
        if run.launched:
            self.leaving[run.id] = run
            self._commands.append(Stop(run.id))
        else:
            del self.reserved[run.id]

    def blocker(self, run: Run) -> Run | None:
        """A stopped run that must leave before this one can be launched."""
        return next((other for other in self.leaving.values() if _collide(run, other)), None)

    def flush(self, now_s: float) -> list[Command]:
        commands, self._commands = self._commands, []
        for run in list(self.reserved.values()):
            if not self.leaving or not self.blocker(run):
                del self.reserved[run.id]
                run.launched, run.start_s = True, now_s
                run.state.runs += 1
                commands.append(start_of(run))
        return commands


def start_of(run: Run) -> Start:
    where = run.config, run.placement, run.batch_size
    return Start(run.id, run.state.job.id, *where, run.sample, run.packed, run.route)


def _collide(run: Run, other: Run) -> bool:
    if run.state.job.id == other.state.job.id or _needs_its_links(run.route, other.route):
        return True
    ours, theirs = run.config, other.config
    share_host = (ours.cpu_milli and theirs.cpu_milli) or (ours.memory_mib and theirs.memory_mib)
    held = dict(other.placement)
    return any(
        node in held and (share_host or not set(devices).isdisjoint(held[node]))
        for node, devices in run.placement
    )


def _needs_its_links(route: Route | None, other: Route | None) -> bool:
    if not (route and other and route.exclusive):
        return False
    switches = {circuit.switch for circuit in route.circuits}
    return not set(route.links).isdisjoint(other.links) or any(
        circuit.switch in switches for circuit in other.circuits
    )
