"""Learning, resizing and packing in `shunter run`, with real jobs.

The jobs state their own times, so no figure here depends on how busy the machine is.
"""

import json
import os
import sys
from pathlib import Path

import pytest

from shunter.formats.jobs.jobs_file import read_jobs_file
from shunter.formats.references import database
from tests.cli.running import finish, launcher

EXAMPLE = Path(__file__).parents[2] / "examples/resize-and-pack.yaml"

ONE_16_GIB_GPU = """
from types import SimpleNamespace
class NVMLError(Exception): ...
nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetCount = lambda: 1
nvmlDeviceGetHandleByIndex = lambda index: index
nvmlDeviceGetName = lambda _: "Tesla T4"
nvmlDeviceGetUUID = lambda _: "GPU-only"
nvmlDeviceGetMemoryInfo = lambda _: SimpleNamespace(total=16 << 30, used=0)
nvmlDeviceGetHandleByUUID = lambda _: 0
nvmlDeviceGetComputeRunningProcesses = lambda _: []
nvmlDeviceGetUtilizationRates = lambda _: SimpleNamespace(gpu=0)
"""

RESUMES_ON_TWO = """
if [ $SHUNTER_DEVICES = 2 ]; then cp checkpoint resumed; exit; fi
trap 'echo half > checkpoint; exit' TERM
printf 'progress 0 time_s=0\\nprogress 0.5 time_s=5000\\n' >> "$SHUNTER_REPORTS"
: > ready
while :; do sleep 0.05; done
"""


@pytest.fixture
def launch(tmp_path):
    yield from launcher(tmp_path)


@pytest.fixture
def run(launch):
    def run(jobs, *options, status=0):
        found, out, err = finish(launch(jobs, "--json", "--policy", "similarity", *options))
        assert found == status, err
        return {job["name"]: job for job in json.loads(out)["jobs"]}, err

    return run


@pytest.fixture
def one_gpu(tmp_path):
    (tmp_path / "pynvml.py").write_text(ONE_16_GIB_GPU)


def shell(name, script, **keys):
    return {"name": name, "command": ["sh", "-c", script], **keys}


def awaiting(file):
    return f"until [ -e {file} ]; do sleep 0.05; done"


def takes_200_s(name, then="true"):
    lines = r"progress 0.1 time_s=0\nprogress 0.2 time_s=20\n"
    script = f"printf '{lines}' >> \"$SHUNTER_REPORTS\"; {then}"
    return shell(name, script, model="my-net", steps=1000, batch_size=32)


@pytest.mark.parametrize("resize", [True, False])
def test_a_job_is_sized_inside_its_range(run, tmp_path, resize):
    script = "echo $SHUNTER_DEVICES $SHUNTER_BATCH_SIZE $SHUNTER_PASSES $CUDA_VISIBLE_DEVICES > saw"
    keys = {"gpus": "2-4", "batch_size": "64-1024", "max_batch_per_device": 16}
    job = shell("a", script, model="resnet50", steps=100_000, **keys)
    jobs, _ = run([job], "--cluster", "v100=1x8", "--resize" if resize else "--no-resize")
    *numbers, gpus = (tmp_path / "saw").read_text().split()
    devices, batch_size, passes = map(int, numbers)
    (past_run,) = jobs["a"]["stays"]
    assert (past_run["devices"], past_run["batch_size"], len(gpus.split(","))) == (
        devices,
        batch_size,
        devices,
    )
    assert batch_size <= 16 * devices * passes
    if resize:
        assert 2 < devices <= 4
        assert 64 <= batch_size <= 1024
    else:
        assert (devices, batch_size) == (2, 64)


def test_a_round_gives_a_freed_gpu_to_a_job_that_then_resumes(run, tmp_path):
    keys = {"model": "resnet50", "steps": 10_000, "batch_size": 256, "preemptible": True}
    elastic = shell("grows", RESUMES_ON_TWO, gpus="1-2", **keys)
    jobs, _ = run([shell("first", awaiting("ready"), priority=1), elastic], "--cluster", "v100=1x2")
    assert [past_run["devices"] for past_run in jobs["grows"]["stays"]] == [1, 2]
    assert (tmp_path / "resumed").read_text() == "half\n"


