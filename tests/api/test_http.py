import json
import re
import socket
import time
from contextlib import ExitStack

import pytest
from prometheus_client.parser import text_string_to_metric_families

from shunter.api.limits import MAX_BODY_BYTES
from shunter.api.tokens import Tokens
from shunter.remote import Client, Refused, Unreachable, places
from shunter.remote.transport import Transport

JOB = {"command": ["true"], "workdir": "/"}


@pytest.fixture(scope="module")
def token(shared_service):
    return shared_service.client.create_token()["token"]


def test_every_route_but_the_probes_needs_a_token(served):
    paths = json.loads(served.http("GET", "/openapi.json")[1])["paths"]
    answers = {
        (path, served.http(method.upper(), re.sub(r"{\w+}", "1", path), token=token)[0])
        for path, methods in paths.items()
        for method in methods
        for token in (None, "shunter_wrong")
    }
    assert {each for each in answers if each[1] != 401} == {("/healthz", 200), ("/readyz", 200)}
    assert all(
        path.startswith("/v1/") for path in paths.keys() - {"/healthz", "/readyz", "/metrics"}
    )


def test_the_openapi_page_needs_no_other_host(served):
    links = re.findall(r'(?:src|href)="([^"]+)"', served.http("GET", "/docs")[1])
    assert len(links) == 3
    assert all(link.startswith("/") and served.http("GET", link)[0] == 200 for link in links)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        (lambda: b" " * (MAX_BODY_BYTES + 1), 413, "limit of 2 MiB"),
        (lambda: (b" " * 2**16 for _ in range(40)), 413, "limit of 2 MiB"),
        (lambda: b'{"command": [', 422, "not JSON"),
        (lambda: b"[" * 100_000, 400, "parsing the body"),
        (lambda: b"\xff\xfe\xff", 400, "parsing the body"),
        (
            lambda: json.dumps(JOB | {"command": "ls -l"}),
            422,
            "command: Input should be a valid list",
        ),
        (lambda: json.dumps(JOB | {"command": ["\ud800"]}), 422, "command.0"),
        (lambda: json.dumps(JOB | {"env": {"A": "\udcff"}}), 422, "env: 'A' is not UTF-8"),
        (lambda: json.dumps(JOB | {"env": {"A": "", "B": "\0"}}), 422, "'B' holds a NUL"),
        (lambda: json.dumps(JOB | {"env": {"A=": ""}}), 422, "holds no ="),
        (lambda: json.dumps(JOB | {"cpus": float("nan")}), 422, "cpus"),
        (lambda: json.dumps(JOB | {"user": "root"}), 422, "user: Extra inputs"),
        (lambda: json.dumps(JOB | {"array": [*range(10_001)]}), 422, "at most 10000"),
        (lambda: json.dumps(JOB | {"devices": 9}), 422, "needs 9"),
    ],
)
def test_bad_submissions_get_a_short_refusal(served, token, body, status, words):
    answer = served.http("POST", "/v1/jobs", body(), token)
    assert answer[0] == status
    assert words in json.loads(answer[1])["message"]
    assert len(answer[1]) < 300


def test_an_endless_head_is_refused(served):
    with socket.create_connection(("127.0.0.1", served.port), timeout=30) as link:
        link.sendall(b"GET /healthz HTTP/1.1\r\nHost: " + b"a" * 20_000)
        assert link.recv(12) == b"HTTP/1.1 400"


def test_more_waits_than_threads_leave_the_service_answering(served, token):
    job = served.client.submit(["true"], hold=True)["id"]
    head = f" HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {token}\r\n\r\n"
    with ExitStack() as stack:
        address = ("127.0.0.1", served.port)
        links = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(120)]
        for link, path in zip(links, ["", "/log"] * 60, strict=True):
            link.sendall(f"GET /v1/jobs/{job}{path}?wait_s=60{head}".encode())
        with Client(served.state, timeout_s=30) as client:
            client.cancel(job)
        assert {link.recv(12) for link in links} == {b"HTTP/1.1 200"}


def test_metrics_count_jobs_and_name_none(served, token):
    def samples():
        families = text_string_to_metric_families(served.http("GET", "/metrics", token=token)[1])
        return [sample for family in families for sample in family.samples]

    def total(samples, name):
        return sum(sample.value for sample in samples if sample.name == f"shunter_{name}")

    before = samples()
    served.client.wait(served.client.submit(["true"], array=[1, 2])["id"])
    served.client.submit(["true"], hold=True)
    after = samples()
    for name, more in {
        "jobs_submitted_total": 3,
        "admission_wait_seconds_count": 2,
        "estimate_error_ratio_count": 2,
    }.items():
        assert total(after, name) - total(before, name) == more
    assert (total(after, "devices"), total(after, "jobs")) == (4, 1)
    labels = {label for sample in after for label in sample.labels}
    assert labels <= {"state", "reason", "kind", "team"}


def test_a_submission_whose_answer_is_lost_is_not_doubled(served, monkeypatch):
    call, losses = Transport.call, [Unreachable("lost")]

    def lossy(*arguments):
        answer = call(*arguments)
        if losses:
            raise losses.pop()
        return answer

    monkeypatch.setattr(Transport, "call", lossy)
    assert served.client.submit(["true"], hold=True)["repeated"]
    assert len(served.client.queue(forecast=False)["jobs"]) == 1


def test_refusals_are_typed(served):
    with pytest.raises(Refused) as caught:
        served.client.status("999999")
    assert (caught.value.status, caught.value.code) == (404, "not_found")


def test_a_user_without_a_service_reaches_the_machines(served, monkeypatch, tmp_path):
    for name in ("SHUNTER_STATE", "SHUNTER_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(places, "SYSTEM_STATE", served.state)
    monkeypatch.setattr("os.geteuid", lambda: 1234)
    with Client() as client:
        assert len(client.nodes()["nodes"]) == 2


def test_tokens_outlast_a_restart_and_expire(tmp_path, monkeypatch):
    made = Tokens(tmp_path).create(7, "seven", "", 100)
    assert Tokens(tmp_path).find(made.token).uid == 7
    later_s = time.time() + 101
    monkeypatch.setattr(time, "time", lambda: later_s)
    assert Tokens(tmp_path).find(made.token) is None
