"""The dashboard's views and its pass, without a browser."""

import io
import os
import re
import time

import pytest
from bs4 import BeautifulSoup
from starlette.testclient import TestClient

from shunter.api.app import create_app
from shunter.api.dashboard.figures import shares_of
from shunter.api.dashboard.rendering import TAIL_BYTES
from shunter.api.tokens import PASS_LIFETIME_S, Tokens
from shunter.formats.config.service_options import ServiceConfig, parse_address
from shunter.formats.config.users import name_of
from shunter.model.events import Outcome, RunProgressed
from shunter.model.fabric import Routing
from shunter.model.teams import Team, Teams
from shunter.service.access import Caller
from shunter.service.answers import JobPhase, UsageView
from tests.service.scripted import ME, Lab

VIEWS = ("queue", "nodes", "teams", "links", "history", "job?id=1")


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path / "state")
    yield lab
    lab.stop()


def client_of(lab, **config):
    token = Tokens(lab.state).create(os.geteuid(), name_of(os.geteuid()), "", None).token
    app = create_app(lab.service, ServiceConfig(**config), lab.state)
    return TestClient(app, headers=bearer(token))


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def texts(client, view, selector):
    answer = client.get(f"/dashboard/{view}")
    assert answer.status_code == 200, answer.text
    found = BeautifulSoup(answer.text, "html.parser").select(selector)
    return [each.text.strip() for each in found]


def test_a_pass_opens_the_views_and_nothing_else(lab):
    lab.start().submit()
    client = client_of(lab)
    holder = bearer(client.post("/dashboard/pass").text)
    for view in VIEWS:
        assert client.get(f"/dashboard/{view}", headers=bearer("")).status_code == 401
        answer = client.get(f"/dashboard/{view}", headers=holder)
        assert answer.status_code == 200
        assert answer.headers["content-security-policy"].startswith("default-src 'none'")
        assert answer.headers["cache-control"] == "no-store"
    for path in ("/v1/jobs", "/v1/jobs/1/log", "/v1/tokens", "/metrics"):
        assert client.get(path, headers=holder).status_code == 401
    for path in ("/v1/jobs", "/v1/jobs/1/cancel", "/dashboard/pass"):
        assert client.post(path, headers=holder).status_code == 401


def test_a_pass_outlasts_a_restart_but_not_a_week_or_its_token(tmp_path, monkeypatch):
    tokens, now_s = Tokens(tmp_path), time.time()
    lasting, brief = (tokens.create(1, "a", "", lifetime_s) for lifetime_s in (None, 60))
    passes = [tokens.pass_for(token.token) for token in (lasting, brief)]
    tokens = Tokens(tmp_path)
    assert [tokens.find_by_pass(each).id for each in passes] == [lasting.id, brief.id]
    _, end_s, mark = passes[0].split(".")
    for altered in (f"{brief.id}.{end_s}.{mark}", f"{lasting.id}.9{end_s}.{mark}", "", "é.é.é"):
        assert tokens.find_by_pass(altered) is None
    for later_s, valid in ((61, [True, False]), (PASS_LIFETIME_S + 60, [False, False])):
        monkeypatch.setattr(time, "time", lambda later_s=later_s: now_s + later_s)
        assert [bool(tokens.find_by_pass(each)) for each in passes] == valid


def test_a_long_queue_is_paged_and_searched(lab):
    lab.start().submit(name="Alpha", array=[*range(250)], hold=True)
    lab.submit(name="a\u202eb")
    client, ids = client_of(lab), "[data-label=Job]"
    pages = [texts(client, f"queue?page={page}", ids) for page in (1, 2, 3, 99)]
    assert [*map(len, pages)] == [100, 100, 51, 51]
    assert pages[0] + pages[1] + pages[2] == ["2", *(f"1_{index}" for index in range(250))]
    assert texts(client, "queue?find=alph&page=3", ".pages span") == ["201 to 250 of 250"]
    assert texts(client, "queue?state=running", "[data-label=Name]") == ["a\\u202eb"]
    assert texts(client, "queue?find=alph&state=running", ids) == []
    assert len(texts(client, "job?id=1&page=3", ids)) == 50
    for view, status in (("queue?page=0", 422), ("job?id=x", 422), ("job?id=9", 404)):
        assert client.get(f"/dashboard/{view}").status_code == status


def test_only_the_end_of_a_log_is_shown_without_its_controls(lab):
    lab.start().submit()
    log = b"first\n" + b"x" * TAIL_BYTES + b"\n10%\r\x1b[32m99%\x1b[0m\r\n<b>\x07\xff"
    lab.backend.open_log = lambda *_: io.BytesIO(log)
    client = client_of(lab)
    (shown,) = texts(client, "job?id=1", "#log")
    assert shown.lstrip("x") == "\n99%\n<b>\\x07\ufffd"
    assert "shunter logs 1" in texts(client, "job?id=1", "code")


