"""Sends notifications to the destinations that the admin has named, through Apprise."""

import logging
import re
import time
from collections.abc import Mapping
from queue import Queue
from threading import Thread
from typing import NamedTuple
from urllib.parse import quote

from shunter.formats.config.destinations import USER

_BACKLOG = 1000
_CLOSING_S = 2.0
_CALL = re.compile(r"@(?=[\w&!])|<(?=[!@#])")
"""How chat services are told to alert a person, or everyone."""

_log = logging.getLogger("shunter.decisions")


class Notification(NamedTuple):
    """A message about one job. Only the body holds users' text."""

    destination: str
    user: str
    title: str
    body: str


class Notifier:
    """Each destination has a thread of its own, so a slow one holds up nothing else."""

    def __init__(self, urls: Mapping[str, str]) -> None:
        self._queues = {name: Queue[Notification | None]() for name in urls}
        self._threads = [
            Thread(target=_deliver, args=(urls[name], queue), name="notifier", daemon=True)
            for name, queue in self._queues.items()
        ]
        for thread in self._threads:
            thread.start()

    def send(self, notification: Notification) -> None:
        queue = self._queues.get(notification.destination)
        if queue and queue.qsize() < _BACKLOG:
            queue.put(notification)
        else:
            _give_up(notification, "too many wait to be sent" if queue else "it is not configured")

    def close(self) -> None:
        end_s = time.monotonic() + _CLOSING_S
        for queue in self._queues.values():
            queue.put(None)
        for thread in self._threads:
            thread.join(max(end_s - time.monotonic(), 0.0))


def _deliver(url: str, queue: Queue[Notification | None]) -> None:
    from apprise import Apprise, AppriseAsset

    asset = AppriseAsset(app_id="Shunter", app_desc="Shunter", interpret_emojis=False)
    while notification := queue.get():
        target = Apprise(url.replace(USER, quote(notification.user, safe="")), asset=asset)
        body = _CALL.sub("\\g<0>\N{ZERO WIDTH SPACE}", notification.body)
        if not target.notify(body, notification.title, body_format="text"):
            _give_up(notification, "it did not take the message")


def _give_up(notification: Notification, cause: str) -> None:
    facts = {"destination": notification.destination, "title": notification.title}
    _log.warning({"event": "not_notified", **facts, "cause": cause})
