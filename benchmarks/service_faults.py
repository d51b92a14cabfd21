"""Drives a real service with several users through faults, and judges it by its jobs' own marks."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.faulty_service import PATIENCE_S, FaultyService
from benchmarks.harness import table
from shunter.remote import Refused

FAULTS = 1000
_USERS = (54321, 54322, 54323)
_LONGEST_QUEUE = 16
_STEPS_A_FAULT = 5
_DAY_S = 86400
_SLACK_S = 30
"""For a submission whose answer came only from the next service."""

# The kernel frees a lock when its last holder is gone, so a job that cannot lock has company.
_JOB = """#!/bin/sh
job="$NAME/$SHUNTER_ARRAY_TASK_ID"
mark() { echo "$1 $job" >> marks; }
umask 0
exec 7> "locks/$NAME-$SHUNTER_ARRAY_TASK_ID" 8> "locks/${CUDA_VISIBLE_DEVICES%%,*}"
flock -n 7 || mark twin
flock -n 8 || mark shared
case $CUDA_VISIBLE_DEVICES in *,*)
    exec 9> "locks/${CUDA_VISIBLE_DEVICES##*,}"
    flock -n 9 || mark shared
esac
mark began
echo "secret of $NAME."
case $3 in
    detach) (env -i setsid sleep 60 &) ;;
    flood) head -c 70M /dev/zero ;;
