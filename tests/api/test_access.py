"""The access rules, with real client processes under numeric user ids."""

import json
import os
import subprocess

import pytest

from shunter.remote import Client, Refused
from tests.api.served import serving

FIRST, SECOND, ADMIN = 54321, 54322, 54323
NO_GROUP = 65534
pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 and not os.environ.get("CI"), reason="acting as two users needs root"
)


def test_a_job_is_its_submitters_alone(served):
    script = "id -u; id -G; echo $PRIVATE; exec sleep 600"
    first = {"uid": FIRST, "env": {"PRIVATE": "swordfish", "USER": "root", "LOGNAME": "root"}}
    job = served.ok("submit", "--id-only", "sh", "-c", script, **first)
    pieces = served.client.logs(job, follow=True)
    output = b""
    while b"swordfish" not in output:
        output += next(pieces)
    assert f"{FIRST}\n{NO_GROUP}\nswordfish" in served.ok("logs", job, uid=FIRST)

    for verb in ("logs", "cancel", "hold", "release"):
        code, out, err = served.run(verb, job, uid=SECOND)
        assert (code, out) == (2, ""), verb
        assert "another user's" in err
    seen = json.loads(served.ok("status", job, "--json", uid=SECOND))
    assert (seen["user"], seen["state"], seen["command"]) == (str(FIRST), "running", None)
    assert "PRIVATE" not in served.ok("queue", "--json", uid=SECOND)
    # The folder cannot be listed, so the other user is told every name in it.
    second = {"user": SECOND, "group": SECOND, "extra_groups": []}
    files = [path for path in served.state.rglob("*") if path.is_file()]
    search = ["grep", "-ls", "swordfish", *files]
    assert subprocess.run(search, capture_output=True).stdout
    assert not subprocess.run(search, capture_output=True, **second).stdout

    assert served.ok("cancel", job, uid=FIRST) == f"Cancelled {job}"


def test_files_are_opened_as_the_submitter(served, tmp_path):
    (served.folder / "roots").write_text("untouched")
    (served.folder / "link").symlink_to("roots")
    for options in (["--output", "link"], ["--chdir", tmp_path]):
        job = served.ok("submit", "--id-only", *options, "echo", "written", uid=FIRST)
        assert served.client.wait(job, 60)["state"] == "failed"
    assert (served.folder / "roots").read_text() == "untouched"

    (served.folder / "roots").chmod(0o600)
    job = served.ok("submit", "--id-only", "--hold", "--output", "link", "true", uid=FIRST)
    assert "untouched" not in served.run("logs", job, uid=FIRST)[1]


def test_only_admins_drain_and_raise_priority(served):
    node = served.client.nodes()["nodes"][0]["name"]
    for words in (["drain", node], ["submit", "--priority", 5, "true"]):
        assert "only an admin" in served.run(*words, uid=FIRST)[2]
    job = served.ok("submit", "--id-only", "--hold", "true", uid=FIRST)
    served.ok("cancel", job, uid=ADMIN)
    assert "only root" in served.run("token", "create", "--user", FIRST, uid=ADMIN)[2]


def test_a_token_acts_as_its_user_until_revoked(served):
    made = json.loads(served.ok("token", "create", "--json", uid=FIRST))
    remote = {"uid": SECOND, "env": {"SHUNTER_URL": served.url, "SHUNTER_TOKEN": made["token"]}}
    job = served.ok("submit", "--id-only", "sh", "-c", "id -u; echo [$SHUNTER_TOKEN]", **remote)
    assert f"{FIRST}\n[]" in served.ok("logs", "-f", job, **remote)
    files = [path for path in served.state.rglob("*") if path.is_file()]
    assert not any(made["token"].encode() in path.read_bytes() for path in files)

    assert served.ok("token", "list", uid=SECOND) == "There are no tokens."
    assert served.run("token", "revoke", made["id"], uid=SECOND)[0] == 2
    with Client(url=served.url, token=made["token"]) as client:
        with pytest.raises(Refused, match="cannot make tokens"):
            client.create_token()
        served.ok("token", "revoke", made["id"], uid=FIRST)
        with pytest.raises(Refused, match="valid token"):
            client.queue()


def test_an_unprivileged_service_serves_only_its_owner():
    with serving(owner=FIRST, cluster="a100=1x1") as served:
        assert "a100" in served.ok("nodes")
        assert "only its owner" in served.run("queue", uid=SECOND)[2]
        # Root passes every file mode, so this refusal is the service's own.
        assert f"serves only {FIRST}" in served.run("submit", "true", uid=0)[2]


def test_a_token_does_not_pass_to_the_next_account_with_its_id():
    with serving() as served:
        token = served.client.create_token()["token"]
        assert served.http("GET", "/v1/nodes", token=token)[0] == 200
        served.process.terminate()
        served.process.wait()
        stored = served.state / "tokens.json"
        stored.write_text(stored.read_text().replace('"user":"', '"user":"former-'))
        served.start()
        assert served.http("GET", "/v1/nodes", token=token)[0] == 401
