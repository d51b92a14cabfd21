"""A client command reads its line the same with Typer's checks as without the needless ones."""

import subprocess
import sys
from functools import wraps

import pytest
import typer
from typer.main import get_command

from shunter.cli.clients import cluster, jobs
from shunter.cli.clients.submit import submit
from shunter.cli.quick import skip_needless_checks


def outcome(command, line, prepare=lambda group: None):
    """The arguments that the command gets, or the exit status."""
    app, seen = typer.Typer(callback=lambda: None), {}
    settings = {"allow_interspersed_args": command is not submit}
    app.command("it", context_settings=settings)(wraps(command)(lambda **got: seen.update(got)))
    prepare(group := get_command(app))
    with pytest.raises(SystemExit) as ended:
        group(["it", *line.split()])
    return seen or ended.value.code


@pytest.mark.parametrize(
    ("command", "line"),
    [
        (submit, "true"),
        (submit, "--retries 2 true"),
        (submit, "--gpus a100:2 -G v100:1 --time=4h -t 5 --hold -- python -u x.py -- --json"),
        (submit, "--parsable --mem 2G --gpu-memory 1G --env A=b=c --env=B= sh -c --name"),
        (submit, "--name --json --preemptible --dry-run --json -D . job.sh"),
        (jobs.logs, "7 -f --json"),
        (jobs.cancel, "7 --json 8_1 -- 9"),
        (jobs.history, "--csv -u me"),
        (cluster.drain, "--note fan node"),
        (cluster.nodes, ""),
        (submit, "-t5 true"),
        (submit, "--hold --no-hold true"),
        (jobs.history, "--limit 2"),
        (jobs.wait, "--timeout 5s 7"),
    ],
)
def test_a_line_means_the_same(command, line):
    given = outcome(command, line, skip_needless_checks)
    assert isinstance(given, dict)
    assert given == outcome(command, line)


@pytest.mark.parametrize(
    ("command", "line"),
    [
        *((submit, line) for line in ["", "--help", "--time", "--hold=no true"]),
        (jobs.history, "--limit 0"),
        (jobs.wait, "--timeout soon 7"),
        *((jobs.status, line) for line in ["", "7 8"]),
        (cluster.nodes, "7"),
    ],
)
def test_help_and_mistakes_are_still_typers(command, line, capsys):
    code, printed = outcome(command, line, skip_needless_checks), capsys.readouterr()
    assert code == (0 if line == "--help" else 2)
    assert (code, printed) == (outcome(command, line), capsys.readouterr())


def test_a_plain_submission_imports_nothing_heavy(served):
    command = [sys.executable, "-X", "importtime", "-m", "shunter", "submit", "-t", "5", "true"]
    ran = subprocess.run(command, env=served.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert loaded & {"typer", "fastapi", "numpy", "pydantic", "rich"} == {"typer"}
