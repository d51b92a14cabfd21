"""Headless Chromium. A test fails on a console error, or on a request that leaves this machine."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=20_000)


@pytest.fixture(scope="package")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.fail("these tests need `chromium` on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def faults():
    """What went wrong in the pages. A test that expects an entry checks it, and removes it."""
    found = []
    yield found
    assert found == []


@pytest.fixture
def new_page(browser, faults, cleanup):
    """Each page has storage and cookies of its own. Options are those of `new_context`."""

    def on_request(request):
        address = urlsplit(request.url)
        if address.scheme not in ("file", "data", "blob") and address.hostname != "127.0.0.1":
            faults.append(f"outside request: {request.url}")

    def on_console(message):
        if message.type == "error":
            faults.append(f"console: {message.text}")

    def on_dialog(dialog):
        faults.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def open_page(**options):
        context = browser.new_context(**{"viewport": {"width": 1280, "height": 900}} | options)
        cleanup.callback(context.close)
        context.on("request", on_request)
        context.on("console", on_console)
        context.on("dialog", on_dialog)
        context.on("weberror", lambda error: faults.append(f"script: {error.error}"))
        return context.new_page()

    return open_page


@pytest.fixture
def page(new_page):
    return new_page()
