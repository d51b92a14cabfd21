"""Each public trace format, on small made-up samples."""

import time

import pytest

from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import SkippedRow, TraceRow

PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli"
SWF = "1 0 5 100 4 -1 -1 8 200 -1 1 7 2 -1 -1 -1 -1 -1\n"
GAVEL = "Net-1 (batch size 4)\trun\tit \t--steps\t1\t500\t2.500000\t8\n"


def test_aaic_counts_gpus_on_each_node(save):
    trace = read_trace(
        save(
            "id, user, group, nodes, gpus, walltime_req, time_submit, walltime, waittime\n"
            "7, 3, 1, 2, 4, 600, 1000, 0, 9\n"
        )
    )
    assert (trace.format, trace.nodes_are_advice) == ("aaic", True)
    assert trace.rows == [
        TraceRow("7", 1000, 8, 0, user="3", team="1", nodes=2, time_limit_s=600, recorded_wait_s=9)
    ]


@pytest.fixture
def pacific_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "PST8PDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("pacific_time")
def test_philly_ignores_the_local_time_zone(save):
    trace = read_trace(save("timestamp,duration,num_gpus,cluster\n1970-07-01 00:00:00,5.0,2,aa\n"))
    assert trace.rows == [TraceRow("1", 181 * 86400, 2, 5, user="aa", team="aa")]


def test_alibaba_pods(save):
    trace = read_trace(
        save(
            f"{PODS},gpu_spec,creation_time,deletion_time,scheduled_time\n"
            "part,500,64,1,250,T4|A10|T4,10,100,30\n"
            "cpu,500,0,0,0,,11,100,11\n"
            "pending,500,64,2,1000,,12,100,\n"
            "instant,500,64,2,1000,,13,100,100\n"
        )
    )
    assert trace.rows == [
        TraceRow(
            "part",
            10,
            1,
            70,
            kinds=("T4", "A10"),
            share=250,
            cpu_milli=500,
            memory_mib=64,
            recorded_wait_s=20,
        ),
        TraceRow("cpu", 11, 0, 89, cpu_milli=500, recorded_wait_s=0),
    ]
    assert trace.skipped == [
        SkippedRow("pending", "never scheduled", submit_s=12),
        SkippedRow("instant", "no positive lifetime", submit_s=13),
    ]


def test_swf(save):
    trace = read_trace(
        save(
            f"; Computer: none\n{SWF}"
            "2 10 5  0 -1 -1 -1  8 -1 -1 1 -1 -1 -1 -1 -1 -1 -1\n"
            "3 20 5 -1  4 -1 -1  4 -1 -1 1  7  2 -1 -1 -1 -1 -1\n"
            "4 30 5  9 -1 -1 -1 -1 -1 -1 1  7  2 -1 -1 -1 -1 -1\n"
        )
    )
    assert trace.rows == [
        TraceRow("1", 0, 4, 100, user="7", team="2", time_limit_s=200, recorded_wait_s=5),
        TraceRow("2", 10, 8, 0, recorded_wait_s=5),
    ]
    assert trace.skipped == [
        SkippedRow("3", "unknown run time", "7", 20),
        SkippedRow("4", "unknown processor count", "7", 30),
    ]


def test_gavel(save):
    assert read_trace(save(f"{GAVEL}\nToy\trun\t-n\t0\t70\t6\t1")).rows == [
        TraceRow("1", 2.5, 8, preemptible=True, model="Net-1", batch_size=4, steps=500),
        TraceRow("2", 6, 1, preemptible=True, model="Toy", steps=70),
    ]


@pytest.mark.parametrize(
    ("text", "format", "message"),
    [
        (f"{PODS}\np,1,1,1,1000", None, "line 1: .* lacks the times creation_time"),
        (SWF + "2 0 5", None, "line 2: an SWF record has 18 fields, but this line has 3"),
        (SWF.replace("100", "-7"), None, r"line 1: run time \(field 4\): '-7' is negative"),
        (GAVEL + "Toy\trun\tdir\t-n\t0\t70\t1\t1\t0\t6", None, "line 2: a Gavel job has seven"),
        (GAVEL.replace("500", "many", 1), None, "line 1: 'many' is not a number"),
        (GAVEL, "swf", "line 1: an SWF record"),
        (SWF, "philly", "no header names the columns timestamp"),
        (SWF, "phily", "did you mean 'philly'"),
    ],
)
def test_bad_input_names_the_cause(save, text, format, message):
    with pytest.raises(InputError, match=message):
        read_trace(save(text), format)
