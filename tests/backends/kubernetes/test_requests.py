"""The adapter, the Lease and the reports, each by itself."""

import json
import shutil
import ssl
import subprocess
import sys
import time
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from shunter.backends.kubernetes.client.api import Api, ApiError, RateLimit
from shunter.backends.kubernetes.client.credentials import Credentials
from shunter.backends.kubernetes.client.lease import DURATION_S, TRUSTED_S, Lease
from shunter.backends.kubernetes.client.removals import copy_of
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.kubernetes.runs.progress import hear_lines
from shunter.cli.serving.kubernetes import reach_kubernetes
from shunter.formats.config.service_options import ServiceConfig
from shunter.model.commands import Start
from shunter.model.errors import InputError
from shunter.model.events import RunCheckpointed
from shunter.model.job import Config


class Picky(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_known = self.headers["Authorization"] == "Bearer new"
        self.send_response(200 if is_known else 401)
        self.end_headers()
        self.wfile.write(b'{"n": 1}\n' if is_known else b'{"message": "who?"}')

    do_POST = do_GET

    def log_message(self, *_): ...


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """One certificate, which is the server's, the client's and their authority."""
    folder = tmp_path_factory.mktemp("keys")
    words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    words += " -keyout key -out ca.crt -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def server(keys):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.crt")
    tls.load_cert_chain(keys / "ca.crt", keys / "key")
    with HTTPServer(("127.0.0.1", 0), Picky) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def account(server, keys, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    shutil.copy(keys / "ca.crt", tmp_path)
    (tmp_path / "token").write_text("old")
    (tmp_path / "namespace").write_text("ours\n")
    return tmp_path


def kubeconfig(folder, server, user, cluster):
    address = {"server": f"https://127.0.0.1:{server.server_port}"}
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": address | cluster}],
        "users": [{"name": "c", "user": user}],
    }
    (folder / "config").write_text(json.dumps(config))
    return folder / "config"


@pytest.mark.parametrize("asked", [("GET", "/"), ("POST", "/pods/p/binding", {})])
def test_a_rotated_token_is_read_again(account, asked):
    credentials = Credentials(None, account)
    api = Api(credentials, 100)
    with pytest.raises(ApiError, match="who"):
        api.call(*asked)
    (account / "token").write_text("new")
    assert api.call(*asked) == b'{"n": 1}\n'
    assert (api.get("/"), credentials.namespace) == ({"n": 1}, "ours")
    assert list(api.stream("/", 5)) == [{}, {"n": 1}]


def test_a_programs_token_is_renewed_and_no_proxy_is_used(account, server, monkeypatch):
    # The server is no proxy, and would refuse to be used as one.
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "")
    said = account / "said"
    version = "client.authentication.k8s.io/v1beta1"
    user = {"exec": {"apiVersion": version, "command": "cat", "args": [str(said)]}}
    said.write_text('{"status": {"token": "old"}}')
    path = kubeconfig(account, server, user, {"certificate-authority": "ca.crt"})
    api = Api(Credentials(path), 100)
    said.write_text("no JSON")
    with pytest.raises(ApiError, match="the token cannot be renewed: it is malformed"):
        api.get("/")
    said.write_text('{"status": {"token": "new"}}')
    assert list(api.stream("/", 5)) == [{}, api.get("/")]


def test_a_token_that_no_header_can_hold_is_not_quoted(account, server):
    api = Api(Credentials(None, account), 100)
    (account / "token").write_text("secret\nsecret")
    with pytest.raises(ApiError, match="its token has a character") as renewed:
        api.get("/")
    with pytest.raises(InputError, match="its token has a character") as read:
        Credentials(kubeconfig(account, server, {"token": "secret\nsecret"}, {}))
    assert "secret" not in f"{renewed.value} {read.value}"


@pytest.mark.parametrize("form", ["", "-data"])
def test_certificates_come_from_files_or_from_the_kubeconfig(tmp_path, server, keys, form):
    def given(field, name):
        text = b64encode((keys / name).read_bytes()).decode() if form else str(keys / name)
        return {field + form: text}

    def answer(user, cluster):
        path = kubeconfig(tmp_path, server, user | {"token": "new"}, cluster)
        return Api(Credentials(path), 100).get("/")

    server.socket.context.verify_mode = ssl.CERT_REQUIRED
    user = given("client-certificate", "ca.crt") | given("client-key", "key")
    cluster = given("certificate-authority", "ca.crt")
    assert answer(user, cluster) == answer(user, {"insecure-skip-tls-verify": True}) == {"n": 1}
    for lacking in ((user, {}), ({}, cluster)):
        with pytest.raises(ApiError, match="no answer"):
            answer(*lacking)


@pytest.mark.parametrize("text", ["", "[]", "users: [{token: secret", "\0", json.dumps({"a": 1})])
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(InputError, match="not a usable kubeconfig") as caught:
        Credentials(tmp_path / "config")
    assert "secret" not in str(caught.value)


def test_a_kubeconfig_that_is_not_yaml_has_its_line_named(tmp_path):
    (tmp_path / "config").write_text("kind: Config\nusers:\n\t- name: c\n")
    with pytest.raises(InputError, match=r"config(:|, line )3\b"):
        Credentials(tmp_path / "config")


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "lightkube", None)
    monkeypatch.delitem(sys.modules, "shunter.backends.kubernetes.client.credentials")
    config = ServiceConfig(kubeconfig=tmp_path / "absent")
    with pytest.raises(InputError, match=r"lightkube.*\[kubernetes\]"):
        reach_kubernetes(config, Path(tmp_path))


def test_the_rate_limit_allows_one_seconds_burst():
    limit = RateLimit(4)
    assert [limit.delay_s(100.0) for _ in range(6)] == [0, 0, 0, 0, 0.25, 0.5]


def test_a_lease_passes_on_only_after_its_holder_has_stopped_trusting_it(api):
    first, second = Lease(api, "system", "shunter"), Lease(api, "system", "shunter")
    assert first.contend(time.monotonic() - TRUSTED_S) == ""
    assert not first.is_held
    assert second.contend(time.monotonic()) == f"{first.identity} holds the Lease"
    assert second.contend(time.monotonic() + TRUSTED_S)
    assert second.contend(time.monotonic() + DURATION_S) == ""
    assert first.contend(time.monotonic())
    assert (first.is_lost, first.is_held, second.is_held) == (True, False, True)
    second.release()
    assert Lease(api, "system", "shunter").contend(time.monotonic()) == ""


def test_a_copy_of_a_copy_keeps_the_first_name():
    pod = {"metadata": {"name": "n" * 63, "uid": "1" * 36}, "spec": {"nodeName": "a", "x": 1}}
    copy = copy_of(pod)
    again = copy_of(copy | {"metadata": copy["metadata"] | {"uid": "2" * 36}})
    assert again["metadata"]["name"] == "n" * 54 + "-22222222"
    assert again["metadata"]["annotations"]["shunter/first-uid"] == "1" * 36
    assert again["spec"] == {"x": 1}


def test_a_report_in_two_tails_of_a_log_counts_once():
    run = PodRun("origin", 1, 0.0, Start(1, "1", Config("gpu"), ()))
    tail = ["progress 0.1 time_s=0", "progress bar", "checkpoint"]
    assert hear_lines(run, tail) == [RunCheckpointed(1)]
    assert hear_lines(run, tail) == []
    (report,) = hear_lines(run, [*tail[1:], "loss 3", "progress 0.3 time_s=2"])
    assert (report.done, report.done_per_s) == (0.3, pytest.approx(0.1))
