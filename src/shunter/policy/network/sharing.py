"""Where a gang goes on a fabric, and whether it had better wait, by what it would cost all jobs."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, NamedTuple

from shunter.model.cluster import Placement, spanned_leaves
from shunter.model.job import WHOLE, Config
from shunter.policy import tuning
from shunter.policy.interleave.padding import slowdowns_in_turn
from shunter.policy.network.link_loads import LinkLoads, Sender
from shunter.state.capacity import NodeFilter
from shunter.state.draft import Draft
from shunter.state.entries import JobState, Run
from shunter.state.network import spreads
from shunter.state.network.blind_capacity import BlindCapacity
from shunter.state.network.fabric_capacity import FabricCapacity

if TYPE_CHECKING:
    from shunter.policy.base import Policy


class Loss(NamedTuple):
    """What a gang's place costs, in seconds of delay that are weighed by whom they hold up."""

    alone: float = 0.0
    """By its own flows."""
    shared: float = 0.0
    """By meeting other jobs, their loss included."""
    later: float = 0.0
    """By meeting those that may yet come to its leaves."""
    slowdown: float = 0.0
    """The share by which the gang itself is slowed now."""

    @property
    def present(self) -> float:
        return self.alone + self.shared

    @property
    def total(self) -> float:
        return self.present + self.later


