"""Tells the service what has changed in the cluster."""

import time
from collections.abc import Iterator, Mapping

from shunter.backends.kubernetes.cache import ClusterCache
from shunter.backends.kubernetes.explainer import Explainer
from shunter.backends.kubernetes.gang_sizes import GangSizes
from shunter.backends.kubernetes.pending import PendingPods
from shunter.backends.kubernetes.runs.assignment import held_outside, locate
from shunter.backends.kubernetes.runs.gangs import Gangs
from shunter.backends.kubernetes.runs.pod_run import PodRun
from shunter.backends.site import NodeState, SiteReport
from shunter.model.events import HeldOutside

_SURVEY_GAP_S = 0.5
_SURVEY_GAP_A_JOB_S = 0.0005
"""A survey's cost grows with the jobs, and nodes that join one by one must not stall binding."""


class PodReporter:
    """Makes reports from the pods and nodes that the watches have stirred."""

    def __init__(
        self,
        cache: ClusterCache,
        gangs: Gangs,
        offers: PendingPods,
        sizes: GangSizes,
        explainer: Explainer,
    ) -> None:
        self.submitted: set[str] = set()
        """The origins of the jobs that the service knows better than the cluster does."""
        self._cache, self._gangs, self._offers = cache, gangs, offers
        self._sizes, self._explainer = sizes, explainer
        self._protected: list[PodRun] = []
        self._survey_s: float | None = None

    @property
    def has_surveyed(self) -> bool:
        return self._survey_s is not None

    def report(self) -> SiteReport | None:
        cache, gangs, offers, now_s = self._cache, self._gangs, self._offers, time.monotonic()
        self._sizes.refresh(offers.held_back)
        if not self.has_surveyed and not self._knows_sizes():
            return None
        over, gangs.over = gangs.over, {}
        for origin, run in over.items():
            if run.was_whole or not run.failures:
                offers.retry(origin, run.was_whole)
        origins, cache.stirred = (
            cache.stirred | dict.fromkeys([*over, *offers.reconsidered()]),
            {},
        )
        strays = {each for each in origins if each not in gangs.runs and self._is_running(each)}
        gangs.needs_survey |= bool(strays) or cache.fleet_is_stale
        gangs.needs_survey |= any(now_s >= run.protected_until_s for run in self._protected)
        if gangs.needs_survey and now_s >= (self._survey_s or 0.0):
            return self._survey()
        report = SiteReport(retries=offers.take_retries())
        for origin in {**origins, **dict.fromkeys(report.retries)}:
            if origin not in gangs.runs and origin not in strays:
                self._describe(origin, report)
        return report

    def nodes(self, known: Mapping[int, NodeState]) -> Iterator[NodeState]:
        cache = self._cache
        names, cache.stirred_nodes = cache.stirred_nodes, set()
        if names:
            self._offers.note_movement()
        for name in names & cache.fleet.index.keys():
            index = cache.fleet.index[name]
            before = known[index].held if index in known else HeldOutside(index)
            held = held_outside(cache, index, self._gangs.on_node[index], before)
            yield NodeState(held, cache.closure(name))

    def forget(self, origin: str) -> None:
        """Its job has ended. Any pod that still waits under that name is a new job."""
        self._offers.forget(origin)
        self._explainer.forget(origin)
        self._gangs.disposable.discard(origin)
        self.submitted.discard(origin)
        if origin in self._cache.groups:
            self._cache.stirred[origin] = None

    def _describe(self, origin: str, report: SiteReport, is_survey: bool = False) -> None:
        if origin in self.submitted:
            return
        offers, run = self._offers, self._gangs.runs.get(origin)
        job = offers.describe(origin, run)
        if job and not run:
            self._explainer.follow(origin)
        if offers.awaits_size(job) and origin not in offers.told and not is_survey:
            return
        if not job:
            report.jobs[origin] = None
            offers.forget(origin)
            self._explainer.forget(origin)
        else:
            report.jobs[origin] = offers.told[origin] = job

    def _is_running(self, origin: str) -> bool:
        members = self._cache.members(origin)
        return any(pod.info.node and not (pod.info.has_ended or pod.is_leaving) for pod in members)

    def _knows_sizes(self) -> bool:
        """A gang that was left half bound gets the first pick of the free nodes."""
        for group in self._cache.groups.values():
            if pod := next((pod for pod in group.values() if not pod.info.has_ended), None):
                self._sizes.of(pod)
        return not self._sizes.asking

    def _survey(self) -> SiteReport:
        cache, gangs, now_s = self._cache, self._gangs, time.monotonic()
        is_first = not self.has_surveyed
        self._survey_s = now_s + _SURVEY_GAP_S + _SURVEY_GAP_A_JOB_S * len(cache.groups)
        report = SiteReport(has_all_jobs=True, retries=self._offers.take_retries())
        if cache.fleet_is_stale:
            cache.renew_fleet()
            report.cluster = cache.fleet.cluster
        for origin in list(cache.groups):
            if (is_first or origin not in gangs.runs) and self._is_running(origin):
                self._take_over(origin)
        gangs.needs_survey = False
        runs = gangs.runs.values()
        self._protected = [run for run in runs if now_s < run.protected_until_s]
        for origin in {**cache.groups, **gangs.runs}:
            self._describe(origin, report, is_survey=True)
        cache.stirred_nodes |= cache.nodes.keys()
        report.runs = {run.origin: locate(cache, run) for run in runs}
        return report

    def _take_over(self, origin: str) -> None:
        gangs = self._gangs
        bound = [pod for pod in self._cache.members(origin) if pod.info.node]
        live = [pod for pod in bound if not pod.info.has_ended]
        began_s = min(time.time(), *(pod.started_s for pod in live))
        run = gangs.runs.get(origin) or gangs.open(PodRun(origin, 1, began_s))
        size = self._sizes.of(live[0])
        run.size, run.began_s = size if isinstance(size, int) else len(live), began_s
        run.seats |= {pod.info.uid: pod.info.node for pod in bound}
        gangs.unsettled.add(run)
        gangs.count_members(run)
        if any(pod.gang_was_whole for pod in live):
            run.was_whole, run.unseen = True, max(run.size - len(bound), 0)
        if not (run.ending or run.requests):
            gangs.make_whole(run)
