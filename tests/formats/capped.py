"""Runs readers under caps on memory and CPU time, each in a fork, so that imports are paid once.

A line of input is `[reader, argument]` in JSON, and a line of output is the outcome.
"""

import json
import os
import resource
import sys
from pathlib import Path

import bs4.dammit  # noqa: F401

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.config.service_file import read_service_config
from shunter.formats.config.teams_file import read_teams
from shunter.formats.jobs.jobs_file import read_jobs_file
from shunter.formats.jobs.sbatch import read_script
from shunter.formats.references.profiles import read_profiles
from shunter.formats.traces.reader import read_trace
from shunter.model.errors import InputError

MEMORY_BYTES, CPU_S = 2**30, 20
READERS = {
    "trace": read_trace,
    "cluster": lambda path: read_cluster(str(path)),
    "jobs": read_jobs_file,
    "teams": lambda path: read_teams(path, read_cluster("gpu=1x1")),
    "service": read_service_config,
    "profiles": lambda path: read_profiles([path]),
    "script": lambda path: read_script(path, {}, {}),
}


def outcome(reader, argument):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
    try:
        READERS[reader](Path(argument))
    except InputError as error:
        return f"refused: {error}"
    return "accepted"


if __name__ == "__main__":
    for line in sys.stdin:
        if not (child := os.fork()):
            print(json.dumps(outcome(*json.loads(line))), flush=True)
            os._exit(0)
        if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(json.dumps(f"crashed with status {status}"), flush=True)
