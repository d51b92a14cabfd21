"""The dashboard of a real service, which runs real jobs as several users. It needs root."""

import json
import re
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from shunter.remote import Client
from tests.api.served import serving
from tests.backends.processes import eventually

OWNER, OTHER, ADMIN = "54321", "54322", "54323"
SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(2)>\"'"
FORMULA = "=cmd()"
SECRET = "only-for-the-owner"
CLUSTER = {
    "nodes": [
        {"names": "a[1-4]", "kind": "a100", "devices": 2},
        {"names": "v[1-2]", "kind": "v100", "devices": 2},
    ],
    "fabric": {"leaves": 3, "spines": 4, "link_gbps": 100},
}
TEAMS = {
    "teams": [{"name": "vision", "weight": 2, "limit": 10}, {"name": "speech", "guarantee": 2}],
    "users": {OWNER: "vision", OTHER: "speech"},
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    files = {}
    for name, content in (("cluster", CLUSTER), ("teams", TEAMS)):
        files[name] = tmp_path_factory.mktemp(name) / f"{name}.yaml"
        files[name].write_text(json.dumps(content))
    settings = {name: str(path) for name, path in files.items()}
    nodes = enumerate(("a1", "a2", "a3", "a4", "v1", "v2"))
    addresses = {name: [f"127.0.{at}.1", f"127.0.{at}.2"] for at, name in nodes}
    settings["network"] = {"addresses": addresses, "route_command": ["true", "{switch}"]}
    with serving(admins=[int(ADMIN)], routing="vclos", **settings) as served:
        api = served.client
        tokens = {user: api.create_token(user=user)["token"] for user in (OWNER, OTHER, ADMIN)}

        def submit(user, name, script, *words, **fields):
            with Client(url=served.url, token=tokens[user]) as client:
                fields |= {"name": name, "workdir": served.folder, "time_limit_s": 3600}
                command = ["/bin/sh", "-c", script, *words]
                return client.submit(command, env={"PATH": "/usr/bin:/bin"}, **fields)["id"]

        api.wait(failed := submit(OWNER, "broken", "exit 3", retries=1))
        talk = 'printf "%s\\n" "$0" "$@"; exec sleep 600'
        a100, v100 = {"a100": {}}, {"v100": {}}
        hostile = submit(OWNER, SCRIPT, talk, SECRET, SCRIPT, FORMULA, kinds=v100)
        gang = submit(OWNER, "resnet", "exec sleep 600", kinds=a100, devices=8)
        eventually(lambda: api.status(gang)["state"] == "running")
        waiting = submit(OTHER, FORMULA, "true", kinds=a100, devices=2)
        array = submit(OTHER, "sweep", "true", array=[0, 1], hold=True)
        api.drain("v2", SCRIPT)
        eventually(lambda: f"\n{FORMULA}\n".encode() in b"".join(api.logs(hostile)))
        jobs = {"failed": failed, "hostile": hostile, "gang": gang, "waiting": waiting}
        yield SimpleNamespace(served=served, api=api, tokens=tokens, array=array, **jobs)


def sign_in(page, served, token, view=""):
    page.goto(f"{served.url}/#{view}")
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def visit(page, view, title):
    page.evaluate("view => { location.hash = view }", view)
    expect(page.locator("main h1")).to_contain_text(title)


def rows(page, table):
    """Each cell's first line, by its label."""
    page.wait_for_selector(table)
    return page.evaluate(
        """table => [...document.querySelectorAll(`${table} tbody tr`)].map(row =>
            Object.fromEntries([...row.cells].map(cell =>
                [cell.dataset.label, cell.innerText.split("\\n")[0].trim()])))""",
        table,
    )


def seconds(text):
    units = {"h": 3600, "m": 60, "s": 1}
    return sum(float(count) * units[unit] for count, unit in re.findall(r"([\d.]+)([hms])", text))


def expect_only(faults, cause):
    assert faults
    assert all(re.search(cause, fault) for fault in faults), faults
    faults.clear()


def test_the_readers_place_stays_in_a_busy_log_and_on_the_way_back_from_a_job(page):
    with serving() as served:
        script = "n=0; while :; do seq $n $((n += 5000)); sleep 0.2; done"
        job = served.client.submit(["sh", "-c", script])["id"]
        held = served.client.submit(["true"], array=[*range(90)], hold=True)["id"]
        eventually(lambda: sum(map(len, served.client.logs(job))) > 1 << 17)
        sign_in(page, served, served.client.create_token()["token"], f"job?id={job}")
        (log := page.locator("pre#log")).evaluate("log => log.scrollTo(0, 500)")
        place = "log => [log.scrollTop, log.textContent]"
        before = log.evaluate(place)
        for _ in range(2):
            expect(page.locator("#updated")).not_to_have_text(page.inner_text("#updated"))
        assert log.evaluate(place) == before
        log.evaluate("log => log.scrollTo(0, log.scrollHeight)")
        eventually(lambda: log.evaluate(place)[1] != before[1], every_s=0.2)

        visit(page, "queue", "Queue")
        (
            link := page.get_by_role("link", name=f"{held}_80", exact=True)
        ).scroll_into_view_if_needed()
        down = page.evaluate("scrollY")
        link.click()
        expect(page.locator("main h1")).to_contain_text(f"Job {held}_80")
        page.go_back()
        expect(page.locator("main h1")).to_contain_text("Queue")
        assert page.evaluate("scrollY") == down > 0
        page.close()


def test_the_figures_are_those_of_the_api(page, site):
    api = site.api
    sign_in(page, site.served, site.tokens[ADMIN])
    expect(page.locator("#jobs [data-label='Starts in']").nth(2)).not_to_be_empty()
    shown, queue = rows(page, "#jobs"), api.queue()
    keys = {"Job": "id", "Name": "name", "User": "user", "State": "state", "Request": "request"}
    assert [[row[label] for label in keys] for row in shown] == [
        [job[key] for key in keys.values()] for job in queue["jobs"]
    ]
    waiting = queue["jobs"][2]
    assert shown[2]["Note"] == waiting["reason_words"] != ""
    starts_in_s = waiting["forecast"]["start"]["likely_s"] - queue["now_s"]
    assert seconds(shown[2]["Starts in"]) == pytest.approx(starts_in_s, rel=0.1)
    assert page.locator(".counts b").all_inner_texts() == ["5", "2", "1", "2"]

    visit(page, "nodes", "Nodes")
    assert [(row["Node"], row["State"], row["Jobs"].split()) for row in rows(page, "#nodes")] == [
        (node["name"], node["state"], [*{job for each in node["devices"] for job in each["jobs"]}])
        for node in api.nodes()["nodes"]
    ]
    metrics = site.served.http("GET", "/metrics", token=site.tokens[ADMIN])[1]
    for row in rows(page, "#kinds"):
        for label, state in (("· Free", "free"), ("● Busy", "busy"), ("\xd7 Closed", "closed")):
            assert f'devices{{kind="{row["Kind"]}",state="{state}"}} {row[label]}.0' in metrics

    visit(page, "teams", "Teams")
    shares = [
        (row["Team"], row["Holds"], row["Due"], row["Against its due"])
        for row in rows(page, "#teams")
    ]
    assert shares == [("vision", "9", "8", "1 over"), ("speech", "0", "4", "4 under")]
    usage = {(use["user"], use["kind"]): use for use in api.usage()["usage"]}
    for row in rows(page, "#usage"):
        use = usage.pop((row["User"], row["Kind"]))
        assert float(row["Holds"]) == use["holding"]
        assert float(row["Device-hours"]) == pytest.approx(use["device_s"] / 3600, abs=0.03)
    assert not usage

    visit(page, "links", "Links")
    leaves = [(row["Links in use"], row["Jobs that cross"]) for row in rows(page, "#leaves")]
    assert leaves == [("4 of 4", site.gang), ("4 of 4", site.gang), ("0 of 4", "")]
    expect(page.locator("#totals")).to_contain_text("8 reserved")

    visit(page, "history", "History")
    assert [(row["Job"], row["Exit code"], row["Note"]) for row in rows(page, "#jobs")] == [
        (job["id"], str(job["exit_code"]), job["error"]) for job in api.history()["jobs"]
    ]
    page.get_by_role("link", name=site.failed, exact=True).click()
    steps = ["Submitted", "Started on", "Left", "Queued again", "Started on", "Left", "Failed"]
    expect(page.locator("#steps span")).to_contain_text(steps)

    visit(page, f"job?id={site.waiting}", FORMULA)
    expect(page.locator("#why")).to_contain_text(api.why(site.waiting)["remedy"])
    visit(page, f"job?id={site.array}", "sweep")
    tasks = api.status(site.array)["tasks"]
    assert [row["Job"] for row in rows(page, "#jobs")] == [task["id"] for task in tasks]


@pytest.mark.parametrize("user", [OWNER, OTHER, ADMIN])
def test_commands_and_logs_are_text_and_only_for_the_owner_and_admins(page, site, user):
    sign_in(page, site.served, site.tokens[user], f"job?id={site.hostile}")
    expect(page.locator("main h1")).to_have_text(f"Job {site.hostile}: {SCRIPT}")
    assert page.locator("main script, main img").count() == 0
    status, log = site.served.http("GET", f"/v1/jobs/{site.hostile}/log", token=site.tokens[user])
    if user == OTHER:
        assert status == 403
        expect(page.locator("#log")).to_contain_text("another user's")
        assert SECRET not in page.content()
        assert str(site.served.folder) not in page.content()
    else:
        assert page.locator("#log").text_content() == log
        assert log.endswith(f"{SECRET}\n{SCRIPT}\n{FORMULA}\n")
        expect(page.locator("#facts")).to_contain_text(f"{SECRET} '<script>alert(1)</script>")


def test_without_a_valid_token_nothing_is_shown(page, site, faults):
    sign_in(page, site.served, "shunter_wrong")
    expect(page.get_by_role("alert")).to_have_text("That is not a valid token.")
    expect(page.locator("main")).to_be_empty()
    expect_only(faults, "401")


def test_the_token_is_left_nowhere_and_revoking_it_ends_the_sign_in(page, site, faults):
    made, addresses = site.api.create_token(user=OTHER), []
    page.on("request", lambda request: addresses.append(request.url))
    sign_in(page, site.served, made["token"])
    page.wait_for_selector("#jobs")
    assert page.get_by_label("Token").input_value() == ""
    page.reload()
    expect(page.locator("#caller")).to_have_text(OTHER)
    kept, log = page.context.storage_state(), (site.served.folder / "service.log").read_text()
    assert made["token"] not in str([kept, addresses, page.url, log])
    assert kept["cookies"] == []
    assert page.evaluate("fetch('v1/jobs/1/cancel', {method: 'POST'}).then(r => r.status)") == 401
    site.api.revoke_token(made["id"])
    expect(page.get_by_role("alert")).to_contain_text("revoked")
    expect(page.locator("main")).to_be_empty()
    assert page.evaluate("localStorage.length") == 0
    expect_only(faults, "401")


def test_the_policy_stops_markup_that_did_not_come_from_the_service(page, site, faults):
    page.goto(site.served.url)
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")
    page.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(page.get_by_label("Token")).to_be_visible()
    expect_only(faults, "Trusted|Content Security Policy")


def test_every_view_fits_a_phone_and_a_search_stays_text(new_page, site):
    page = new_page(viewport={"width": 390, "height": 800})
    sign_in(page, site.served, site.tokens[ADMIN])
    page.get_by_role("searchbox").fill(SCRIPT)
    page.keyboard.press("Enter")
    expect(page.locator("#jobs [data-label=Name]")).to_have_text([SCRIPT])
    expect(page.get_by_role("searchbox")).to_have_value(SCRIPT)
    for view in ("nodes", "queue", "teams", "links", "history", f"job?id={site.hostile}"):
        visit(page, view, view.partition("?")[0].capitalize())
        assert page.evaluate("document.documentElement.scrollWidth") == 390, view
        assert page.locator("main script, main img").count() == 0


def test_an_empty_service_fills_goes_and_returns(page, faults):
    with serving() as served:
        sign_in(page, served, served.client.create_token()["token"])
        expect(page.locator("#live")).to_contain_text("No jobs are waiting or running")
        expect(page.locator(".tabs a")).to_have_text(["Queue", "Nodes", "Teams", "History"])
        page.get_by_role("searchbox").fill("half typed")
        served.client.submit(["true"], name="late", hold=True)
        expect(page.locator("#jobs")).to_contain_text("late")
        expect(page.get_by_role("searchbox")).to_have_value("half typed")
        assert faults == []
        served.process.terminate()
        served.process.wait()
        expect(page.get_by_role("alert")).to_contain_text("does not answer. What is shown is out")
        served.start()
        expect(page.get_by_role("alert")).to_be_hidden()
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("main")).to_be_empty()
        assert page.evaluate("localStorage.length") == 0
    expect_only(faults, "ERR_CONNECTION|503")
