import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from shunter.policy.registry import POLICIES
from tests.data import data_path

TRACE = "id,submit,duration,gpus,user\nb,110,50,1,=cmd()\na,100,100,2,x\nhuge,120,5,9,x\n"


@pytest.fixture
def trace(tmp_path):
    (tmp_path / "trace.csv").write_text(TRACE)
    return tmp_path / "trace.csv"


def test_simulate_writes_its_figures_and_files(shunter, trace, tmp_path):
    status, out, err = shunter(
        "simulate", trace, "--cluster", "gpu=1x2", "--json", "--out", tmp_path
    )
    figures = json.loads(out)
    assert (status, figures["policy"], figures["mean_wait_s"]) == (0, "shunter", 45)
    assert "Rows used: 3. Skipped: 0." in err
    assert "1 unrunnable" in err
    assert (tmp_path / "jobs.csv").read_text().splitlines() == [
        "id,user,submit_s,start_s,end_s,state,cause",
        "a,x,0.0,0.0,100.0,finished,",
        "b,'=cmd(),10.0,100.0,150.0,finished,",
        "huge,x,20.0,,,unrunnable,no kind here can run it",
    ]
    assert (tmp_path / "runs.csv").read_text().splitlines() == [
        "job,start_s,end_s,kind,devices,batch_size",
        "a,0.0,100.0,gpu,gpu-0:0 gpu-0:1,",
        "b,100.0,150.0,gpu,gpu-0:0,",
    ]


def test_compare_covers_each_cluster_and_policy_and_labels_the_oracle(shunter, trace):
    arguments = ["compare", trace, "--cluster", "gpu=1x2", "--cluster", "gpu=1x3"]
    arguments += ["--policy", "fifo", "--policy", "srpt"]
    replays = json.loads(shunter(*arguments, "--json")[1])["replays"]
    assert [(each["cluster"], each["estimates"], each["max_wait_s"]) for each in replays] == [
        ("gpu=1x2", "learned", 90),
        ("gpu=1x2", "oracle", 90),
        ("gpu=1x3", "learned", 0),
        ("gpu=1x3", "oracle", 0),
    ]
    assert "(oracle)" in shunter(*arguments)[1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--policy", "fifi"], "did you mean fifo?"),
        (["--restart-cost", "soon"], "soon"),
        (["--alpha", "nan"], "--alpha"),
        (["--node-mtbf", "0.001"], "--node-mtbf"),
        (["--out", "/dev/null/x"], "/dev/null/x"),
    ],
)
def test_bad_options_exit_2_with_the_cause(shunter, trace, arguments, cause):
    status, out, err = shunter("simulate", trace, "--cluster", "gpu=1x2", *arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_a_bad_row_is_named_by_file_and_line(shunter, trace):
    trace.write_text(TRACE + "c,130,long,1,x\n")
    status, _, err = shunter("simulate", trace, "--cluster", "gpu=1x2")
    assert status == 2
    assert err.startswith(f"shunter: {trace}, line 5: ")


def test_a_generated_log_replays_alike_in_every_process(shunter, tmp_path):
    shunter("generate", "--jobs", 60, "--out", tmp_path / "log.csv")
    command = [sys.executable, "-m", "shunter", "compare", tmp_path / "log.csv", "--json"]
    command += ["--cluster", "a100=1x4,t4=1x4", "--node-mtbf", "1d", "--start-delay", "5s"]
    command += [f"--policy={name}" for name in POLICIES]
    first, second = (
        subprocess.run(
            command, capture_output=True, check=True, env={"PYTHONHASHSEED": seed}
        ).stdout
        for seed in "12"
    )
    assert first == second
    assert {each["jobs_finished"] for each in json.loads(first)["replays"]} == {60}


def test_help_loads_no_heavy_library():
    code = "import sys; from shunter.cli import app; app._app(app._HOMES); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "typer" in loaded.split()
    assert not {"numpy", "scipy", "pydantic", "psutil", "bs4", "torch"} & set(loaded.split())


@pytest.mark.slow
def test_philly_under_fifo_matches_the_independent_figure(shunter):
    philly = data_path("philly/philly.csv.gz")
    out = shunter("simulate", philly, "--cluster", "gpu=1x640", "--policy", "fifo", "--json")[1]
    figures = json.loads(out)
    assert (figures["jobs_finished"], round(figures["mean_wait_s"], 1)) == (82_247, 33_166.7)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_policy_replays_the_start_of_aaic(shunter, policy, tmp_path):
    aaic = data_path("aaic/aaicwl-2017Q3.csv.gz")
    options = ["--cluster", "gpu=40x8", "--policy", policy, "--limit", 2000, "--out", tmp_path]
    assert json.loads(shunter("simulate", aaic, *options, "--json")[1])["jobs_finished"] == 2000
    free_from_s = {}
    with (tmp_path / "runs.csv").open() as file:
        for run in sorted(
            csv.DictReader(file), key=lambda r: (float(r["start_s"]), float(r["end_s"]))
        ):
            for device in run["devices"].split():
                assert free_from_s.get(device, 0) <= float(run["start_s"])
                free_from_s[device] = float(run["end_s"])


def test_gavels_jobs_alone_take_the_published_floor(shunter):
    trace, table = map(
        data_path, ["gavel/msr/ed69ec.trace", "gavel/simulation_throughputs.json.gz"]
    )
    options = ["--cluster", "v100=1x300,p100=1x300,k80=1x300", "--limit", 300, "--policy", "fifo"]
    out = shunter("simulate", trace, *options, "--profiles", table, "--estimates=oracle", "--json")[
        1
    ]
    assert json.loads(out)["mean_jct_s"] == pytest.approx(278_593, abs=1)
    assert "--profiles" in shunter("simulate", trace, *options)[2]


def test_a_generated_network_workload_reserves_links_under_vclos(shunter, tmp_path):
    shunter("generate", "vclos", "--jobs", 80, "--out", tmp_path / "log.csv")
    cluster = Path(__file__).parents[2] / "examples/leaf-spine.yaml"
    replay = ["simulate", tmp_path / "log.csv", "--cluster", cluster, "--json", "--out", tmp_path]
    ecmp, vclos = (json.loads(shunter(*replay, "--routing", r)[1]) for r in ("ecmp", "vclos"))
    assert ecmp["mean_run_s"] > vclos["mean_run_s"]
    assert ecmp["modelled_over_capacity_s"] > vclos["modelled_over_capacity_s"] == 0
    with (tmp_path / "links.csv").open() as file:
        first, *others = csv.DictReader(file)
    assert list(first)[:5] == ["job", "start_s", "end_s", "leaf", "spine"]
    assert len({row["leaf"] for row in others if row["job"] == first["job"]}) > 1
