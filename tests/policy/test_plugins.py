import csv
import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from shunter.model.errors import InputError
from shunter.policy.fifo import Fifo
from shunter.policy.registry import policy_named

EXAMPLE = Path(__file__).parents[2] / "examples" / "policy-plugin"


def install(folder, package, policies):
    info = folder / f"{package.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in policies.items()]
    (info / "entry_points.txt").write_text("\n".join(["[shunter.policies]", *lines]))


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return tmp_path


def test_the_example_runs_from_the_command_line(tmp_path):
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(tmp_path, project["name"], project["entry-points"]["shunter.policies"])
    trace = tmp_path / "trace.csv"
    trace.write_text("id,submit,duration,gpus\nfirst,0,100,2\nwide,1,100,2\nnarrow,2,100,1\n")
    command = [sys.executable, "-m", "shunter", "simulate", trace, "--cluster", "gpu=1x2"]
    output = subprocess.check_output(
        [*command, "--policy", "least-work", "--json", "--out", tmp_path],
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{EXAMPLE}"},
    )
    assert json.loads(output)["policy"] == "least-work"
    jobs = csv.DictReader((tmp_path / "jobs.csv").read_text().splitlines())
    starts = {job["id"]: float(job["start_s"]) for job in jobs}
    assert starts == {"first": 0, "narrow": 100, "wide": 200}


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent_module:Mine", "did not load: .*No module named 'absent_module'"),
        ("shunter.plugin:Absent", "did not load: .*no attribute 'Absent'"),
        ("shunter.plugin:start_if_free", "is not a subclass of shunter.plugin.Policy"),
        ("shunter.plugin:Policy", "does not define plan"),
    ],
)
def test_a_broken_plug_in_is_named_and_harms_no_other(site, target, cause):
    install(site, "extras", {"mine": target, "Sound": "shunter.policy.fifo:Fifo"})
    with pytest.raises(InputError, match=f"'mine' of the package 'extras' {cause}"):
        policy_named("mine")
    assert policy_named("sound") is Fifo
    with pytest.raises(InputError, match="did you mean sound"):
        policy_named("suond")


def test_a_built_in_name_cannot_be_taken(site):
    install(site, "extras", {"fifo": "absent_module:Mine"})
    assert policy_named("fifo") is Fifo
    with pytest.raises(InputError, match="'fifo' of the package 'extras' is ignored"):
        policy_named("?")


def test_two_packages_cannot_share_a_name(site):
    for package in ("one", "two"):
        install(site, package, {"mine": "shunter.policy.fifo:Fifo"})
    with pytest.raises(InputError, match="the package 'one' and the package 'two'"):
        policy_named("mine")


def test_a_built_in_name_searches_no_packages(monkeypatch):
    monkeypatch.delattr("importlib.metadata.entry_points")
    assert policy_named("FIFO") is Fifo
