"""No reader takes a number that is negative, infinite or not a number, wherever it stands."""

import math
import re

import pytest

from shunter.model.declaration import declarations
from shunter.model.errors import InputError
from shunter.study.options import Options
from tests.formats.capped import READERS

SACCT_JSON = """{"jobs": [{"job_id": 7, "time": {"submission": <10>, "start": <12>, "elapsed": <8>,
    "limit": {"number": <5>}}, "state": {"current": "COMPLETED"}}]}"""
SAMPLES = {
    "native.csv": (
        "trace",
        "submit,duration,gpus,nodes,cpus,memory,time_limit,batch_size,steps,iteration_ms,comm_ms,"
        "parameters,duration@a\n"
        "<1>,<2>,<4>,<1>,<3>,<4>,<5>,<6>,<7>,<80>,<9> at=<1> rate=<1> stride=<1> group=<2>,<9>,<9>",
    ),
    "times.csv": ("trace", "submit,start,end,gpus\n1,<2>,<3>,1"),
    "sacct.txt": (
        "trace",
        "JobID|Submit|Start|ElapsedRaw|TimelimitRaw|NNodes|AllocTRES\n"
        "1|<10>|<12>|<8>|<5>|<1>|cpu=<2>,mem=<3>,gres/gpu=<1>",
    ),
    "cluster.yaml": (
        "cluster",
        "nodes: [{names: 'a,b', kind: k, devices: <4>, cpus: <3>, memory: <5>, price: <2>,"
        " device_memory: <6>}]\nfabric: {leaves: <2>, oversubscription: <2>, parallel: <1>,"
        " link_gbps: <100>, nic_gbps: <100>, pods: <2>, core_links: <1>, switching_ms: <5>}",
    ),
    "slurm.conf": (
        "cluster",
        "NodeName=a CPUs=<8> Sockets=<2> CoresPerSocket=<2> ThreadsPerCore=<2> CoreSpecCount=<1>"
        " RealMemory=<90> MemSpecLimit=<5> Gres=gpu:k:<4>",
    ),
    "jobs.yaml": (
        "jobs",
        "slots: [{name: s, cores: <1>, count: <1>}]\nrestart_cost: <3>s\n"
        "jobs: [{name: a, command: x, gpus: <2>, cpus: <1>, memory: <1>, time_limit: <4>s,"
        " grace: <3>s, steps: <5>, batch_size: <8>, iteration_ms: <9>, comm_ms: <2>}]",
    ),
    "teams.yaml": ("teams", "teams: [{name: a, weight: <2>, guarantee: <1>, limit: {gpu: <1>}}]"),
    "service.yaml": (
        "service",
        "{alpha: <1>, fairness: <1>, min_run: <3>, restart_cost: <3>, api_rate: <5>, poll: <3>}",
    ),
    "speeds.json": ("profiles", """{"k": {"('A', 1)": {"null": <7>, "('A', 1)": [<3>, <3>]}}}"""),
    "job.sh": (
        "script",
        "#SBATCH --gres=gpu:k:<2> --time=<5> --mem=<3> --nodes=<1> --cpus-per-task=<2> --array=<3>",
    ),
}


def accepted(save, name, reader, sample, values):
    """The variants of the sample that are read, with one of its <marked> numbers replaced."""

    def is_read(text):
        try:
            READERS[reader](save(re.sub("[<>]", "", text), name))
        except InputError:
            return False
        return True

    assert is_read(sample)
    variants = [
        sample[: number.start()] + value + sample[number.end() :]
        for number in re.finditer(r"<\d+>", sample)
        for value in values
    ]
    return list(filter(is_read, variants))


@pytest.mark.parametrize("name", SAMPLES)
def test_every_number_is_checked(save, name):
    values = ("-2", "NaN", "Infinity", "1e999", "9" * 5000)
    assert accepted(save, name, *SAMPLES[name], values) == []


def test_sacct_json_where_negative_means_unset(save):
    assert accepted(save, "sacct.json", "trace", SACCT_JSON, ("NaN", "Infinity", "1e999")) == []


@pytest.mark.parametrize("value", [-2, math.nan, math.inf, 10**400], ids=lambda _: "")
@pytest.mark.parametrize(
    "name",
    [each.name for each in declarations(Options) if each.base in (int, float)],
)
def test_every_numeric_option_of_a_replay_is_checked(name, value):
    with pytest.raises(InputError, match=name.replace("_", "-")):
        Options(**{name: value})
