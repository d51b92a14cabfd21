"""The pages of `compare` and `plan`, opened as files."""

import csv
import json
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from shunter.report.tables import readable_time
from tests.data import data_path
from tests.study.sites import CLUSTER, sacct_log

SCRIPT = "<script>alert(1)</script>"
MARKUP = ["<b>bold</b>", "<img src=//example.invalid/a onerror=alert(1)>", "%{x}&amp;"]
FORMS = {
    "utilisation": "{:.0%}".format,
    "worst_slowdown": "{:,.1f}".format,
    **dict.fromkeys(("preemptions", "jobs_finished", "jobs_unrunnable"), "{:,}".format),
    **dict.fromkeys(("mean_iteration_ms", "p99_iteration_ms"), "{:,.0f} ms".format),
}
expect.set_options(timeout=30_000)


def shunter(*words):
    command = [sys.executable, "-m", "shunter", *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=900).stdout


def policies(*names):
    return [word for name in names for word in ("--policy", name)]


@pytest.fixture
def report(page, tmp_path):
    """Runs a command, opens its page, and gives its JSON."""

    def open_report(*words):
        path = tmp_path / "report.html"
        answer = json.loads(shunter(*words, "--json", "--report", path))
        assert path.stat().st_size < 10_000_000
        page.goto(path.as_uri(), timeout=120_000)
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        assert page.locator(".chart:visible:not(.js-plotly-plot)").count() == 0
        return answer

    return open_report


def assert_figures_are_those_of_json(page, answer):
    assert page.inner_text("#finding") == answer["finding"]
    replays = {replay["policy"]: replay for replay in answer["replays"]}
    names = page.locator("#policies th span").all_inner_texts()
    assert sorted(names) == sorted(replays)
    texts = "[...row.querySelectorAll('span')].map(cell => cell.innerText)"
    rows = page.locator("#policies [data-key]").evaluate_all(
        f"rows => rows.map(row => [row.dataset.key, {texts}])"
    )
    assert len(rows) >= 11
    for key, cells in rows:
        assert cells == [FORMS.get(key, readable_time)(replays[name][key]) for name in names]
    chart = page.locator("#policies .chart").first
    bars, unit = chart.evaluate("c => [c.data[0].x, c.layout.xaxis.title.text]")
    unit_s = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}[unit]
    assert bars == pytest.approx([replays[name]["mean_wait_s"] / unit_s for name in names], 1e-4)


def find(page, job):
    page.fill("[name=job]", job)
    page.press("[name=job]", "Enter")
    expect(page.locator(".runs .bartext").get_by_text(job, exact=True).first).to_be_visible()


def bars_of(page, job):
    """Each as its start, its end, and what pointing at it says."""
    script = """(chart, job) => chart.data.flatMap(trace => trace.hovertext
        .map((text, at) => [trace.base[at], trace.base[at] + trace.x[at], text])
        .filter(([, , text]) => text.startsWith(`job ${job}<br>`)))"""
    return page.locator(".runs").evaluate(script, job)


def test_aaic_zooms_from_a_whole_quarter_to_one_job_on_one_device(page, report, tmp_path):
    trace, out = data_path("aaic/aaicwl-2018Q1.csv.gz"), tmp_path / "out"
    chosen = *policies("fifo", "backfill"), "--out", out
    answer = report("compare", trace, "--cluster", "gpu=40x8", *chosen)
    assert_figures_are_those_of_json(page, answer)
    assert page.locator("section").first.get_attribute("id") == "recorded"
    status = page.get_by_role("status")
    expect(status).to_contain_text("124,408 jobs in view")

    page.locator(".runs").scroll_into_view_if_needed()
    box = page.locator(".runs .nsewdrag").bounding_box()
    x, y = box["x"] + 0.7 * box["width"], box["y"] + 20
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 25, y + 30, steps=3)
    page.mouse.up()
    expect(status).to_contain_text("coloured by team")

    for policy in ("backfill", "fifo"):
        with (out / policy / "runs.csv").open() as file:
            run = [run for run in csv.DictReader(file) if " " not in run["devices"]][-9000]
        page.select_option("#timeline select", policy)
        page.get_by_role("button", name="Show all").click()
        expect(status).to_contain_text("124,408 jobs in view")
        find(page, run["job"])
        [(start_s, end_s, text)] = bars_of(page, run["job"])
        assert (start_s, end_s) == pytest.approx((float(run["start_s"]), float(run["end_s"])), 1e-9)
        assert f"here on {run['devices']}<br>" in text
        assert run["devices"] in page.locator(".runs .ytick").all_text_contents()


def test_gavel_b_shows_the_spread_of_its_seeds(page, report):
    trace, table = (
        data_path(f"gavel/{name}")
        for name in ("msr/0e4a51.trace", "simulation_throughputs.json.gz")
    )
    given = "--cluster", "v100=1x24,p100=1x24,k80=1x24", "--profiles", table, "--limit", 300
    answer = report("compare", trace, *given, *policies("backfill", "allox"))
    assert_figures_are_those_of_json(page, answer)
    waits_s = sorted(seed["mean_wait_s"] for seed in answer["replays"][1]["seeds"])
    assert len(waits_s) == 3
    spread = f"{readable_time(waits_s[0])} to {readable_time(waits_s[-1])}"
    assert spread in page.inner_text("[data-key=mean_wait_s]")
    page.select_option("#use select", "backfill")
    kinds = page.locator("#use .panel").first.locator(".legendtext")
    expect(kinds).to_have_text(["v100 (24)", "p100 (24)", "k80 (24)"])
    expect(kinds.first).to_be_visible()


