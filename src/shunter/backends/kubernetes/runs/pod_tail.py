"""The end of a running pod's log, for reading its progress."""

import time
from collections.abc import Callable, Iterator
from urllib.parse import quote

from shunter.backends.kubernetes.client.api import Api, ApiError, RateLimit
from shunter.backends.kubernetes.pod_view import Pod
from shunter.backends.tails import PIECE_BYTES, Piece

LOOKS_A_SECOND = 10.0
"""At all pods together, so that bindings never queue behind them."""

_MOST_LINES, _MOST_BYTES = 256, 2 * PIECE_BYTES
_OVERLAP_BYTES = 512


class PodTail:
    """The API gives no offsets, so what is new is found by the end of the last answer."""

    shortest_gap_s = 1.0

    def __init__(self, api: Api, limit: RateLimit, first_pod: Callable[[], Pod | None]) -> None:
        self._api, self._limit, self._first_pod = api, limit, first_pod
        self._lines, self._end = _MOST_LINES, b""

    def read(self) -> Iterator[Piece]:
        if not (pod := self._first_pod()):
            return
        time.sleep(self._limit.delay_s(time.monotonic()))
        options = f"tailLines={self._lines}&limitBytes={_MOST_BYTES}"
        try:
            data = self._api.call(
                "GET", f"{pod.path}/log?{options}&container={quote(pod.workload.container)}"
            )
        except ApiError:
            return
        is_whole = not self._end and data.count(b"\n") < self._lines
        if len(data) >= _MOST_BYTES:
            # The limit cuts off the end. A bar's updates reach the log in lines of 16 KiB.
            self._lines = max(self._lines // 8, 2)
        elif len(data) < _MOST_BYTES // 4:
            self._lines = min(2 * self._lines, _MOST_LINES)
        at = data.rfind(self._end) if self._end else -1
        new = data[at + len(self._end) :] if at >= 0 else data
        if new:
            self._end = data[-_OVERLAP_BYTES:]
            yield Piece(0, new, time.time(), follows_gap=at < 0 and not is_whole)

    def close(self) -> None: ...
