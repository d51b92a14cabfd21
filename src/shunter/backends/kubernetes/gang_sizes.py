"""How many pods each gang needs, from its marker or from the object that the marker names."""

import time
from functools import partial
from urllib.parse import quote

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.client.api import ApiError
from shunter.backends.kubernetes.client.connection import Connection
from shunter.backends.kubernetes.pod_view import Pod
from shunter.formats.kubernetes.gang_markers import Gang, gang_size

UNREAD = "its gang's size is being read"

_ASK_AGAIN_S = 5.0


class GangSizes:
    """These objects are read and not watched, as a cluster may lack their very kinds."""

    def __init__(self, link: Connection, cache: ClusterCache) -> None:
        self.asking: set[str] = set()
        self._link, self._cache = link, cache
        self._known: dict[str, int | str] = {}
        self._ask_again_s = 0.0

    def of(self, pod: Pod) -> int | str:
        """Or why it is not known."""
        gang = pod.info.gang
        if not gang or gang.size:
            return gang.size if gang and gang.size else pod.stated_size or 1
        if pod.origin not in self._known:
            self._known[pod.origin] = UNREAD
            self._ask(pod.origin, pod.info.namespace, gang)
        return self._known[pod.origin]

    def forget(self, origin: str) -> None:
        self._known.pop(origin, None)

    def refresh(self, held_back: dict[str, None]) -> None:
        """For the gangs that wait for their object, or for more members."""
        if time.monotonic() >= self._ask_again_s:
            self._ask_again_s = time.monotonic() + _ASK_AGAIN_S
            for origin in (held_back.keys() & self._known.keys()) - self.asking:
                for pod in self._cache.members(origin)[:1]:
                    if pod.info.gang:
                        self._ask(origin, pod.info.namespace, pod.info.gang)

    def _ask(self, origin: str, namespace: str, gang: Gang) -> None:
        self.asking.add(origin)
        self._link.ask(partial(self._read, namespace, gang), partial(self._hear, origin))

    def _read(self, namespace: str, gang: Gang) -> int | str:
        assert gang.source
        version, kind, plural = gang.source
        name = gang.name[:253]
        path = f"/apis/{version}/namespaces/{namespace}/{plural}/{quote(name, safe='')}"
        self._link.api.await_turn()
        try:
            return gang_size(gang, self._link.api.find(path))
        except ApiError as error:
            return f"the {kind} {name} cannot be read: {error}"
        except ValueError as error:
            return str(error)

    def _hear(self, origin: str, size: int | str) -> None:
        self.asking.discard(origin)
        if self._known.get(origin, size) != size:
            self._known[origin] = size
            self._cache.stirred[origin] = None
