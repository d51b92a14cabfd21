"""A root service, with jobs under two ids that have no passwd entry."""

import os
import tempfile
from pathlib import Path

import pytest

from shunter.backends.launch import User
from shunter.model.events import Outcome, RunCheckpointed
from tests.backends.processes import worker_in
from tests.backends.rigs import LastingRig, require_root

ONE, OTHER = User(54_321, 54_321, (54_321, 54_400)), User(54_322, 54_322)


@pytest.fixture
def rig():
    require_root()
    # Only root may enter pytest's own folders.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        rig = LastingRig(Path(name))
        rig.secret = rig.folder / "secret"
        rig.secret.write_text("root's")
        rig.secret.chmod(0o660)
        for user in (ONE, OTHER):
            home(rig, user).mkdir(0o700)
            os.chown(home(rig, user), user.uid, user.gid)
        yield rig
        rig.end_all()


def home(rig, user):
    return rig.folder / str(user.uid)


def start_as(rig, user, script, env=(), **launch):
    launch = {"job": str(user.uid), "workdir": home(rig, user), **launch}
    base_env = {"PATH": os.defpath, **dict(env)}
    return rig.start(["sh", "-c", script], user=user, env=base_env, **launch)


@pytest.mark.parametrize(("user", "groups"), [(ONE, "54321 54400"), (OTHER, "54322")])
def test_a_job_is_wholly_its_user_and_can_report(rig, user, groups):
    script = "grep -E '^(Uid|Gid|Groups|CapPrm)' /proc/self/status >>/dev/stderr"
    start = start_as(rig, user, script + "; echo checkpoint >>$SHUNTER_REPORTS")
    assert RunCheckpointed(1) in rig.ends(2)
    ids = f"{user.uid} " * 4
    expected = f"Uid: {ids} Gid: {ids} Groups: {groups} CapPrm: {'0' * 16}"
    assert rig.output(start).split() == expected.split()
    assert rig.logs.of_run(start).read_text().endswith("[shunter] finished\n")


def test_a_job_reaches_neither_its_supervisor_nor_another_users_files(rig):
    start_as(rig, ONE, "echo $$ >id; mv id worker; exec sleep 120", devices=(1,))
    worker_in(home(rig, ONE))
    tries = [
        "cat ../logs/54321.log",
        "echo checkpoint >>../logs/54321@1.reports",
        "ln -sf ../secret ../logs/next.log",
        "echo >../runs/v1/2/0.record",
        "cat /proc/$PPID/environ",
        "kill -0 $PPID",
    ]
    script = "".join(f"({each}) 2>/dev/null && echo '{each}'; " for each in tries)
    start = start_as(rig, OTHER, script + "ls /proc/$$/fd; exit 3")
    assert rig.end().error == "exit status 3"
    assert rig.output(start).split() == ["0", "1", "2"]


def test_a_link_gives_a_job_nothing_that_its_user_lacks(rig):
    link = home(rig, ONE) / "out"
    link.symlink_to(rig.secret)
    start_as(rig, ONE, "echo overwritten", log=link)
    assert rig.end().error == f"cannot write its log {link}: Permission denied"
    with pytest.raises(PermissionError):
        rig.backend.open_log("54321", link, ONE)
    start_as(
        rig,
        ONE,
        "ln -sf ../secret own; echo bad line >>$SHUNTER_REPORTS",
        log=home(rig, ONE) / "own",
    )
    assert rig.end().outcome is Outcome.COMPLETED
    assert rig.secret.read_text() == "root's"
    start_as(rig, ONE, "true", workdir=home(rig, OTHER))
    assert rig.end().error == f"cannot enter {home(rig, OTHER)}: Permission denied"


def test_a_named_log_is_its_users_and_grows_across_stays(rig):
    log = home(rig, ONE) / "out"
    for restarts in range(2):
        start_as(rig, ONE, "echo run $SHUNTER_RESTART_COUNT", log=log, restarts=restarts)
        rig.end()
    assert log.stat().st_uid == ONE.uid
    with rig.backend.open_log("54321", log, ONE) as file:
        assert [line for line in file if line.startswith(b"run")] == [b"run 0\n", b"run 1\n"]
    with pytest.raises(PermissionError):
        rig.backend.open_log("54321", log, OTHER)


def test_the_submitters_environment_reaches_no_process_that_is_root(rig):
    # With these, each program that the loader starts leaves a file that its user owns.
    env = {"LD_DEBUG": "libs", "LD_DEBUG_OUTPUT": str(home(rig, ONE) / "loaded")}
    start_as(rig, ONE, "true", env)
    rig.end()
    assert {path.stat().st_uid for path in home(rig, ONE).glob("loaded.*")} == {ONE.uid}
