"""The client as a distribution of its own: on the oldest Python, and beside the full package."""

import os
import subprocess
import sys
import tomllib
from zipfile import ZipFile

import pytest

from tests.install import oldest_python
from tests.install.stranger import ROOT

SOURCE = ROOT / "src" / "shunter" / "client"
WHERE = "from shunter import client; print(client.__file__)"
TRAINING = """
import os, signal
from shunter import client
checkpoint = client.Checkpoint("state")
print(checkpoint.exists() and open(checkpoint.path).read())
client.iteration()
with client.communicating():
    client.progress(0.5, samples=client.batch_size(8))
os.kill(os.getpid(), signal.SIGTERM)
if checkpoint.due():
    checkpoint.save(lambda file: file.write(b"half"))
"""
EVERY_MODULE = """
import importlib, pkgutil, sys
from unittest.mock import MagicMock
from shunter import client
hooks = "torch.distributed.algorithms.ddp_comm_hooks.default_hooks"
for name in ("torch", hooks, "transformers", "transformers.trainer_utils"):
    sys.modules[name] = MagicMock(TrainerCallback=object)
for module in pkgutil.walk_packages(client.__path__, "shunter.client."):
    print(importlib.import_module(module.name).__file__)
"""


class Environment:
    def __init__(self, python, folder):
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.python, self.folder = folder / "venv/bin/python", folder

    def pip(self, *words):
        subprocess.run([self.python, "-m", "pip", "--quiet", *words], check=True)

    def run(self, code, status=0, **env):
        words = [self.python, "-c", code]
        done = subprocess.run(words, cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout.strip()


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    if not (python := oldest_python.find()):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{oldest_python.NAME} is neither on PATH nor in pyenv")
    oldest = Environment(python, tmp_path_factory.mktemp("oldest"))
    oldest.pip("install", ROOT / "client")
    return oldest


@pytest.fixture(scope="module")
def client_wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT / "client", check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def test_it_has_the_full_packages_version_and_files_and_no_dependency(client_wheel):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    with ZipFile(client_wheel) as archive:
        about = archive.read(f"shunter_client-{version}.dist-info/METADATA")
        names = {name.partition("/shunter/client/")[2] for name in archive.namelist()}
    assert b"Requires-Dist" not in about
    assert names - {""} == {str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py")}


def test_a_training_saves_reports_and_resumes_on_the_oldest_python(oldest):
    (reports := oldest.folder / "reports").touch()
    assert oldest.run(TRAINING, 143, SHUNTER_REPORTS=reports) == "False"
    progress, saved = reports.read_text().splitlines()
    assert progress.startswith("progress 0.5 ") and saved == "checkpoint stopping"
    assert oldest.run(TRAINING, 143) == "half"


def test_every_module_loads_on_the_oldest_python(oldest):
    assert len(oldest.run(EVERY_MODULE).splitlines()) == len(list(SOURCE.rglob("*.py"))) - 1


@pytest.mark.parametrize("removed", ["shunter", "shunter-client"])
def test_either_distribution_works_beside_the_other_and_outlives_it(
    removed, wheel, client_wheel, tmp_path
):
    both = Environment(sys.executable, tmp_path)
    both.pip("install", "--no-deps", "--no-compile", wheel, client_wheel)
    assert "site-packages/shunter/client/" in both.run(f"import shunter.remote; {WHERE}")
    both.pip("uninstall", "--yes", removed)
    assert ("/shunter_client/" in both.run(WHERE)) == (removed == "shunter")
