"""The client commands as real processes, against a real service."""

import csv
import json

import pytest

from shunter.cli.clients.submit import assemble
from shunter.formats.jobs.description import JobDescription
from shunter.report.text import as_output, columns
from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually

HOSTILE = "=1+1 [red]\x1b[2J\nforged"


def test_a_job_keeps_its_directory_environment_arguments_and_exit_code(served):
    script = 'echo "$PWD $COLOUR $SHAPE $1"; exit 7'
    words = ["--gpus", "v100:1", "--time", "1:30", "--env", "v100:SHAPE=round", "--json"]
    job = json.loads(
        served.ok("submit", *words, "sh", "-c", script, "-", "$(id)", env={"COLOUR": "red"})
    )["id"]
    code, out, _ = served.run("wait", job, "--json")
    assert (code, json.loads(out)["time_limit_s"], json.loads(out)["kind"]) == (7, 90, "v100")
    assert f"{served.folder} red round $(id)" in served.ok("logs", job)


def test_an_sbatch_script_runs_unchanged(served):
    lines = [
        "#!/bin/sh",
        "#SBATCH -J sweep -a 1-3%1 -t 5 -p gpu",
        "#SBATCH -o %x-%a.out",
        "echo $1",
    ]
    (served.folder / "sweep.sh").write_text("\n".join(lines))
    code, out, err = served.run("submit", "--parsable", "--time=4h", "sweep.sh", "--fast")
    assert code == 0
    assert "sweep.sh, line 2: ignored '-p gpu'" in err
    ended = served.client.wait(out.strip(), PATIENCE_S)
    assert (ended["exit_code"], ended["time_limit_s"], len(ended["tasks"])) == (0, 14_400, 3)
    assert "--fast" in (served.folder / "sweep-2.out").read_text()


@pytest.fixture
def fresh():
    """It has learned nothing from other tests' jobs."""
    with serving() as served:
        yield served


def test_why_and_the_forecasts(fresh):
    served = fresh
    big = {"kinds": {"a100": {}}, "devices": 2, "time_limit_s": 3600}
    first = served.client.submit(["sleep", "600"], **big)["id"]
    second = served.client.submit(["true"], **big)["id"]
    eventually(lambda: served.client.why(second)["forecast"]["start"])
    why = served.ok("why", second)
    assert "needs 2 a100, none free" in why
    assert "What would change it: 2 more a100" in why
    # On a busy machine a forecast may not be ready in time.
    eventually(lambda: "STARTS IN" in served.ok("queue"))
    dry_run = ("submit", "--dry-run", "--gpus=a100:2", "--time=1h", "true")
    eventually(lambda: "on v100" in served.ok(*dry_run))
    assert [job["id"] for job in served.client.queue()["jobs"]] == [first, second]
    assert served.run("wait", second, "--timeout", "0")[0] == 124


def test_hold_release_and_drain(served):
    node = served.client.nodes()["nodes"][0]
    kind = node["devices"][0]["kind"]
    assert "new fan" in served.ok("drain", node["name"], "--note", "new fan")
    job = served.client.submit(["true"], kinds={kind: {}})["id"]
    assert served.ok("hold", job) == f"Held {job}"
    assert json.loads(served.ok("undrain", node["name"], "--json"))["state"] == "up"
    assert served.client.status(job)["state"] == "held"
    code, out, _ = served.run("release", "999999", job, job, "--json")
    assert (code, json.loads(out)) == (2, {"changed": [job], "refused": ["999999"]})
    assert served.client.wait(job, PATIENCE_S)["state"] == "finished"
    assert kind in served.ok("usage")


def test_names_stay_text_and_the_history_replays(served):
    job = served.client.submit(["true"], name=HOSTILE, team=HOSTILE, hold=True)["id"]
    shown = [served.ok("queue", "--no-forecast"), served.ok("status", job)]
    served.client.release(job)
    served.client.wait(job)
    for text in [*shown, served.ok("history")]:
        assert r"=1+1 [red]\x1b[2J\nforged" in text
    assert "\x1b" not in (served.folder / "service.log").read_text()

    trace = served.ok("history", "--csv")
    rows = {row["id"]: row for row in csv.DictReader(trace.splitlines())}
    assert rows[job]["team"].startswith("'=1+1")
    assert "\x1b" not in trace
    (served.folder / "trace.csv").write_text(trace)
    replay = served.ok("simulate", "trace.csv", "--cluster=a100=1x2,v100=1x2", "--json")
    assert json.loads(replay)["jobs_finished"] == len(rows)


