"""The service's calls as methods. Answers are the API's JSON, as dictionaries."""

import json
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPResponse
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any, Self
from urllib.parse import quote

from shunter.remote.errors import NoService, Refused, Unreachable
from shunter.remote.transport import Transport

Answer = dict[str, Any]

_POLL_S = 20.0
_SUBMIT_PATIENCE_S = 15.0
_READING_UMASK = Lock()


class Client:
    """A connection to a service, for one thread at a time.

    Without `state` or `url` it finds the service as the command does. `wait` and a followed `logs`
    outlast an absence of the service of up to `patience_s`, and tell `on_outage` of each.
    """

    def __init__(
        self,
        state: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
        timeout_s: float = 60.0,
        patience_s: float = 600.0,
        on_outage: Callable[[Unreachable], object] = lambda error: None,
    ) -> None:
        self._transport = Transport(Path(state) if state else None, url, token, timeout_s)
        self._poll_s = min(_POLL_S, timeout_s / 2)
        self._patience_s = patience_s
        self._on_outage = on_outage

    def submit(self, command: Sequence[str], **fields: Any) -> Answer:
        """Runs in this process's directory and environment unless `workdir` and `env` are given.

        A script's `#SBATCH` lines count as for `shunter submit`, and `fields` overrule them.
        A submission that gets no answer is sent again under the same `key`, and so never doubled.
        """
        body = _submission(command, fields)
        body["key"] = body.get("key") or os.urandom(16).hex()
        patience_s = min(self._patience_s, _SUBMIT_PATIENCE_S)
        try:
            return _json(self._insist(patience_s, "POST", "/v1/jobs", {}, body))
        except NoService:
            raise
        except Unreachable as error:
            advice = f"To be sure of one job, submit again with the key {body['key']}"
            raise Unreachable(f"{error}\n{advice}") from None

    def dry_run(self, command: Sequence[str], **fields: Any) -> Answer:
        return self._post("/v1/dry-run", _submission(command, fields))

    def queue(
        self, *, user: str | None = None, limit: int | None = None, forecast: bool = True
    ) -> Answer:
        return self._get("/v1/jobs", user=user, limit=limit, forecast=forecast)

    def queue_json(
        self, *, user: str | None = None, limit: int | None = None, forecast: bool = True
    ) -> bytes:
        """The same, not parsed."""
        return self._read("/v1/jobs", user=user, limit=limit, forecast=forecast)

    def queue_text(
        self, *, user: str | None = None, limit: int | None = None, forecast: bool = True
    ) -> str:
        """The same, as the table that the command prints."""
        return self._read("/v1/jobs.txt", user=user, limit=limit, forecast=forecast).decode()

    def status(self, job: str) -> Answer:
        return self._get(_job(job))

    def why(self, job: str) -> Answer:
        return self._get(f"{_job(job)}/why")

    def wait(self, job: str, timeout_s: float | None = None) -> Answer:
        """The job's status once it has ended. Raises TimeoutError if it has not by `timeout_s`."""
        end_s = time.monotonic() + (inf if timeout_s is None else timeout_s)
        while True:
            left_s = max(end_s - time.monotonic(), 0)
            query = {"wait_s": min(left_s, self._poll_s)}
            status = _json(self._insist(min(self._patience_s, left_s), "GET", _job(job), query))
            if status["exit_code"] is not None:
                return status
            if time.monotonic() >= end_s:
                raise TimeoutError(f"job {job} is still {status['state']}")

    def logs(self, job: str, *, follow: bool = False) -> Iterator[bytes]:
        """The job's output so far, in pieces; with `follow`, until it ends."""
        offset = 0
        while True:
            query = {"offset": offset, "wait_s": self._poll_s * follow}
            path = f"{_job(job)}/log"
            response, data = self._insist(self._patience_s * follow, "GET", path, query)
            offset = int(response.headers["Shunter-Offset"])
            if data:
                yield data
            if response.headers["Shunter-Ended"] == "true" or not (data or follow):
                return

    def cancel(self, job: str) -> Answer:
        return self._post(f"{_job(job)}/cancel")

    def hold(self, job: str, *, discard_work: bool = False) -> Answer:
        """A running job that cannot resume runs on, unless `discard_work` is set."""
        query = {"discard_work": discard_work or None}
        return _json(self._transport.call("POST", f"{_job(job)}/hold", query, None))

    def release(self, job: str) -> Answer:
        return self._post(f"{_job(job)}/release")

    def update(self, job: str, **fields: Any) -> Answer:
        """Gives the job's status afterwards."""
        return self._post(f"{_job(job)}/update", fields)

    def original(self, job: str) -> Answer:
        return self._get(f"{_job(job)}/original")

    def join(self, job: str, command: Sequence[str], terminal: str) -> Answer:
        return self._post(f"{_job(job)}/join", {"command": command, "terminal": terminal})

    def history(
        self, *, user: str | None = None, since_s: float | None = None, limit: int | None = None
    ) -> Answer:
        return self._get("/v1/history", user=user, since_s=since_s, limit=limit)

    def trace(
        self, *, user: str | None = None, since_s: float | None = None, limit: int | None = None
    ) -> str:
        """The history as CSV that `shunter simulate` replays."""
        return self._read("/v1/history.csv", user=user, since_s=since_s, limit=limit).decode()

    def nodes(self) -> Answer:
        return self._get("/v1/nodes")

    def drain(self, node: str, note: str = "") -> Answer:
        return self._post(f"/v1/nodes/{_segment(node)}/drain", {"note": note})

    def undrain(self, node: str) -> Answer:
        return self._post(f"/v1/nodes/{_segment(node)}/undrain")

    def usage(
        self, *, user: str | None = None, since_s: float | None = None, until_s: float | None = None
    ) -> Answer:
        return self._get("/v1/usage", user=user, since_s=since_s, until_s=until_s)

    def usage_csv(
        self, *, user: str | None = None, since_s: float | None = None, until_s: float | None = None
    ) -> str:
        return self._read("/v1/usage.csv", user=user, since_s=since_s, until_s=until_s).decode()

    def site(self) -> Answer:
        return self._get("/v1/site")

    def create_token(
        self, *, user: str | None = None, label: str = "", lifetime_s: float | None = None
    ) -> Answer:
        return self._post("/v1/tokens", {"user": user, "label": label, "lifetime_s": lifetime_s})

    def tokens(self) -> Answer:
        return self._get("/v1/tokens")

    def revoke_token(self, token_id: str) -> Answer:
        return _json(self._transport.call("DELETE", f"/v1/tokens/{_segment(token_id)}", {}, None))

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _read(self, path: str, **query: object) -> bytes:
        return self._transport.call("GET", path, query, None)[1]

    def _get(self, path: str, **query: object) -> Answer:
        return _json(self._transport.call("GET", path, query, None))

    def _post(self, path: str, body: object = None) -> Answer:
        return _json(self._transport.call("POST", path, {}, body))

    def _insist(
        self, patience_s: float, method: str, path: str, query: Answer, body: object = None
    ) -> tuple[HTTPResponse, bytes]:
        """Only for a request that is safe to repeat."""
        lost_s = None
        while True:
            try:
                return self._transport.call(method, path, query, body)
            except Unreachable as error:
                absent_s = 0.0 if lost_s is None else time.monotonic() - lost_s
                if absent_s >= patience_s or (lost_s is None and isinstance(error, NoService)):
                    raise
                if lost_s is None:
                    lost_s = time.monotonic()
                    self._on_outage(error)
                time.sleep(min(0.05 + absent_s / 10, 2.0))


