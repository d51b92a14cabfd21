"""`python -m tests.engines.day.story BACKEND FOLDER`. Every command is typed at a terminal."""

import csv
import json
import os
import pwd
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.backends.processes import eventually
from tests.engines.isolation import own_network
from tests.engines.service import Shunter
from tests.engines.slurm.daemons import real_slurm
from tests.engines.slurm.site import OTHER_USER, USER, Site
from tests.receiver import receiver
from tests.terminal import Terminal

TRAIN = """echo "step 5/10 lr $2"; [ "$2" != 0.3 ] || [ -e mended ]\n"""


class Person(Terminal):
    def __init__(self, name, folder, state):
        ids = f"--reuid={name}", f"--regid={pwd.getpwnam(name).pw_gid}", "--clear-groups"
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = {"PATH": path, "SHUNTER_STATE": str(state), "HOME": str(folder), "TERM": "dumb"}
        env |= {"SHELL": "/bin/bash", "SLURM_CONF": os.environ.get("SLURM_CONF", "")}
        super().__init__(["setpriv", *ids, "bash", "--norc"], env=env, cwd=folder)
        self.resize(50, 500)

    def run(self, command, status=0):
        """What it prints."""
        self.type(f'echo "=$?=<"; {command}; echo ">=$?="\n')
        found = self.expect(r"(?s)=\d+=<\r\n(.*?)>=(\d+)=")
        assert int(found[2]) == status, found[1]
        return found[1].replace("\r\n", "\n").strip()

    def submit(self, words):
        return self.run(f"shunter submit --id-only {words}")

    def status(self, job):
        return json.loads(self.run(f"shunter status {job} --json"))

    def await_state(self, job, state):
        eventually(lambda: self.status(job)["state"] == state, every_s=0.3)


def morning(ann, bob):
    """A shell, and another that has to wait for its user's cap."""
    ann.type("shunter shell --gpus 4\n")
    shell = ann.expect(r"this is job (\d+)")[1]
    assert (ann.ask("id -un"), ann.ask("echo $CUDA_VISIBLE_DEVICES")) == (USER, "0,1,2,3")
    ann.resize(40, 400)
    eventually(lambda: ann.ask("stty size") == "40 400")
    ann.type("shunter shell --gpus 1\n")
    ann.expect("limited to 4 and holds 4")
    ann.type("\x03")
    assert ann.ask("echo $?") == "130"
    assert "another user's" in bob.run(f"shunter shell --join {shell}", 2)
    ann.type("exit\n")
    bob.await_state(shell, "finished")
    assert ann.run("shunter shell -- sh -c 'echo on $SHUNTER_DEVICES; exit 4'", 4).endswith("on 1")


def midday(ann, bob, hook):
    """A sweep that is updated while it waits, and whose failed task runs again."""
    grid = "--param lr=0.1,0.2,0.3 --notify lab --env SEED=1"
    sweep = bob.submit(f"--hold --gpus 4 {grid} sh train.sh --lr {{lr}}")
    assert "another user's" in ann.run(f"shunter update {sweep} --gpus 1", 2)
    assert "longest time limit" in bob.run(f"shunter update {sweep} --time 9h", 2)
    assert "gpu:1, time limit 10m" in bob.run(f"shunter update {sweep} --gpus 1 --time 10m")
    bob.run(f"shunter release {sweep}")
    bob.run(f"shunter wait {sweep}", 1)
    assert "lr 0.2" in bob.run(f"shunter logs {sweep}_1")
    eventually(lambda: f"Job {sweep} has ended" in hook.titles())
    assert "another user's" in ann.run(f"shunter rerun {sweep}", 2)
    assert "--env SEED=" in bob.run(f"shunter rerun {sweep} --failed", 2)
    again = bob.run(f"touch mended; shunter rerun {sweep} --failed --env SEED=1 --id-only")
    bob.run(f"shunter wait {again}")
    assert [it["params"] for it in bob.status(again)["tasks"]] == [{"lr": "0.3"}]
    eventually(lambda: f"Job {again} has finished" in hook.titles())


def evening(ann, admin, hook, busy, in_slurm):
    """A job that gets more time and is joined, and is reclaimed once it has gone idle."""
    script = 'trap "touch saved; exit" TERM; touch on; sleep 600 & wait'
    job = ann.submit(f"--time 1m --grace 20s sh -c '{script}'")
    ann.run("until [ -e on ]; do sleep 0.1; done")
    ann.run(f"shunter update {job} --time 30m")
    if in_slurm:
        assert ann.run(f"squeue -h -t R -o %l -n shunter-{job}") == "31:00"
    ann.type(f"shunter shell --join {job}\n")
    assert ann.ask("echo $CUDA_VISIBLE_DEVICES").isdecimal()
    assert ann.ask("echo $SHUNTER_JOB_ID") == job
    eventually(lambda: "%" in admin.run(f"shunter usage --user {USER}"), every_s=1)
    assert admin.status(job)["warning"] == ""
    busy.write_text("0")
    eventually(lambda: "will be ended" in admin.run("shunter queue --no-forecast"), every_s=0.3)
    admin.await_state(job, "cancelled")
    assert "idle" in admin.status(job)["error"]
    assert f"Job {job} is idle" in hook.titles()
    admin.run("test -e saved")


def night(admin):
    rows = list(csv.DictReader(admin.run("shunter usage --since 1d --csv").splitlines()))
    assert {row["user"] for row in rows} == {USER, OTHER_USER}
    held, used = (
        sum(float(row[key]) for row in rows if row["user"] == USER)
        for key in ("hours_held", "hours_used")
    )
    assert 0 < used < 0.9 * held
    assert admin.run("shunter queue") == "No jobs are waiting or running."
    assert admin.run("ls -A | grep -c '^[.]shunter'", 1) == "0"


def main(backend, outside):
    (busy := outside / "busy").write_text("80")
    with ExitStack() as stack:
        if backend == "slurm":
            site = stack.enter_context(Site(stack.enter_context(real_slurm())))
            folder = site.folder
        else:
            stack.enter_context(own_network())
            (folder := outside / "lab").mkdir()
            folder.chmod(0o777)
        hook = stack.enter_context(receiver())
        (folder / "train.sh").write_text(TRAIN)
        rules = {"max_time": "8h", "gpus_per_user": 4, "reclaim_idle": "10s"}
        notices = {"notify": {"lab": hook.url}, "notify_idle": "lab"}
        (config := folder / "shunter.yaml").write_text(json.dumps(rules | notices))
        if backend == "slurm":
            service = site.serve("--no-shadow", f"--config={config}")
        else:
            service = Shunter(folder, f"--config={config}", state=folder / "state")
            stack.callback(service.kill)
            service.await_logged("ready")
        stack.callback(lambda: print(service.log.read_text()[-6000:]))
        ann, bob, admin = (
            stack.enter_context(Person(name, folder, service.state))
            for name in (USER, OTHER_USER, "root")
        )
        morning(ann, bob)
        midday(ann, bob, hook)
        evening(ann, admin, hook, busy, backend == "slurm")
        night(admin)
        assert service.logged("error") == []


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