esac
sleep "$1"
trap '' TERM
mark ended
echo "progress 1" >> "$SHUNTER_REPORTS" || mark unreported
sleep 0.1
exit "$2"
"""
_EDITED = '#!/bin/sh\necho "edited $NAME/$SHUNTER_ARRAY_TASK_ID" >> marks\n'


@dataclass
class Promise:
    """A job whose submission was acknowledged, and what was done to it."""

    name: str
    id: str
    uid: int = 0
    exit_code: int = 0
    preemptible: bool = False
    is_cancelled: bool = False
    lost_supervisor: bool = False
    discards: int = 0
    """How often its owner has asked for it to start from the beginning."""
    submitted_s: float = field(default_factory=time.monotonic)


class Verdict(NamedTuple):
    jobs: int
    resumed: int
    lost: int
    run_twice: int
    shared_devices: int
    wrong_readers: int
    wrong_results: int


def judge(
    promises: list[Promise], marks: Iterable[str], ends: dict[str, Any], wrong_readers: int = 0
) -> Verdict:
    """`ends` has each job's last status.

    Its users add marks: `over` and `held` when the service has called it so, and `released`.
    """
    seen: dict[str, list[str]] = {each.name: [] for each in promises}
    for what, job in map(str.split, marks):
        seen.setdefault(job, []).append(what)
    # A job that ran without being acknowledged, or an id that was given twice.
    found = Counter(twice=len(seen) - len({each.id for each in promises}))
    for each in promises:
        own, end, before = seen[each.name], ends.get(each.id, {}), found.copy()
        state, began = end.get("state"), own.count("began")
        is_excused = each.lost_supervisor or "unreported" in own or each.exit_code
        last_marks = ["over"] + ["ended"] * (not is_excused)
        is_late = any("began" in own[own.index(it) :] for it in last_marks if it in own)
        turns = [mark for mark in own if mark in ("held", "released", "began")]
        is_late |= ("held", "began") in pairwise(turns)
        is_again = began > 1 + each.discards and not each.preemptible
        found["twice"] += "twin" in own or is_late or is_again
        found["resumed"] += each.preemptible and began > 1
        found["shared"] += own.count("shared")
        was_ended = {"cancelled": each.is_cancelled, "failed": each.lost_supervisor}.get(state)
        found["lost"] += not (was_ended or ("ended" in own and end.get("exit_code") is not None))
        instants = [end[key] for key in ("submit_s", "start_s", "end_s") if end.get(key)]
        is_right = was_ended or end.get("exit_code") == each.exit_code
        found["wrong"] += "edited" in own or not is_right or instants != sorted(instants)
        if any(found[key] > before[key] for key in found if key != "resumed"):
            print(f"{each}: {own}, {end}", file=sys.stderr)
    resumed, lost, twice, shared = (found[key] for key in ("resumed", "lost", "twice", "shared"))
    return Verdict(len(promises), resumed, lost, twice, shared, wrong_readers, found["wrong"])


class _Trial:
    """The users' steps and the faults, all drawn from one seed."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.faults: Counter[str] = Counter()
        self._folder, self._chance = folder, random.Random(seed)
        self._service = FaultyService(folder, folder / "disk")
        self._promises: list[Promise] = []
        self._backups: list[Path] = []
        self._wrong_readers = self._wrong_answers = self._submissions = 0
        self._is_full = False
        # In a user namespace there is only one id.
        self._users = _USERS if "4294967295" in Path("/proc/self/uid_map").read_text() else (0,)

    def run(self, faults: int) -> Verdict:
        kinds = [
            self._kill,
            self._kill_supervisor,
            self._step_clock,
            self._fill_disk,
            self._restore,
        ]
        try:
            self._service.call(0, "nodes")
            while self.faults.total() < faults:
                for fault in self._chance.sample(kinds, len(kinds)):
                    self._act()
                    self.faults[fault.__name__] += fault()
                self._service.trim_logs()
            ends = self._drain()
            for each in self._promises:
                self._look(each)
        finally:
            self._service.stop(kill=False)
        marks = (self._folder / "marks").read_text().splitlines()
        verdict = judge(self._promises, marks, ends, self._wrong_readers)
        wrong = verdict.wrong_results + self._wrong_answers + self._service.crashes
        return verdict._replace(wrong_results=wrong)

    def _act(self) -> None:
        chance = self._chance
        for _ in range(_STEPS_A_FAULT):
            queue = self._service.call(0, "queue", forecast=False)["jobs"]
            job = chance.choice(self._promises[-_LONGEST_QUEUE:] or [None])
            try:
                if not job or (chance.random() < 0.5 and len(queue) < _LONGEST_QUEUE):
                    self._submit()
                else:
                    chance.choice([self._hold, self._hold, self._cancel, *[self._look] * 4])(job)
                self._release([each for each in queue if chance.random() < 0.3])
            except Refused as refusal:
                # The job may have ended, or would lose its work.
                is_due = refusal.code == "conflict" or (self._is_full and refusal.status == 503)
                self._expect(is_due, refusal)
            time.sleep(chance.uniform(0, 0.06))

    def _expect(self, is_right: bool, answer: object) -> None:
        if not is_right:
            self._wrong_answers += 1
            print(f"a wrong answer: {answer}", file=sys.stderr)

    def _mark(self, what: str, job_id: str) -> None:
        names = [each.name for each in self._promises if each.id == job_id]
        with (self._folder / "marks").open("a") as marks:
            marks.writelines(f"{what} {name}\n" for name in names)

    def _submit(self) -> None:
        chance, self._submissions = self._chance, self._submissions + 1
        name, preemptible = f"job{self._submissions}", chance.random() < 0.4
        is_urgent = not preemptible and chance.random() < 0.3
        uid, code = 0 if is_urgent else chance.choice(self._users), chance.choice([0, 0, 0, 3])
        fields: dict[str, Any] = {"devices": chance.choice([1, 1, 2]), "preemptible": preemptible}
        if chance.random() < 0.15:
            fields |= {"array": [0, 1, 2], "throttle": 2}
        if self._promises and chance.random() < 0.15:
            fields["dependencies"] = [{"condition": "afterany", "job": self._promises[-1].id}]
        habit = chance.choices(["none", "detach", "flood"], [15, 3, 2])[0]
        words = [str(chance.choice([0, 0.02, 0.1, 0.3, 1.5])), str(code), habit]
        fields |= {"workdir": self._folder, "env": {"PATH": os.defpath, "NAME": name}, "key": name}
        (script := self._folder / "job.sh").write_text(_JOB)
        job = self._service.call(
            uid, "submit", [script, *words], priority=int(is_urgent), **fields
        )["id"]
        script.write_text(_EDITED)
        for index in fields.get("array", [""]):
            task = f"{job}_{index}".rstrip("_")
            self._promises.append(Promise(f"{name}/{index}", task, uid, code, preemptible))

    def _hold(self, job: Promise) -> None:
        discard, before = self._chance.random() < 0.3, self._service.call(0, "status", job.id)
        job.discards += discard and before["state"] in ("waiting", "running")
        self._service.call(job.uid, "hold", job.id, discard_work=discard)
        self._look(job, has_stopped=True)

    def _cancel(self, job: Promise) -> None:
        job.is_cancelled = True
        self._service.call(job.uid, "cancel", job.id)
        self._look(job, has_stopped=True)

    def _release(self, jobs: list[Any]) -> None:
        """Only holds that were asked for. One that the service made itself counts as a loss."""
        for job in jobs:
            if job["state"] == "held" and not job["error"]:
                self._mark("released", job["id"])
                self._service.call(0, "release", job["id"])

    def _look(self, job: Promise, *, has_stopped: bool = False) -> None:
        status = self._service.call(job.uid, "status", job.id)
        self._expect(not (has_stopped and status["state"] in ("waiting", "running")), status)
        lasted_s = (status["end_s"] or status["submit_s"]) - status["submit_s"]
        most_s = time.monotonic() - job.submitted_s + _SLACK_S
        self._expect(all(0 <= each <= most_s for each in (lasted_s, status["ran_s"])), status)
        # On a full disk, what the service shows may not be stored yet.
        if not self._is_full and (status["end_s"] or status["state"] == "held"):
            self._mark("over" if status["end_s"] else "held", job.id)
        self._read_log(job)

    def _read_log(self, job: Promise) -> None:
        name = job.name.partition("/")[0]
        with suppress(Refused):
            log = self._service.call(job.uid, "logs", job.id)
            self._wrong_readers += log.count(b"secret of ") != log.count(
                f"secret of {name}.".encode()
            )
        for uid in {*self._users} - {job.uid, 0}:
            with suppress(Refused):
                self._wrong_readers += b"secret" in self._service.call(uid, "logs", job.id)
            if self._service.call(uid, "status", job.id)["command"]:
                self._wrong_readers += 1

    def _kill(self) -> bool:
        """One kill in four is followed by another, while the service is still starting."""
        timer = self._service.kill_in(self._chance.uniform(0, 0.3))
        self._act()
        timer.join()
        if self._chance.random() < 0.25:
            self._service.stop()
            self._service.start()
            self._service.kill_in(self._chance.uniform(0, 0.3)).join()
        return True

    def _kill_supervisor(self) -> bool:
        name = self._service.kill_a_supervisor(self._chance.choice)
        for each in self._promises:
            each.lost_supervisor |= each.name == name
        return bool(name)

    def _step_clock(self) -> bool:
        if is_away := self._chance.random() < 0.5:
            self._service.stop()
        self._service.set_clock(self._chance.choice([-10, -1, -0.01, 0, 0.01, 1, 10]) * _DAY_S)
        if is_away:
            self._service.start()
        return True

    def _fill_disk(self) -> bool:
        self._service.fill_disk()
        self._is_full = True
        if self._chance.random() < 0.3:
            self._kill()
        self._act()
        self._service.free_disk()
        self._is_full = False
        return True

    def _restore(self) -> bool:
        """Any of the last few backups, now and then onto the files that a crash has left."""
        chance = self._chance
        self._backups = [
            *self._backups[-4:],
            self._service.back_up(f"{self.faults.total() % 97}.db"),
        ]
        self._act()
        self._service.stop(kill=chance.random() < 0.5)
        self._service.restore(chance.choice(self._backups), by_hand=chance.random() < 0.5)
        self._service.start()
        return True

    def _drain(self) -> dict[str, Any]:
        deadline_s, ends = time.monotonic() + PATIENCE_S, {}
        while jobs := self._service.call(0, "queue", forecast=False)["jobs"]:
            if time.monotonic() > deadline_s:
                break
            with suppress(Refused):
                self._release(jobs)
            time.sleep(0.1)
        for each in self._promises:
            with suppress(Refused):
                ends[each.id] = self._service.call(each.uid, "status", each.id)
        return ends


