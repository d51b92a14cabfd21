"""Backing up, restoring and pruning, with real jobs."""

import json
import shutil
import sqlite3
import stat
import time
from contextlib import closing

import pytest

from shunter.model.errors import InputError
from shunter.remote import Refused
from shunter.service.errors import NotFound
from shunter.service.jobs.tasks import NO_ENVIRONMENT, RESTORED
from shunter.service.store import upkeep
from shunter.service.store.database import store_path
from tests.api.served import serving
from tests.backends.processes import PATIENCE_S, eventually
from tests.cli.conftest import shunter  # noqa: F401
from tests.service.scripted import ME, Lab
from tests.service.test_store import RELEASED

JOB = 'echo $0 >>marks; echo "output of $0"; until [ -e "$0.go" ]; do sleep 0.02; done'


class Story:
    """At the backup, `early` runs and `next` waits. In the end `late` runs and `last` waits."""

    def __init__(self, served):
        self.served, self.store = served, served.state / "store" / "shunter.db"
        self.ids = {}
        for name in ("early", "next"):
            self.submit(name)
        eventually(lambda: self.marks() == ["early"])
        self.backup = served.folder / "backup.db"
        served.ok("backup", self.backup)
        self.finish("early"), self.finish("next")
        self.submit("late"), self.submit("last")
        eventually(lambda: "late" in self.marks())

    def submit(self, name):
        receipt = self.served.client.submit(
            ["sh", "-c", JOB, name], workdir=self.served.folder, key=name
        )
        return self.ids.setdefault(name, receipt["id"]), receipt

    def marks(self):
        marks = self.served.folder / "marks"
        return marks.read_text().split() if marks.exists() else []

    def finish(self, name):
        (self.served.folder / f"{name}.go").touch()
        return self.served.client.wait(self.ids[name], PATIENCE_S)["state"]

    def stop(self, how="terminate"):
        getattr(self.served.process, how)()
        self.served.process.wait(PATIENCE_S)


@pytest.fixture
def story():
    with serving(cluster="gpu=1x1", policy="fifo") as served:
        yield Story(served)


@pytest.mark.parametrize("way", ["command", "by hand", "by hand after a crash", "store is gone"])
@pytest.mark.slow
def test_a_restored_backup_catches_up_and_nothing_runs_twice(story, way):
    served = story.served
    assert stat.S_IMODE(story.backup.stat().st_mode) == 0o600
    story.stop("kill" if "crash" in way else "terminate")
    if way == "store is gone":
        shutil.rmtree(story.store.parent)
    if "by hand" in way:
        shutil.copy(story.backup, story.store)
    else:
        assert json.loads(served.ok("restore", "--json", story.backup))["held"] == 0
    served.start()
    assert story.submit("next")[1]["repeated"]
    assert story.submit("new")[0] == "5"
    assert [story.finish(name) for name in story.ids] == ["finished"] * 5
    assert story.marks() == ["early", "next", "late", "last", "new"]
    assert all(f"output of {name}" in served.ok("logs", job) for name, job in story.ids.items())


def test_without_the_journal_what_may_have_run_is_held_and_ids_skip_ahead(story):
    served = story.served
    story.finish("late"), story.finish("last"), story.stop()
    shutil.rmtree(served.state)
    assert "2 jobs may have run since" in served.ok("restore", story.backup)
    served.start()
    for name in ("early", "next"):
        eventually(lambda name=name: served.client.status(story.ids[name])["state"] == "held")
        assert served.client.status(story.ids[name])["error"] == RESTORED
    assert int(story.submit("new")[0]) > 1_000_000
    assert (story.finish("new"), story.marks()[4:]) == ("finished", ["new"])
    with pytest.raises(Refused, match="no job 3"):
        served.client.status("3")
    served.ok("release", story.ids["next"])
    assert story.finish("next") == "finished"


