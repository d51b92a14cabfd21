"""From lines in a file to events."""

import os
from math import inf

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shunter.backends.local.logs import LogFolder, open_for
from shunter.backends.local.reports import ReportFile, ReportWatcher
from shunter.backends.progress import Meter, ProgressMark, parse_mark
from shunter.model.cluster import Slot
from shunter.model.commands import Start
from shunter.model.events import RunProgressed
from shunter.model.job import Config
from tests.backends.rigs import launch_of


@pytest.fixture
def file(tmp_path):
    file = ReportFile(path := tmp_path / "reports", open_for(None, path, 0o600))
    yield file
    file.close()


def append(path, data):
    with path.open("ab") as opened:
        opened.write(data)


def start(run_id, device=0, sample=None):
    return Start(run_id, f"job{run_id}", Config("gpu"), (Slot(0, (device,)),), sample=sample)


@pytest.mark.parametrize(
    "line", ["0.5", "progress", "progress nan", "progress 50", "progress -1", "progress 1 x"]
)
def test_a_malformed_line_is_refused(line):
    with pytest.raises(ValueError):
        parse_mark(line)


def test_unknown_names_and_infinite_extras_do_not_cost_the_line():
    assert parse_mark("progress 0.5 later=x samples=8 noise_scale=inf\r") == ProgressMark(
        0.5, samples=8
    )


def test_rates_start_at_the_first_mark_and_wait_for_a_stretch_of_work():
    meter = Meter(7, job_samples=None)
    assert meter.read([ProgressMark(0.25, 100.0, 1000), ProgressMark(0.3, 100.5, 1200)]) is None
    assert meter.read([ProgressMark(0.5, 102.0, 1800, 64)]) == RunProgressed(7, 0.5, 0.125, 400, 64)


def test_declared_work_stands_in_for_counted_samples():
    assert Meter(7, 1000).read([ProgressMark(0, 0), ProgressMark(0.5, 10)]).samples_per_s == 50


def test_a_stall_counts_towards_the_next_rate_and_going_back_does_not():
    meter = Meter(7, None)
    assert meter.read([ProgressMark(0.5, 0), ProgressMark(0.5, 8)]) is None
    assert meter.read([ProgressMark(0.75, 10)]).done_per_s == 0.025
    assert meter.read([ProgressMark(0.25, 20)]) is None
    assert meter.read([ProgressMark(0.75, 30)]).done_per_s == 0.05


numbers = st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.floats(0, 100)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(
        st.lists(st.builds(ProgressMark, st.floats(0, 1), numbers, numbers, numbers), max_size=3)
    )
)
def test_whatever_the_marks_every_rate_is_finite_and_above_zero(looks):
    events = filter(None, map(Meter(7, 1000).read, looks))
    rates = [(each.done_per_s, each.samples_per_s, each.noise_scale) for each in events]
    assert all(0 < rate < inf for three in rates for rate in three if rate is not None)


def test_a_line_counts_once_it_is_whole_and_is_timed_by_its_writing(file):
    append(file.path, b"progress 0.")
    assert file.new_marks() == []
    append(file.path, b"5\n")
    os.utime(file.path, (0, 1234))
    assert (file.new_marks(), file.new_marks()) == ([ProgressMark(0.5, 1234)], [])


def test_of_a_flood_only_the_end_is_read(file):
    append(file.path, b"progress 0.1 time_s=1\n" * 100_000 + b"progress 0.9 time_s=2\n")
    marks = file.new_marks()
    assert (len(marks) < 1000, marks[-1].done, file.first_bad_line) == (True, 0.9, None)
    append(file.path, b"\xff" * 100_000)
    assert file.new_marks() == []
    append(file.path, b"\nprogress 1 time_s=3\n")
    assert file.new_marks() == [ProgressMark(1, 3)]


@pytest.mark.parametrize(("device", "done_per_s"), [(0, 0.025), (1, 0.75 / 12)])
def test_no_rate_spans_the_coming_of_a_partner(tmp_path, device, done_per_s):
    watcher = ReportWatcher(LogFolder(tmp_path))
    path = watcher.begin(start(1), launch_of(["x"], tmp_path))
    append(path, b"progress 0 time_s=0\n")
    watcher.begin(start(2, device), launch_of(["x"], tmp_path))
    append(path, b"progress 0.5 time_s=2\nprogress 0.75 time_s=12\n")
    assert watcher.end(start(1), lost=False) == ([RunProgressed(1, 0.75, done_per_s)], 0.75)
    assert watcher.end(start(2, device), lost=False) == ([], None)


def test_a_sample_has_nowhere_to_report(tmp_path):
    assert (
        ReportWatcher(LogFolder(tmp_path)).begin(start(1, sample=0.01), launch_of(["x"], tmp_path))
        is None
    )
