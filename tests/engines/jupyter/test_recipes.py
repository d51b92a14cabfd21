"""The manual's recipes for Jupyter and for a model server, as they are written there."""

import json
import os
import shlex
import socket
import sys
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest

from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually
from tests.install.stranger import ROOT, code_blocks
from tests.terminal import Terminal

INSTALLED = ROOT / ".engines/jupyter/bin"
fetch = build_opener(ProxyHandler({})).open


def recipe(program, port):
    (line,) = (it for it in code_blocks("docs/researcher/shell.md", "sh") if program in it)
    *words, _ = shlex.split(line)
    return [sys.executable, "-m", *words, str(port)]


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_jupyters_kernels_have_the_jobs_gpus_and_end_with_it(port):
    if not (INSTALLED / "jupyter").exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("`make test-engines` installs it")
    with serving(cluster="a100=1x2") as served:
        # Jupyter refuses root otherwise. It would also ask the internet for news and extensions.
        settings = {"ServerApp": {"allow_root": True}, "LabApp": {"extension_manager": "readonly"}}
        (served.folder / "jupyter_lab_config.json").write_text(json.dumps(settings))
        env = {"PATH": f"{INSTALLED}:{os.defpath}", "JUPYTER_CONFIG_DIR": str(served.folder)}
        with Terminal(recipe("jupyter", port), env=served.env | env, cwd=served.folder) as terminal:
            job = terminal.expect(r"this is job (\d+)")[1]
            token = terminal.expect(r"token=(\w{20,})\s")[1]
            eventually(lambda: answers(port))
            fetch(Request(f"http://127.0.0.1:{port}/api/kernels?token={token}", b"{}"), timeout=60)
            (kernel,) = (
                it
                for it in psutil.Process(served.process.pid).children(recursive=True)
                if "ipykernel_launcher" in it.cmdline()
            )
            assert [kernel.environ()[f"SHUNTER_{it}"] for it in ("JOB_ID", "DEVICES")] == [job, "1"]
            terminal.hang_up()
            served.client.wait(job, PATIENCE_S)
            assert not kernel.is_running()


def test_a_model_server_comes_back_after_a_crash_and_no_end_is_forecast(port):
    with serving(cluster="a100=1x2", default_time="1s") as served:
        server = f"{sys.executable} -m http.server --bind 127.0.0.1 $4"
        (vllm := served.folder / "vllm").write_text(f"#!/bin/sh\necho $$ >pid; exec {server}\n")
        vllm.chmod(0o755)
        served.ok(*recipe("vllm", port)[3:], env={"PATH": f"{served.folder}:{os.defpath}"})
        eventually(lambda: answers(port))
        psutil.Process(int((served.folder / "pid").read_text())).kill()
        eventually(lambda: served.client.status("1")["runs"] == 2 and answers(port))
        assert served.client.status("1")["time_limit_s"] is None
        assert served.client.why("1")["forecast"]["finish"] is None
