"""The nodes to which Kueue's topology-aware scheduling has assigned workloads."""

import time
from collections import Counter, OrderedDict, defaultdict

from shunter.formats.kubernetes.pods import Pin

_LONGEST_GAP_S = 660.0
"""In which a workload has no pod. A Job's controller replaces one within ten minutes."""


class Pins:
    """A workload keeps all its nodes, even one whose pod has ended, until it is over."""

    def __init__(self) -> None:
        self._workload_of: dict[str, str] = {}
        """By uid, for the pods that have not ended."""
        self._pods: Counter[str] = Counter()
        self._hostnames: dict[str, set[str]] = defaultdict(set)
        self._over_s: OrderedDict[str, float] = OrderedDict()
        """For those without a pod, the soonest first."""

    def hear(self, uid: str, pin: Pin | None) -> None:
        """None is also for a pod that has ended or gone."""
        if workload := self._workload_of.pop(uid, None):
            self._pods[workload] -= 1
            if not self._pods[workload]:
                self._forget_the_past()
                self._over_s[workload] = time.monotonic() + _LONGEST_GAP_S
        if pin:
            self._workload_of[uid] = pin.workload
            self._pods[pin.workload] += 1
            self._hostnames[pin.workload].add(pin.hostname)
            self._over_s.pop(pin.workload, None)

    def hostnames(self) -> set[str]:
        self._forget_the_past()
        return {name for names in self._hostnames.values() for name in names}

    def _forget_the_past(self) -> None:
        while self._over_s and next(iter(self._over_s.values())) < time.monotonic():
            workload, _ = self._over_s.popitem(last=False)
            del self._pods[workload], self._hostnames[workload]
