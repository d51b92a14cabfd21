"""Leader election by a Lease. No two machines' clocks are compared."""

import logging
import os
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from math import inf
from threading import Event

from shunter.backends.kubernetes.client.api import Api, ApiError
from shunter.formats.kubernetes import Json

DURATION_S = 15
TRUSTED_S = 10.0
"""From the asking for a renewal. The rest of the duration is for requests under way."""
_RETRY_S = 2.0

_log = logging.getLogger(__name__)


class Lease:
    """This process's claim to lead, which it takes and then keeps renewing."""

    def __init__(self, api: Api, namespace: str, name: str) -> None:
        self.identity = f"{os.uname().nodename}_{secrets.token_hex(4)}"
        self.won = Event()
        self.is_lost = False
        """Another has led since, so what this process has in mind is of no more use."""
        self.trouble = "it does not hold the Lease yet"
        self._api, self._name = api, name
        self._path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
        self._trusted_until_s = -inf
        self._seen: tuple[Json, float] = ({}, 0.0)

    @property
    def is_held(self) -> bool:
        return time.monotonic() < self._trusted_until_s

    def run(self, closing: Event) -> None:
        while not (closing.is_set() or self.is_lost):
            try:
                trouble = self.contend(time.monotonic())
            except ApiError as error:
                trouble = f"it cannot take or renew the Lease: {error}"
            if trouble != self.trouble:
                _log.info({"event": "standing_by" if trouble else "leading", "cause": trouble})
            self.trouble = trouble
            closing.wait(_RETRY_S)

    def contend(self, now_s: float) -> str:
        """Takes or renews it, or says why not."""
        lease = self._fetch()
        spec = lease.get("spec", {})
        holder = spec.get("holderIdentity")
        if spec != self._seen[0]:
            self._seen = spec, time.monotonic()
        if holder != self.identity and lease and self.won.is_set():
            self._trusted_until_s, self.is_lost = -inf, True
            return f"{holder or 'another'} has taken the Lease"
        lasts_until_s = self._seen[1] + spec.get("leaseDurationSeconds", DURATION_S)
        if holder and holder != self.identity and now_s < lasts_until_s:
            return f"{holder} holds the Lease"
        instant = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if holder != self.identity:
            spec = {
                "acquireTime": instant,
                "leaseTransitions": spec.get("leaseTransitions", -1) + 1,
            }
        ours = {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION_S}
        self._store(lease, spec | ours | {"renewTime": instant})
        self._trusted_until_s = now_s + TRUSTED_S
        self.won.set()
        return ""

    def release(self) -> None:
        """So that the next leader need not wait. Call it once nothing more is being written."""
        was_held, self._trusted_until_s = self.is_held, -inf
        with suppress(ApiError):
            lease = self._fetch() if was_held else {}
            if lease.get("spec", {}).get("holderIdentity") == self.identity:
                self._store(lease, lease["spec"] | {"holderIdentity": ""})

    def _fetch(self) -> Json:
        return self._api.find(f"{self._path}/{self._name}") or {}

    def _store(self, lease: Json, spec: Json) -> None:
        """Of two who try at once one is refused, as the lease carries its version."""
        if lease:
            self._api.call("PUT", f"{self._path}/{self._name}", lease | {"spec": spec})
        else:
            self._api.call("POST", self._path, {"metadata": {"name": self._name}, "spec": spec})