class Sharing:
    """Joins any policy, which says what a job's delay costs."""

    def __init__(self, policy: "Policy", loads: LinkLoads, interleaves: bool) -> None:
        assert isinstance(policy.ledger.capacity, FabricCapacity)
        self._policy, self._ledger, self._estimator = policy, policy.ledger, policy.estimator
        self._capacity, self._fabric = policy.ledger.capacity, policy.ledger.capacity.fabric
        self.loads, self._interleaves = loads, interleaves
        self._sizes = Counter(self._fabric.leaf_of)
        self._nodes_on = dict.fromkeys(self._sizes, 0)
        for node, leaf in enumerate(self._fabric.leaf_of):
            self._nodes_on[leaf] |= 1 << node
        self.may_wait = not (self._fabric.is_guessed or isinstance(self._capacity, BlindCapacity))
        """Nothing idles or restarts for links that nobody has seen."""

    def choose(
        self, draft: Draft, state: JobState, config: Config, allowed: NodeFilter | None
    ) -> Placement | None:
        if not (first := self._capacity.find(config, allowed)):
            return None
        if not spanned_leaves(self._fabric, first):
            return self._in_a_spare_place(config, allowed, first)
        losses = {first: self._loss_at(state, config, first)}
        if losses[first].present or isinstance(self._capacity, BlindCapacity):
            for each in self._others(config, allowed, bool(losses[first].alone)):
                if each not in losses and self._capacity.can_route(each):
                    losses[each] = self._loss_at(state, config, each)
        best = min(losses, key=lambda each: losses[each].total)
        if (wait_s := self._worthwhile_wait_s(state, config, losses[best])) < inf:
            draft.wake_at(draft.now_s + max(wait_s, 1.0))
            return None
        return best

    def loss_of(self, run: Run) -> Loss:
        sender = self.loads.senders.get(run)
        return self._loss(run.state, run.config, run.placement, sender) if sender else Loss()

    def price(self, state: JobState, config: Config) -> float:
        """Of a second more on its devices: its own delay, and that of the jobs that want them."""
        return self._policy.urgency(state) + self._policy.queue_share(config)

    def _in_a_spare_place(
        self, config: Config, allowed: NodeFilter | None, first: Placement
    ) -> Placement:
        """A job that sends over no uplink goes where others do, and a gang would meet them."""
        capacity, leaf = self._capacity, self._fabric.leaf_of[first[0].node]
        is_whole = config.devices and config.share == WHOLE
        if not (self.may_wait and is_whole and self.loads.senders) or self._is_crossed(leaf):
            return first
        quiet = sum(nodes for leaf, nodes in self._nodes_on.items() if not self._is_crossed(leaf))
        other = capacity.find(config.off(quiet), allowed)
        if not other or spanned_leaves(self._fabric, other):
            return first
        spare = (sum(capacity.free_on(n, config.kind) for n, _ in it) for it in (other, first))
        return other if next(spare) <= next(spare) else first

    def _is_crossed(self, first_leaf: int) -> bool:
        return any(self.loads.on_leaf[first_leaf : first_leaf + self._fabric.rails])

    def _others(
        self, config: Config, allowed: NodeFilter | None, is_squeezed: bool
    ) -> Iterator[Placement]:
        """On the leaves that nobody crosses, on those and one more, and spread more thinly."""
        capacity = self._capacity
        if isinstance(capacity, BlindCapacity):
            yield from islice(capacity.draws(config, allowed), tuning.BLIND_PLACEMENTS_RANKED)
            return
        free = capacity.by_leaf(nodes := capacity.hosts(config, allowed))
        quiet = {leaf: count for leaf, count in free.items() if not self._is_crossed(leaf)}
        crossed = sorted(free.keys() - quiet.keys(), key=lambda leaf: (-free[leaf], leaf))
        rooms = [quiet, *(quiet | {leaf: free[leaf]} for leaf in crossed)]
        rooms = rooms[: tuning.PLACEMENTS_RANKED]
        most = min(max(free.values(), default=1), len(config.parts)) - 1
        for power in reversed(range(most.bit_length()) if is_squeezed else ()):
            rooms += [{leaf: min(n, 1 << power) for leaf, n in it.items()} for it in (quiet, free)]
        for room in rooms:
            if spread := spreads.nearest(self._fabric, room, len(config.parts)):
                yield capacity.placed(config, nodes, spread)

    def _loss_at(self, state: JobState, config: Config, placement: Placement) -> Loss:
        if not spanned_leaves(self._fabric, placement):
            return Loss()
        traffic = self._estimator.traffic.of(state.job, config)
        return self._loss(state, config, placement, self.loads.plan(placement, traffic))

    def _loss(self, state: JobState, config: Config, placement: Placement, sender: Sender) -> Loss:
        met = self.loads.meetings(sender, state.run)
        if not (met or sender.squeeze or sender.use.any()):
            return Loss()
        left_s, price, shared = self._left_s(state), self.price(state, config), 0.0
        slowdown = squeeze = sender.duty * sender.squeeze
        for other, flows in met.items():
            ours, theirs = self._slowdowns(sender, self.loads.senders[other], flows, len(met))
            weighed = ours * price + theirs * self.price(other.state, other.config)
            shared += min(left_s, self._left_s(other.state)) * weighed
            slowdown += ours
        later = tuning.LATER_MEETINGS * left_s * price * self._exposure(placement, sender)
        return Loss(squeeze * left_s * price, shared, later, slowdown)

    def _slowdowns(self, one: Sender, other: Sender, flows: float, met: int) -> tuple[float, float]:
        """Two jobs on a link each lose the time in which both are Up, unless they take turns."""
        chance = min(flows * self._fill**2, 1.0)
        free = chance * one.duty * other.duty
        if self._interleaves and one.traffic and other.traffic and chance > 0.5 and met <= 2:
            turns = slowdowns_in_turn(one.traffic, other.traffic)
            if turns and sum(turns) < 2 * free:
                return turns
        return free, free

    @property
    def _fill(self) -> float:
        """The share of a link that one flow takes."""
        return min(self._fabric.nic_gbps / self._fabric.link_gbps, 1.0)

    def _exposure(self, placement: Placement, sender: Sender) -> float:
        """Its slowdown if a usual job came to each leaf on which it leaves any node to others."""
        own, rails = self._capacity.by_leaf(node for node, _ in placement), self._fabric.rails
        firsts = (leaf - leaf % rails for leaf in sender.leaves)
        flows = sender.use.mean(axis=(1, 2)).tolist()
        hits = (
            min(n, 1.0) for n, it in zip(flows, firsts, strict=True) if own[it] < self._sizes[it]
        )
        usual = self._estimator.traffic.usual_duty
        return sum(hits) / rails * self._fill**2 * sender.duty * usual

    def _worthwhile_wait_s(self, state: JobState, config: Config, loss: Loss) -> float:
        """How long a better place should take to come free, if that costs less. Else infinite."""
        if not self.may_wait or loss.slowdown < tuning.LEAST_SLOWDOWN:
            return inf
        price = tuning.WAIT_DOUBT * self._policy.cost_of_waiting(state, config)
        one_leaf_s, apart_s = self._openings_s(config)
        choices = (one_leaf_s, loss.present), (apart_s, loss.shared)
        return min((wait_s for wait_s, saved in choices if price * wait_s < saved), default=inf)

    def _openings_s(self, config: Config) -> tuple[float, float]:
        """Until the gang fits on one leaf, and until it fits on leaves that nobody crosses.

        Any run whose end would do may be the first, so their rates of ending add up.
        """
        capacity, leaf_of, needed = self._capacity, self._fabric.leaf_of, len(config.parts)
        free, hosts = capacity.by_leaf(capacity.hosts(config, None)), self._hosts(config)
        crossing = {leaf: self._crossing(leaf) for leaf in self._sizes}
        quiet = sum(count for leaf, count in free.items() if not crossing[leaf])
        one_leaf = apart = 0.0
        for run in self._ledger.runs.values():
            freed: dict[int, int] = {}
            for node, devices in run.placement if run.config.kind == config.kind else ():
                lacking = config.parts[0] - capacity.free_on(node, config.kind)
                if 0 < lacking <= len(devices) and hosts >> node & 1:
                    freed[leaf_of[node]] = freed.get(leaf_of[node], 0) + 1
            if not (freed or run in self.loads.senders):
                continue
            leaves = {leaf_of[node] for node, _ in run.placement}
            clear = (it for it in leaves if crossing[it] <= {run})
            gained = sum(freed.get(it, 0) + free[it] * bool(crossing[it]) for it in clear)
            if any(free[leaf] + n >= needed for leaf, n in freed.items()):
                one_leaf += 1 / self._left_s(run.state)
            elif gained and quiet + gained >= needed:
                apart += 1 / self._left_s(run.state)
        return 1 / one_leaf if one_leaf else inf, 1 / (
            one_leaf + apart
        ) if one_leaf + apart else inf

    def _hosts(self, config: Config) -> int:
        return self._ledger.cluster.hosts(config, config.parts[0]) & ~self._capacity.unhealthy

    def _crossing(self, first_leaf: int) -> set[Run]:
        return set[Run]().union(*self.loads.on_leaf[first_leaf : first_leaf + self._fabric.rails])

    def _left_s(self, state: JobState) -> float:
        return max(self._estimator.time_left(state, self._ledger.now_s).mean_s, 1.0)
