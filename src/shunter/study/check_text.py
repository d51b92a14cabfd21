"""The check against the log, for the terminal and for `--json`."""

import rich.box
import rich.table
from rich.text import Text

from shunter.report.tables import readable_times
from shunter.report.text import as_text
from shunter.study.check import POOR, Check
from shunter.study.study import Study


def check_table(check: Check) -> rich.table.Table:
    table = rich.table.Table(
        "wait", box=rich.box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True
    )
    for title in (
        "jobs",
        "mean,\nrecorded",
        "mean,\nreplayed",
        "p90,\nrecorded",
        "p90,\nreplayed",
        "match",
    ):
        table.add_column(title, justify="right", no_wrap=True)
    for each in (check.overall, *check.partitions):
        times_s = (
            each.recorded.mean_s,
            each.replayed.mean_s,
            each.recorded.p90_s,
            each.replayed.p90_s,
        )
        name = Text(as_text(each.partition or "all jobs"))
        grade = POOR if each is check.overall and check.lacks_jobs else each.agreement
        table.add_row(name, f"{each.jobs:,}", *readable_times(times_s), grade)
    return table


def check_json(study: Study) -> dict[str, object]:
    if not (check := study.check):
        return {"check": None, "advice": study.gives_advice}
    keys = {"policy": check.policy, **check.overall.as_json(), "agreement": check.agreement}
    del keys["partition"]
    keys |= {
        "likely_missing": study.likely_missing or None,
        "partitions": [it.as_json() for it in check.partitions],
    }
    return {"check": keys, "advice": study.gives_advice}
