"""Copies the live state for a forecast. For the writer's thread."""

from collections.abc import Iterable, Sequence

from shunter.engine.snapshot import SavedJob
from shunter.service.forecast.figures import Withheld
from shunter.service.forecast.scene import Deferred, Gates, Scene, Throttle, capture
from shunter.service.scheduler import Scheduler
from shunter.service.tasks import NO_TASK, Fate, Spec, Task


def scene_of(scheduler: Scheduler, advise: Sequence[str], trial: Spec | None = None) -> Scene:
    """A `trial` takes part as one job, with its spec's id."""
    register, engine = scheduler.register, scheduler.engine
    deferred, throttles = [], {}
    for spec in [*register.specs.values(), *filter(None, [trial])]:
        tasks: Iterable[Task] = [Task(spec, NO_TASK)] if spec is trial else spec.live.values()
        after, withheld = _awaited(scheduler, spec)
        for task in tasks:
            if spec.body.throttle:
                throttles[task.id] = Throttle(spec.id, spec.body.throttle)
            if not task.offered and task.fate is not Fate.CANCELLED:
                saved = SavedJob(task.job(), task.runs, task.served_s, task.done)
                deferred.append(Deferred(saved, after, Withheld.HELD if task.is_held else withheld))
    snapshot = engine.snapshot()._replace(now_s=register.now_s)
    policy, gates = scheduler.setup.policy, Gates(deferred, throttles)
    return capture(engine.ledger, scheduler.estimator, policy, snapshot, gates, advise)


def _awaited(scheduler: Scheduler, spec: Spec) -> tuple[list[str], Withheld | None]:
    after, withheld = [], None
    for each in spec.body.dependencies:
        if live := scheduler.register.live(each.job):
            after += [task.id for task in live if task.fate is not Fate.CANCELLED]
            withheld = Withheld.AWAITS_FAILURE if each.condition == "afternotok" else withheld
    return after, withheld
