"""Grids, `update` and `rerun`, by the commands."""

import json

import pytest

from tests.backends.processes import PATIENCE_S, eventually


def submitted(served, *words, **options):
    return served.ok("submit", "--id-only", *words, **options)


def output(served, job):
    served.client.wait(job, PATIENCE_S)
    lines = b"".join(served.client.logs(job)).decode().splitlines()
    return [line for line in lines if not line.startswith("[shunter]")]


def test_each_task_of_a_grid_gets_its_own_values_as_plain_words(served):
    grid = "--param", "lr=0.1, 1e-3", "--param", 'tag="a,b",$(id) 50%'
    places = "--env", "RATE={lr}", "--output", "{tag}-{lr}.log"
    job = submitted(served, *grid, *places, "sh", "-c", 'echo "$0|$RATE|${lr}|{x}"', "{tag}")
    assert [output(served, f"{job}_{index}") for index in range(4)] == [
        ["a,b|0.1||{x}"],
        ["$(id) 50%|0.1||{x}"],
        ["a,b|1e-3||{x}"],
        ["$(id) 50%|1e-3||{x}"],
    ]
    assert (served.folder / "$(id) 50%-1e-3.log").exists()
    assert "lr=1e-3 tag=a,b" in served.ok("history")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--param", "lr=1,2", "echo", "{rate}"], "nothing uses the parameter lr"),
        (["--param", "lr=1,,2", "echo", "{lr}"], "has an empty value"),
        (["--param", "lr", "echo", "{lr}"], "is not NAME=A,B"),
        (["--param", "a=1", "--param", "a=2", "echo", "{a}"], "given twice"),
        (["--param", "a=1,2", "--array", "0-2", "echo", "{a}"], "the grid's tasks are 0 to 1"),
        ([*(f"--param=p{n}=1,2,3,4" for n in range(30)), "echo"], "an array at most 10,000"),
        (["--param", f"a={'x' * 4000}", "echo", "{a}" * 200], "over 512 KiB"),
    ],
)
def test_a_bad_grid_adds_no_job(served, words, cause):
    code, _, err = served.run("submit", *words)
    assert (code, cause in err, served.client.queue(forecast=False)["jobs"]) == (2, True, []), err


def test_rerun_takes_todays_script_and_environment_and_asks_for_what_env_gave(served):
    (script := served.folder / "job.sh").write_text("#SBATCH --time=5\necho old $KEY $WHO\n")
    job = submitted(served, "-G", "v100:2", "--env", "KEY=1", "sh", "job.sh", env={"WHO": "then"})
    assert output(served, job) == ["old 1 then"]
    script.write_text("#SBATCH --time=5\necho new $KEY $WHO $SHUNTER_KIND $SLURM_JOB_NAME\n")
    code, _, err = served.run("rerun", job)
    assert (code, "add --env KEY=..." in err) == (2, True)
    again = served.ok("rerun", job, "--id-only", "--env", "KEY=2", "-t", "9m", env={"WHO": "now"})
    assert output(served, again) == ["new 2 now v100 job.sh"]
    status = served.client.status(again)
    assert (status["request"], status["time_limit_s"]) == ("v100:2", 540)


def test_rerun_picks_the_tasks_that_failed_and_refuses_a_job_that_has_not_ended(served):
    job = submitted(served, "--param", "code=0,3,0,4", "sh", "-c", "exit {code}")
    served.client.wait(job, PATIENCE_S)
    again = served.client.wait(served.ok("rerun", job, "--failed", "--id-only"), PATIENCE_S)
    assert [(it["params"], it["exit_code"]) for it in again["tasks"]] == [
        ({"code": "3"}, 3),
        ({"code": "4"}, 4),
    ]
    other = json.loads(served.ok("rerun", job, "--param", "code=0,0", "--hold", "--json"))
    assert other["tasks"] == 2
    assert "has not ended" in served.run("rerun", other["id"])[2]


def test_a_running_job_gets_more_time_or_less(served):
    job = submitted(served, "--time", "2s", "sh", "-c", "touch began; exec sleep 600")
    served.client.update(job, time_limit_s=600)
    eventually(lambda: served.client.status(job)["ran_s"] > 2.5, every_s=0.2)
    assert served.client.status(job)["state"] == "running"
    served.client.update(job, time_limit_s=served.client.status(job)["ran_s"] + 1)
    assert served.client.wait(job, PATIENCE_S)["error"] == "exceeded its time limit"


def test_the_command_that_why_gives_starts_the_job(served):
    submitted(served, "--gpus", "a100:1", "sleep", 600)
    job = submitted(served, "--gpus", "a100:2", "true")
    command = served.client.why(job)["remedy"].split("`")[1].split()
    assert command == ["shunter", "update", job, "--gpus", "a100:1"]
    assert served.ok(*command[1:]) == f"Updated job {job}: a100:1, no time limit"
    assert served.client.wait(job, PATIENCE_S)["state"] == "finished"


def test_usage_covers_a_period_and_its_csv_is_plain(served):
    served.client.wait(submitted(served, "--team", "=cmd()", "sleep", 0.4), PATIENCE_S)
    assert "=cmd()" in served.ok("usage", "--since", "1h")
    assert served.ok("usage", "--until", "2020-01-31") == "Nothing has run in that time."
    assert ",'=cmd()," in served.ok("usage", "--csv")
    assert "is neither a date" in served.run("usage", "--since", "01/02/2026")[2]


def test_rerun_keeps_the_flags_that_overruled_a_scripts_lines(served):
    lines = "#SBATCH --gres=gpu:2 --requeue --mem=1M --time=5\necho $SLURM_MEM_PER_NODE\n"
    (served.folder / "job.sh").write_text(lines)
    job = submitted(served, "--hold", "-G", "1", "--no-preemptible", "-t", "0", "sh", "job.sh")
    served.ok("update", job, "--mem", "3M", "--dependency", "none")
    served.ok("release", job)
    assert output(served, job) == ["3"]
    again = served.ok("rerun", job, "--id-only")
    assert output(served, again) == ["3"]
    status = served.client.status(again)
    assert (status["request"], status["preemptible"], status["time_limit_s"]) == (
        "gpu:1",
        False,
        None,
    )


def test_a_task_that_runs_again_keeps_its_share_of_the_arrays_work(served):
    names = "$SHUNTER_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_COUNT $SLURM_ARRAY_TASK_MAX"
    (served.folder / "job.sh").write_text(f"#SBATCH --array=0-2\necho {names}\n")
    served.client.wait(job := submitted(served, "sh", "job.sh"), PATIENCE_S)
    for _ in range(2):
        job = served.ok("rerun", f"{job}_1", "--id-only")
        assert output(served, f"{job}_1") == ["3 3 2"]


def test_a_new_count_keeps_each_kinds_own_command_and_variables(served):
    own = "--on", "a100=sh -c 'echo own $X'", "--env", "a100:X=a", "--env", "v100:X=v"
    job = submitted(served, "--hold", "-G", "a100:1,v100:1", *own, "sh", "-c", "echo base $X")
    assert "a100:2|v100:2" in served.ok("update", job, "--gpus", "2")
    served.ok("release", job)
    assert output(served, job) in (["own a"], ["base v"])
    again = served.ok("rerun", job, "--id-only", "--gpus", "a100:1", "--env", "a100:X=b")
    assert output(served, again) == ["own b"]


@pytest.mark.parametrize("words", [("usage", "--until", "9999-12-31"), ("shell", "--join", "")])
def test_a_slip_gets_a_message_that_names_its_flag(served, words):
    code, _, err = served.run(*words)
    assert (code, words[1] in err) == (2, True)
