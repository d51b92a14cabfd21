"""docs/server/several-servers.md, followed word for word."""

import json
import re
from contextlib import ExitStack

import pytest

from tests.backends.processes import eventually
from tests.engines.slurm.conftest import started
from tests.engines.slurm_alone.servers import RESEARCHER, ROOT, bare_servers
from tests.pytorch import needs_torch

H100, RTX, T4 = "NVIDIA H100 80GB HBM3", "NVIDIA GeForce RTX 3090", "Tesla T4"
GPUS = {"ada": [H100], "bo": [RTX, RTX], "cy": [T4, RTX]}
STEPS = re.findall(
    r"As (\w+) on `(\w+)`.*:\n\n```sh\n([^`]*)```",
    (ROOT / "docs/server/several-servers.md").read_text(),
)
TRAIN = """
import socket, torch
torch.distributed.init_process_group("gloo")
torch.distributed.all_reduce(ranks := torch.ones(1))
print(f"{socket.gethostname()} is one of {int(ranks)}\\n", end="")
torch.distributed.destroy_process_group()
"""


def follow(servers, step, **replaced):
    who, where, script = STEPS[step]
    for old, new in replaced.items():
        script = script.replace(old, new)
    return servers.ok(where, script, "root" if who == "root" else RESEARCHER)


def install(servers):
    printed = follow(servers, 0, **{"--out lab": "--out lab --no-cgroups"})
    for hosts, commands in re.findall(r"As root on (.*):\n((?:    .*\n)+)", printed):
        for host in hosts.split(", "):
            servers.ok(host, commands)


def await_service(servers):
    eventually(lambda: not servers.run("ada", "shunter nodes").returncode, 0.3)


def shunter(servers, words):
    return servers.ok("ada", f"shunter {words}", RESEARCHER)


@pytest.fixture
def bare():
    with ExitStack() as stack:
        yield started(stack, bare_servers(GPUS))


@needs_torch
def test_three_unlike_servers_go_from_descriptions_to_a_job_on_two_of_them(bare):
    assert len(STEPS) == 3
    install(bare)
    assert follow(bare, 1) == "All 3 servers are in order.\n"
    await_service(bare)
    (bare.home / "train.py").write_text(TRAIN)
    said = follow(bare, 2)
    assert sorted(re.findall(r"(\w+) is one of 3", said)) == ["bo", "bo", "cy"]

    array = shunter(
        bare, "submit --id-only --array 0-2 -- sh -c 'echo $SHUNTER_KIND; id -un'"
    ).strip()
    after = shunter(
        bare, f"submit --id-only --gpus t4:1 --dependency afterok:{array} hostname"
    ).strip()
    shunter(bare, f"wait {after}")
    assert shunter(bare, f"logs {array}_0").split()[1] == RESEARCHER
    assert shunter(bare, f"logs {after}") == "cy\n"

    bare.ok("ada", "echo min_run: 0s >>/etc/shunter/shunter.yaml; systemctl restart shunter")
    await_service(bare)
    bare.ok("ada", "install -d -o ann /dev/shm/own")
    lost = bare.ok("ada", "cd /dev/shm/own; shunter submit --id-only --gpus t4:1 false", RESEARCHER)
    assert "is /dev/shm/own shared" in bare.run("ada", f"shunter wait {lost}", RESEARCHER).stdout

    saves = "trap 'echo saved; exit' TERM; echo run $SHUNTER_RESTART_COUNT; sleep 600 & wait"
    (bare.home / "low.sh").write_text(saves)
    low = shunter(bare, "submit --id-only --gpus t4:1 --preemptible sh low.sh").strip()
    eventually(lambda: "run 0" in shunter(bare, f"logs {low}"), 0.3)
    blocked = shunter(bare, "submit --id-only --gpus t4:1 true").strip()
    assert "t4" in shunter(bare, f"why {blocked}") and "cy:0" in shunter(bare, "queue")
    shunter(bare, f"cancel {blocked}")
    urgent = "shunter submit --id-only --output /dev/null --gpus t4:1 --priority 1 true"
    bare.ok("ada", f"cd /; shunter wait $({urgent})")
    # Slurm may complain in between that the job left before its signal had gone round.
    eventually(
        lambda: re.search(r"saved\n(slurmstepd.*\n)*run 1", shunter(bare, f"logs {low}")), 0.3
    )
    shunter(bare, f"cancel {low}")

    # A job that ends while the service is away, and that Slurm then forgets, still counts once.
    script = "echo ran >>ran; while [ ! -e go ]; do sleep 0.1; done; exit 3"
    job = shunter(bare, f"submit --id-only sh -c '{script}'").strip()
    eventually((bare.home / "ran").exists)
    forget = "echo MinJobAge=2 >>/etc/slurm/slurm.conf; systemctl restart slurmctld"
    bare.ok("ada", f"systemctl stop shunter; {forget}; touch /home/{RESEARCHER}/go")
    listed = f"squeue -h --states=all --name=shunter-{job}"
    eventually(lambda: not bare.ok("ada", listed), 1, 180)
    bare.ok("ada", "systemctl restart shunter")
    assert bare.run("ada", f"shunter wait {job}", RESEARCHER).returncode == 3
    assert (bare.home / "ran").read_text() == "ran\n"


