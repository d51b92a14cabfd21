"""`sacct --json`, whose schemas differ in how they write numbers and states."""

import json

import pytest

from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from tests.formats.sacct.exports import T0, WAITING, export, read

NO_VALUE = 4294967294


def old_number(value):
    return value


def new_number(value):
    return {"set": value is not None, "infinite": False, "number": value or 0}


def job(number, id, state="COMPLETED", array=(0, None, ""), het=(0, None), **time):
    tres = [("cpu", None, 2), ("mem", "", 1024), ("node", "", 1), ("gres", "gpu", 1)]
    asked = [{"type": type, "name": name, "count": count} for type, name, count in tres]
    time = {"submission": T0, "eligible": T0, "start": T0 + 30, "end": T0 + 130} | time
    ran = state == "COMPLETED"
    return {
        "job_id": id,
        "name": 'a|"b"\n é',
        "user": "ann",
        "account": "vision",
        "array": {"job_id": array[0], "task_id": number(array[1]), "task": array[2]},
        "het": {"job_id": het[0], "job_offset": number(het[1])},
        "state": {"current": state if number is old_number else [state]},
        "nodes": "n1" if ran else "None assigned",
        "time": time | {"elapsed": 100 * ran, "limit": number(5)},
        "steps": [{"step": {"id": f"{id}.batch"}}],
        "tres": {"requested": asked, "allocated": asked if ran else []},
    }


@pytest.mark.parametrize("number", [old_number, new_number])
@pytest.mark.parametrize(("indent", "piece"), [(None, 2**20), (2, 7), (None, 61)])
def test_json_gives_what_text_does(number, indent, piece):
    jobs = [
        job(number, 1),
        job(number, 9, array=(2, 0, "")),
        job(number, 2, "PENDING", array=(2, None, "0x6"), start=0, eligible=NO_VALUE + 1),
        job(number, 3, het=(3, 0)),
        job(number, 4, het=(3, 1)),
        job(number, 5, "CANCELLED", start=NO_VALUE),
    ]
    document = {"meta": {"jobs": 1}, "size": 123456, "jobs": jobs, "errors": []}
    trace = read(json.dumps(document, indent=indent, ensure_ascii=False), piece)
    ids = [{"JobID": id} for id in ("1", "2_0", "3+0", "3+1")]
    waiting = WAITING | {"JobID": "2_[1-2]"}, WAITING | {"JobID": 5, "State": "CANCELLED"}
    text = read(export(*ids, *waiting))
    named = [row._replace(name=jobs[0]["name"]) for row in text.rows]
    assert (trace.rows, trace.skipped) == (named, text.skipped)
    assert [row.id for row in trace.rows] == ["1", "2_0", "3"]


@pytest.mark.parametrize("limit", [NO_VALUE, NO_VALUE + 1, {"set": False, "infinite": True}])
def test_no_limit(save, limit):
    unlimited = job(new_number, 1)
    unlimited["time"]["limit"] = limit
    assert read_trace(save(json.dumps({"jobs": [unlimited]}))).rows[0].time_limit_s is None


def test_a_bad_job_is_named_by_its_line():
    good = json.dumps(job(old_number, 1))
    trace = read(f'{{"jobs": [\n{good},\n\n{{"time": 3}}]}}', piece=50)
    assert (len(trace.rows), [row.id for row in trace.skipped]) == (1, ["line 4"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"jobs": [\n{"job_id": 1, "na', "line 2: .*cut short"),
        ('{"jobs": [\n\n{"job_id" 1' + " " * 99, "line 3: .*expecting ':'"),
        ('{"jobs": [{"job_id": 1, "submit_time": 5}]}', "no 'time', so it is not from sacct"),
        ('{"meta": {}, "nodes": []}', "no list of jobs"),
        ('{"jobs": [], "errors": [{"description": "no database"}]}', "error: 'no database'"),
        ('{"jobs": [' + "[" * 100_000, "too deep"),
    ],
    ids=lambda _: "",
)
def test_refusals(save, text, message):
    with pytest.raises(InputError, match=message):
        read_trace(save(text))
