"""Reading made-up sacct exports, beside the standard library only loading the same files."""

import json
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import table, timed
from shunter.formats.slurm.sacct.fields import EXPORT_FIELDS

TEXT_JOBS = 1_000_000
JSON_JOBS = 100_000

_PROGRAM = "import csv, gc, json, pathlib, sys\npath = pathlib.Path(sys.argv[1])\n{}\nprint(count)"
_SHUNTER = (
    "from shunter.formats.traces.reader import read_trace\n"
    "trace = read_trace(path)\ncount = len(trace.rows) + len(trace.skipped)"
)
_CSV = "gc.disable()\ncount = len(list(csv.reader(path.open(), delimiter='|'))) - 1"
_JSON = "gc.disable()\ncount = len(json.load(path.open())['jobs'])"


def _jobs(count: int) -> Iterator[dict[str, Any]]:
    """Every job has its own times, name and energy, so that little can be remembered."""
    draw, submit = random.Random(0), 1_767_225_600
    for number in range(1, count + 1):
        submit += draw.randrange(60)
        user, kind = draw.randrange(800), draw.choice(("a100", "h100", "v100"))
        nodes, first = draw.choice((1,) * 12 + (2, 4, 8)), draw.randrange(1, 500)
        gpus = nodes * draw.choice((0, 1, 1, 2, 4))
        asked = {"billing": nodes * 8, "cpu": nodes * draw.choice((1, 4, 8, 16, 32))}
        asked |= {"gres/gpu": gpus} if gpus else {}
        asked |= {"mem": nodes * 1024 * draw.randrange(1, 129), "node": nodes}
        got = (
            asked | {"energy": draw.randrange(10**9)} | ({f"gres/gpu:{kind}": gpus} if gpus else {})
        )
        ran = draw.random() > 0.05
        yield {
            "number": number,
            "user": f"user{user}",
            "account": f"project{user // 10}",
            "submit": submit,
            "start": submit + int(draw.expovariate(1 / 600)),
            "elapsed": int(draw.lognormvariate(7, 2)) if ran else 0,
            "limit": draw.choice((60, 240, 1440, 4320)),
            "state": "COMPLETED" if ran else "CANCELLED",
            "nodes": nodes,
            "hosts": (f"gpu[{first:03}-{first + nodes - 1:03}]" if nodes > 1 else f"gpu{first:03}")
            if ran
            else "None assigned",
            "asked": asked,
            "got": got if ran else {},
            "name": f"sweep-{draw.getrandbits(64):x}" + "|lr=0.1" * (number % 100 == 0),
        }


def _line(job: dict[str, Any]) -> str:
    asked, got = (
        ",".join(f"{name}={count}{'M' * (name == 'mem')}" for name, count in tres.items())
        for tres in (job["asked"], job["got"])
    )
    return (
        "{number}|{number}|{user}|{account}|gpu|normal|{submit}|{submit}|{start}|{end}|{elapsed}|"
        "{limit}|{state}|{nodes}|{hosts}|{0}|{1}|{name}\n"
    ).format(asked, got, end=job["start"] + job["elapsed"], **job)


def _json(job: dict[str, Any]) -> str:
    """With as many other keys as make it the size of a job from Slurm 24.11 without steps."""

    def number(value: int, is_set: bool = True) -> dict[str, object]:
        return {"set": is_set, "infinite": False, "number": value}

    asked, got = (
        [
            {
                "type": name.partition("/")[0],
                "name": name.partition("/")[2],
                "id": 1,
                "count": count,
            }
            for name, count in tres.items()
        ]
        for tres in (job["asked"], job["got"])
    )
    time = {"submission": job["submit"], "eligible": job["submit"], "start": job["start"]}
    time |= {"end": job["start"] + job["elapsed"], "elapsed": job["elapsed"]}
    record = {key: job[key] for key in ("user", "account", "name")} | {
        "job_id": job["number"],
        "array": {"job_id": 0, "task_id": number(0, is_set=False), "task": ""},
        "het": {"job_id": 0, "job_offset": number(0, is_set=False)},
        "nodes": job["hosts"],
        "state": {"current": [job["state"]], "reason": "None"},
        "time": time | {"limit": number(job["limit"])},
        "tres": {"allocated": got, "requested": asked},
        **{f"other_{key}": number(key) for key in range(40)},
    }
    return json.dumps(record)


def report() -> str:
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        text, document = Path(folder, "jobs.txt"), Path(folder, "jobs.json")
        with text.open("w") as file:
            file.write("|".join(EXPORT_FIELDS) + "\n")
            file.writelines(map(_line, _jobs(TEXT_JOBS)))
        with document.open("w") as file:
            file.write('{"jobs": [\n')
            file.writelines(",\n" * (job["number"] > 1) + _json(job) for job in _jobs(JSON_JOBS))
            file.write("]}")
        for form, path, baseline, code in (
            ("Text", text, "`csv.reader`, cells as text", _CSV),
            ("JSON", document, "`json.load`", _JSON),
        ):
            for reader, program in (("Shunter", _SHUNTER), (baseline, code)):
                jobs, cpu_s, peak_mib = timed("-c", _PROGRAM.format(program), path)
                rows.append([form, path.stat().st_size // 2**20, reader, jobs, cpu_s, peak_mib])
    return table(["Form", "File MiB", "Reader", "Jobs", "CPU s", "Peak MiB"], rows)
