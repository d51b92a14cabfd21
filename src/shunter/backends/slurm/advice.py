"""In shadow mode: what the engine would do, in words, beside what Slurm has done."""

import logging
from collections.abc import Container, Iterable

_log = logging.getLogger("shunter.decisions")


class ShadowAdvice:
    def __init__(self) -> None:
        self.now: dict[str, str] = {}
        """By origin, of the last pass."""
        self._logged: dict[str, str] = {}
        self._starts: dict[str, str] = {}

    def would_start(self, origin: str, nodes: Iterable[str], kind: str) -> None:
        where = self._starts[origin] = ",".join(nodes)
        self._say(
            origin, f"start it now on {where} ({kind})", "would_start", nodes=where, kind=kind
        )

    def would_preempt(self, origin: str) -> None:
        self._say(origin, "preempt it now", "would_preempt")

    def really_started(self, origin: str, nodes: Iterable[str]) -> None:
        if where := self._starts.pop(origin, None):
            facts = {"slurm_job": origin, "nodes": ",".join(nodes), "would_be": where}
            _log.info({"event": "really_started", **facts})

    def renew(self, known: Container[str]) -> None:
        self.now = {}
        self._logged = {origin: words for origin, words in self._logged.items() if origin in known}
        self._starts = {origin: where for origin, where in self._starts.items() if origin in known}

    def _say(self, origin: str, words: str, event: str, **facts: str) -> None:
        self.now[origin] = f"Shunter would {words}"
        if self._logged.get(origin) != words:
            self._logged[origin] = words
            _log.info({"event": event, "slurm_job": origin, **facts})