def trial(
    faults: int, seed: int = 0, keep_in: Path | None = None
) -> tuple[dict[str, int], Verdict]:
    """In a mount namespace of its own, where the state has a disk of 64 MiB."""
    with tempfile.TemporaryDirectory() as name:
        folder = keep_in or Path(name)
        for each in (folder, folder / "locks", folder / "disk"):
            each.mkdir(exist_ok=True)
            each.chmod(0o777)
        (folder / "marks").touch()
        (folder / "marks").chmod(0o666)
        unshare = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
        mount = ["sh", "-c", 'mount -t tmpfs -o size=64m tmpfs "$0/disk" && exec "$@"', folder]
        words = [*unshare, *mount, sys.executable, "-m", __spec__.name, folder, faults, seed]
        printed = subprocess.check_output([*map(str, words)], cwd=Path(__file__).parents[1])
    counts, verdict = json.loads(printed)
    return counts, Verdict(*verdict)


def report() -> str:
    faults, verdict = trial(FAULTS)
    kinds = {
        "_kill": "Service killed",
        "_kill_supervisor": "Supervisor killed",
        "_step_clock": "Clock set",
        "_fill_disk": "Disk filled",
        "_restore": "Backup restored",
    }
    header = ["Jobs acknowledged", "Stopped and resumed", "Lost", "Run twice"]
    header += ["Two owners of a device", "Read by the wrong user", "Wrong results"]
    done = table([*kinds.values()], [[faults[kind] for kind in kinds]])
    return f"{done}\n\n{table(header, [verdict])}"


if __name__ == "__main__":
    _trial = _Trial(Path(sys.argv[1]), int(sys.argv[3]))
    _verdict = _trial.run(int(sys.argv[2]))
    print(json.dumps([_trial.faults, _verdict]))
