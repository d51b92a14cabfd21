"""What releases have stored still opens. Add to stored/, but never regenerate what is there.

The reference database is in tests/formats.
"""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from shunter.estimate.estimator import Estimator
from shunter.formats.clusters.reader import read_cluster
from shunter.formats.config.users import name_of
from shunter.formats.references.built_in import built_in_references
from shunter.formats.references.database import FORMAT_VERSION
from shunter.model.job import Config, Job, RunOption
from shunter.model.settings import Settings
from shunter.service.access import Caller
from shunter.service.store.lessons import recall_lessons
from shunter.service.store.schema import STEPS
from tests.api.served import serving
from tests.backends.kubernetes.conftest import api, serve  # noqa: F401
from tests.backends.processes import PATIENCE_S, eventually
from tests.cli.conftest import shunter  # noqa: F401
from tests.service.scripted import ME, Lab

STORED = Path(__file__).with_name("stored")


def restore(dump, state):
    shutil.rmtree(state / "store", ignore_errors=True)
    (state / "store").mkdir(parents=True)
    with closing(sqlite3.connect(state / "store" / "shunter.db")) as db, db:
        db.executescript((STORED / dump).read_text())
        db.execute("UPDATE submissions SET uid = ? WHERE uid = 0", [os.geteuid()])


def test_the_latest_formats_have_fixtures():
    assert (STORED / f"store-v{len(STEPS) + 1}.sql").exists()
    assert (STORED.parents[1] / f"formats/fixtures/profiles-v{FORMAT_VERSION}.sql").exists()


def test_a_service_carries_on_from_a_store_a_run_folder_and_tokens():
    with serving(cluster="a100=1x2") as served:
        served.process.terminate()
        served.process.wait(PATIENCE_S)
        restore("store-v2.sql", served.state)
        shutil.copytree(STORED / "state", served.state, dirs_exist_ok=True)
        tokens = served.state / "tokens.json"
        own = f'"uid":{os.geteuid()},"user":"{name_of(os.geteuid())}"'
        tokens.write_text(tokens.read_text().replace('"uid":0,"user":"root"', own))
        served.start()

        # Only the run's folder knows how the first job ended, and the second waited for that.
        assert [served.client.wait(job, PATIENCE_S)["exit_code"] for job in "12"] == [7, 0]
        assert "hello" in b"".join(served.client.logs("2")).decode().splitlines()
        _, queue = served.http("GET", "/v1/jobs", token="shunter_example")
        states = {job["id"]: job["state"] for job in json.loads(queue)["jobs"]}
        assert states == {"3_0": "held", "3_1": "held"}


@pytest.mark.parametrize("has_store", [True, False])
def test_a_service_carries_on_from_a_store_of_version_3_or_from_its_journal(tmp_path, has_store):
    lab = Lab(tmp_path)
    shutil.copytree(STORED / "journal-v1", tmp_path / "journal")
    if has_store:
        restore("store-v3.sql", tmp_path)
    try:
        lab.start("a100=1x1,v100=1x1", setup={"references": built_in_references})
        assert [lab.job(job).state for job in ("1", "2", "3_1")] == ["finished", "running", "held"]
        assert [step.event for step in lab.service.overview.steps(ME, "1")][-1] == "finished"
        ((start, launch),) = lab.backend.launched
        assert (launch.script(None).base64, launch.job.umask) == ("IyEvYmluL3NoCg==", 0o77)
        scheduler = lab.service._scheduler
        job = scheduler.register.tasks["2"].job()
        total = scheduler.estimator.total(job, RunOption(start.config, job.batch_size))
        assert (total.value == 800) is has_store
        (that_day,) = scheduler.reads.usage(range(20817 * 24, 20817 * 24 + 1)).values()
        assert that_day.device_s == 901
    finally:
        lab.stop()


def test_a_service_carries_on_from_a_store_of_version_4(tmp_path):
    restore("store-v4.sql", tmp_path)
    lab = Lab(tmp_path)
    try:
        (use,) = lab.start("a100=1x1").service.usage(0, 1e11)
        assert (use.device_s, use.used_s / use.measured_s) == pytest.approx((60, 0.5))
        lab.service.release(ME, "2_1")
        ((_, launch),) = lab.backend.launched
        job = launch.job
        assert (job.command, job.extra_env, job.time_limit_s) == (
            ["echo", "0.2"],
            {"KEY": "0.2"},
            600,
        )
    finally:
        lab.stop()


def test_what_was_learned_of_a_script_is_read():
    subject = '["script", ["ann", "train.py", "model=vit", null, null, null]]'
    runs = '[["1", "a100", 1, 100.0, false], ["2", "a100", 1, 100.0, true]]'
    lesson = f'[{runs}, [["t4", 5.0]], [[0, 200], 3, 0.9, true, [[0, 20]], 3], 86000000]'
    estimator = Estimator(read_cluster("a100=1x1"), Settings())
    estimator.history.by_script = True
    recall_lessons(estimator, {subject: lesson}, ())
    job = Job("3", 0, (Config("a100"),), "ann", name="train.py", variant="model=vit")
    assert estimator.total_s(job, "a100") == pytest.approx(100)
    assert estimator.scripts.of(job).outline.passes == 3


def test_stored_pods_keep_their_ids(api, serve, tmp_path):  # noqa: F811
    api.add_node("a", gpus=1)
    for name, uid, spec in [
        ("second", "60a70cd4-bcef-426c-b28d-e5fc3704ab2a", {}),
        ("first", "ddf0b356-96aa-4c65-aef6-3252b37aa101", {"nodeName": "a"}),
    ]:
        api.add_pod(name, **spec)
        api.things["pods"][name]["metadata"]["uid"] = uid
    restore("store-v2-pods.sql", tmp_path / "state")
    service, admin = serve(), Caller(os.geteuid(), "me", is_admin=True)
    api.end("first")
    eventually(lambda: api.placed() == {"second": "a"})
    assert [(job.id, job.name) for job in service.queue(admin)] == [("2", "second")]
    assert [(job.id, job.state) for job in service.history(admin)] == [("1", "finished")]


def test_an_imported_slurm_site_replays(shunter):  # noqa: F811
    site = STORED / "slurm-import"
    inputs = site / "jobs.sacct", "--cluster", site / "cluster.yaml"
    figures = json.loads(shunter("simulate", *inputs, "--policy", "fifo", "--json")[1])
    assert (figures["jobs_finished"], figures["mean_jct_s"], figures["makespan_s"]) == (2, 60, 90)
