"""Jobs that start containers. The engines are stand-ins that follow their manuals."""

import json
import os
import signal
import subprocess
import sys

import pytest

from shunter.backends.containers import refusal, with_wrappers
from shunter.backends.containers.wrapper import note_path
from shunter.backends.slurm import supervisor
from shunter.formats.jobs.description import JobDescription
from tests.backends.processes import PATIENCE_S, eventually
from tests.service.scripted import ME
from tests.service.test_real_jobs import ended, serve

OWN = "GPU-aa", "GPU-bb"

# As with a daemon, a container is a process that the test has started, outside the job's tree.
DOCKER = f"""#!{sys.executable} -IS
import json, os, signal, sys
from pathlib import Path
here, words = Path(__file__).parent, sys.argv[1:]
with (here / "calls").open("a") as calls:
    print(json.dumps(words), file=calls)
label = next((it.partition("shunter.run=")[2] for it in words if "shunter.run=" in it), "")
known = (here / "label").read_text() if (here / "label").exists() else "none"
if "run" in words:
    (here / "label").write_text(label)
elif words[0] == "ps" and label == known:
    print("c0ffee")
elif words[:2] == ["kill", "c0ffee"]:
    os.kill(int((here / "pid").read_text()), signal.SIGKILL)
elif "inspect" in words:
    print(known if words[-1] == "mine" else "")
"""
APPTAINER = """#!/bin/sh
exec env -i CUDA_VISIBLE_DEVICES="$APPTAINERENV_CUDA_VISIBLE_DEVICES" /usr/bin/printenv
"""


@pytest.fixture
def engines(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    for name, text in {"docker": DOCKER, "podman": DOCKER, "apptainer": APPTAINER}.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def in_job(engines, tmp_path):
    env = {"PATH": f"{engines}:/usr/bin:/bin", "SHUNTER_RUN_TOKEN": str(tmp_path)}
    env |= {"SHUNTER_GPU_UUIDS": ",".join(OWN), "CUDA_VISIBLE_DEVICES": "2,5"}

    def run(line, **more):
        return subprocess.run(line, shell=True, env=with_wrappers(env | more), **CAPTURED)

    yield run
    note_path(env).unlink(missing_ok=True)


CAPTURED = {"capture_output": True, "text": True, "timeout": PATIENCE_S}


def last_call(engines):
    words = json.loads((engines / "calls").read_text().splitlines()[-1])
    return " ".join(it for it in words if not it.startswith("--label=shunter.run="))


def docker_gets(*gpus):
    listed = ",".join(gpus)
    return f'--gpus="device={listed}" -e NVIDIA_VISIBLE_DEVICES={listed}'


@pytest.mark.parametrize(
    ("line", "becomes"),
    [
        ("docker run --rm --gpus all im", f"run --rm {docker_gets(*OWN)} im"),
        ("docker run -itv /a:/b --gpus=1 im", f"run -i -t -v /a:/b {docker_gets(OWN[0])} im"),
        ("docker container run --gpus device=5 im", f"run {docker_gets(OWN[1])} im"),
        ("docker run --gpus device=1 im", f"run {docker_gets(OWN[1])} im"),
        ("""docker run --gpus '"device=6,7"' im""", f"run {docker_gets(*OWN)} im"),
        ("docker run --gpus device=GPU-bb im", f"run {docker_gets(OWN[1])} im"),
        ("docker run --runtime=nvidia im", f"run --runtime=nvidia {docker_gets(*OWN)} im"),
        (
            """docker run --gpus '1,"capabilities=compute,video"' im""",
            'run --gpus="device=GPU-aa","capabilities=compute,video"'
            " -e NVIDIA_VISIBLE_DEVICES=GPU-aa im",
        ),
        ("CUDA_VISIBLE_DEVICES=1,2 docker run --gpus 1 im", f"run {docker_gets(OWN[0])} im"),
        ("docker compose -f up logs", "compose -f up logs"),
        ("docker compose --help", "compose --help"),
        ("docker run -e NVIDIA_VISIBLE_DEVICES=all im", f"run {docker_gets(*OWN)} im"),
        ("docker run --gpus all -e CUDA_VISIBLE_DEVICES im", f"run {docker_gets(*OWN)} im"),
        ("docker run im a --gpus 8 -d", "run -e NVIDIA_VISIBLE_DEVICES=void im a --gpus 8 -d"),
        ("docker -c x run --name y im", "-c x run --name=y -e NVIDIA_VISIBLE_DEVICES=void im"),
        (
            "podman run --device nvidia.com/gpu=all im",
            "run --device=nvidia.com/gpu=GPU-aa --device=nvidia.com/gpu=GPU-bb im",
        ),
        ("docker build -t x .", "build -t x ."),
        ("docker run im && docker exec -it -u me mine ls", "exec -it -u me mine ls"),
    ],
)
def test_a_container_gets_only_the_jobs_own_gpus(engines, in_job, line, becomes):
    assert (in_job(line).stderr, last_call(engines)) == ("", becomes)


@pytest.mark.parametrize(
    "line",
    [
        "docker exec theirs python train.py",
        "docker start -a theirs",
        "docker compose -f x.yml up",
        "docker compose up -d logs",
        "podman pod start mine",
        "docker run --gpus device=GPU-theirs im",
        "CUDA_VISIBLE_DEVICES=1,2 docker run --gpus device=0 im",
        "docker run --privileged im",
        "podman run --device /dev/nvidia3 im",
        "SHUNTER_GPU_UUIDS= docker run --gpus all im",
    ],
)
def test_what_could_not_be_confined_or_ended_is_refused_with_another_way(engines, in_job, line):
    done = in_job(line)
    assert (done.returncode, "; use " in done.stderr or "--gpus" in done.stderr) == (125, True)
    assert not (engines / "calls").exists() or "inspect" in last_call(engines)


def test_apptainer_keeps_the_jobs_gpus_in_a_clean_environment(in_job):
    assert in_job("apptainer exec --cleanenv --nv x.sif env").stdout == "CUDA_VISIBLE_DEVICES=2,5\n"
    assert "=5\n" in in_job("CUDA_VISIBLE_DEVICES=5 apptainer exec -e --nv x.sif env").stdout


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("sudo docker run im", "use `docker` alone"),
        ("/usr/bin/docker run im", "without its folder"),
        ("docker run -dit im", "leave out -d"),
        ("docker-compose up", "would outlive the job"),
        ("podman-compose run trainer build", "would outlive the job"),
        ("podman exec x ls", "would outlive the job"),
        ("docker run im -d", None),
    ],
)
def test_a_command_that_is_sure_to_be_refused_does_not_wait_for_that(line, cause):
    assert cause in refusal(line.split()) if cause else not refusal(line.split())