def test_why_a_run_failed_is_only_in_its_owners_history(lab):
    lab.start().end(lab.submit(), Outcome.FAILED, code=1, error="no secret.py")
    owner, other = Caller(os.geteuid(), "me"), Caller(os.geteuid() + 1, "other")
    for caller, mentions in ((owner, 2), (other, 0)):
        steps = lab.service.overview.steps(caller, "1")
        assert [step.event for step in steps] == ["submitted", "start", "exit", "failed"]
        assert str(steps).count("secret") == mentions


@pytest.mark.parametrize(
    ("routing", "totals"),
    [(Routing.AUTO, ["0", "0", "2", "0"]), (Routing.ECMP, ["0", "0", "0", "2"])],
)
def test_links_are_shared_only_where_routes_are_planned(lab, tmp_path, routing, totals):
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text(
        "nodes: [{names: 'n[1-6]', kind: gpu, devices: 1}]\n"
        "fabric: {leaves: 2, spines: 1, link_gbps: 100}"
    )
    lab.start(str(cluster), "fifo", routing=routing)
    # So that the first job leaves one node free under each leaf.
    for change, devices in ((lab.service.drain, 4), (lab.service.undrain, 2)):
        for node in ("n1", "n4"):
            change(ME, node)
        lab.submit(devices=devices)
    client = client_of(lab)
    assert texts(client, "links", "[data-label='Jobs that cross']") == ["1 2", "1 2"]
    assert texts(client, "links", "#totals b") == totals


def test_searches_find_tasks_parent_teams_ended_jobs_and_free_nodes(lab, tmp_path):
    (teams := tmp_path / "teams.yaml").write_text(
        "teams: [{name: research, teams: [{name: vision}]}]"
    )
    lab.start("gpu=2x1").end(lab.submit(name="bert"))
    lab.submit(array=[0, 1, 11], hold=True)
    lab.submit(team="vision")
    client = client_of(lab, teams=teams)

    def found(view, text, column="Job"):
        return texts(client, f"{view}?find={text}", f"[data-label={column}]")

    assert (found("queue", "2_1"), found("queue", "2")) == (["2_1"], ["2_0", "2_1", "2_11"])
    assert found("queue", "research") == ["3"]
    assert found("history", "1") == found("history", "ber") == found("history", "me") == ["1"]
    assert found("history", "gpt") == []
    assert (found("nodes", "free", "Node"), found("nodes", "me", "Node")) == (["gpu-1"], ["gpu-0"])
    assert texts(client, "nodes", "#nodes small") == ["me: 0"]


@pytest.mark.parametrize(
    ("held", "others", "words"),
    [(3, {}, "level"), (4, {"hold": True}, "1 more, which no other"), (4, {}, "1 over")],
)
def test_a_team_is_over_only_past_its_guarantee_and_while_another_waits(
    lab, tmp_path, held, others, words
):
    (teams := tmp_path / "teams.yaml").write_text("teams: [{name: a, guarantee: 3}, {name: b}]")
    lab.start("gpu=1x5").submit(team="a", devices=held)
    lab.submit(team="b")
    lab.submit(team="b", **others)
    assert texts(client_of(lab, teams=teams), "teams", "#teams .wide")[0].startswith(words)


def test_the_wording_is_plain_and_progress_shows(lab):
    running, held = lab.start().submit(), lab.submit(hold=True)
    lab.backend.tell(RunProgressed(lab.backend.running[running].run_id, 0.25, 0.001))
    lab.settle()
    client = client_of(lab)
    assert texts(client, f"job?id={held}", "#why p")[0] == "held until it is released"
    assert (
        client.get("/dashboard/job?id=abc").json()["message"].startswith("a job's id is a number")
    )
    lab.service.forecasts([running], 60)
    assert texts(client, "queue", "[data-label=Done]") == ["25%", ""]
    assert texts(client, "queue", "[data-label='Ends in']")[0].startswith("12m")
    assert re.search(r"25% +\d+m", client.get("/v1/jobs.txt").text)


def test_a_due_is_the_weights_part_among_siblings_with_jobs():
    below = (Team("vision", 3), Team("speech"), Team("paused"))
    teams = Teams((Team("research", 3, teams=below), Team("idle", 9)))
    usage = [UsageView("a", "vision", "a100", 60, 4), UsageView("b", "speech", "t4", 30, 0.5)]
    jobs = {
        ("vision", JobPhase.RUNNING): 1,
        ("speech", JobPhase.RUNNING): 1,
        ("paused", JobPhase.HELD): 5,
        ("", JobPhase.WAITING): 2,
    }
    shares = shares_of(teams, usage, jobs, 32)
    assert [(each.team.name, each.due, each.holding, each.device_s) for each in shares] == [
        ("research", 24, 4.5, 90),
        ("vision", 18, 4, 60),
        ("speech", 6, 0.5, 30),
        ("paused", 0, 0, 0),
        ("idle", 0, 0, 0),
        ("", 8, 0, 0),
    ]


@pytest.mark.parametrize(
    ("listen", "host"), [("80", "127.0.0.1"), ("0.0.0.0:80", "127.0.0.1"), ("[::]:80", "[::1]")]
)
def test_the_announced_address_can_be_opened(listen, host):
    config = ServiceConfig(listen=parse_address(listen))
    assert config.url == f"http://{host}:80/"
