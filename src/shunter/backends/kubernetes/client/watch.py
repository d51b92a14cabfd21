"""Follows one kind of object: list, watch, resume, and list again once the watch has expired."""

import logging
import time
from collections.abc import Callable
from http import HTTPStatus
from threading import Event
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import quote

from shunter.backends.kubernetes.client.api import Api, ApiError, back_off_s
from shunter.formats.kubernetes import Json

Thing = TypeVar("Thing")

_WATCH_S = 60
"""The server ends each watch after this, so a longer silence means a dead connection."""
_CATCH_UP_S = 0.5
"""What a resumed watch gets to deliver the events that it had missed."""

_log = logging.getLogger(__name__)


class WatchUpdate(NamedTuple, Generic[Thing]):
    things: dict[str, Thing | None]
    """By uid, with None for one that was deleted."""
    is_whole: bool = False
    """Whether all that it leaves out is gone."""


class Watch(Generic[Thing]):
    """`read` keeps what is needed of an object, and `tell` takes it to another thread."""

    def __init__(
        self,
        api: Api,
        path: str,
        read: Callable[[Json], Thing],
        tell: Callable[[WatchUpdate[Thing]], None],
    ) -> None:
        self._api, self._path, self._read, self._tell = api, path, read, tell
        self._version = ""
        self._current_from_s: float | None = None
        self.trouble = "it has not been listed yet"

    @property
    def is_current(self) -> bool:
        return self._current_from_s is not None and time.monotonic() >= self._current_from_s

    def run(self, closing: Event) -> None:
        failures = 0
        while not closing.is_set():
            began_s = time.monotonic()
            try:
                catch_up_s = _CATCH_UP_S if self._version else 0.0
                self._version = self._version or self._list()
                self._follow(catch_up_s)
            except ApiError as error:
                # A server that was restored from a backup has not reached our version.
                if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT):
                    self._version = ""
                if str(error) != self.trouble and not closing.is_set():
                    _log.warning({"event": "watch_broken", "of": self._path, "cause": str(error)})
                self.trouble = str(error)
            self._current_from_s = None
            failures = failures + 1 if time.monotonic() - began_s < _WATCH_S / 4 else 0
            closing.wait(back_off_s(failures) if failures else 0)

    def _list(self) -> str:
        things: dict[str, Thing | None] = {}
        for page in self._api.pages(self._path):
            things |= {each["metadata"]["uid"]: self._read(each) for each in page["items"] or ()}
        self._tell(WatchUpdate(things, is_whole=True))
        return str(page["metadata"]["resourceVersion"])

    def _follow(self, catch_up_s: float) -> None:
        options = f"watch=1&allowWatchBookmarks=true&timeoutSeconds={_WATCH_S}"
        path = f"{self._path}?{options}&resourceVersion={quote(self._version)}"
        for event in self._api.stream(path, _WATCH_S + 15):
            if not event:
                self._current_from_s, self.trouble = time.monotonic() + catch_up_s, ""
                continue
            change, thing = event["type"], event["object"]
            if change == "ERROR":
                raise ApiError(thing.get("code", 500), thing.get("message", ""))
            if change != "BOOKMARK":
                kept = None if change == "DELETED" else self._read(thing)
                self._tell(WatchUpdate({thing["metadata"]["uid"]: kept}))
            self._version = thing["metadata"]["resourceVersion"]
