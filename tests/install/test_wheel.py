"""What a new user gets from `pip install`, with no extras."""

import re
import socket
import tomllib
from http.client import HTTPConnection
from zipfile import ZipFile

import pytest

from tests.backends.processes import eventually
from tests.install.stranger import ROOT, code_blocks

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_wheel_holds_every_file_of_the_package_and_the_licence(wheel):
    files = (path for path in (ROOT / "src").rglob("*") if path.is_file() and path.suffix != ".pyc")
    with ZipFile(wheel) as archive:
        names = set(archive.namelist())
    about = {name for name in names if ".dist-info/" in name}
    assert names - about == {str(path.relative_to(ROOT / "src")) for path in files}
    assert any(name.endswith("/licenses/LICENSE") for name in about)


def test_it_names_its_version(stranger):
    assert stranger.run("shunter --version") == f"shunter {PROJECT['version']}\n"


def test_every_command_loads_without_the_extras(stranger):
    for module in ("torch", "lightkube", "httpx2", "msgspec"):
        assert f"No module named '{module}'" in stranger.run(f"python -c 'import {module}'", 1)
    assert {"profile", "serve"} <= set(stranger.run("shunter --help").split())


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        ("profile nets:small --input 4", "torch"),
        ("serve --backend kubernetes --kubeconfig /dev/null --state unused", "kubernetes"),
    ],
)
def test_a_missing_extra_is_named(stranger, command, extra):
    (message,) = stranger.run(f"shunter {command}", 2).splitlines()
    assert f'pip install ".[{extra}]"' in message
    assert extra in PROJECT["optional-dependencies"]


@pytest.fixture(scope="module")
def readme_output(stranger):
    lines = "".join(code_blocks("README.md", "sh")).splitlines()
    script = [line for line in lines if not line.startswith(("make ", "pip install ."))]
    # The README's last line ends its service, and `wait` shows that it did.
    return stranger.run("\n".join([*script, "wait"]))


def test_the_readme_runs_jobs_a_comparison_and_a_service(stranger, readme_output):
    assert "6 finished in" in readme_output
    assert "hello" in readme_output.splitlines()
    report = (stranger.home / "report.html").read_text("utf-8")
    assert "backfill" in report and "plotly.js v" in report


def test_the_dashboard_is_served(stranger, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def get(path, token=""):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        with connection.getresponse() as response:
            assert response.status == 200, path
            return response.read().decode()

    state, log = "SHUNTER_STATE=$TMPDIR/dashboard", tmp_path / "log"
    serve = f"{state} shunter serve --cluster a100=1x2 --listen {port}"
    with log.open("w") as output, stranger.started(serve, output):
        eventually(lambda: "ready" in log.read_text())
        for page in ("/", "/docs"):
            linked = re.findall(r'(?:href|src)="/?([^"]+)"', get(page))
            assert linked and all(get(f"/{path}") for path in linked if "favicon" not in path)
        token = stranger.run(f"{state} shunter token create 2>/dev/null").strip()
        assert "a100" in get("/dashboard/nodes", token)


@pytest.mark.usefixtures("readme_output")
def test_the_what_if_example_runs_on_the_readmes_log(stranger):
    """Last, because its pandas could hide a dependency that the wheel does not declare."""
    stranger.install("pandas")
    (example,) = code_blocks("docs/studies/what-if.md", "python")
    (stranger.home / "example.py").write_text(example, "utf-8")
    (stranger.home / "report.html").unlink()
    assert "fairshare" in stranger.run("python example.py")
    assert (stranger.home / "report.html").exists()