@pytest.mark.parametrize("end", ["exit", "cancel", "lose"])
def test_a_container_has_ended_by_the_time_that_its_job_has(engines, tmp_path, end):
    with subprocess.Popen(["sleep", "600"]) as container, serve(tmp_path / "state") as service:
        try:
            (engines / "pid").write_text(str(container.pid))
            script = "docker run -d im; echo $PPID >a; mv a parent"
            script += "" if end == "exit" else "; sleep 600"
            env = {"PATH": f"{engines}:/usr/bin:/bin"}
            job = JobDescription(command=["sh", "-c", script], workdir=str(tmp_path), env=env)
            job_id = service.submit(ME, job).id
            eventually((tmp_path / "parent").exists)
            if end == "cancel":
                service.cancel(ME, job_id)
            elif end == "lose":
                os.kill(int((tmp_path / "parent").read_text()), signal.SIGKILL)
            ended(service, job_id)
            assert container.wait(1) == -9
        finally:
            container.kill()


def test_on_a_slurm_node_a_container_that_ignores_term_ends_before_slurm_kills(engines, tmp_path):
    script = f"docker run -d im; touch on; while [ -e {engines}/pid ]; do sleep 0.05; done"
    words = [
        sys.executable,
        "-m",
        supervisor.__name__,
        "15",
        "0.1",
        "0",
        "tree",
        "sh",
        "-c",
        script,
    ]
    env = {"PATH": f"{engines}:/usr/bin:/bin", "SHUNTER_RUN_NAME": str(tmp_path)}
    with subprocess.Popen(["sleep", "600"]) as container:
        (engines / "pid").write_text(str(container.pid))
        with subprocess.Popen(words, env=env, cwd=tmp_path) as node:
            try:
                eventually((tmp_path / "on").exists)
                node.terminate()
                assert (container.wait(PATIENCE_S), node.poll()) == (-9, None)
            finally:
                container.kill()
                (engines / "pid").unlink()