@pytest.mark.parametrize("copy", [shutil.copy, shutil.copy2])
@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.slow
def test_a_copy_of_a_running_services_folder_is_in_doubt(story, copy, is_running):
    served, kept = story.served, story.served.folder / "nightly"
    served.ok("drain", served.client.nodes()["nodes"][0]["name"]), story.finish("late")
    if not is_running:
        story.stop()
    time.sleep(0.3)
    shutil.copytree(served.state, kept, copy_function=copy, ignore=shutil.ignore_patterns("socket"))
    story.stop(), shutil.rmtree(served.state), kept.rename(served.state), served.start()
    state = served.client.status(story.ids["last"])["state"]
    skipped = int(story.submit("new")[0]) > 1_000_000
    assert (state, skipped) == (("held", True) if is_running else ("waiting", False))


def backed_up(lab):
    upkeep.back_up(lab.state, backup := lab.state.with_name("backup.db"))
    return backup


def test_a_backup_from_before_a_gap_in_the_journal_holds_only_what_is_in_doubt(lab, monkeypatch):
    monkeypatch.setattr("shunter.service.store.journal._FILE_BYTES", 1)
    unknown, known = lab.start().submit(hold=True), lab.submit(hold=True)
    backup = backed_up(lab)
    lab.service.release(ME, unknown), lab.settle(), lab.end(unknown)
    lost = list((lab.state / "journal").glob("[0-9]*"))
    lab.service.release(ME, known), lab.stop()
    for file in lost:
        file.unlink()
    assert upkeep.restore(lab.state, backup).held == 1
    assert (lab.start().job(unknown).error, lab.job(known).state) == (RESTORED, "running")


def test_a_job_whose_environment_is_lost_fails_and_can_be_submitted_again(lab):
    lab.start().submit()
    backup, job = backed_up(lab), lab.submit(key="once")
    lab.stop()
    (lab.state / "journal/environments" / job).write_text("")
    assert upkeep.restore(lab.state, backup).without_environment == 1
    assert (lab.start().job(job).error, lab.submit(key="once")) == (NO_ENVIRONMENT, "3")


def test_the_store_that_is_replaced_is_kept_without_its_secrets(lab):
    lab.start().submit(env={"TOKEN": "hunter2"})
    backup = backed_up(lab)
    with pytest.raises(InputError, match="another service"):
        upkeep.restore(lab.state, backup)
    lab.stop()
    with closing(sqlite3.connect(upkeep.restore(lab.state, backup).replaced)) as db:
        assert db.execute("SELECT id FROM submissions").fetchall() == [(1,)]
        assert b"hunter" not in db.serialize()


def test_a_wrong_file_is_neither_restored_nor_overwritten(lab, tmp_path):
    job, other = lab.start().submit(), Lab(tmp_path / "other" / "state")
    other.start().submit(), other.stop(), lab.stop()
    (thesis := tmp_path / "thesis.tex").write_text("words")
    (torn := tmp_path / "torn.db").write_bytes(backed_up(lab).read_bytes()[:9000])
    for file, cause in [
        (thesis, "not a backup"),
        (torn, "backup|malformed"),
        (backed_up(other), "not the one"),
    ]:
        with pytest.raises(InputError, match=cause):
            upkeep.restore(lab.state, file)
    for file in (thesis, lab.state / "store" / "shunter.db"):
        with pytest.raises(InputError, match="not overwritten"):
            upkeep.back_up(lab.state, file)
    assert (thesis.read_text(), lab.start().job(job).state) == ("words", "running")


