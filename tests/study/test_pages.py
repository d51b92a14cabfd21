"""What a page is made from. tests/engines/browser opens the pages themselves."""

import csv
import json
import sys
from dataclasses import replace

import pytest

from shunter import whatif
from shunter.cli.app import main
from shunter.policy.registry import POLICIES
from shunter.study.finding import cautions, finding
from shunter.study.pages import timeline
from shunter.study.pages.comparison_page import shares_in_use
from shunter.study.pages.links import links_of
from shunter.study.study import Retest


@pytest.fixture
def run(monkeypatch, capsys):
    def run_command(*words):
        monkeypatch.setattr(sys, "argv", ["shunter", *map(str, words), "--workers", "1"])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def page(tmp_path):
    return tmp_path / "page.html"


def study_of(path, cluster, policies, options=None, **more):
    return whatif.compare(path, cluster, policies, options, workers=1, **more)._study


def test_a_report_adds_the_finding_and_changes_no_figure(run, blocked, page):
    words = "compare", blocked, "--cluster", "gpu=1x2", "--policy", "fifo", "--policy", "backfill"
    plain = json.loads(run(*words, "--json")[1])
    reported = json.loads(run(*words, "--json", "--report", page, "--site-policy", "fifo")[1])
    finding = reported["finding"]
    assert reported["replays"] == plain["replays"]
    assert finding.startswith("Against fifo, backfill would cut the mean completion time")
    printed = run(*words, "--report", page, "--site-policy", "fifo", "--thorough")[1]
    assert finding in printed
    assert "The log records no waits" in printed


@pytest.mark.parametrize("command", ["compare", "plan"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("no/page.html", "No such file"), (".", "Is a directory"), ("log.csv", "would overwrite")],
)
def test_a_bad_path_is_refused_before_any_replay(run, blocked, monkeypatch, command, name, cause):
    monkeypatch.delattr("shunter.study.trials.TrialPool.run")
    before, path = blocked.read_text(), blocked.parent / name
    code, _, error = run(command, blocked, "--cluster", "gpu=1x2", "--report", path)
    assert (code, blocked.read_text()) == (2, before)
    assert cause in error


def test_thorough_needs_a_report(run, blocked):
    error = run("compare", blocked, "--cluster", "gpu=1x2", "--thorough")[2]
    assert error == "shunter: --thorough needs --report\n"


def test_an_empty_log_gets_a_message_and_no_page(run, log, page):
    path = log("id,submit,duration,gpus")
    code, _, error = run("compare", path, "--cluster", "gpu=1x2", "--report", page)
    assert (code, error) == (2, f"shunter: {path}: the trace has no jobs\n")
    assert not page.exists()


def test_a_policy_that_fails_is_named_beside_the_finding(run, blocked, page, monkeypatch):
    class Broken(POLICIES["fifo"]):
        def __init__(self, *given, **named):
            raise ValueError("<u>no</u>")

    monkeypatch.setitem(POLICIES, "broken", Broken)
    words = "compare", blocked, "--cluster", "gpu=1x2", "--policy", "broken", "--report", page
    words += "--policy", "fifo"
    assert run(*words)[0] == 1
    header = page.read_text().partition("</header>")[0]
    assert "broken failed, and is left out (ValueError: &lt;u&gt;no&lt;/u&gt;)" in header


@pytest.mark.parametrize("row", ["a,0,5,1", "a,0,0,1", "a,0,5,9", "a,0,5,0"])
def test_python_writes_both_pages_for_a_single_job(log, page, row):
    path = log("id,submit,duration,gpus", row)
    offers = [whatif.Offer("gpu", 1, 10)]
    for result in (
        whatif.compare(path, ["gpu=1x2", "gpu=1x1"], "backfill", workers=1),
        whatif.plan(path, "gpu=1x2", offers, budget=10, wait=0, policy="fifo", workers=1),
    ):
        result.write_report(page)
        assert f'<h1 id="finding">{result.finding[:12]}' in page.read_text()


def test_no_exported_cell_is_a_formula(run, log, page, tmp_path):
    path = log(
        "id,submit,duration,gpus,user,team", "=cmd(),0,5,1,=cmd(),@a", "<script>,0,5,1,+a,-a"
    )
    given = path, "--cluster", "gpu=1x1", "--policy", "fifo", "--out", tmp_path / "out"
    assert run("compare", *given, "--report", page)[0] == 0
    assert run("plan", *given, "--buy", "@kind=1@5", "--budget", 5)[0] == 0
    files = list((tmp_path / "out").rglob("*.csv"))
    cells = {cell for f in files for row in csv.reader(f.read_text().splitlines()) for cell in row}
    assert {file.name for file in files} == {"jobs.csv", "runs.csv", "purchases.csv"}
    assert {"'=cmd()", "'+a", "<script>"} <= cells
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_cautions_name_an_overturning_assumption_with_its_size(blocked):
    study = study_of(blocked, "gpu=1x2", ["fifo", "backfill"], site_policy="fifo")
    old, new = map(study.summary, study.cases)
    study.retests = [Retest("", "As assumed", old, new), Retest("", "It rains", old, new)]
    assert len(cautions(study)) == 1
    study.retests.append(Retest("", "It snows", new, old))
    assert cautions(study)[1] == "backfill would do 57% worse than the baseline if it snows."


