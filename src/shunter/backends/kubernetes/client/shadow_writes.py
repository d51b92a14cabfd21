"""What stands in for every change to pods under `--shadow`."""

import logging
from collections.abc import Iterable, Sequence

from shunter.backends.kubernetes.client.writes import WriteFailure, Writes
from shunter.backends.kubernetes.pod_view import Pod
from shunter.formats.kubernetes import Json

_log = logging.getLogger(__name__)


class ShadowWrites(Writes):
    """Logs what it would do. As it has no Lease, a write that slipped through would not be sent."""

    def bind(self, pod: Pod, node: str, is_trial: bool = False) -> WriteFailure | None:
        if not is_trial:
            _log.info({"event": "would_bind", "pod": pod.title, "node": node})
        return None

    def evict(
        self, pods: Sequence[Pod], stranded: Sequence[Pod], copies: bool
    ) -> WriteFailure | None:
        for pod in (*pods, *stranded):
            _log.info({"event": "would_evict", "pod": pod.title})
        return WriteFailure("shadow mode evicts nothing")

    def delete(self, pods: Iterable[Pod]) -> WriteFailure | None:
        for pod in pods:
            _log.info({"event": "would_delete", "pod": pod.title})
        return None

    def create(self, manifests: Iterable[Json]) -> WriteFailure | None:
        return WriteFailure("shadow mode creates no pods")

    def drop_copy(self, copy: Pod, original: Pod) -> None:
        self.delete([copy])

    def mark_waiting(self, pod: Pod, message: str) -> bool:
        _log.info({"event": "would_wait", "pod": pod.title, "cause": message})
        return True

    def mark_whole(self, pod: Pod) -> bool:
        return True
