"""Watches and workers, which keep every request off the thread that schedules."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from threading import Event, Thread
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

from shunter.backends.kubernetes.client.api import Api, ApiError, back_off_s
from shunter.backends.kubernetes.client.lease import Lease
from shunter.backends.kubernetes.client.paths import SINCE_1_34, path_of
from shunter.backends.site import LeadershipLost
from shunter.formats.kubernetes import Json

Thing = TypeVar("Thing")
Result = TypeVar("Result")

_WATCH_S = 60
"""The server ends each watch after this, so a longer silence means a dead connection."""
_CATCH_UP_S = 0.5
"""What a resumed watch gets to deliver the events that it had missed."""

WORKERS = 16
_GATHER_S = 0.03
"""Changes come pod by pod, and each pass costs a commit."""

_log = logging.getLogger(__name__)


class WatchUpdate(NamedTuple, Generic[Thing]):
    """The objects that have changed."""

    things: dict[str, Thing | None]
    """Pods by uid, and the rest by `NAME` or `NAMESPACE/NAME`. None is a deletion."""
    is_whole: bool = False
    """Whether all that it leaves out is gone."""

    def each(self, known: Iterable[str]) -> Iterator[tuple[str, Thing | None]]:
        if self.is_whole:
            yield from [(key, None) for key in known if key not in self.things]
        yield from self.things.items()


@dataclass
class Watch(Generic[Thing]):
    """Follows one kind of object: it lists, watches, resumes, and lists again after an expiry."""

    api: Api
    path: str
    read: Callable[[Json], Thing]
    """Keeps what is needed of an object."""
    tell: Callable[[WatchUpdate[Thing]], None]
    is_optional: bool = False
    """Whether a cluster may lack the kind, and then has no such objects."""
    trouble: str = "it has not been listed yet"
    _version: str = ""
    _current_from_s: float | None = None

    @property
    def is_current(self) -> bool:
        return self._current_from_s is not None and time.monotonic() >= self._current_from_s

    def run(self, closing: Event) -> None:
        failures = 0
        while not closing.is_set():
            began_s = time.monotonic()
            try:
                # One that has only just timed out has missed next to nothing.
                catch_up_s = _CATCH_UP_S if self._version and (self.trouble or failures) else 0.0
                self._version = self._version or self._list()
                self._follow(catch_up_s)
            except ApiError as error:
                if self.is_optional and error.status == HTTPStatus.NOT_FOUND:
                    self.tell(WatchUpdate({}, is_whole=True))
                    self._version, self._current_from_s, self.trouble = "", 0.0, ""
                    closing.wait(_WATCH_S)
                    continue
                # A server that was restored from a backup has not reached our version.
                if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                    self._version = ""
                if str(error) != self.trouble and not closing.is_set():
                    _log.warning({"event": "watch_broken", "of": self.path, "cause": str(error)})
                self.trouble = str(error)
            self._current_from_s = None
            failures = failures + 1 if time.monotonic() - began_s < _WATCH_S / 4 else 0
            closing.wait(back_off_s(failures) if failures else 0)

    def _list(self) -> str:
        things: dict[str, Thing | None] = {}
        for page in self.api.pages(self.path):
            things |= {self._key(each): self.read(each) for each in page["items"] or ()}
        self.tell(WatchUpdate(things, is_whole=True))
        return str(page["metadata"]["resourceVersion"])

    def _follow(self, catch_up_s: float) -> None:
        options = f"watch=1&allowWatchBookmarks=true&timeoutSeconds={_WATCH_S}"
        path = f"{self.path}?{options}&resourceVersion={quote(self._version)}"
        for event in self.api.stream(path, _WATCH_S + 15):
            if not event:
                self._current_from_s, self.trouble = time.monotonic() + catch_up_s, ""
                continue
            change, thing = event["type"], event["object"]
            if change == "ERROR":
                raise ApiError(thing.get("code", 500), thing.get("message", ""))
            if change != "BOOKMARK":
                kept = None if change == "DELETED" else self.read(thing)
                self.tell(WatchUpdate({self._key(thing): kept}))
            self._version = thing["metadata"]["resourceVersion"]

    def _key(self, thing: Json) -> str:
        metadata = thing["metadata"]
        name = f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
        return str(metadata["uid"]) if self.path.endswith("/pods") else name


class Connection:
    """The threads that talk to the cluster. All that they learn reaches one thread, in order."""

    def __init__(self, api: Api, lease: Lease | None) -> None:
        self.api = api
        self.closing = Event()
        self._lease = lease
        """None in shadow mode, which waits for no election."""
        self._watches: dict[str, Watch[Any]] = {}
        self._inbox: deque[Callable[[], None]] = deque()
        self._has_news, self._woken = Event(), Event()
        self._pool = ThreadPoolExecutor(WORKERS, "kubernetes")
        self._renewer = self._spawn(partial(lease.run, self.closing)) if lease else None

    def watch(
        self,
        plural: str,
        read: Callable[[Json], Result],
        hear: Callable[[WatchUpdate[Result]], None],
    ) -> None:
        watch = Watch(
            self.api, path_of(plural), read, partial(self._post, hear), plural in SINCE_1_34
        )
        self._watches[plural] = watch

        def follow() -> None:
            # Only a list made after the election has all that the last leader bound.
            if self._lease:
                self._lease.won.wait()
            watch.run(self.closing)

        self._spawn(follow)

    def ask(
        self, work: Callable[[], Result], hear: Callable[[Result], None] = lambda _: None
    ) -> None:
        self._pool.submit(self._guarded, lambda: self._post(hear, work()))

    def trouble(self) -> str:
        """Why what is known of the cluster is not to be acted on, if so."""
        if self._lease and not self._lease.is_held:
            return self._lease.trouble or "the Lease was not renewed in time"
        for plural, watch in self._watches.items():
            if not watch.is_current:
                return f"its watch of {plural} is behind: {watch.trouble or 'it is resuming'}"
        return ""

    def may_write(self) -> bool:
        return bool(self._lease and self._lease.is_held) and not self.closing.is_set()

    def sleep(self, timeout_s: float) -> None:
        if self._has_news.wait(timeout_s):
            self._woken.wait(min(_GATHER_S, timeout_s))
        self._woken.clear()
        self._has_news.clear()

    def deliver(self) -> None:
        if self._lease and self._lease.is_lost:
            raise LeadershipLost("another scheduler has taken the Lease")
        for _ in range(len(self._inbox)):
            self._inbox.popleft()()

    def wake(self) -> None:
        self._woken.set()
        self._has_news.set()

    def close(self) -> None:
        self.closing.set()
        self._pool.shutdown(cancel_futures=True)
        if self._lease and self._renewer:
            self._renewer.join()
            self._lease.release()
            self._lease.won.set()
        self.api.close()

    def _post(self, hear: Callable[[Result], None], result: Result) -> None:
        self._inbox.append(partial(hear, result))
        if not self._has_news.is_set():
            self._has_news.set()

    def _spawn(self, work: Callable[[], None]) -> Thread:
        thread = Thread(target=self._guarded, args=(work,), daemon=True)
        thread.start()
        return thread

    def _guarded(self, work: Callable[[], None]) -> None:
        """A thread that died in silence would leave the scheduler blind."""
        try:
            work()
        except Exception as error:
            self._post(_raise, error)


def _raise(error: Exception) -> None:
    raise error
