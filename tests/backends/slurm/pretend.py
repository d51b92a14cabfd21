"""Slurm's programs in memory, with the spellings and refusals of version 24.11."""

import os
import re
import shlex
import time
from itertools import count
from threading import RLock

from shunter.backends.slurm.programs import SlurmError
from shunter.backends.slurm.supervisor import STOP, STOPPED_STATUS

FAR = "4070908800"
NODES = {"n1": "a100", "n2": "a100", "n3": "v100", "n4": "v100"}
_FIELDS = {"ReqNodeList": "ReqNodes", "Comment": "Comment", "Gres": "tres-per-node"}
_FIELDS["Dependency"] = "Dependency"


class PretendSlurm:
    def __init__(self) -> None:
        self.jobs, self.calls, self.writes, self.accounts = {}, [], [], {}
        self.starts_jobs, self.ignored, self.partition_state = True, set(), "up"
        self.array_rows, self.exits_on_signal, self.node_state = [], True, "idle"
        self.version, self.settings, self.gres, self.steps = "24.11.5", {}, {}, []
        self.watchdogs, self.submissions = {}, []
        self.writes_left = None
        """When none are, nothing answers, as if the caller had died."""
        self._ids, self._watchdog_ids, self._lock = count(1), count(900_000), RLock()

    def submit(self, comment="shunter", gpus="gpu:4", parked=True, **fields) -> dict:
        job = {
            **{
                "JobArrayID": fields.get("JobArrayID") or str(next(self._ids)),
                "Name": "job",
                "UserName": "ada",
            },
            **{"UserID": str(os.geteuid()), "State": "PENDING", "Reason": "None"},
            **{"PriorityLong": "1", "Comment": comment, "SubmitTime": str(int(time.time()))},
            **{"EligibleTime": FAR if parked else "0", "Requeue": "1", "BatchFlag": "1"},
            **{"RestartCnt": "0", "exit_code": "0:0", "Partition": "gpu", "NumNodes": "1"},
            **{"NumCPUs": "1", "NumTasks": "1", "tres-per-node": f"gres/{gpus}", **fields},
        }
        with self._lock:
            self.jobs[job["JobArrayID"]] = job
        return job

    def hold(self, job, reason="JobHeldUser") -> None:
        job.update(PriorityLong="0", Reason=reason)

    def run(self, call) -> str:
        with self._lock:
            if call.words[0] != "sh":
                answer = self._run(call.words)
                self.submissions += [call] * ("--no-requeue" in call.words)
                if call.output:
                    call.output.parent.mkdir(exist_ok=True)
                    call.output.write_text(answer)
                return answer
            # The second of two commands follows whatever becomes of the caller.
            first, *rest = map(shlex.split, call.words[2].partition(" 3>")[0].split(" && "))
            self._run(first)
            left, self.writes_left = self.writes_left, None
            for words in rest:
                self._run(words)
            self.writes_left = left
            if call.witness:
                call.witness.touch()
            return ""

    def _run(self, words) -> str:
        with self._lock:
            if self.writes_left == 0:
                raise SlurmError("Unable to contact slurm controller")
            self.calls.append(list(words))
            program, *rest = (word for word in words if not word.startswith("--uid"))
            is_of_watchdog = re.search(r"watchdog|^scancel 9\d{5}", " ".join(words))
            if not (program in ("squeue", "sinfo", "sacct") or "show" in rest or is_of_watchdog):
                self.writes.append(list(words))
                self.writes_left = self.writes_left and self.writes_left - 1
            answer = getattr(self, f"_{program}")(*rest)
            self.schedule()
            return answer or ""

    def schedule(self) -> None:
        for job in self.jobs.values():
            is_free = job["PriorityLong"] != "0" and int(job["EligibleTime"]) <= time.time()
            if job["State"] == "PENDING" and is_free and self.starts_jobs:
                *_, kind, each = job["tres-per-node"].split(":")
                roomy = [
                    node
                    for node in (job.get("ReqNodes") or ",".join(NODES)).split(",")
                    if kind in ("gres/gpu", NODES[node]) and self._used(node) + int(each) <= 4
                ][: int(job["NumNodes"])]
                if len(roomy) == int(job["NumNodes"]):
                    job.update(State="RUNNING", NodeList=",".join(roomy))
                    job["StartTime"] = str(int(time.time()))

    def _used(self, node) -> int:
        there = (job for job in self.jobs.values() if node in job.get("NodeList", "").split(","))
        live = (job for job in there if job["State"] not in ("COMPLETED", "FAILED", "CANCELLED"))
        return sum(int(job["tres-per-node"].rpartition(":")[2]) for job in live)

    def _squeue(self, *words) -> str:
        if "--version" in words:
            return f"slurm-wlm {self.version}"
        if "--steps" in words:
            return _table(words[-1], ({"StepID": each} for each in self.steps))
        if "--array" not in words:
            return _table(words[-1], ({"JobArrayID": each} for each in self.array_rows))
        return _table(
            words[-1], ({"JobID": key} | job for key, job in (self.jobs | self.watchdogs).items())
        )

    def _sinfo(self, *words) -> str:
        same = {"Partition": "gpu*", "Available": self.partition_state}
        same["StateComplete"] = self.node_state
        rows = (
            {"NodeList": node, "Gres": f"gpu:{kind}:4", "Features": kind, "CPUsState": "0/16/0/16"}
            | {"GresUsed": f"gpu:{kind}:{self._used(node)}(IDX:N/A)", **same}
            | self.gres.get(node, {})
            for node, kind in NODES.items()
        )
        return _table(words[-1], rows)

    def _sacct(self, *words) -> str:
        return "".join(f"{job}|{end}|1|2\n" for job, end in self.accounts.items())

    def _scontrol(self, verb, *words) -> str | None:
        if words[:1] == ("config",):
            settings = {"SLURM_VERSION": self.version, "MinJobAge": "300 sec"} | self.settings
            return "".join(f"{name} = {value}\n" for name, value in settings.items())
        if watchdog := self.watchdogs.get(words[0].removeprefix("JobId=")):
            watchdog["Comment"] = words[1].removeprefix("Comment=")
        elif verb == "requeue":
            job = self.jobs[words[-1]]
            if job["Requeue"] == "0" or (words[1:] and job["State"] != "RUNNING"):
                raise SlurmError("Requested operation is presently disabled")
            job.update(State="PENDING", NodeList="", EligibleTime=str(int(time.time()) + 120))
            job["RestartCnt"] = str(int(job["RestartCnt"]) + 1)
        elif verb == "update":
            fields = dict(word.split("=", 1) for word in words)
            job = self.jobs[fields.pop("JobId")]
            if job["State"] != "PENDING" and (
                job["State"] != "RUNNING" or [*fields] != ["Comment"]
            ):
                raise SlurmError("Job is no longer pending execution")
            if fields.get("ReqNodeList") == "gone":
                raise SlurmError("Invalid node name specified")
            for name, value in fields.items():
                if name == "StartTime":
                    job["EligibleTime"] = "0" if value == "now" else FAR
                elif name not in self.ignored:
                    job[_FIELDS[name]] = f"gres/{value}" if name == "Gres" else value
        else:
            assert "show" in (verb, *words)
        return None

    def _scancel(self, *words) -> None:
        if [self.watchdogs.pop(each) for each in words if each in self.watchdogs]:
            return
        is_signal = any(word.startswith("--signal") for word in words)
        if self.exits_on_signal and f"--signal={int(STOP)}" in words:
            self.jobs[words[-1]].update(State="FAILED", exit_code=f"{STOPPED_STATUS}:0")
        elif self.exits_on_signal or not is_signal:
            self.jobs[words[-1]]["State"] = "COMPLETED" if is_signal else "CANCELLED"

    def _sbatch(self, *words) -> str | None:
        given = dict(word.partition("=")[::2] for word in words)
        if given["--comment"].startswith("shunter-watchdog"):
            number = str(next(self._watchdog_ids))
            job = self.submit(given["--comment"], JobArrayID=number, **{"tres-per-node": ""})
            self.watchdogs[number] = self.jobs.pop(number)
            job["EligibleTime"] = str(int(FAR) - 10**6)
            return None
        job = self.submit(given["--comment"], given["--gres"], ReqNodes=given.get("--nodelist"))
        return f"{job['JobArrayID']}\n"


def _table(form, rows) -> str:
    fields = re.findall(r"([\w-]+):0([^,]*)", form)
    return "".join(
        "".join(f"{row.get(name) or '(null)'}{end}" for name, end in fields) + "\n" for row in rows
    )
