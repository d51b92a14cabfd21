import io
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.formats.traces.native import write_native
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow
from shunter.model.traffic import Collective

HEADER = "id,submit,duration,gpus"


def written(rows):
    file = io.StringIO()
    write_native(rows, file)
    return file.getvalue()


def test_every_column(save):
    trace = read_trace(
        save(
            f"{HEADER},user,team,kind,nodes,cpus,memory,time_limit,priority,preemptible,model,"
            "batch_size,steps,iteration_ms,notes\n"
            "a,5m,1-00:00:00,4,ann,nlp,V100 | k80,2,1.5,2G,2d,-3,TRUE,LM,32,1e6,100,whatever\n"
        )
    )
    expected = TraceRow(
        "a", 300, 4, 86400, user="ann", team="nlp", kinds=("V100", "k80"), nodes=2, cpu_milli=1500,
        memory_mib=2048, time_limit_s=172800, priority=-3, preemptible=True, model="LM",
        batch_size=32, steps=1e6, iteration_ms=100,
    )  # fmt: skip
    assert (trace.format, trace.rows) == ("native", [expected])


def test_fractions_of_a_device_and_none(save):
    rows = read_trace(save(f"{HEADER}\na,0,1,0.25\nb,0,1,0\nc,0,1,2.0")).rows
    assert [(row.devices, row.share) for row in rows] == [(1, 250), (0, 1000), (2, 1000)]


def test_an_empty_cell_forbids_its_kind(save):
    [row] = read_trace(save(f"{HEADER},Duration@A100-80GB,duration@cpu\na,0,9,1,5,")).rows
    assert (row.duration_s, row.durations_s) == (9, {"a100-80gb": 5, "cpu": math.inf})


def test_ids_default_to_the_data_row(save):
    rows = read_trace(save("Jobs\nsubmit,gpus,model,steps\n0,1,LM,10\n\n0,1,LM,20")).rows
    assert [(row.id, row.duration_s, row.steps) for row in rows] == [
        ("1", None, 10),
        ("2", None, 20),
    ]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1970-01-02", 86400),
        ("1970-01-02 1:00", 90000),
        ("1970/1/2 01:00:00", 90000),
        ("02.01.1970 01:00:00", 90000),
        ("1970-01-02T01:00:00+01:00", 86400),
        ("1970-01-02 01:00:00 UTC", 90000),
        ("19700102", 19700102),
    ],
)
def test_submit_as_a_date(save, text, seconds):
    assert read_trace(save(f"{HEADER}\na,{text},1,1")).rows[0].submit_s == seconds


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("a,0,1,1", "the id 'a' is already used on line 2"),
        (",0,1,1", "id: the cell is empty"),
        ("b,-1,1,1", "submit: '-1' is negative"),
        ("b,0,NaN,1", "duration: 'NaN' is not a finite number"),
        ("b,0,1,inf", "gpus: 'inf' is not a finite number"),
        ("b,0,1,1.5", "gpus: '1.5' is neither whole nor a fraction"),
        ("b,0,,1", "the job has no duration"),
        ("b,0", "gpus: the cell is empty"),
        ("b,0,1,2,3", "2 devices cannot be spread over 3 nodes"),
        ("b,0,1,2,0", "nodes: must be at least 1"),
        ("b,0,1,5,1,1", "the row has 6 cells, but the header has 5"),
        ('"b,0,1,1\nc,0,1,1', "a quoted value is not closed"),
        ("b,2024-01-01,1,1", "submit: .* is a date .*, but the first row has a number"),
        ("b,01/02/2024,1,1", "submit: .* --notation day-first or month-first"),
        ("b,2024-13-01,1,1", "submit: .* not a valid date"),
        ("Total,0,1,1", "this looks like a row of totals"),
    ],
)
def test_bad_row_names_the_line_and_cause(save, row, cause):
    with pytest.raises(InputError, match=rf"input\.csv, line 3: {cause}"):
        read_trace(save(f"{HEADER},nodes\na,0,1,1,\n{row}\n"))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (f"{HEADER},priorty", "did you mean 'priority'"),
        (f"{HEADER},usre", "did you mean 'user'"),
        (f"{HEADER},durations@k80", "did you mean 'duration@k80'"),
        ("id,submit,duraton,gpus", "did you mean 'duration'"),
        ("id,submit,duration,gpu", "is 'gpu' meant to be 'gpus'"),
        (f"{HEADER},GPUs", "'gpus' is there twice"),
        (f"{HEADER},duration@", "names no kind"),
        ("id,submit,model,gpus", "needs 'duration'"),
    ],
)
def test_bad_header_names_the_cause(save, header, cause):
    with pytest.raises(InputError, match=f"line 1: .*{cause}"):
        read_trace(save(f"{header}\na,0,1,1\n"))


