"""The page of `shunter compare --report`."""

from pathlib import Path

from shunter.study.cautions import cautions, overturns, verdict
from shunter.study.pages import people, use, waits
from shunter.study.pages.document import write_page
from shunter.study.pages.links import links_of
from shunter.study.pages.method import method_of
from shunter.study.pages.timeline import timeline
from shunter.study.study import Study


def write_comparison(study: Study, path: Path) -> None:
    ran = [case for case in study.cases if study.summary(case).jobs_finished]
    logs = {case: log for case in ran if (log := study.details(case).links)}
    write_page(
        path,
        "comparison.html",
        ["page.js", "stays.js", "timeline.js"],
        study=study,
        method=method_of(study),
        cautions=cautions(study),
        ran=ran,
        figures={case: study.summary(case).as_json() for case in study.cases},
        recorded=waits.recorded_charts(study),
        means={key: waits.means_chart(study, key) for key in ("mean_wait_s", "mean_jct_s")},
        wait_tails=waits.tails_chart(study, "wait_s", "wait"),
        jct_tails=waits.tails_chart(study, "jct_s", "completion time"),
        changes={case: by for case in study.cases[1:] if (by := people.changes(study, case))},
        party=people.parties(study)[0],
        fairness=people.fairness(study),
        slowdowns=people.slowdowns_chart(study),
        use={case: use.use_chart(study, case) for case in ran},
        queue=use.queue_chart(study),
        timeline=timeline(study),
        links={case: links_of(log) for case, log in logs.items()},
        retests=[(each, verdict(each), overturns(each, study)) for each in study.retests],
    )
