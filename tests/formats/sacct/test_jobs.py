"""What each kind of record means for a replay."""

import pytest

from shunter.formats.limits import MAX_UNEXPANDED_TASKS
from shunter.model.trace import SkippedRow, TraceRow
from tests.formats.sacct.exports import (
    ORDINARY,
    T0,
    WAITING,
    export,
    note_with,
    one_row,
    read,
)

TRES = ("ReqTRES", "AllocTRES")


def test_an_ordinary_job():
    held = {"nodes": 1, "cpu_milli": 2000, "memory_mib": 1024, "time_limit_s": 300}
    recorded = {"recorded_wait_s": 30, "recorded_nodes": "n1", "name": "train"}
    assert one_row() == TraceRow("1", T0, 1, 100, user="ann", team="vision", **held, **recorded)


@pytest.mark.parametrize(
    ("eligible", "arrival_s", "wait_s"),
    [(T0 + 20, T0 + 20, 10), ("Unknown", T0, 30), (T0 - 9, T0, 30), (T0 + 500, T0 + 30, 0)],
)
def test_a_job_arrives_when_it_is_eligible(eligible, arrival_s, wait_s):
    row = one_row(Eligible=eligible)
    assert (row.submit_s, row.recorded_wait_s) == (arrival_s, wait_s)


@pytest.mark.parametrize(
    ("elapsed", "seconds"),
    [
        ("10-13:27:06", 912_426),
        ("00:00:24", 24),
        ("3:05", 185),
        ("01:15.5", 75.5),
        ("INVALID", 100),
    ],
)
def test_run_times(elapsed, seconds):
    assert one_row(Elapsed=elapsed).duration_s == seconds


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        *(("1-06:00:00", 108_000), ("30:00", 1800), ("90", 5400), ("0", None), ("", None)),
        *(("UNLIMITED", None), ("INVALID", None)),
        *(("Partition_Limit", None), ("Partition_limit", None)),
    ],
)
def test_time_limits(limit, seconds):
    assert one_row(Timelimit=limit).time_limit_s == seconds


def test_dates_without_a_zone():
    times = {"Submit": "1970-01-02T00:00:00", "Eligible": "", "Start": "1970-01-02T00:01:00"}
    trace = read(export(times))
    assert (trace.rows[0].submit_s, trace.rows[0].recorded_wait_s) == (86400, 60)
    assert note_with("no zone", trace.notes)


@pytest.mark.parametrize(
    ("memory", "mib_a_node"),
    [
        *(("31000Mn", 31000), ("4Gc", 16384), ("62.50G", 32000), ("2252800K", 1100)),
        *(("1T", 2**19), ("500", 250), ("0n", 0), ("0?", 0), ("", 0)),
        *(("2147486648Mn", 12000), (f"{2**63 + 3000}Mn", 12000)),
    ],
)
def test_memory(memory, mib_a_node):
    assert one_row(without=TRES, ReqMem=memory, NNodes=2, NCPUS=8).memory_mib == mib_a_node


def test_counts_with_a_unit():
    row = one_row(without=TRES, NNodes="1K", NCPUS="2.50K")
    assert (row.nodes, row.cpu_milli) == (1024, 2500)


@pytest.mark.parametrize(
    ("asked", "got", "gpus", "bound_to", "recorded"),
    [
        ("gres/gpu=2", "gres/gpu=2,gres/gpu:a100=2", 2, (), "a100"),
        ("gres/gpu:a100=2,gres/gpu=2", "gres/gpu:a100=2,gres/gpu=2", 2, ("a100",), "a100"),
        ("gres/gpu:1g.5gb=1", "gres/gpu:1g.5gb=1", 1, ("1g.5gb",), "1g.5gb"),
        ("gres/gpu=1", "gres/gpu=4", 4, (), ""),
        ("gres/gpu=3", "gres/gpu:a=1,gres/gpu:b=2", 3, (), "b"),
        ("gres/gpu=2", "", 2, (), ""),
        ("cpu=1", "gres/gpumem=80G,gres/gpuutil=97,energy=12,cpu=1", 0, (), ""),
    ],
)
def test_only_a_type_that_was_asked_for_binds(asked, got, gpus, bound_to, recorded):
    row = one_row(ReqTRES=asked, AllocTRES=got)
    assert (row.devices, row.kinds, row.recorded_kind) == (gpus, bound_to, recorded)


@pytest.mark.parametrize(
    ("asked", "got", "gpus", "bound_to"),
    [
        ("gpu:2", "", 4, ()),
        ("gpu:v100:2", "gpu:4", 4, ("v100",)),
        ("gpu:1", "7696487:2", 2, ()),
        ("PER_JOB:gpu:3", "", 3, ()),
    ],
)
def test_gpus_before_tres(asked, got, gpus, bound_to):
    row = one_row(without=TRES, ReqGRES=asked, AllocGRES=got, NNodes=2)
    assert (row.devices, row.kinds) == (gpus, bound_to)