def test_a_gain_with_only_some_seeds_is_called_chance(blocked):
    study = study_of(blocked, "gpu=1x2", ["fifo", "backfill"], site_policy="fifo")
    old, new = map(study.replays.results.get, study.cases)
    worse = new._replace(summary=replace(new.summary, mean_jct_s=1.1 * old.summary.mean_jct_s))
    study.replays.by_seed[study.challenger] = {0: new, 1: worse}
    assert "is a matter of chance: it does with 1 of 2 seeds" in finding(study)
    assert "completion time by -36% to +10%" in finding(study)


def test_use_over_time_adds_up_to_the_utilisation(log):
    rows = "a,0,700,2", "b,10,333,0.5", "c,20,901,0.25", "d,900,50,1", "e,901,77,0"
    study = study_of(log("id,submit,duration,gpus", *rows), "x=1x2,y=1x2", "backfill")
    summary, cluster = study.summary(study.baseline), study.replays.trials[study.baseline].cluster
    shares = shares_in_use(study.details(study.baseline).runs, cluster, summary.makespan_s)
    assert (shares["x"] + shares["y"]).mean() / 2 == pytest.approx(summary.utilisation, abs=1e-4)


def test_a_full_page_keeps_the_timelines_of_baseline_and_challenger(blocked, page, monkeypatch):
    monkeypatch.setattr(timeline, "_MOST_BYTES", 1)
    comparison = whatif.compare(blocked, "gpu=1x2", ["fifo", "backfill", "fairshare"], workers=1)
    assert [case.policy for case in timeline.timeline(comparison._study).cases] == [
        "backfill",
        "fairshare",
    ]
    comparison.write_report(page)
    assert "timelines of only 2 of the 3 replays" in page.read_text()


@pytest.fixture
def two_on_a_link(log, tmp_path):
    """Jobs of four nodes on leaves of three, which have one uplink each."""
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text(
        'nodes: [{names: "n[1-9]", kind: gpu, devices: 1}]\n'
        "fabric: {leaves: 3, spines: 1, link_gbps: 100}\n"
    )
    rows = (f"{name},0,9000,4,200,80" for name in "ab")
    return log("id,submit,duration,gpus,iteration_ms,comm_ms", *rows), cluster


def test_circles_show_jobs_that_met_and_the_shifts_that_part_them(two_on_a_link):
    study = study_of(*two_on_a_link, "shunter", seeds=1)
    links = links_of(study.details(study.baseline).links)
    circles = links.circles[0]
    assert len(circles.meeting.turns) > 1
    assert circles.unshifted.overloaded == pytest.approx(80 / circles.perimeter_ms, abs=0.01)
    assert circles.shifted.overloaded == 0
    busiest = max(max(loads) for loads in links.log.busiest.values())
    assert busiest == pytest.approx(2 * 80 / circles.perimeter_ms, abs=0.01)


def test_recording_links_changes_no_figure_and_is_off_without_a_report(
    run, two_on_a_link, monkeypatch
):
    trace, cluster = two_on_a_link
    study = study_of(trace, cluster, "backfill", seeds=1)
    monkeypatch.delattr("shunter.sim.network.network.LinkRecorder")
    output = run("compare", trace, "--cluster", cluster, "--policy", "backfill", "--json")[1]
    [plain], log = json.loads(output)["replays"], study.details(study.baseline).links
    assert study.summary(study.baseline).as_json().items() <= plain.items()
    assert sum(log.crowded_jobs) * log.slice_s == pytest.approx(plain["modelled_over_capacity_s"])
    assert plain["modelled_over_capacity_s"] > 0
    assert log.meetings == []


def test_a_mean_that_matches_by_luck_is_cautioned(log):
    # The site made one job wait long, where the replay makes many wait a little.
    rows = [f"{n},0,100,1,{19_000 * (n == 0)}" for n in range(20)]
    study = study_of(log("id,submit,duration,gpus,wait", *rows), "gpu=1x1", "backfill")
    assert study.check.agreement == "close"
    assert "but not who waited" in cautions(study)[0]
