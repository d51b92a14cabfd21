from functools import lru_cache

from shunter.model.cluster import Slot
from shunter.model.events import HeldOutside
from shunter.model.job import NO_DEVICE, Config
from shunter.model.reasons import NoEligibleNode
from shunter.state.checker import Checker
from shunter.state.ledger import Ledger

_NODES_NAMED = 3


class Availability:
    """What the cluster cannot offer for now: failed and drained nodes, and what outsiders hold."""

    def __init__(self, ledger: Ledger, checker: Checker) -> None:
        self.failed: set[int] = set()
        self.drained: set[int] = set()
        self.outside: dict[int, HeldOutside] = {}
        self._cluster, self._capacity, self._checker = ledger.cluster, ledger.capacity, checker
        self.obstacle = lru_cache(maxsize=1024)(self._find_obstacle)

    def set_failed(self, node: int, failed: bool) -> None:
        (self.failed.add if failed else self.failed.discard)(node)
        self._update_health(node)

    def set_drained(self, node: int, drained: bool) -> None:
        (self.drained.add if drained else self.drained.discard)(node)
        self._update_health(node)
        self.obstacle.cache_clear()

    def hold(self, held: HeldOutside) -> None:
        if before := self.outside.pop(held.node, None):
            self._book(before, -1)
        if held != HeldOutside(held.node):
            self.outside[held.node] = held
            self._book(held, 1)

    def _update_health(self, node: int) -> None:
        closed = node in self.failed or node in self.drained
        (self._checker.failed_nodes.add if closed else self._checker.failed_nodes.discard)(node)
        self._capacity.set_health(node, not closed)

    def _book(self, held: HeldOutside, sign: int) -> None:
        kinds = self._cluster.nodes[held.node].devices
        host = Config(NO_DEVICE, (0,), cpu_milli=held.cpu_milli, memory_mib=held.memory_mib)
        parts: list[tuple[Config, tuple[int, ...]]] = [(host, ())]
        parts += [(Config(kinds[device]), (device,)) for device in sorted(held.devices)]
        for config, devices in parts:
            placement = (Slot(held.node, devices),)
            (self._capacity.take if sign > 0 else self._capacity.give_back)(config, placement)
            self._checker.occupy(config, placement, sign)

    def _find_obstacle(self, configs: tuple[Config, ...]) -> NoEligibleNode | None:
        """For a job that cannot start until a node is undrained."""
        drained = sum(1 << node for node in self.drained)
        if not drained or any(self._cluster.can_host(each.off(drained)) for each in configs):
            return None
        names = [self._cluster.nodes[node].name for node in sorted(self.drained)]
        more = len(names) - _NODES_NAMED
        listed = ", ".join(names[:_NODES_NAMED]) + (f" and {more} more" if more > 0 else "")
        return NoEligibleNode(f"{listed} {'are' if names[1:] else 'is'} drained")