def test_a_network_workload_shows_the_load_on_links(page, report, tmp_path):
    trace, cluster = tmp_path / "log.csv", tmp_path / "cluster.yaml"
    shunter("generate", "vclos", "--jobs", 300, "--out", trace)
    cluster.write_text(
        'nodes: [{names: "gpu[001-128]", kind: a100, devices: 4}]\n'
        "fabric: {leaves: 8, spines: 16, link_gbps: 100}\n"
    )
    answer = report("compare", trace, "--cluster", cluster, *policies("shunter"))
    assert_figures_are_those_of_json(page, answer)
    loads = page.locator("#links .chart").first.evaluate("c => c.data.map(trace => trace.y)")
    assert 0 < max(loads[1]) < max(loads[0]) <= 1


def test_two_jobs_that_must_share_an_uplink_are_drawn_as_circles(page, report, tmp_path):
    trace, cluster = tmp_path / "log.csv", tmp_path / "cluster.yaml"
    rows = (f"{name},0,9000,4,200,80" for name in "ab")
    trace.write_text("\n".join(["id,submit,duration,gpus,iteration_ms,comm_ms", *rows]))
    cluster.write_text(
        'nodes: [{names: "n[1-9]", kind: gpu, devices: 1}]\n'
        "fabric: {leaves: 3, spines: 1, link_gbps: 100}\n"
    )
    report("compare", trace, "--cluster", cluster, *policies("shunter"))
    assert page.locator("#links .circles:visible").first.locator(".polar").count() == 2


def test_names_stay_text_and_a_narrow_page_does_not_overflow(page, report, tmp_path):
    trace, names = tmp_path / "<i>log.csv", [SCRIPT, "=cmd()", *MARKUP]
    rows = [f"{name},{at},3000,1,{name},{name},5" for at, name in enumerate(names)]
    trace.write_text("\n".join(["id,submit,duration,gpus,user,team,wait", *rows]))
    page.set_viewport_size({"width": 390, "height": 800})
    report("compare", trace, "--cluster", "gpu=1x2", *policies("backfill", "fifo"))
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert page.locator("main :is(b, i, img, a, script:not([type]))").count() == 0
    assert set(names) <= set(page.locator("#changes th").all_text_contents())
    ticks = page.locator("#changes .ytick").all_text_contents()
    assert {SCRIPT, "=cmd()", "<b>bold</b>", "%{x}&amp;"} <= set(ticks)
    find(page, "<b>bold</b>")
    page.locator(".runs .bartext").get_by_text("<b>bold</b>").hover(force=True)
    expect(page.locator(".runs .hovertext")).to_contain_text("job <b>bold</b>team <b>bold</b>")


def test_on_a_phone_a_swipe_on_the_timeline_scrolls_and_tables_fit(new_page, tmp_path):
    log, cluster, path = (tmp_path / name for name in ("jobs.sacct", "site.yaml", "report.html"))
    cluster.write_text(CLUSTER)
    shunter("compare", sacct_log(log), "--cluster", cluster, *policies("shunter"), "--report", path)
    page = new_page(viewport={"width": 390, "height": 800}, has_touch=True, is_mobile=True)
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-drawn]")
    edges = "tables => tables.map(table => table.getBoundingClientRect().right)"
    assert max(page.locator("table").evaluate_all(edges)) <= 390

    timeline = page.locator(".runs")
    timeline.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    view = "chart => [scrollY, chart.layout.xaxis.range]"
    top, span = timeline.evaluate(view)
    touch = page.context.new_cdp_session(page)
    for kind, y in (("touchStart", 400), *(("touchMove", y) for y in range(420, 600, 20))):
        point = {"x": y / 2, "y": y}
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function("top => scrollY < top - 100", arg=top)
    assert timeline.evaluate(view)[1] == span
    page.wait_for_timeout(500)
    timeline.locator(".bars .point").first.tap(force=True)
    page.wait_for_function(
        "end => document.querySelector('.runs').layout.xaxis.range[1] < end", arg=span[1]
    )


@pytest.mark.parametrize(
    ("row", "says"), [("a,0,0,1", "Nothing that was compared"), ("a,0,5,9", "None of the log's")]
)
def test_a_single_job_that_takes_no_time_or_cannot_run(page, report, tmp_path, row, says):
    trace = tmp_path / "log.csv"
    trace.write_text(f"id,submit,duration,gpus\n{row}\n")
    report("compare", trace, "--cluster", "gpu=1x2", *policies("backfill", "fifo"))
    assert page.inner_text("#finding").startswith(says)
    assert not {"nan", "NaN", "inf", "undefined"} & set(page.inner_text("main").split())


def test_a_plan_plots_the_purchases_of_its_json(page, report, tmp_path):
    trace = tmp_path / "log.csv"
    shunter("generate", "--jobs", 60, "--load", 3, "--out", trace)
    offers = "--buy", "a100=4@60k", "--buy", "t4=4@10k", "--budget", "70k"
    today = "--cluster", "a100=2x4,t4=2x4", "--policy", "fairshare", "--site-policy", "fifo"
    answer = report("plan", trace, *today, *offers)
    said = [page.inner_text("#finding"), *page.locator("#notes li").all_inner_texts()]
    assert " ".join(said) == answer["finding"]
    rows = page.locator("#purchases details tr:has(td)")
    cells = rows.evaluate_all("rows => rows.map(r => [1, 2].map(n => r.cells[n].textContent))")
    bought = answer["purchases"]
    assert cells == [[f"{b['price']:,.0f}", readable_time(b["mean_jct_s"])] for b in bought]
    prices = page.locator("#purchases .chart").evaluate("c => c.data.map(trace => trace.x)")
    assert (prices[0], prices[3]) == ([b["price"] for b in bought], [answer["best"]["price"]])
    assert page.locator("#fewer .js-plotly-plot").count() == 1
