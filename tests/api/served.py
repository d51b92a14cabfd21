"""A real `shunter serve` in a folder of its own, and real commands against it."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from shunter.remote import Client, Refused
from tests.backends.processes import PATIENCE_S, eventually

AS_USER = str(Path(__file__).with_name("as_user.py"))


class Served:
    def __init__(self, folder, owner, settings):
        self.folder, self.owner = folder, owner
        self._launcher = settings.pop("launcher", [])
        self.state = folder / "state"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {key: value for key, value in os.environ.items() if "SHUNTER_" not in key}
        self.env["CUDA_VISIBLE_DEVICES"] = settings.pop("visible_gpus", "")
        self.env["SHUNTER_STATE"] = str(self.state)
        self.env |= {"HOME": str(folder), "SHUNTER_PROFILES": str(folder / "profiles.db")}
        settings = {"cluster": "a100=1x2,v100=1x2", "listen": self.port, **settings}
        given = {name: value for name, value in settings.items() if value is not None}
        (folder / "shunter.yaml").write_text(json.dumps(given))
        self.client = Client(self.state)

    def start(self):
        with (self.folder / "service.log").open("a") as log:
            self.process = self.popen("serve", "--config", "shunter.yaml", stdout=log, stderr=log)
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "service.log").read_text()
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.state / "socket")) == 0

    def popen(self, *words, uid=None, env=None, stdout=subprocess.PIPE, stderr=subprocess.PIPE):
        uid = self.owner if uid is None else uid
        program = ["-m", "shunter"] if uid is None else [AS_USER, str(uid)]
        return subprocess.Popen(
            [
                *self._launcher * (words[:1] == ("serve",)),
                sys.executable,
                *program,
                *map(str, words),
            ],
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            text=True,
        )

    def run(self, *words, **options):
        """The command's exit status, output and errors."""
        with self.popen(*words, **options) as process:
            try:
                out, err = process.communicate(timeout=PATIENCE_S)
            finally:
                process.kill()
        return process.returncode, out, err

    def ok(self, *words, **options):
        code, out, err = self.run(*words, **options)
        assert code == 0, err
        return out.strip()

    def http(self, method, path, body=None, token=None):
        """Over TCP. A body that is an iterator is sent in chunks."""
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE_S)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")
        finally:
            connection.close()

    def clear(self):
        """Jobs outlive the service, so each test ends its own."""
        if self.owner is None:
            jobs = {
                job["id"].partition("_")[0] for job in self.client.queue(forecast=False)["jobs"]
            }
            for job in jobs:
                with suppress(Refused):
                    self.client.cancel(job)
                self.client.wait(job, PATIENCE_S)


@contextmanager
def serving(owner=None, **settings):
    """Not in pytest's folder, which other users cannot enter."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o1777)
        served = Served(Path(folder), owner, settings)
        try:
            served.start()
            yield served
            served.clear()
        finally:
            served.client.close()
            served.process.terminate()
            served.process.wait(PATIENCE_S)
