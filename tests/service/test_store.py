import sqlite3
import stat
import subprocess
from contextlib import closing
from itertools import permutations
from pathlib import Path

import pytest

from shunter.model import reasons
from shunter.model.errors import InputError
from shunter.model.events import Outcome
from shunter.model.fabric import Routing
from shunter.service.errors import Unavailable
from shunter.service.store.schema import STEPS, migrate
from tests.service.scripted import ME, Lab

RELEASED = Path(__file__).parents[1] / "frozen/stored/store-v2.sql"


def connect(lab):
    (lab.state / "store").mkdir(parents=True, exist_ok=True)
    return closing(sqlite3.connect(lab.state / "store" / "shunter.db"))


def test_a_released_store_is_carried_on_with_its_keys(lab):
    with connect(lab) as db:
        db.executescript(f"{RELEASED.read_text()} UPDATE submissions SET uid = {ME.uid};")
        (key,) = db.execute("SELECT key FROM submissions WHERE id = 2").fetchone()
    lab.start("a100=1x2")
    states = {view.id: view.state for view in lab.service.queue(ME)}
    assert states == {"1": "running", "2": "waiting", "3_0": "held", "3_1": "held"}
    ((start, launch),) = lab.backend.launched
    assert (start.run_id, start.config.parts, launch.job.env) == (
        1,
        (2,),
        {"PATH": "/usr/bin:/bin"},
    )
    again = {"command": ["sh", "-c", "echo $GREETING"], "name": "rescue", "after": "afternotok:1"}
    assert lab.submit(key=key, **again) == "2"


def test_a_released_job_keeps_the_name_of_its_log(lab):
    with connect(lab) as db:
        db.executescript(f"{RELEASED.read_text()} UPDATE submissions SET uid = {ME.uid};")
        with db:
            db.execute(
                "UPDATE submissions SET body = json_set(body, '$.output', '/%N.%4j%%j%%%a.%j')"
            )
    assert lab.start("a100=1x2").job("3_1").log == "/%N.%4j%j%1.3_1"


def test_later_steps_apply_in_order_and_wholly_or_not_at_all(lab):
    with connect(lab) as db:
        db.executescript(RELEASED.read_text())
        steps = [*STEPS, "ALTER TABLE jobs ADD COLUMN extra DEFAULT 1", "UPDATE jobs SET extra = 2"]
        with pytest.raises(sqlite3.OperationalError):
            migrate(db, Path("store"), [*steps, "UPDATE nothing SET x = 1"])
        assert db.execute("PRAGMA user_version").fetchone() == (2,)
        for _ in range(2):
            migrate(db, Path("store"), steps)
        assert db.execute("SELECT DISTINCT extra FROM jobs").fetchall() == [(2,)]
    with pytest.raises(InputError, match=f"format is {len(steps) + 1}.*upgrade"):
        lab.start()


def test_a_file_that_is_no_store_is_refused_and_left_alone(lab):
    with connect(lab) as db:
        db.execute("CREATE TABLE accounts (id)")
    with pytest.raises(InputError, match="not a store"):
        lab.start()
    (path := lab.state / "store" / "shunter.db").write_text("rubbish " * 100)
    with pytest.raises(InputError, match="cannot open the store"):
        lab.start()
    assert path.read_text() == "rubbish " * 100


def test_a_second_service_is_refused(lab):
    lab.start()
    with pytest.raises(InputError, match="another service"):
        Lab(lab.state).start()


def test_environments_are_private_and_go_when_their_job_ends(lab):
    job = lab.start().submit(env={"TOKEN": "hunter2"}, kinds={"gpu": {"env": {"KEY": "hunter3"}}})
    folder = lab.state / "store"
    assert {stat.S_IMODE(each.stat().st_mode) & 0o77 for each in [folder, *folder.iterdir()]} == {0}
    lab.end(job)
    lab.settle()
    assert not [each for each in lab.state.rglob("*") if each.is_file() and holds_secret(each)]


def holds_secret(path):
    """By another process, as closing a file here would drop SQLite's locks on it."""
    return not subprocess.run(["grep", "-q", "hunter", path]).returncode


def pragma(lab, setting):
    lab.service._writer.read(lambda: lab.service._database.connection.execute(f"PRAGMA {setting}"))


def test_a_full_store_refuses_new_work_and_loses_none(lab):
    lab.start()
    pragma(lab, "max_page_count = 40")
    accepted = []
    with pytest.raises(Unavailable, match=r"not accepted.*full"):
        while True:
            accepted.append(lab.submit(env={"BULK": "x" * 20_000}))
    assert len(accepted) > 1
    assert [view.id for view in lab.start().service.queue(ME)] == accepted


def test_nothing_is_sent_or_acknowledged_until_it_is_stored(lab):
    first, second = lab.start().submit(), lab.submit()
    pragma(lab, "query_only = ON")
    lab.end(first)
    ended = lab.service.wait(first)
    assert (lab.running, list(lab.backend.exits), ended.done()) == ([], [1], False)
    assert not lab.service.health().ready
    with pytest.raises(Unavailable):
        lab.submit()
    pragma(lab, "query_only = OFF")
    lab.settle()
    assert (lab.running, list(lab.backend.exits), ended.done()) == ([second], [], True)
    assert lab.service.health().ready


