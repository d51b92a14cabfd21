"""Starts the short runs that AlloX's estimator learns from."""

from dataclasses import replace
from math import inf

from sortedcontainers import SortedList

from shunter.model.job import Config
from shunter.policy.queueing import QueueingPolicy
from shunter.state.draft import Draft
from shunter.state.entries import JobState
from shunter.state.ledger import Listener

_Entry = tuple[int, int, JobState, float]


class Sampler(Listener):
    """Samples have first claim on free devices, after higher priorities and a reserved gang."""

    def __init__(self, policy: QueueingPolicy) -> None:
        self._policy = policy
        self._wanted: dict[Config, SortedList[_Entry]] = {}
        self._entries: dict[JobState, list[tuple[Config, _Entry]]] = {}
        policy.ledger.listeners.append(self)

    def start_samples(self, draft: Draft) -> None:
        """Call it while the policy still has the reservation of its last pass."""
        if not self._wanted:
            return
        policy, held = self._policy, self._policy.reservation
        groups = policy.backlog.groups()
        if draft.quotas:
            groups = (
                group for group in groups if not draft.over_quota(group.oldest, group.options)
            )
        priority = max((group.priority for group in groups), default=-inf)
        # A fresh copy, as the runs have changed. Only a gang needs devices kept for it.
        is_gang = held and held.state.configs[0].devices > 1
        keeps = held and is_gang and held.state.job.id in policy.ledger.waiting
        reserved = replace(held) if held and keeps else None
        for config, entries in list(self._wanted.items()):
            passed = 0
            while passed < len(entries) and draft.capacity.find(config):
                _, _, state, fraction = entries[passed]
                if draft.over_quota(state, (config,)):
                    passed += 1
                    continue
                end_s = draft.now_s + fraction * policy.run_s(state, config)
                beside = reserved if reserved and reserved.state is not state else None
                beside = beside if beside and end_s > beside.start_s else None
                placement = draft.capacity.find(config, beside.beside(config) if beside else None)
                if state.job.priority < priority or not placement:
                    break
                if beside:
                    beside.charge(config, placement)
                draft.start(state, config, placement, fraction)

    def job_queued(self, state: JobState) -> None:
        for config in state.configs if state.job.sample_kinds else ():
            if fraction := self._policy.estimator.next_sample(state.job, config.kind):
                entry = (-state.job.priority, state.order, state, fraction)
                self._wanted.setdefault(config, SortedList()).add(entry)
                self._entries.setdefault(state, []).append((config, entry))

    def job_dequeued(self, state: JobState) -> None:
        for config, entry in self._entries.pop(state, ()):
            self._wanted[config].remove(entry)
            if not self._wanted[config]:
                del self._wanted[config]