def test_the_check_names_what_is_wrong(bare):
    bare.ok(
        "bo",
        "mount -t tmpfs none /home; mkdir /home/ann; sed -i s/:1500:1500:/:1501:1500:/ /etc/passwd",
    )
    bare.ok("bo", "mknod /dev/nvidia5 c 1 3")
    late = "#!/bin/sh\\nexec /bin/date -d '1 minute' \\\"\\$@\\\"\\n"
    bare.ok("bo", f'printf "{late}" >/usr/local/bin/date; chmod +x /usr/local/bin/date')
    install(bare)
    bare.ok("cy", "head -c 128 /dev/urandom >/etc/munge/munge.key; systemctl restart munge slurmd")
    done = bare.run("ada", "shunter setup check")
    assert done.returncode == 1
    causes = (
        r"bo: its clock is \d\d s ahead",
        "bo: it has 3 NVIDIA GPUs, and Slurm knows of 2",
        "bo: /home/ann is not shared",
        "bo: ann has user id 1501 and group id 1500 there, and user id 1500",
        "cy: its munge key seems to differ",
    )
    lines = done.stdout.splitlines()
    assert len(lines) == len(causes) and all(map(re.match, causes, lines)), done.stdout


def test_the_check_says_what_it_could_not_look_at(bare):
    install(bare)
    assert "no such folder" in bare.run("ada", "shunter setup check --folder /absent").stderr
    bare.ok("ada", "sbatch --nodelist=bo --exclusive --output=/dev/null --wrap 'sleep 300'")
    eventually(lambda: bare.ok("ada", "squeue -h -t RUNNING"), 0.3)
    assert "bo is full of jobs, so it was not checked." in bare.ok("ada", "shunter setup check")


def test_moving_from_one_server_keeps_the_history_and_what_was_learned(bare):
    unit = "[Service]\\nExecStart=shunter serve --state /var/lib/shunter --cluster h100=1x1"
    bare.ok(
        "ada",
        f"mkdir -p /etc/systemd/system; printf '{unit}\\n' >/etc/systemd/system/shunter.service",
    )
    bare.ok("ada", "systemctl restart shunter")
    await_service(bare)
    (bare.home / "job.sh").write_text("sleep 1; echo on $(hostname)")
    shunter(bare, "submit sh job.sh"), shunter(bare, "wait 1")
    bare.ok("ada", "shunter drain h100-0")
    shunter(bare, "submit --gpus h100:1 sh job.sh")
    install(bare)
    await_service(bare)
    shunter(bare, "wait 2")
    assert "on ada" in shunter(bare, "logs 1")
    assert (bare.home / "shunter-2.out").read_text() == "on ada\n"
    job = json.loads(shunter(bare, "submit --hold --json sh job.sh"))["id"]
    assert "on h100 (2 runs)" in shunter(bare, f"status {job}")