def test_it_says_when_gpus_or_their_types_were_not_recorded():
    without = read(export(dict.fromkeys(TRES, "cpu=4,gres/shard=2")))
    assert "AccountingStorageTRES" in note_with("no GPUs are on record", without.notes)
    assert note_with("shards", without.notes).endswith(": 1")
    assert note_with("on record", read(export({})).notes).startswith("no GPU types")
    assert "on record" not in str(read(export({"AllocTRES": "gres/gpu:a100=1"})).notes)


def test_steps_are_passed_over():
    steps = ("1.batch", "1.0", "1.extern", "2_3.0", "4+1.0", "4.0+1")
    trace = read(export({}, *({"JobID": id} for id in steps)))
    assert ([row.id for row in trace.rows], trace.skipped) == (["1"], [])
    assert note_with("steps", trace.notes).endswith(": 6")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (WAITING, "still waiting when the log was exported"),
        (WAITING | {"State": "CANCELLED by 7", "Start": "None"}, "cancelled while waiting"),
        (WAITING | {"State": "CANCELLED+", "Start": T0 + 9}, "cancelled while waiting"),
        (WAITING | {"State": "DEADLINE"}, "never started"),
        ({"ElapsedRaw": "", "End": "Unknown"}, "unknown run time"),
    ],
)
def test_jobs_without_a_run(fields, cause):
    assert read(export(fields)).skipped == [SkippedRow("1", cause, "ann", T0)]


def test_jobs_that_ran_count_however_they_ended():
    running = {"State": "RUNNING", "End": "Unknown"}
    trace = read(
        export(running, {"State": "CANCELLED by 7", "ElapsedRaw": 0}, {"State": "TIMEOUT"})
    )
    assert [row.duration_s for row in trace.rows] == [100, 0, 100]
    assert note_with("still running", trace.notes).endswith(": 1")
    assert note_with("timed out", trace.notes).endswith(": 1")


@pytest.mark.parametrize(
    ("tasks", "ids"), [("4-6%2", [4, 5, 6]), ("1-7:3,9", [1, 4, 7, 9]), ("0x15", [0, 2, 4])]
)
def test_unexpanded_arrays(tasks, ids):
    trace = read(export({"JobID": "7_3"}, WAITING | {"JobID": f"8_[{tasks}]"}))
    assert [row.id for row in (*trace.rows, *trace.skipped)] == ["7_3", *(f"8_{n}" for n in ids)]


@pytest.mark.parametrize(
    "id", [f"8_[0-{MAX_UNEXPANDED_TASKS}]", "8_[1,4,...]", "8_[1,4", "8_[5-1]"]
)
def test_an_array_that_cannot_be_expanded_is_named(id):
    trace = read(export({}, WAITING | {"JobID": id}))
    assert [row.id for row in trace.skipped] == [id]
    assert note_with("counts as one job", trace.notes).endswith("line 3")


def later(seconds):
    return {field: ORDINARY[field] + seconds for field in ("Submit", "Eligible", "Start", "End")}


def test_every_attempt_is_kept_and_once():
    first = {"JobID": 5, "State": "REQUEUED"}
    second = {"JobID": 5, **later(200)}
    running = second | {"State": "RUNNING", "ElapsedRaw": 7}
    trace = read(export(first, second | WAITING, running, second, first, running))
    assert [(row.id, row.submit_s - T0, row.duration_s) for row in trace.rows] == [
        ("5", 0, 100),
        ("5#2", 200, 100),
    ]
    assert not trace.skipped
    assert note_with("repeat", trace.notes).endswith(": 4")
    assert "still running" not in str(trace.notes)


def test_two_clusters_may_use_one_id():
    jobs = [{"JobID": 5, "Cluster": name} for name in "ab"]
    trace = read(export(*jobs, columns=["Cluster", *ORDINARY]))
    assert [row.id for row in trace.rows] == ["5", "b:5"]
    assert note_with("2 clusters", trace.notes)


def test_a_heterogeneous_job_is_one_gang_at_each_attempt():
    trainers = {"JobID": "7+0", "AllocTRES": "cpu=8,gres/gpu=8,mem=8G,node=2", "ElapsedRaw": 90}
    feeder = {"JobID": "7+1", "AllocTRES": "cpu=16,mem=2G,node=1", "ReqTRES": ""}
    trace = read(export(trainers, {}, feeder, trainers | later(500), feeder | later(500)))
    assert [row.id for row in trace.rows] == ["2", "7", "7#2"]
    for gang in trace.rows[1:]:
        assert (gang.devices, gang.nodes, gang.duration_s) == (8, 2, 100)
        assert (gang.cpu_milli, gang.memory_mib) == (12_000, 5120)


def test_a_heterogeneous_job_that_never_ran_is_skipped_once():
    trace = read(export(WAITING | {"JobID": "7+0"}, WAITING | {"JobID": "7+1"}))
    assert [row.id for row in trace.skipped] == ["7"]
