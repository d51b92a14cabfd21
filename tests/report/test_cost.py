from dataclasses import replace

import pytest
from rich.console import Console

from shunter.formats.clusters.reader import read_cluster
from shunter.report.metrics import summarise
from shunter.report.tables import summary_tables
from tests.builders import replay, row

ROWS = [row("pair", 0, {"a": 1800}, 2), row("half", 0, {"b": 3600}, share=500)]


def priced(**prices):
    return replay(ROWS, replace(read_cluster("a=1x2,b=1x1,c=1x1"), prices=prices), "fifo")


def shown(*replays):
    console = Console()
    with console.capture() as capture:
        console.print(*summary_tables(list(map(summarise, replays))))
    return [line.split() for line in capture.get().splitlines() if "cost" in line]


def test_cost_is_the_device_time_held_at_each_kinds_price():
    assert summarise(priced(a=3, b=1)).as_json()["cost"] == pytest.approx(3.5)


@pytest.mark.parametrize("prices", [{}, {"a": 3}])
def test_cost_is_null_if_a_kind_in_use_has_no_price(prices):
    assert summarise(priced(**prices)).as_json()["cost"] is None


def test_a_packed_device_is_paid_for_once():
    result = replay([row(1, 0, 3600)], replace(read_cluster("a=1x1"), prices={"a": 2}), "fifo")
    result.runs.append(result.runs[0]._replace(job_id="2", start_s=1800, end_s=5400))
    assert summarise(result).cost == pytest.approx(3)


def test_tables_show_cost_only_where_it_is_known():
    assert shown(priced()) == []
    assert shown(priced(a=3, b=1), priced(a=3)) == [["cost", "3.50", "unknown"]]