def test_exits_missed_while_away_free_the_nodes_for_a_waiting_gang(lab):
    lab.start("gpu=2x2")
    small, gang = lab.submit(), lab.submit(devices=4)
    before = lab.service.nodes(), lab.job(gang).reason
    assert (lab.start("gpu=2x2").service.nodes(), lab.job(gang).reason) == before
    lab.stop()
    lab.end(small, Outcome.FAILED, code=9)
    assert (lab.start("gpu=2x2").running, lab.job(small).exit_code) == ([gang], 9)


def forecast_s(lab, job):
    scheduler = lab.service._scheduler
    return scheduler.estimator.history.forecast(scheduler.engine.ledger.jobs[job].job).value


def test_learned_durations_and_usage_outlive_the_service(lab):
    lab.end(lab.start().submit(), ran_s=500.0)
    job = lab.start().submit()
    assert forecast_s(lab, job) == pytest.approx(500)
    assert lab.service._scheduler.engine.snapshot().memory.usage["", "me"].used > 0
    assert lab.service.usage()[0].device_s == pytest.approx(500, abs=20)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_failed_counts_in_its_scripts_forecast(lab, restarts):
    lab.end(lab.start().submit(), Outcome.FAILED, code=1, ran_s=500.0)
    expected = pytest.approx(500)
    assert forecast_s(lab, (lab.start() if restarts else lab).submit()) == expected


@pytest.mark.parametrize(
    "command",
    [
        "python {}.py",
        "python -m {}",
        "torchrun --standalone {}.py",
        "python -m torch.distributed.run {}.py",
        "./{}.py -m resnet",
        "bash {}.sh config.py",
    ],
)
def test_two_scripts_under_one_interpreter_are_forecast_apart(lab, command):
    train, test = ([*command.format(name).split(), "--seed"] for name in ("train", "test"))
    lab.end(lab.start().submit(command=[*train, "1"]), ran_s=5000.0)
    lab.end(lab.submit(command=[*test, "1"]), ran_s=50.0)
    assert forecast_s(lab, lab.start().submit(command=[*train, "2"])) == pytest.approx(5000)


def test_a_changed_cluster_keeps_runs_by_node_name_and_holds_what_no_longer_fits(lab):
    running = lab.start("a=1x1,b=1x2").submit(kinds={"b": {}})
    wide = lab.submit(kinds={"b": {}}, devices=2)
    placed = lab.job(running).devices
    with pytest.raises(InputError, match="--abandon-runs"):
        lab.start("a=1x1")
    lab.backend.running.clear()
    lab.start("b=1x1,a=1x1")
    assert lab.backend.running[running].placement == ((0, (0,)),)
    assert lab.job(running).devices == placed
    assert isinstance(lab.job(wide).reason, reasons.Held)
    lab.start("a=1x1", setup={"abandon_runs": True})
    assert lab.job(running).state == "failed"


def test_a_gang_keeps_its_links_over_a_restart(lab, tmp_path):
    (path := tmp_path / "cluster.yaml").write_text(
        "nodes: [{names: 'n[1-4]', kind: gpu, devices: 2}]\n"
        "fabric: {leaves: 2, spines: 4, link_gbps: 100}"
    )
    gang = lab.start(str(path), routing=Routing.VCLOS).submit(devices=8)
    before = lab.backend.running.pop(gang)
    assert before.route.links
    assert lab.start(str(path), routing=Routing.VCLOS).backend.running[gang] == before
    following = lab.submit(devices=8)
    lab.end(gang)
    assert lab.running == [following]


@pytest.mark.parametrize(
    ("before", "after"), [*permutations((Routing.AUTO, Routing.VCLOS, Routing.OCS_VCLOS), 2)]
)
def test_a_gang_is_routed_anew_when_the_routing_has_changed(lab, tmp_path, before, after):
    (path := tmp_path / "cluster.yaml").write_text(
        "nodes: [{names: 'n[1-6]', kind: gpu, devices: 1}]\n"
        "fabric: {leaves: 3, spines: 4, link_gbps: 100}"
    )
    gang = lab.start(str(path), routing=before).submit(devices=3)
    del lab.backend.running[gang]
    assert lab.start(str(path), routing=after).backend.running[gang].route is None
    lab.submit(devices=3)
    assert lab.service.is_alive


@pytest.mark.parametrize("fabric", ["fabric: {leaves: 4, spines: 4, link_gbps: 100}", ""])
def test_a_gang_whose_leaves_have_changed_goes_on_without_its_route(lab, tmp_path, fabric):
    nodes, path = "nodes: [{{names: '{}', kind: gpu, devices: 1}}]\n", tmp_path / "cluster.yaml"
    path.write_text(nodes.format("a,b") + "fabric: {leaves: 2, spines: 4, link_gbps: 100}")
    gang = lab.start(str(path), routing=Routing.VCLOS).submit(devices=2)
    assert lab.backend.running.pop(gang).route
    path.write_text(nodes.format("x,y,a,b") + fabric)
    adopted = lab.start(str(path)).backend.running[gang]
    assert ([node for node, _ in adopted.placement], adopted.route) == ([2, 3], None)
