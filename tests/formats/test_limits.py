"""Input past a limit is refused clearly, by a process with little memory and time."""

import gzip
import json
import os
import re
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

MIB = 2**20
YAML_READERS = ("cluster", "jobs", "teams", "service")
SACCT_HEADER = "JobID|Submit|Elapsed|NCPUS|NodeList|JobName\n"
NODE = "NodeName=a CPUs=1 Gres=gpu:1\n"
GROUP = "nodes: [{names: a, kind: k, devices: 1}]\n"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
NESTED_BY_ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(500))
HOSTS = "n[0-999999999][0-999999999]"


def bomb(unit, head="", mib=1024):
    """Gzip members may follow one another, so only one MiB has to be compressed."""
    return gzip.compress(head.encode()) + gzip.compress((unit * (MIB // len(unit))).encode()) * mib


@pytest.fixture(scope="module")
def capped():
    command = [sys.executable, Path(__file__).with_name("capped.py")]
    # Each thread of NumPy's would take its own part of the address space.
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with Popen(command, stdin=PIPE, stdout=PIPE, text=True, env=environment) as process:

        def run(reader, argument):
            print(json.dumps([reader, str(argument)]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield run


@pytest.fixture
def refusal(capped, save):
    def refusal(reader, content, name="input", beside=None):
        for other, text in (beside or {}).items():
            save(text, other)
        outcome = capped(reader, save(content, name) if name else content)
        assert outcome.startswith("refused: ")
        assert len(outcome) < 500
        return outcome

    return refusal


@pytest.mark.parametrize(
    ("reader", "name"),
    [*((each, "input") for each in ("trace", "profiles", *YAML_READERS)), ("profiles", "a.json")],
)
def test_a_gzip_bomb(refusal, reader, name):
    assert re.search(r"above the limit of \d+ MiB", refusal(reader, bomb("0,1\n"), name))


@pytest.mark.parametrize(
    ("head", "unit"),
    [
        *((SACCT_HEADER, unit) for unit in ("x", "\n", "1|9|5|1|a|b\n", "1.0|9|5|1|a|b\n")),
        *(('{"jobs": [', unit) for unit in (" ", "{},", "[")),
    ],
    ids=lambda _: "",
)
def test_a_gzip_bomb_of_sacct(refusal, head, unit):
    assert "above the limit of 200 to 1" in refusal("trace", bomb(unit, head))


def test_a_job_in_sacct_json_that_fits_as_text_but_not_as_values(refusal):
    unit = "".join(f"{n},{'[],' * 20}" for n in range(9999))
    assert "limit of 8,000,000 values" in refusal("trace", bomb(unit, '{"jobs": [[', 100))


@pytest.mark.parametrize(
    ("reader", "head"),
    [("cluster", '{"items": ['), ("cluster", '{"real_memory": ['), ("profiles", '{"v100": [')],
)
def test_json_that_fits_as_text_but_not_as_values(refusal, reader, head):
    assert "above the limit of 8,000,000 values" in refusal(reader, bomb("{},", head, 30), "a.json")


def test_a_gzip_bomb_that_another_file_names(refusal):
    beside = {"more": bomb("#\n")}
    assert "limit of 8 MiB" in refusal("cluster", "Include more\n", "slurm.conf", beside)
    fabric = "fabric: {topology: more, spines: 1, link_gbps: 1}"
    assert "limit of 256 MiB" in refusal("cluster", GROUP + fabric)


@pytest.mark.parametrize("reader", [*YAML_READERS, "topology.yaml"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ALIASES, "with aliases expanded, the file is above the limit"),
        ("[" * 50_000, "nesting"),
        ("- " * 50_000, "nesting is above the limit of 32"),
        (NESTED_BY_ALIASES, "nesting is above the limit of 32"),
    ],
    ids=["aliases", "brackets", "dashes", "nesting by aliases"],
)
def test_yaml(refusal, reader, text, cause):
    if reader in YAML_READERS:
        assert cause in refusal(reader, text)
    else:
        assert cause in refusal("cluster", NODE, "slurm.conf", {reader: text})


@pytest.mark.parametrize(
    ("reader", "head"),
    [
        ("trace", '{"jobs": '),
        ("cluster", '{"items": '),
        ("cluster", '{"real_memory": '),
        ("profiles", '{"v100": '),
    ],
)
def test_deep_json(refusal, reader, head):
    assert "too deep" in refusal(reader, head + "[\n" * 100_000, "a.json")


@pytest.mark.parametrize(
    ("name", "text", "beside"),
    [
        (None, "gpu=999999999999x1", None),
        (None, "gpu=1x999999999999", None),
        ("a.yaml", f"nodes: [{{names: '{HOSTS}', kind: k, devices: 1}}]", None),
        ("a.yaml", f"{GROUP}fabric: {{leaves: {{l: '{HOSTS}'}}, spines: 1, link_gbps: 1}}", None),
        ("a.yaml", f"{GROUP}fabric: {{leaves: 1, spines: 999999999999, link_gbps: 1}}", None),
        ("slurm.conf", f"NodeName={HOSTS}", None),
        ("slurm.conf", f"{NODE}PartitionName=p Nodes={HOSTS}", None),
        ("slurm.conf", "NodeName=a Gres=gpu:999999999999", None),
        ("slurm.conf", NODE, {"gres.conf": f"NodeName={HOSTS} Name=gpu File=/dev/a"}),
        ("slurm.conf", NODE, {"gres.conf": f"Name=gpu Type=t File=/dev/{HOSTS}"}),
        ("slurm.conf", NODE, {"topology.conf": f"SwitchName=s Nodes={HOSTS}"}),
        (
            "slurm.conf",
            NODE,
            {"topology.conf": "".join(f"SwitchName=s{n} Nodes=n[1-99999]\n" for n in range(9999))},
        ),
    ],
    ids=lambda _: "",
)
def test_a_huge_cluster_or_host_list(refusal, name, text, beside):
    assert "above the limit" in refusal("cluster", text, name, beside)


def test_many_host_lists_in_a_fabric(refusal):
    leaves = ", ".join(f"l{n}: 'n{n}-[1-99999]'" for n in range(9999))
    text = f"{GROUP}fabric: {{leaves: {{{leaves}}}, spines: 1, link_gbps: 1}}"
    assert "line 2" in refusal("cluster", text)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("#SBATCH --array=0-999999999\n", "line 2: --array: .* more than"),
        ("#SBATCH " + "-a0-999999 " * 900 + "-a0-9999999", "line 2: --array: .* more than"),
        ("#SBATCH -H\n" * 100_000, "limited to 1,000 lines"),
    ],
    ids=["array", "many arrays", "lines"],
)
def test_a_script(refusal, lines, cause):
    assert re.search(cause, refusal("script", f"#!/bin/sh\n{lines}"))


def test_a_huge_array_in_sacct_counts_as_one_job(capped, save):
    assert capped("trace", save(f"{SACCT_HEADER}1_[0-999999999]|9|5|1|{HOSTS}|b\n")) == "accepted"


@pytest.mark.parametrize("header", ["submit,gpus", "JobID,Submit,Elapsed"])
def test_a_long_header_full_of_quotes(refusal, header):
    assert "line 1" in refusal("trace", header + ',"a' * 33_000 + "\n")


def test_names_that_padded_numbers_make_too_long(refusal):
    names = "n[1-99999]" + "[000000000000000001]" * 14
    assert "253 characters" in refusal("cluster", f"NodeName={names}", "slurm.conf")


def test_many_names_that_are_too_long_are_refused_before_they_are_made(refusal):
    names = "n[1-99999]" + "[000000000000000001]" * 4000
    assert "253 characters" in refusal("cluster", f"NodeName={names}", "slurm.conf")
