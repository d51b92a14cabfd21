"""The changes that are due. One that a read shows not to have worked is tried ever less often."""

import logging
import time
from collections.abc import Mapping
from typing import NamedTuple

from shunter.backends.slurm.changes import Series

_log = logging.getLogger("shunter.decisions")
_LONGEST_BACK_OFF_S = 60.0


class _Attempt(NamedTuple):
    series: Series
    times: int
    again_s: float
    failure: str


class PendingChanges:
    def __init__(self) -> None:
        self._wanted: dict[str, Series] = {}
        self._asked: dict[str, Series] = {}
        self._attempts: dict[str, _Attempt] = {}

    def hear(self, sent: Mapping[str, str]) -> None:
        for key, failure in sent.items():
            series = self._asked[key]
            times, is_unshown = self.tries(key, series) + 1, self.has_worked(key, series)
            again_s = time.monotonic() + min(2.0 ** min(times - 2, 16), _LONGEST_BACK_OFF_S)
            self._attempts[key] = _Attempt(series, times, again_s, failure)
            if failure or is_unshown:
                cause = failure or "Slurm accepts the change, and does not show it"
                _log.warning({"event": "slurm_refused", "job": key, "cause": cause})

    def want(self, key: str, series: Series) -> None:
        if series:
            self._wanted[key] = series

    def tries(self, key: str, series: Series) -> int:
        attempt = self._attempts.get(key)
        return attempt.times if attempt and attempt.series == series else 0

    def has_worked(self, key: str, series: Series) -> bool:
        """For a signal, which no read can show."""
        return bool(self.tries(key, series)) and not self.failure(key)

    def failure(self, key: str) -> str:
        return self._attempts[key].failure if key in self._attempts else ""

    def take(self) -> dict[str, Series]:
        """What has been wanted since the last call, in that order."""
        wanted, self._wanted, now_s = self._wanted, {}, time.monotonic()
        self._attempts = {
            key: self._attempts[key] for key, series in wanted.items() if self.tries(key, series)
        }
        self._asked = {
            key: series
            for key, series in wanted.items()
            if key not in self._attempts or now_s >= self._attempts[key].again_s
        }
        return self._asked
