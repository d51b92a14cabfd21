"""Under a site: what the store adds to its word, and a new engine after each of its surveys."""

from dataclasses import replace
from itertools import count

from shunter.backends.site import News, Seated
from shunter.engine.engine import Engine
from shunter.engine.snapshot import SavedJob, SavedRun, Snapshot
from shunter.estimate.estimator import Estimator
from shunter.model.commands import Start
from shunter.model.job import Config, Job
from shunter.service.board import Stay
from shunter.service.recovery import ended_jobs, past_use
from shunter.service.register import Register
from shunter.service.runs import MISFIT, Runs
from shunter.service.setup import Setup
from shunter.service.store.reads import Reads
from shunter.service.tasks import Fate, LiveRun, Task
from shunter.service.visitors import Visitors


def recall(
    visitors: Visitors,
    setup: Setup,
    reads: Reads,
    register: Register,
    runs: Runs,
    estimator: Estimator,
) -> None:
    """Jobs keep their ids. Where their runs are, the first survey will say."""
    tasks = {task.id: task for task in reads.live()}
    for spec in {task.spec for task in tasks.values()}:
        spec.bound, spec.all_finished = setup.bind(spec), bool(reads.finished_well(spec.id))
    for task in tasks.values():
        visitors.enlist(task)
    starts, stopping = [], set()
    for stored in reads.runs():
        starts.append(start := replace(stored.start, placement=(), route=None))
        task = runs.tasks[start.run_id] = tasks[start.job_id]
        task.run = LiveRun(Stay(start, stored.start_s), stored.stopping)
        stopping |= {start.run_id} if stored.stopping else set()
    register.drained = reads.drained()
    register.enter(tasks.values(), reads.finished_well)
    register.outbox.cancelled += [task.id for task in tasks.values() if task.fate is Fate.CANCELLED]
    runs.hear(visitors.site.recover(starts, stopping), visitors.site.exit_of)
    for each in ended_jobs(setup, reads):
        estimator.ended(*each)
    register.log("recovered", jobs=len(tasks), runs=len(starts))


def resurvey(
    news: News,
    visitors: Visitors,
    setup: Setup,
    reads: Reads,
    register: Register,
    runs: Runs,
    old: Engine,
    new: Engine,
) -> None:
    survey, last = news.survey, old.snapshot()
    before = {each.job.id: each for each in last.jobs}
    assert survey
    for spec in register.specs.values():
        if not spec.origin:
            spec.bound = setup.bind(spec)
    outside = (origin for origin, task in visitors.tasks.items() if task.spec.origin)
    # A job that is not told of has gone.
    visitors.hear_jobs(replace(news, jobs=dict.fromkeys(outside) | news.jobs), new)
    run_ids, saved_runs = count(max(old.ledger.next_run_id, reads.next_run_id())), {}
    for origin, seated in survey.runs.items():
        task = visitors.tasks[origin]
        if not (bound := task.spec.bound).job.configs:
            # The site has found it a place, though the engine could not have.
            task.spec.bound = bound._replace(job=replace(bound.job, configs=(seated.config,)))
        if task.run:
            _move(task.run, task.spec.bound.job, seated)
        else:
            _adopt(task, seated, next(run_ids), register, runs)
        assert task.run
        task.run.stopping = origin in survey.stopping
        # A run that is on no node is hidden from the policy, as one that is leaving is.
        task.offered = bool(seated.placement) and not task.run.stopping
        saved_runs[task] = SavedRun(task.run.start, task.run.stay.start_s, not task.offered)
    # The register has all that these would tell.
    register.take_events()
    jobs, protected = [], {visitors.tasks[origin] for origin in survey.protected}
    for task in filter(lambda task: task.offered, register.tasks.values()):
        job = _as_it_runs(task.job(), task.run.start) if task.run else task.job()
        job = replace(job, preemptible=False) if task in protected else job
        saved = before.get(task.id) or SavedJob(job, waiting_since_s=job.submit_s)
        jobs.append(
            saved._replace(job=job, stays=task.runs, served_s=task.served_s, done=task.done)
        )
    nodes = enumerate(setup.cluster.nodes)
    snapshot = Snapshot(
        register.now_s,
        next(run_ids),
        tuple(jobs),
        tuple(saved_runs.values()),
        drained=frozenset(index for index, node in nodes if node.name in register.drained),
        memory=last.memory,
        past_use=tuple(past_use(reads, register.now_s)),
    )
    for refused in new.restore(snapshot):
        register.set_fate(register.tasks[refused.job_id], Fate.HELD, MISFIT)
    for task in list(register.tasks.values()):
        if task.run and task.fate:
            register.take_back(task)
        elif task.error == MISFIT and not new.refusal(task.job()):
            register.set_fate(task, None)
    register.closed.clear()
    visitors.hear_nodes(visitors.site.adopt(run.start for run in saved_runs.values()))
    visitors.has_surveyed = True
    register.log("surveyed", nodes=len(setup.cluster.nodes), jobs=len(jobs), runs=len(saved_runs))


def _adopt(task: Task, seated: Seated, run_id: int, register: Register, runs: Runs) -> None:
    job = task.spec.bound.job
    if task.is_held:
        task.fate, task.error = None, ""
    register.gates.leave(task)
    config = _own_config(job, seated.config)
    runs.start(Start(run_id, task.id, config, seated.placement, job.batch_size), "adopted")
    assert task.run
    task.start_s = task.run.stay.start_s = min(seated.start_s, register.now_s)
    register.gates.join(task)


def _move(run: LiveRun, job: Job, seated: Seated) -> None:
    config = _own_config(job, seated.config)
    run.stay.run = replace(run.start, config=config, placement=seated.placement, route=None)


def _own_config(job: Job, found: Config) -> Config:
    same = (each for each in job.configs if each._replace(eligible=found.eligible) == found)
    return next(same, found)


def _as_it_runs(job: Job, start: Start) -> Job:
    """Policies expect a run to have one of its job's configurations."""
    kinds = {each.kind for each in job.configs}
    if start.config in job.configs or (job.elastic and start.config.kind in kinds):
        return job
    return replace(job, configs=(start.config,), elastic=None, sample_kinds=frozenset())
