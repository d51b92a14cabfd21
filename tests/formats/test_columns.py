"""A site's own CSV, read by `--columns` and `--notation`."""

import json
import subprocess
import sys

import pytest

from shunter.formats.text.column_names import read_column_names
from shunter.formats.text.notation import read_notation
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError
from shunter.model.trace import TraceRow
from shunter.study.inputs import read_inputs
from shunter.study.options import Options

SITE = "Jobs in March\nJobID;Queued;Elapsed;NGPU;User\n7;0;01:00:00;2;ann\n8;60;90,5;0,5;bo\n"
NAMES = "submit=Queued,duration=Elapsed,gpus=NGPU"
MARCH_1 = 1_709_251_200


@pytest.fixture
def read(save):
    def read(text, columns="", notation=""):
        return read_trace(save(text), None, read_column_names(columns), read_notation([notation]))

    return read


def test_own_names_map_and_native_names_still_count(read):
    assert read(SITE, f"{NAMES}, id = jobid").rows == [
        TraceRow("7", 0, 2, 3600, user="ann"),
        TraceRow("8", 60, 1, 90.5, user="bo", share=500),
    ]


def test_a_mapping_overrides_or_hides_a_column_of_the_native_name(read):
    text = "submit,duration,Run (s),gpus,priority,node\n0,long,5,1,high,gpu01\n"
    assert read(text, "duration=Run (s),priority=").rows == [TraceRow("1", 0, 1, 5)]


def test_durations_by_kind_can_be_mapped(read):
    [row] = read("submit,gpus,New,Old\n0,1,5,9\n", "duration@A100=New,duration@k80=Old").rows
    assert row.durations_s == {"a100": 5, "k80": 9}


def test_start_and_end_give_the_duration_and_the_wait(read):
    text = (
        "submit,start,end,gpus\n10,15,75,1\n10,,,1\n10,Unknown,None,1\n10,0,30,1\n"
        "10,20,,1\n10,20,19,1\n10,9,19,1\n"
    )
    trace = read(text)
    assert [(row.duration_s, row.recorded_wait_s) for row in trace.rows] == [(60, 5), (10, None)]
    assert [row.cause for row in trace.skipped] == [
        *["it never started"] * 3,
        "it had not ended",
        "it ends before it starts",
    ]


def test_a_log_without_submit_times_records_no_wait(read):
    text = "From,To,gpus\n2024-03-01 00:00,2024-03-01 02:00,4\n"
    assert read(text, "submit=From,start=From,end=To").rows == [TraceRow("1", MARCH_1, 4, 7200)]


def test_beside_a_duration_start_is_read_only_when_named(read):
    text = "submit,duration,gpus,start,end\n0,5,1,3,cancelled\n"
    assert read(text).rows == [TraceRow("1", 0, 1, 5)]
    assert read(text, "start=start").rows == [TraceRow("1", 0, 1, 5, recorded_wait_s=3)]


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        (SITE, "", "--columns submit=Queued"),
        ("When,Took,Cards\n0,1,1\n", "", "--columns submit=Queued"),
        ("submit,Took,Cards\n0,1,1\n", "", "line 1: .*no column 'gpus'.*--columns"),
        ("submit,Took,gpus\n0,1,1\n", "", "line 1: .*'start' and 'end'.*--columns"),
        (SITE, NAMES.replace("Queued", "Queud"), "line 2: .*is 'Queued' meant to be 'Queud'"),
        (SITE, "submit=a,gpus=b", "no header names the columns of --columns: a, b"),
        (SITE, f"{NAMES},end=Elapsed", "'end' needs 'start'"),
        (SITE, f"{NAMES},nodes=User", "line 3: User: 'ann' is not a number"),
        (SITE, "sumbit=Queued", "did you mean 'submit'"),
        (SITE, "Queued=submit", "native name comes first, as in submit=Queued"),
        (SITE, "submit", "not NATIVE=YOURS"),
        (SITE, "gpus=a,GPUs=b", "'gpus' twice"),
        (SITE, f"{NAMES[:-4]}", "no column 'gpus'"),
        ("submit,strat,end,gpus\n0,1,2,1\n", "", "did you mean 'start'"),
    ],
    ids=lambda _: "",
)
def test_refusals(read, text, columns, cause):
    with pytest.raises(InputError, match=cause):
        read(text, columns)


