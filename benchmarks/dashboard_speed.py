"""The dashboard of a full cluster in Chromium, beside the API call that lists the same things.

The service is real, but its back end starts no processes. `chromium` must be on the PATH.
"""

import multiprocessing
import shutil
import socket
import tempfile
import time
from http.client import HTTPConnection
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright

from benchmarks.harness import table
from shunter.api.app import create_app
from shunter.api.server import serve_http
from shunter.formats.config.service_options import Address, ServiceConfig
from shunter.formats.jobs.description import JobDescription
from shunter.remote import Client
from shunter.service.access import Caller
from tests.engines.browser.conftest import FLAGS
from tests.service.scripted import Lab

JOBS = 10_000
USERS = 40
SIZES = (1, 2, 4, 8, 1, 2, 8, 1, 64)
GANGS, GANG_SIZE = 40, 128
"""They start first, so that links are in use."""
REPEATS = 7
CLUSTER = """
nodes: [{names: "gpu[0001-1000]", kind: a100, devices: 8}]
fabric: {leaves: 125, spines: 64, link_gbps: 100}
"""
VIEWS = {
    "queue": "/v1/jobs",
    "nodes": "/v1/nodes",
    "teams": "/v1/usage",
    "links": "",
    "job?id=5000": "/v1/jobs/5000",
}
UNTIL_PAINTED = """view => new Promise(done => {
    const began = performance.now();
    const painted = () => setTimeout(() => done(performance.now() - began));
    new MutationObserver(() => requestAnimationFrame(painted))
        .observe(document.querySelector("main"), {childList: true});
    location.hash = view;
})"""


def serve(folder: Path, port: int, ready: Event) -> None:
    (folder / "cluster.yaml").write_text(CLUSTER)
    lab = Lab(folder / "state").start(str(folder / "cluster.yaml"))
    for _ in range(GANGS):
        lab.submit(devices=GANG_SIZE, time_limit_s=86400)
    receipts = []
    for number in range(JOBS - GANGS):
        user, size = number % USERS, SIZES[number % len(SIZES)]
        job = JobDescription(
            command=["train"], workdir="/", devices=size, time_limit_s=86400, team=f"team{user % 8}"
        )
        receipts.append(lab.service.submit_soon(Caller(1000 + user, f"user{user}", True), job))
    for receipt in receipts:
        receipt.result()
    lab.settle()
    config = ServiceConfig(listen=Address("127.0.0.1", port))
    serve_http(create_app(lab.service, config, lab.state), lab.state, config, on_ready=ready.set)
    lab.stop()


def fetched(port: int, token: str, path: str) -> tuple[float, float]:
    """The median in ms, and the size in KiB."""
    connection, times_ms = HTTPConnection("127.0.0.1", port), []
    for _ in range(REPEATS):
        began_s = time.perf_counter()
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        answer = connection.getresponse()
        size = len(answer.read())
        times_ms.append(1000 * (time.perf_counter() - began_s))
        assert answer.status == 200, path
    return median(times_ms), size / 1024


def painted_ms(page: Page, view: str) -> float:
    times_ms = []
    for _ in range(REPEATS):
        page.evaluate(UNTIL_PAINTED, "history")
        times_ms.append(page.evaluate(UNTIL_PAINTED, view))
    return median(times_ms)


def measure(port: int, token: str) -> str:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
        page = browser.new_page()
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.wait_for_selector("#jobs")
        rows = [
            (
                view.partition("?")[0].capitalize(),
                painted_ms(page, view),
                *fetched(port, token, f"/dashboard/{view}"),
                *((f"`{call}`", *fetched(port, token, call)) if call else ("", "", "")),
            )
            for view, call in VIEWS.items()
        ]
    return table(["View", "Click to paint, ms", "Answer, ms", "KiB", "API call", "ms", "KiB"], rows)


def report() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        ready = multiprocessing.Event()
        service = multiprocessing.Process(target=serve, args=(Path(folder), port, ready))
        service.start()
        try:
            assert ready.wait(300), "the service did not start"
            with Client(Path(folder, "state")) as client:
                return measure(port, client.create_token()["token"])
        finally:
            service.terminate()
            service.join()
