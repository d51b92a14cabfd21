"""A record that cannot be true is mended or skipped, and named."""

import pytest

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import NO_SUBMIT_TIME
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario

HEADER = "JobID|Submit|Start|End|State|NNodes|NodeList|AllocTRES"
T = 1790000000


@pytest.fixture
def read(tmp_path):
    def write_and_read(*lines, **options):
        (tmp_path / "log").write_text("\n".join(lines) + "\n")
        return read_trace(tmp_path / "log", **options)

    return write_and_read


def record(id, submit=T, start=T, end=T + 60, nodes="a100-0", tres="gres/gpu=1,node=1"):
    return f"{id}|{submit}|{start}|{end}|COMPLETED|1|{nodes}|{tres}"


@pytest.mark.parametrize(
    "lines",
    [
        ("id,submit,duration,gpus", "1,5,60,1", "2,,60,1", "3,Unknown,60,1"),
        ("timestamp,duration,num_gpus", "5,60,1", ",60,1", "NaT,60,1"),
        ("time_submit,walltime,nodes,gpus", "5,60,1,1", ",60,1,1", ",60,1,1"),
        (HEADER, record(1), record(2, "Unknown", "None"), record(3, "", "")),
    ],
)
def test_rows_without_a_submit_time_are_skipped_and_counted(read, lines):
    trace = read(*lines)
    assert (len(trace.rows), [row.cause for row in trace.skipped]) == (1, [NO_SUBMIT_TIME] * 2)


def test_times_out_of_order_are_named(read):
    trace = read(HEADER, record(1, start=T - 50), record(2, end=T - 9), record(3))
    assert [(row.id, row.recorded_wait_s) for row in trace.rows] == [("1", None), ("3", 0)]
    assert [(row.id, row.cause) for row in trace.skipped] == [("2", "unknown run time")]
    assert any("start before they are submitted" in note for note in trace.notes)


def test_a_job_that_ran_on_two_types_of_gpu_replays(read):
    mixed = record(
        1, nodes="a100-0,v100-0", tres="gres/gpu=8,gres/gpu:a100=4,gres/gpu:v100=4,node=2"
    )
    replay = Simulation(
        read(HEADER, mixed), read_cluster("a100=1x4,v100=1x4"), "slurm", Scenario()
    ).run()
    assert replay.jobs[0].end_s == 60
    assert any("several types" in note for note in replay.notes)


def test_the_columns_that_were_named_win_over_duration(read):
    lines = "submit,duration,gpus,began,ended", "0,999,1,10,70"
    assert read(*lines, columns={"start": "began", "end": "ended"}).rows[0].duration_s == 60
    assert read(*lines, columns={"start": "began"}).rows[0].duration_s == 999


@pytest.mark.parametrize("ids", [("101.0", "102.0"), ("101.0", "102_3")])
def test_ids_saved_as_decimals_are_named_as_the_cause(read, ids):
    with pytest.raises(InputError, match=r"line 2: .*saved the ids as decimals"):
        read(HEADER, *map(record, ids))
    assert len(read(HEADER, record("101"), record("101.0")).rows) == 1


@pytest.mark.parametrize(
    "header",
    [
        HEADER.replace("JobID", "Job ID"),
        "Job|Submitted|Started|Ended|State|Nodes|Hosts|Allocated TRES",
        HEADER.replace("JobID", "id").lower(),
    ],
)
def test_a_reworded_sacct_header_is_named_as_the_cause(read, header):
    with pytest.raises(InputError, match=r"rows look like sacct's.*JobID"):
        read(header, record(1), record(2))