@pytest.mark.parametrize(
    ("row", "meanings"),
    [
        ("01/03/2024;1", {"day-first": (MARCH_1, 1), "month-first": (MARCH_1 - 58 * 86400, 1)}),
        ("0;1:30", {"h:mm": (0, 5400), "m:ss": (0, 90)}),
        ("0;1.234", {"decimal-point": (0, 1.234), "decimal-comma": (0, 1234)}),
        (
            "45352.4166666667;1\n45353;1",
            {"day-numbers": (MARCH_1 + 36_000, 1), "seconds": (45352.4166666667, 1)},
        ),
    ],
)
def test_an_ambiguous_form_names_the_words_that_settle_it(read, row, meanings):
    text = "gpus;submit;duration" + f"\n{row}".replace("\n", "\n1;")
    with pytest.raises(InputError, match=f"--notation {' or '.join(meanings)}"):
        read(text)
    for word, times_s in meanings.items():
        first = read(text, notation=word).rows[0]
        assert (first.submit_s, first.duration_s) == times_s


@pytest.mark.parametrize(
    ("date", "notation", "hours"),
    [
        ("3/1/24 1:00 PM", "month-first", 13),
        ("3/1/2024 12:00:00 am", "month-first", 0),
        ("03.01.2024 10:00", "month-first", 10),
        ("1-3-2024 12:00 PM", "day-first", 12),
        ("2024-03-01 10:00", "day-first", 10),
        ("1 Mar 2024 10:00:00", "", 10),
        ("01-MAR-24 10:00", "", 10),
        ("March 1, 2024 10:00 UTC", "", 10),
        ("2024/3/1 11:00:00 +01:00", "", 10),
    ],
)
def test_dates(read, date, notation, hours):
    [row] = read(f"submit;duration;gpus\n{date};1;1", notation=notation).rows
    assert row.submit_s == MARCH_1 + hours * 3600


def test_the_notation_holds_for_sacct_too(read):
    text = "JobID|Submit|Elapsed|NCPUS\n1|01/03/2024 00:00|00:01:00|1\n"
    with pytest.raises(InputError, match="--notation day-first or month-first"):
        read(text)
    assert read(text, notation="day-first").rows[0].submit_s == MARCH_1


@pytest.mark.parametrize(
    ("words", "cause"), [("dayfirst", "did you mean 'day-first'"), ("h:mm,m:ss", "both")]
)
def test_a_bad_notation_is_refused(words, cause):
    with pytest.raises(InputError, match=cause):
        Options(notation=words)


def test_options_take_a_mapping_or_the_flags_text(save):
    options = Options(columns={"submit": "Queued", "duration": "Elapsed", "gpus": "NGPU"})
    assert options == Options(columns=NAMES)
    assert read_inputs(save(SITE), options).trace.rows[0].duration_s == 3600


def test_the_flags_reach_a_replay_and_its_report(save, tmp_path):
    log, report = save(SITE.replace("01:00:00", "1:00")), tmp_path / "report.html"
    flags = ["--cluster", "gpu=1x4", "--columns", NAMES, "--notation", "h:mm", "--policy", "fifo"]
    shunter = [sys.executable, "-m", "shunter"]
    summary = json.loads(subprocess.check_output([*shunter, "simulate", log, *flags, "--json"]))
    assert (summary["jobs_finished"], summary["makespan_s"]) == (2, 3600)
    subprocess.check_output([*shunter, "compare", log, *flags, "--workers=1", "--report", report])
    assert f"--columns {NAMES}" in report.read_text()