def released_store(path, *changes):
    """Job 1 runs, 2 waits for it, and 3 is a held array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db:
        db.executescript(
            ";".join([RELEASED.read_text(), f"UPDATE submissions SET uid = {ME.uid}", *changes])
        )
    return path


@pytest.mark.parametrize("way", ["command", "by hand"])
def test_a_backup_of_the_last_release_is_in_doubt_too(lab, tmp_path, way):
    if way == "command":
        upkeep.restore(lab.state, released_store(tmp_path / "backup.db"))
    else:
        released_store(store_path(lab.state))
        (lab.state / "logs").mkdir()
        (lab.state / "logs/2.log").write_text("it has run since")
    assert (lab.start("a100=1x2").job("2").state, lab.backend.launched[0][1].may_begin) == (
        "held",
        False,
    )
    assert (int(lab.submit()) > 1_000_000) is (way == "command")


def test_a_backup_from_before_an_upgrade_does_not_forget_what_runs(lab, tmp_path):
    older = ["DELETE FROM runs", "DELETE FROM jobs", "DELETE FROM submissions"]
    released_store(store_path(lab.state))
    upkeep.restore(lab.state, released_store(tmp_path / "backup.db", *older))
    assert (lab.start("a100=1x2").job("1").state, lab.job("2").state) == ("running", "waiting")


def test_a_journal_is_not_replayed_over_what_an_earlier_release_has_done_since(lab):
    released_store(store_path(lab.state))
    assert lab.start("a100=1x2").submit(name="before", env={"TOKEN": "mine"}) == "4"
    lab.stop()
    another = [
        "INSERT INTO submissions SELECT 4, uid, 'bob', team, submit_s, 1, body,"
        " NULL, NULL, NULL, NULL FROM submissions WHERE id = 2",
        "INSERT INTO environments VALUES (4, '{}')",
        "INSERT INTO jobs VALUES (4, -1, 'held', NULL, NULL, NULL, 0, 0, NULL, 0, 0, 0,"
        " NULL, '', NULL, '')",
    ]
    released_store(store_path(lab.state), *another)
    assert (lab.start("a100=1x2").job("4").user, lab.job("4").name) == ("bob", "rescue")


def test_after_one_backup_another_is_not_restored_as_if_nothing_were_in_doubt(lab, tmp_path):
    lab.start().submit()
    monday = backed_up(lab).rename(tmp_path / "monday.db")
    lab.submit(), lab.submit()
    tuesday = backed_up(lab)
    lab.stop(), shutil.rmtree(lab.state), upkeep.restore(lab.state, monday)
    with pytest.raises(InputError, match="empty folder"):
        upkeep.restore(lab.state, tuesday)


@pytest.mark.parametrize("is_last_commit", [False, True])
def test_a_restore_brings_no_pruned_job_back(lab, is_last_commit):
    job = lab.start().submit()
    backup = backed_up(lab)
    lab.end(job), lab.stop()
    backup = backed_up(lab) if is_last_commit else backup
    upkeep.prune(lab.state, time.time(), dry_run=False), upkeep.restore(lab.state, backup)
    with pytest.raises(NotFound):
        lab.start().job(job)


def test_pruning_needs_a_unit(shunter):  # noqa: F811
    code, _, error = shunter("prune", "--older-than", "90", "--state", "none")
    assert (code, "needs a unit" in error) == (2, True)


def test_pruning_spares_what_is_still_needed_and_reuses_no_id(lab):
    old, awaited, running = (lab.start("gpu=1x4").submit() for _ in range(3))
    waiting = lab.submit(after=f"afterok:{awaited},afterok:{running}")
    newest = lab.submit()
    (logs := lab.state / "logs").mkdir()
    for job in (old, awaited, newest):
        lab.end(job)
        (logs / f"{job}.log").write_text("words")
    assert upkeep.prune(lab.state, time.time() - 60, dry_run=False) == (0, 0, 0)
    assert upkeep.prune(lab.state, time.time(), dry_run=True) == (2, 2, 10)
    assert upkeep.prune(lab.state, time.time(), dry_run=False) == (2, 2, 10)
    assert [each.stem for each in logs.iterdir()] == [awaited]
    with pytest.raises(NotFound):
        lab.job(old)
    lab.start("gpu=1x4").end(running)
    assert (lab.running, lab.submit()) == ([waiting], "6")