@pytest.mark.parametrize(
    "line",
    [
        "--signal=B:USR1@90 --requeue --nice=5 --time=UNLIMITED -H",
        "--signal=SIGINT --no-requeue --nice --chdir=/ -o out.%j -J a",
        "--gres=gpu:a100:1 -N1 --ntasks-per-node=2 -c2 --mem=0",
        "--gpus-per-node=2 --cpus-per-gpu=2 --mem-per-gpu=1G -a 0-8:4%2",
        "-n2 --gpus-per-task=1 --mem-per-cpu=100",
    ],
)
def test_the_service_takes_whatever_sbatch_lines_become(tmp_path, line):
    (tmp_path / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {line}\ntrue\n")
    warnings = []
    fields = assemble([str(tmp_path / "job.sh")], {}, [], [], warnings.append)
    assert JobDescription(**{"workdir": "/"} | fields).name in ("job.sh", "a")
    assert not [each for each in warnings if "ignored" in each]


def test_every_flag_of_submit_reaches_the_service(served):
    line = (
        "--gpus=a100:1-2,v100:1-2 --on=v100=true --cpus=1 --memory=1G --gpu-memory=1G --pack -t5"
        " -a1-2%1 --priority=-1 --team=t --hold --retries=1 --preemptible --signal=B:USR1@9"
        " --grace=1m --recipient=tree --model=BERT --batch-size=8-64 --max-batch-per-device=16"
        " --steps=9 --sample=true -Jall -D/ -o/dev/null --env=A=b --key=all --json true"
    )
    assert json.loads(served.ok("submit", *line.split()))["tasks"] == 2


def test_a_name_is_shown_in_a_terminal_that_lacks_its_letters(served):
    job = served.client.submit(["true"], name="café", hold=True, model="ResNet-50")["id"]
    assert r"caf\xe9" in served.ok("status", job, env={"PYTHONIOENCODING": "ascii"})


def test_wide_letters_keep_columns_straight():
    assert columns(["N", "U"], [["日本", "a"], ["é", "b"]]) == "N     U\n日本  a\né     b"


@pytest.mark.parametrize(
    ("command", "flags", "warning"),
    [
        (["true"], {}, None),
        (["./true"], {"workdir": "/bin"}, None),
        (["true"], {"output": "%j/out"}, None),
        (["absent"], {"kinds": {"cpu": {"command": ["true"]}}}, None),
        (["absent"], {}, "no command 'absent'"),
        (["python train.py"], {}, "use sh -c"),
        (["true"], {"workdir": "absent"}, "no folder"),
        (["true"], {"output": "logs/%j.out"}, "no folder"),
    ],
)
def test_what_would_fail_after_the_wait_is_warned_of(
    tmp_path, monkeypatch, command, flags, warning
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SHUNTER_URL", raising=False)
    warnings = []
    assemble(command, flags, [], [], warnings.append)
    assert [warning in each for each in warnings] == [True] * bool(warning)


def test_output_keeps_only_colours_in_a_terminal():
    assert as_output("\x1b[31ma\r\n\x1b]0;t\x07\x9b") == "\x1b[31ma\r\n" + r"\x1b]0;t\x07\x9b"


def test_the_shell_completes_job_ids(served):
    job = served.client.submit(["true"], hold=True)["id"]
    env = {"_SHUNTER_COMPLETE": "complete_bash", "COMP_WORDS": "shunter why ", "COMP_CWORD": "2"}
    assert job in served.ok(env=env).split()


def test_wait_and_follow_ride_out_a_restart(served):
    script = "echo before; until [ -e go ]; do sleep 0.05; done; echo after; exit 3"
    job = served.client.submit(["sh", "-c", script], workdir=served.folder)["id"]
    with served.popen("wait", job) as waiter, served.popen("logs", "-f", job) as follower:
        try:
            while follower.stdout.readline() not in ("before\n", ""):
                pass
            served.process.kill()
            served.process.wait()
            assert "Trying again" in waiter.stderr.readline()
        finally:
            (served.folder / "go").touch()
            served.start()
        assert (waiter.wait(PATIENCE_S), follower.wait(PATIENCE_S)) == (3, 0)
        rest = follower.stdout.read()
    assert (rest.count("before"), rest.count("after")) == (0, 1)


@pytest.mark.parametrize(
    ("words", "env", "cause"),
    [
        (["submit", "true"], {"SHUNTER_STATE": "absent"}, "Start one with `shunter serve`"),
        (["queue"], {"SHUNTER_URL": "7420"}, "is not a URL"),
        (["submit", "--time=soon", "true"], {}, "--time-limit: 'soon' is not a duration"),
        (["submit", "--gpus=h100:1", "true"], {}, "needs h100"),
        (["submit", "--env=CUDA_VISIBLE_DEVICES=1", "true"], {}, "Shunter sets"),
        (["submit", "--name=\udcff", "true"], {}, "name: is not UTF-8"),
        (["status", "train"], {}, "a job's id is a number"),
    ],
)
def test_a_mistake_gets_one_line(served, words, env, cause):
    code, out, err = served.run(*words, env=env)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_a_configuration_is_checked_without_starting(served):
    assert "is in order" in served.ok("check-config", "shunter.yaml")
    (served.folder / "bad.yaml").write_text("policy: fofi\n")
    assert "fofi" in served.run("check-config", "bad.yaml")[2]


def test_a_log_past_its_limit_keeps_its_beginning_and_its_end():
    with serving(log_limit="1M") as served:
        job = served.ok("submit", "--id-only", "sh", "-c", "seq 1000000 >/dev/stdout")
        served.ok("wait", job)
        lines = served.ok("logs", job).splitlines()
    assert (lines[1], lines[-2], len(lines) < 200_000) == ("1", "1000000", True)
    assert "[shunter] this log is cut here, because it has reached the limit for a log" in lines