def test_only_the_columns_in_use_are_written():
    rows = [TraceRow("a", 0.0, 2, 10.5), TraceRow("b", 3.0, 1, 0.0, user="ann", share=500)]
    assert written(rows) == f"{HEADER},user\na,0,10.5,2,\nb,3,0,0.5,ann\n"


def test_a_general_duration_fills_the_kinds_that_only_other_jobs_name():
    rows = [TraceRow("a", 0, 1, durations_s={"cpu": 5}), TraceRow("b", 0, 1, 7)]
    assert written(rows) == f"{HEADER},duration@cpu\na,0,,1,5\nb,0,7,1,7\n"


NAMES = st.text('abé李,;"| 1', min_size=1, max_size=6).map(str.strip).filter(bool)
SECONDS = st.floats(0, 1e9)
ROWS = st.builds(
    TraceRow,
    recorded_wait_s=st.none() | st.integers(0, 10**6),
    recorded_kind=st.just(""),
    recorded_nodes=st.just(""),
    constraint=NAMES,
    partition=NAMES,
    qos=NAMES,
    id=NAMES,
    submit_s=SECONDS,
    devices=st.integers(2, 64),
    duration_s=st.none() | SECONDS,
    durations_s=st.fixed_dictionaries({"cpu": SECONDS | st.just(math.inf), "k80": SECONDS}),
    user=st.just("") | NAMES,
    team=st.just("") | NAMES,
    kinds=st.sampled_from([(), ("cpu",), ("K80", "cpu")]),
    nodes=st.sampled_from([None, 1, 2]),
    share=st.just(1000),
    cpu_milli=st.integers(0, 10**6),
    memory_mib=st.integers(0, 10**7),
    time_limit_s=st.none() | st.floats(1, 1e9),
    priority=st.integers(-9, 9),
    preemptible=st.booleans(),
    model=st.none() | NAMES,
    batch_size=st.none() | st.integers(1, 9999),
    steps=st.none() | SECONDS,
    name=st.just("") | NAMES,
    resizable=st.just(False),
    traffic=st.none(),
    sends_nothing=st.booleans(),
    iteration_ms=st.none() | st.floats(1, 1e6),
    collective=st.sampled_from(Collective),
    parameters=st.none() | SECONDS,
    restart_cost_s=st.none() | SECONDS,
)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(ROWS, min_size=1, max_size=4, unique_by=lambda row: row.id))
def test_written_rows_are_read_back(tmp_path_factory, rows):
    path = tmp_path_factory.mktemp("native") / "trace.csv"
    path.write_text(written(rows), encoding="utf-8")
    assert read_trace(path).rows == rows


def test_a_name_is_read_and_a_column_that_resembles_it_is_left_alone(save):
    assert read_trace(save("submit,duration,gpus,name\n0,1,1,bert\n")).rows[0].name == "bert"
    assert read_trace(save("submit,duration,gpus,uname\n0,1,1,ann\n")).rows[0].name == ""


def test_recorded_waits(save):
    trace = read_trace(save("submit,duration,gpus,wait\n0,1,1,5m\n0,1,1,\n0,1,1,-1\n0,1,1,0\n"))
    assert [row.recorded_wait_s for row in trace.rows] == [300, None, None, 0]
