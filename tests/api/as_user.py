"""`python as_user.py UID ARGUMENT...` is the `shunter` command as that user.

The interpreter may lie where only root can read, so whatever needs it comes before the change.
"""

import os
import sys
from importlib import import_module

from shunter.cli.app import main
from shunter.remote.transport import Transport


def become(uid):
    if os.getuid() == uid:
        return
    for codec in ("idna", "utf_8_sig"):
        import_module(f"encodings.{codec}")
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)


def call_as(uid):
    def connect_later(*arguments, prepare=Transport.__init__):
        become(uid)
        prepare(*arguments)

    Transport.__init__ = connect_later


def serve_as(uid):
    """The back end starts an interpreter, so the change comes between it and the API."""
    from shunter.api import app, server  # noqa: F401

    def create_app(service, config, state, create=app.create_app):
        import_module("anyio._backends._asyncio")
        # This waits for the scheduler's first pass, which imports what reads GPUs.
        service.nodes()
        for path in (state, *state.rglob("*")):
            os.chown(path, uid, uid)
        become(uid)
        return create(service, config, state)

    app.create_app = create_app


if __name__ == "__main__":
    uid = int(sys.argv.pop(1))
    (serve_as if sys.argv[1] == "serve" else call_as)(uid)
    main()
