"""Kills a real service at random moments under load, and judges it by the marks that jobs leave."""

import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

from benchmarks.harness import table
from shunter.cli.app import main
from shunter.remote.client import Client
from shunter.remote.errors import Unreachable

ROUNDS = 200
_CLUSTER = "gpu=1x4"
_LOADED = ["shunter.api.app", "shunter.api.server", "shunter.backends.local.backend"]
_SUBMITTERS = 2
_LONGEST_QUEUE = 16
_PATIENCE_S = 120.0

# The kernel frees a lock when its last holder is gone, so a job that cannot lock has company.
_JOB = """
job="$1/$SHUNTER_ARRAY_TASK_ID"
mark() { echo "$1 $job $SHUNTER_RESTART_COUNT" >> marks; }
exec 7> "locks/$1-$SHUNTER_ARRAY_TASK_ID" 8> "locks/${CUDA_VISIBLE_DEVICES%%,*}"
flock -n 7 || mark twin
flock -n 8 || mark shared
case $CUDA_VISIBLE_DEVICES in *,*)
    exec 9> "locks/${CUDA_VISIBLE_DEVICES##*,}"
    flock -n 9 || mark shared
esac
mark began
sleep "$2"
mark ended
exit "$3"
"""


class Promise(NamedTuple):
    """A job whose submission was acknowledged."""

    name: str
    id: str
    exit_code: int
    preemptible: bool


class Verdict(NamedTuple):
    jobs: int
    resumed: int
    lost: int
    run_twice: int
    shared_devices: int
    wrong_exit_codes: int


def judge(promises: list[Promise], marks: Iterable[str], exit_codes: dict[str, int]) -> Verdict:
    """Only a preemptible job may begin again, and then with a higher count of restarts."""
    seen = Counter(tuple(line.split()) for line in marks)
    beginnings = Counter(job for what, job, _ in seen.elements() if what == "began")
    ended = {job for what, job, _ in seen if what == "ended"}
    may_resume = {each.name for each in promises if each.preemptible}
    twice = {job for (what, job, _), count in seen.items() if count > 1 or what == "twin"}
    twice |= {job for job, count in beginnings.items() if count > 1} - may_resume
    return Verdict(
        jobs=len(promises),
        resumed=sum(beginnings[job] > 1 for job in may_resume),
        lost=sum(each.name not in ended for each in promises),
        run_twice=len(twice),
        shared_devices=sum(what == "shared" for what, _, _ in seen),
        wrong_exit_codes=sum(exit_codes.get(each.id) != each.exit_code for each in promises),
    )


def trial(rounds: int, folder: Path, seed: int = 0) -> Verdict:
    (folder / "locks").mkdir()
    chance, enough, start_up_s = random.Random(seed), Event(), 0.2
    service = _serve(folder)
    with ThreadPoolExecutor(_SUBMITTERS) as pool:
        loads = [pool.submit(_load, folder, f"{seed}.{n}", enough) for n in range(_SUBMITTERS)]
        try:
            for _ in range(rounds):
                # One kill in four comes while the service is still starting or recovering.
                if chance.random() < 0.25:
                    time.sleep(chance.uniform(0, start_up_s))
                else:
                    began_s = time.monotonic()
                    _insist(folder, "nodes")
                    start_up_s = min(time.monotonic() - began_s, 1.0)
                    time.sleep(chance.uniform(0, 0.6))
                service.kill()
                service.join()
                service = _serve(folder)
            enough.set()
            promises = [each for load in loads for each in load.result()]
            deadline_s = time.monotonic() + _PATIENCE_S
            while (
                _insist(folder, "queue", forecast=False)["jobs"] and time.monotonic() < deadline_s
            ):
                time.sleep(0.1)
            with Client(folder / "state") as client:
                jobs = [client.status(each.id) for each in promises]
        finally:
            enough.set()
            service.terminate()
            service.join()
    marks = (folder / "marks").read_text().splitlines()
    return judge(promises, marks, {job["id"]: job["exit_code"] for job in jobs})


def report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        verdict = trial(ROUNDS, Path(folder))
    header = ["Kills", "Jobs acknowledged", "Preempted and resumed", "Lost", "Run twice"]
    return table([*header, "Two owners of a device", "Wrong exit code"], [(ROUNDS, *verdict)])


def _serve(folder: Path) -> BaseProcess:
    """Forked with its modules loaded, so that it is back while its jobs still run."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, *_LOADED])
    service = context.Process(target=_be_the_service, args=(folder,))
    service.start()
    return service


def _be_the_service(folder: Path) -> None:
    os.environ["SHUNTER_PROFILES"] = str(folder / "profiles.db")
    os.dup2(os.open(folder / "service.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    options = ["--state", str(folder / "state"), "--cluster", _CLUSTER, "--min-run", "0s"]
    sys.argv = ["shunter", "serve", *options]
    main()


def _insist(folder: Path, call: str, *arguments: object, **fields: object) -> Any:
    deadline_s = time.monotonic() + _PATIENCE_S
    while True:
        try:
            with Client(folder / "state", patience_s=0) as client:
                return getattr(client, call)(*arguments, **fields)
        except Unreachable:
            if time.monotonic() > deadline_s:
                raise
            time.sleep(0.02)


def _load(folder: Path, seed: str, enough: Event) -> list[Promise]:
    chance, promises = random.Random(seed), list[Promise]()
    for number in itertools.count():
        if enough.is_set():
            break
        if len(_insist(folder, "queue", forecast=False)["jobs"]) < _LONGEST_QUEUE:
            promises += _submit(folder, f"{seed}.{number}", chance, promises)
        else:
            time.sleep(0.02)
    return promises


def _submit(
    folder: Path, key: str, chance: random.Random, earlier: list[Promise]
) -> Iterator[Promise]:
    code, preemptible = chance.choice([0, 0, 0, 3]), chance.random() < 0.4
    fields: dict[str, Any] = {"devices": chance.choice([1, 1, 2]), "preemptible": preemptible}
    fields["priority"] = int(not preemptible and chance.random() < 0.4)
    if chance.random() < 0.15:
        fields |= {"array": [0, 1, 2], "throttle": 2}
    if earlier and chance.random() < 0.15:
        fields["dependencies"] = [{"condition": "afterany", "job": earlier[-1].id}]
    command = [
        "sh",
        "-c",
        _JOB,
        "job",
        key,
        str(chance.choice([0, 0.02, 0.1, 0.3, 1.5])),
        str(code),
    ]
    env = {"PATH": os.environ["PATH"]}
    job_id = _insist(folder, "submit", command, workdir=folder, env=env, key=key, **fields)["id"]
    for index in fields.get("array", [""]):
        yield Promise(f"{key}/{index}", f"{job_id}_{index}".rstrip("_"), code, preemptible)