def _json(answer: tuple[HTTPResponse, bytes]) -> Answer:
    parsed: Answer = json.loads(answer[1])
    return parsed


def _submission(command: Sequence[str], fields: Answer) -> Answer:
    if isinstance(command, str):
        raise TypeError("the command is a list of arguments, and is never given to a shell")
    is_image = bool(fields.get("image"))
    # A pod's variables are readable throughout its namespace, so it inherits none.
    job: Answer = {"command": [*map(os.fspath, command)], "env": {} if is_image else os.environ}
    job |= fields
    if workdir := job.pop("workdir", None):
        job["workdir"] = str(Path(workdir).absolute())
    if job["command"] and not (is_image or "scripts" in job):
        job = _with_scripts(job) | ({"env": fields["env"]} if "env" in fields else {})
    job.setdefault("workdir", str(Path.cwd()))
    # The token would let the job act as its owner from anywhere, and would be stored in the clear.
    job["env"] = {name: value for name, value in job["env"].items() if name != "SHUNTER_TOKEN"}
    if is_image:
        return job
    # The mask can only be read by setting it. Another thread then makes a private file, at worst.
    with _READING_UMASK:
        os.umask(umask := os.umask(0o077))
    return {"umask": umask, "env_is_chosen": "env" in fields} | job


def _with_scripts(job: Answer) -> Answer:
    # Importing these here keeps the commands that only ask quick.
    from shunter.formats.jobs.submission import from_files, with_script
    from shunter.model.errors import InputError

    try:
        job = with_script(job.pop("command"), job, job.pop("env"), warnings.warn)
        return job | from_files(job)
    except InputError as error:
        raise Refused(422, "refused", str(error)) from None


def _job(job: str) -> str:
    return f"/v1/jobs/{_segment(job)}"


def _segment(text: str) -> str:
    return quote(str(text), safe="", errors="replace") or "-"
