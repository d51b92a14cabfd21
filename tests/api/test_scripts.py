"""A job runs as it was submitted, through the real command and a real service."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import shunter
from shunter.remote import Refused
from tests.backends.processes import PATIENCE_S, eventually


@pytest.fixture
def folder(served, request):
    (folder := served.folder / request.node.name.replace("/", "_")).mkdir()
    return folder


def save(path, *lines, mode=0o644):
    path.write_text("\n".join([*lines, ""]))
    path.chmod(mode)
    return path


def submit(served, folder, *words, **options):
    return served.ok("submit", "--id-only", "--chdir", folder, *words, **options)


def output(served, job):
    served.client.wait(job, PATIENCE_S)
    lines = b"".join(served.client.logs(job)).decode().splitlines()
    return [line for line in lines if not line.startswith("[shunter]")]


@pytest.mark.parametrize(
    ("command", "mode"),
    [("job.sh", 0o644), ("./job.sh", 0o755), ("bash -eo pipefail job.sh", 0o644)],
)
def test_a_script_runs_as_it_was_and_still_finds_its_neighbours(served, folder, command, mode):
    jobs = []
    save(folder / "data", "beside")
    for text in ("first", "second"):
        neighbour = 'cd / && cat "$(dirname "${BASH_SOURCE[0]}")/data"'
        save(folder / "job.sh", "#!/bin/bash", f"echo {text} $1", neighbour, mode=mode)
        jobs.append(submit(served, folder, "--hold", *command.split(), "word"))
    (folder / "job.sh").unlink()
    served.ok("release", *jobs)
    assert [output(served, job) for job in jobs] == [
        ["first word", "beside"],
        ["second word", "beside"],
    ]
    assert [each.name for each in folder.iterdir()] == ["data"]


def test_an_edit_does_not_reach_a_script_that_is_running(served, folder):
    head = "#!/bin/bash", "touch begun; until [ -e go ]; do sleep 0.02; done"
    save(folder / "job.sh", *head, "echo old", mode=0o755)
    job = served.client.submit(["./job.sh"], workdir=folder)["id"]
    eventually((folder / "begun").exists)
    save(folder / "job.sh", *head, "echo new", mode=0o755)
    (folder / "go").touch()
    assert output(served, job) == ["old"]


def test_a_linked_python_script_imports_what_lies_beside_its_target(served, folder):
    (code := folder / "code").mkdir()
    save(code / "model.py", "print('imported')")
    (folder / "train.py").symlink_to(save(code / "t.py", f"#!{sys.executable} -B", "import model"))
    assert output(served, submit(served, folder, "train.py")) == ["imported"]
    assert sorted(each.name for each in code.iterdir()) == ["model.py", "t.py"]


@pytest.mark.parametrize(("name", "line"), [("tr.sh", ""), ("train", "#SBATCH -G1")])
def test_a_script_on_the_path_is_kept_and_an_installed_program_is_not(served, folder, name, line):
    env = {"PATH": f"{folder}:{os.defpath}"}
    save(folder / "python3.11", "#!/bin/sh", 'basename "$0"', mode=0o755)
    save(folder / name, "#!/bin/sh", line, "echo old", mode=0o755)
    jobs = [submit(served, served.folder, "--hold", it, env=env) for it in (name, "python3.11")]
    save(folder / name, "#!/bin/sh", "echo new", mode=0o755)
    served.ok("release", *jobs)
    assert [output(served, job) for job in jobs] == [["old"], ["python3.11"]]


def test_sruns_tasks_can_be_interrupted_and_the_first_has_its_input(served, folder):
    task = "trap 'echo interrupted' INT; cat; kill -INT $$"
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -n2", 'echo input | srun sh -c "$1"')
    lines = sorted(output(served, submit(served, folder, "job.sh", task)))
    assert lines == ["input", "interrupted", "interrupted"]


def test_a_script_outlives_its_folder(served, folder):
    (gone := folder / "gone").mkdir()
    job = submit(served, folder, "--hold", script := save(gone / "job.sh", "#!/bin/sh", "echo ran"))
    script.unlink()
    gone.rmdir()
    served.ok("release", job)
    assert output(served, job) == ["ran"]


def test_a_script_that_is_too_long_to_keep_is_refused(served, folder):
    save(folder / "big.sh", "#!/bin/sh", "#" * 2**20, mode=0o755)
    code, _, error = served.run("submit", folder / "big.sh")
    assert (code, "over the 1 MiB" in error) == (2, True)


def test_a_slurm_array_gets_its_variables_and_its_files(served, folder):
    save(
        folder / "job.sh",
        "#!/bin/bash",
        "#SBATCH --array=0-4:2 -G1 -c2 -J a%j -o %A_%a.out --error=%x-%3a.err",
        "echo $SLURM_ARRAY_TASK_ID $SLURM_ARRAY_TASK_STEP $SLURM_CPUS_PER_TASK $SLURM_GPUS_ON_NODE",
        "echo $((SLURM_JOB_ID + 0)) >&2",
    )
    job = submit(served, folder, "job.sh", env={"SLURM_ARRAY_TASK_ID": "9"})
    assert [output(served, f"{job}_{at}") for at in (0, 2, 4)] == [
        [f"{at} 2 2 1"] for at in (0, 2, 4)
    ]
    assert (folder / f"{job}_2.out").exists()
    assert len({(folder / f"a%j-00{at}.err").read_text() for at in (0, 2, 4)}) == 3


def test_the_python_client_follows_sbatch_lines_and_names_what_it_cannot(served, folder):
    lines = "#SBATCH -G1 --array=3-4 -o %a.out -J own --qos=high", "echo $SLURM_ARRAY_TASK_ID"
    save(folder / "job.sh", "#!/bin/sh", *lines)
    with pytest.warns(UserWarning, match="ignored '--qos=high'"):
        job = served.client.submit(["sh", "job.sh"], workdir=folder, name="given")["id"]
    assert [output(served, f"{job}_{at}") for at in (3, 4)] == [["3"], ["4"]]
    assert (served.client.status(job)["name"], (folder / "4.out").exists()) == ("given", True)
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH --test-only")
    with pytest.raises(Refused, match="--test-only"):
        served.client.submit(["sh", "job.sh"], workdir=folder)


def test_the_python_client_reads_a_script_without_any_other_package(served, folder):
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -o out --array=1-2")
    code = "from shunter.remote import Client; import sys; "
    code += "print(Client(sys.argv[1]).submit(['job.sh'])['tasks'])"
    env = {"PYTHONPATH": Path(shunter.__file__).parents[1]}
    words = [sys.executable, "-S", "-c", code, served.state]
    assert subprocess.check_output(words, cwd=folder, env=env) == b"2\n"


def test_a_namesake_here_or_on_the_callers_path_does_not_run(served, folder, monkeypatch):
    for place in ("here", "there"):
        (folder / place).mkdir()
    save(folder / "here/run.sh", "#!/bin/sh", "echo here", mode=0o755)
    monkeypatch.chdir(folder / "here")
    monkeypatch.setenv("PATH", f"{folder}/here:{os.defpath}")
    send = partial(served.client.submit, workdir=folder / "there", hold=True)
    jobs = [send(["./run.sh"])["id"], send(["run.sh"], env={"PATH": f"{folder}/there"})["id"]]
    save(folder / "there/run.sh", "#!/bin/sh", "echo there", mode=0o755)
    served.ok("release", *jobs)
    assert [output(served, job) for job in jobs] == [["there"]] * 2


def test_the_python_clients_fields_overrule_the_lines(served, folder):
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 --export=ALL,LR=1 -o out", "echo $LR")
    job = served.client.submit(["job.sh"], workdir=folder, env={"LR": "2"}, output=None)["id"]
    assert (output(served, job), (folder / "out").exists()) == (["2"], False)


def test_a_jobs_file_names_the_sbatch_options_that_it_ignores(served, folder):
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH --array=0-2 -t 5", mode=0o755)
    jobs = save(folder / "jobs.yaml", "jobs: [{name: a, command: ./job.sh}]")
    assert "ignores --array=0-2, -t 5 in" in served.run("run", jobs, "--logs", folder)[2]


def test_any_other_job_gets_no_slurm_variable_even_from_its_submitter(served, folder):
    job = submit(served, folder, "env", env={"SLURM_NTASKS": "4", "SLURM_JOB_ID": "3"})
    assert not [line for line in output(served, job) if line.startswith("SLURM")]


def test_srun_starts_each_task_and_passes_on_the_worst_status(served, folder):
    task = "srun --cpu-bind none -l sh -c 'echo $SLURM_PROCID/$SLURM_NTASKS; exit $SLURM_PROCID'"
    save(
        folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -n3 -e errors", "scontrol show hostnames", task
    )
    job = submit(served, folder, "job.sh")
    host, *tasks = output(served, job)
    assert (os.uname().nodename.startswith(host), sorted(tasks)) == (True, ["0/3", "1/3", "2/3"])
    assert served.client.status(job)["exit_code"] == 2


def test_srun_passes_on_signals_and_variables_even_in_a_login_shell(served, folder):
    task = "trap 'sleep 0.2; echo saved $task; exit' USR1; touch $SLURM_PROCID; sleep 60 & wait"
    lines = "export task=mnli", "trap 'kill -USR1 $!; wait; exit' USR1", 'srun sh -c "$1" & wait'
    save(folder / "job.sh", "#!/bin/bash -l", "#SBATCH -G1 -n2 --signal=B:USR1", *lines)
    job = submit(served, folder, "job.sh", task)
    eventually(lambda: (folder / "0").exists() and (folder / "1").exists())
    served.ok("cancel", job)
    assert output(served, job)[-2:] == ["saved mnli"] * 2


def test_a_script_that_submits_itself_keeps_its_name(served, folder):
    again = f'[ -e done ] || {{ touch done; {sys.executable} -m shunter submit --id-only "$0"; }}'
    save(folder / "chain.sh", "#!/bin/sh", "#SBATCH -G1 -o %j.out -e errors -d singleton", again)
    (second,) = output(served, submit(served, folder, "chain.sh"))
    status = served.client.wait(second, PATIENCE_S)
    assert (status["name"], status["exit_code"]) == ("chain.sh", 0)


def test_a_script_without_directives_is_told_that_it_lacks_slurms_variables(served, folder):
    script = save(folder / "job.sh", "#!/bin/sh", "echo $SLURM_ARRAY_TASK_ID", mode=0o755)
    options = "submit", "--dry-run", "--chdir", folder, "--array", "0-2", script.name
    assert "SLURM_ARRAY_TASK_ID" in served.run(*options, env={"PATH": f"{folder}:/bin"})[2]


def test_a_job_that_saves_ahead_of_its_limit_has_not_finished_though_its_pipe_exits_0(
    served, folder
):
    saver = "trap 'echo progress 0.1 >>$SHUNTER_REPORTS; kill $!; exit 1' USR1; sleep 50 & wait"
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -t 1 --signal=USR1@58", 'sh -c "$1" | cat')
    status = served.client.wait(submit(served, folder, "job.sh", saver), PATIENCE_S)
    assert (status["state"], status["error"]) == ("failed", "exceeded its time limit")


def test_a_trap_on_exit_does_not_draw_the_warning(served, folder):
    lines = "#SBATCH -G1 -t 1 --signal=USR1@59", "trap true EXIT", "sleep 1.5", "echo went on"
    save(folder / "job.sh", "#!/bin/bash", *lines)
    assert output(served, submit(served, folder, "job.sh")) == ["went on"]


def test_output_is_emptied_first_and_input_is_read(served, folder):
    save(folder / "out", "stale")
    save(folder / "in", "fresh")
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -o out -i in", "cat")
    assert output(served, submit(served, folder, "job.sh")) == ["fresh"]


def test_a_singleton_waits_for_all_of_its_name(served, folder):
    first = submit(served, folder, "--hold", "--name", "chain", "true")
    save(folder / "job.sh", "#!/bin/sh", "#SBATCH -G1 -J chain --dependency=singleton", "echo ran")
    second, third = (submit(served, folder, "job.sh") for _ in range(2))
    served.ok("cancel", second)
    assert f"waits for {first} to end" in served.client.status(third)["reason_words"]
    served.ok("cancel", first)
    assert output(served, third) == ["ran"]


def test_slurms_signal_comes_before_the_time_limit_and_a_clean_exit_stands(served, folder):
    lines = (
        "#SBATCH -G1 -t 1 --signal=B:USR1@58",
        "trap 'echo warned; exit 0' USR1",
        "sleep 50 & wait",
    )
    save(folder / "job.sh", "#!/bin/sh", *lines)
    job = submit(served, folder, "job.sh")
    assert (output(served, job), served.client.status(job)["state"]) == (["warned"], "finished")


def test_a_key_with_another_variable_or_script_is_a_conflict(served, folder):
    def submit_with(rate, text="true"):
        save(folder / "job.sh", "#!/bin/sh", text)
        options = "--key", "sweep", "--json", "--env", f"LR={rate}"
        return served.run("submit", *options, folder / "job.sh", env={"SHLVL": os.urandom(4).hex()})

    served.client.wait(json.loads(submit_with(0.1)[1])["id"], PATIENCE_S)
    assert json.loads(submit_with(0.1)[1])["repeated"]
    for code, _, error in (submit_with(0.2), submit_with(0.1, "false")):
        assert (code, "a different one" in error) == (2, True)
    served.client.submit(["true"], key="python", env={"LR": "0.1"})
    with pytest.raises(Refused, match="a different one"):
        served.client.submit(["true"], key="python", env={"LR": "0.2"})


def test_a_job_makes_files_with_its_submitters_mask(served, folder):
    before = os.umask(0o077)
    try:
        job = served.client.submit(["sh", "-c", "umask"], workdir=folder)["id"]
    finally:
        os.umask(before)
    assert output(served, job) == ["0077"]


def test_a_hold_spares_tasks_that_would_lose_their_work(served, folder):
    job = submit(served, folder, "--array", "0-2", "--gpus", "a100:1", "sleep", "120")

    def states():
        return [task["state"] for task in served.client.status(job)["tasks"]]

    eventually(lambda: states() == ["running", "running", "waiting"])
    _, out, error = served.run("hold", job)
    assert (out, f"{job}_0 {job}_1" in error) == (f"Held {job}_2\n", True)
    with pytest.raises(Refused, match="--discard-work"):
        served.client.hold(f"{job}_0")
    assert states() == ["running", "running", "held"]
    served.ok("hold", "--discard-work", job)
    eventually(lambda: states() == ["held"] * 3)