def test_two_jobs_that_fit_run_at_once_on_one_gpu(run, tmp_path, one_gpu):
    jobs = [
        shell(
            own,
            f"echo $CUDA_VISIBLE_DEVICES > {own}; {awaiting(other)}",
            pack=True,
            device_memory="8G",
        )
        for own, other in ("ab", "ba")
    ]
    jobs, _ = run(jobs)
    assert [job["stays"][0]["shared_with"] for job in jobs.values()] == [["b"], ["a"]]
    assert [(tmp_path / name).read_text() for name in jobs] == ["0\n"] * 2


def test_a_run_waits_for_a_gpu_that_another_program_uses(run, tmp_path):
    busy_at_first = """
import itertools, pathlib
looks = itertools.count()
def nvmlDeviceGetComputeRunningProcesses(_):
    if not next(looks):
        return [SimpleNamespace(pid=4242)]
    pathlib.Path("left").touch()
    return []
"""
    (tmp_path / "pynvml.py").write_text(ONE_16_GIB_GPU + busy_at_first)
    jobs, _ = run([shell("patient", "test -e left")])
    assert len(jobs["patient"]["stays"]) == 1


@pytest.mark.parametrize(("memory", "switch"), [("9G", "--packing"), ("1G", "--no-packing")])
def test_jobs_take_turns_if_they_do_not_fit_or_packing_is_off(run, one_gpu, memory, switch):
    jobs = [shell(name, "true", pack=True, device_memory=memory) for name in "ab"]
    jobs, _ = run([*jobs, shell("huge", "true", device_memory="20G")], switch, status=1)
    assert [jobs[name]["stays"][0]["shared_with"] for name in "ab"] == [[], []]
    assert jobs["huge"]["error"] == "needs 20,480 MiB on a device; t4 has 16,384"


def test_reports_correct_a_guess_and_the_next_run_starts_from_them(launch, run, tmp_path):
    process = launch([takes_200_s("a", then=awaiting("heard"))], "--json")
    news = next(line for line in process.stderr if "% done" in line)
    (tmp_path / "heard").touch()
    (first,) = json.loads(finish(process)[1])["jobs"]
    assert "20% done; estimate on cpu: 3m20s" in news
    assert first["stays"][0]["expected"]["origin"] == "guess"
    assert first["estimates"]["cpu"] == {"total_s": 200, "spread": 0.05, "origin": "observed"}

    (row,) = database.load(Path(os.environ["SHUNTER_PROFILES"])).measurements
    assert (row.model, row.shape[:2], row.samples_per_s) == (
        "my-net",
        ("cpu-1core", 32),
        pytest.approx(160),
    )

    expected = run([takes_200_s("b")])[0]["b"]["stays"][0]["expected"]
    assert (expected["origin"], expected["total_s"]) == ("same_model", pytest.approx(200, rel=0.05))


def test_a_broken_database_only_warns(run):
    path = Path(os.environ["SHUNTER_PROFILES"])
    path.write_text("not a database")
    jobs, err = run([takes_200_s("a")])
    assert (jobs["a"]["state"], path.read_text()) == ("finished", "not a database")
    assert "built-in references only" in err
    assert "measurements are not kept" in err


def test_the_example_trains_with_the_batch_that_it_is_given(run):
    launch = read_jobs_file(EXAMPLE).jobs[0].description
    command = [sys.executable, launch.command[1], "--samples", "96"]
    jobs, _ = run(
        [{"name": "a", "command": command, "workdir": str(launch.workdir), "batch_size": 48}]
    )
    assert "on 1 devices with batch size 48\nloss " in Path(jobs["a"]["log"]).read_text()
