import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.formats.traces.native import write_native
from shunter.formats.traces.reader import read_trace
from shunter.formats.traffic import parse_traffic, phases_text
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow
from shunter.model.traffic import Collective, Phase, Traffic

HEADER = "id,submit,duration,gpus,iteration_ms,comm_ms,collective"


@pytest.mark.parametrize(
    ("comm", "collective", "phases"),
    [
        ("30", None, [Phase(70, 30)]),
        ("100", "Halving_Doubling", [Phase(0, 100, 1, Collective.HALVING_DOUBLING)]),
        ("10 | 30 rate = 0.5", "", [Phase(60, 10), Phase(70, 30, 0.5)]),
        ("10ms | 5 ms at=40 ms", None, [Phase(30, 10), Phase(40, 5)]),
        ("10|5 at=40", None, [Phase(30, 10), Phase(40, 5)]),
        ("0.2 at=0.1 | 1 at=0.3", None, [Phase(0.1, 0.2), Phase(0.3, 1)]),
        (
            "20 at=5 all-to-all group=8 | 30 stride=8",
            "tree",
            [Phase(5, 20, 1, Collective.ALL_TO_ALL, 1, 8), Phase(70, 30, 1, Collective.TREE, 8)],
        ),
    ],
)
def test_phases(comm, collective, phases):
    assert parse_traffic(100, comm, collective) == Traffic(100, tuple(phases))


@pytest.mark.parametrize("comm", ["", " ", "0", "0.0"])
def test_no_traffic_needs_no_iteration(comm):
    assert parse_traffic(0, comm, None) is None


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("100,101,", "101 ms of traffic is longer than the iteration of 100 ms"),
        ("100,60|60,", "120 ms of traffic is longer"),
        ("100,30 at=80,", "the phase from 80 to 110 ms ends after the iteration"),
        ("100,30 at=0|30 at=20,", "from 0 to 30 ms overlaps the phase from 20 to 50 ms"),
        ("100,30|30 at=20,", "overlaps"),
        ("100,10 at=50|10 at=0,", "keep time order"),
        ("100,30 rate=1.5,", "rate: '1.5' must be above 0 and at most 1"),
        ("100,30 rate=0,", "rate: '0' must be above 0"),
        ("100,30 group=1,", "group: must be at least 2"),
        ("100,30 stride=4 group=4,", "need a multiple of 16 devices, not 8"),
        ("100,30 strde=2,", "did you mean 'stride'"),
        ("100,30 at=1 at=2,", "repeats a setting"),
        ("100,30 40,", "a second length"),
        ("100,-3,", "is negative"),
        ("100,nan,", "not a finite number"),
        (f"100,{'1|' * 64}1,", "limit of 64 phases"),
        (",30,", "traffic needs iteration_ms"),
        ("0,30,", "traffic needs iteration_ms"),
        ("100,30,rign", "did you mean 'ring'"),
    ],
)
def test_an_impossible_profile_names_the_line_and_cause(save, cells, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read_trace(save(f"{HEADER}\na,0,1,8,{cells}\n"))


def test_comm_without_a_column_for_the_iteration_is_refused(save):
    with pytest.raises(InputError, match="line 2: comm_ms: traffic needs iteration_ms"):
        read_trace(save("submit,duration,gpus,comm_ms\n0,1,8,30"))


def test_parameters_without_an_iteration_may_be_any_text(save):
    [row] = read_trace(save("submit,duration,gpus,parameters\n0,1,8,--lr 0.1")).rows
    assert row == TraceRow("1", 0, 8, 1)


def test_traffic_is_written_and_read_back(save):
    text = (
        f"{HEADER},parameters\n"
        "a,0,1,8,100,30,ring,\n"
        "b,0,1,8,100,20 at=5 group=4 | 30 ring rate=0.5 stride=4,pipeline,\n"
        "c,0,1,8,100,,tree,7000000\n"
        "d,0,1,8,,0,,\n"
        "e,0,1,8,,,,\n"
    )
    rows = read_trace(save(text)).rows
    assert rows[0] == TraceRow("a", 0, 8, 1, traffic=Traffic(100, (Phase(70, 30),)))
    assert rows[2:] == [
        TraceRow("c", 0, 8, 1, iteration_ms=100, collective=Collective.TREE, parameters=7e6),
        TraceRow("d", 0, 8, 1, sends_nothing=True),
        TraceRow("e", 0, 8, 1),
    ]
    write_native(rows, file := io.StringIO())
    assert file.getvalue() == text


@st.composite
def profiles(draw):
    *cuts, last = sorted(draw(st.sets(st.floats(0.01, 1e5), min_size=3, max_size=9)))
    settings = st.tuples(
        st.floats(0.01, 1), st.sampled_from(Collective), st.integers(1, 8), st.none() | st.just(4)
    )
    spans = zip(cuts[::2], cuts[1::2], strict=False)
    return Traffic(last, tuple(Phase(start, end - start, *draw(settings)) for start, end in spans))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(profiles())
def test_any_profile_survives_as_text(traffic):
    collective = traffic.phases[0].collective
    assert parse_traffic(traffic.iteration_ms, phases_text(traffic), collective) == traffic
