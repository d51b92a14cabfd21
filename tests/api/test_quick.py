"""The short way through a command line agrees with Typer's."""

import subprocess
import sys
from functools import wraps
from inspect import signature

import pytest
import typer

from shunter.cli.clients import cluster, jobs
from shunter.cli.clients.submit import submit
from shunter.cli.quick import plain_arguments


def by_typer(command, words):
    app, seen = typer.Typer(add_completion=False), {}
    settings = {"allow_interspersed_args": command is not submit}
    app.command(context_settings=settings)(wraps(command)(lambda **given: seen.update(given)))
    app(words, standalone_mode=False)
    return seen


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
    ],
)
def test_a_plain_line_means_the_same(command, line):
    given = plain_arguments(command, line.split(), interspersed=command is not submit)
    bound = signature(command).bind(**given)
    bound.apply_defaults()
    assert bound.arguments == by_typer(command, line.split())


@pytest.mark.parametrize(
    ("command", "line"),
    [
        *((submit, line) for line in ["", "--help", "--time", "--hold=no true", "-t5 true"]),
        (jobs.history, "--limit 2"),
        (submit, "--hold --no-hold true"),
        (jobs.wait, "--timeout 5s 7"),
        (jobs.status, "7 8"),
        (cluster.nodes, "7"),
    ],
)
def test_any_other_line_is_left_to_typer(command, line):
    assert plain_arguments(command, line.split(), interspersed=command is not submit) is None


def test_a_plain_submission_imports_nothing_heavy(served):
    command = [sys.executable, "-X", "importtime", "-m", "shunter", "submit", "-t", "5", "true"]
    ran = subprocess.run(command, env=served.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in ran.stderr.splitlines()}
    assert loaded & {"typer", "fastapi", "numpy", "pydantic", "rich"} == {"typer"}
