"""What is kept of pods' claims, and of the volumes and devices that could meet them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from shunter.backends.kubernetes.client.connection import WatchUpdate
from shunter.formats.kubernetes import Json, volumes
from shunter.formats.kubernetes.demands import Demand
from shunter.formats.kubernetes.dra.claims import CLAIMS, CLASSES, SLICES, read_claim, read_class
from shunter.formats.kubernetes.dra.devices import Slice, read_slice
from shunter.formats.kubernetes.occupancy import Occupancy
from shunter.formats.kubernetes.volumes import VOLUME_CLAIMS

_READERS: dict[str, Callable[[Json], Any]] = {
    **volumes.READERS,
    CLAIMS: read_claim,
    CLASSES: read_class,
    SLICES: read_slice,
}
PLURALS = tuple(_READERS)

_log = logging.getLogger(__name__)


def view(plural: str, thing: Json) -> Any:
    """One that cannot be read counts as absent, and so holds up only the pods that need it."""
    try:
        return _READERS[plural](thing)
    except ValueError as error:
        name = thing["metadata"]["name"]
        _log.warning({"event": "object_unusable", "of": plural, "name": name, "cause": str(error)})
        return None


class ClaimCache:
    """It keeps them in the occupancy, and notes whom each change concerns."""

    def __init__(self, occupancy: Occupancy) -> None:
        self.slices: dict[str, Slice] = {}
        self.are_devices_stale = False
        """Whether slices or classes have changed."""
        self.changed_nodes: set[str] = set()
        self.has_moved = False
        """Whether anything has changed that might concern any pod with a claim."""
        self._changed_pods: set[str] = set()
        self._storage, self._allocator = occupancy.storage, occupancy.allocator
        self._claimants: dict[tuple[str, str], set[str]] = defaultdict(set)

    def hear(self, plural: str, changes: WatchUpdate[Any]) -> None:
        for key, thing in changes.each(self._known(plural)):
            if changes.is_whole or not _is_older(thing, self._known(plural).get(key)):
                self._put(plural, key, thing)

    def absorb(self, things: Mapping[tuple[str, str], Json]) -> None:
        """The answers to writes, which may come before the watch shows them, or after."""
        for (plural, key), thing in things.items():
            if key in self._known(plural):
                self.hear(plural, WatchUpdate({key: view(plural, thing)}))

    def follow(self, uid: str, demand: Demand) -> None:
        """A pod that waits."""
        for claim in _claims_of(demand):
            self._claimants[claim].add(uid)

    def unfollow(self, uid: str, demand: Demand) -> None:
        for claim in _claims_of(demand):
            self._claimants[claim].discard(uid)
            if not self._claimants[claim]:
                del self._claimants[claim]

    def take_changed_pods(self) -> set[str]:
        changed, self._changed_pods = self._changed_pods, set()
        return changed

    def _known(self, plural: str) -> dict[str, Any]:
        own: dict[str, dict[str, Any]] = {
            CLAIMS: self._allocator.claims,
            CLASSES: self._allocator.classes,
            SLICES: self.slices,
        }
        return own[plural] if plural in own else self._storage.known(plural)

    def _put(self, plural: str, key: str, thing: Any) -> None:
        if plural == CLAIMS:
            self.changed_nodes |= self._allocator.put(key, thing)
        elif plural in (CLASSES, SLICES):
            self._known(plural).pop(key, None)
            self._known(plural).update({key: thing} if thing else {})
            self.are_devices_stale = True
        else:
            self._storage.put(plural, key, thing)
        self._changed_pods |= self._claimants.get((plural, key), set())
        self.has_moved = True


def _claims_of(demand: Demand) -> list[tuple[str, str]]:
    return [(VOLUME_CLAIMS, it) for it in demand.volumes] + [
        (CLAIMS, it) for it in demand.claim_keys
    ]


def _is_older(thing: Any, known: Any) -> bool:
    """Only the kinds that are written to have a version, which the API server counts up."""
    new, old = getattr(thing, "version", ""), getattr(known, "version", "")
    return bool(new and old) and (len(new), new) < (len(old), old)
