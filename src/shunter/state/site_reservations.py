from math import inf

from shunter.model.site_rules import SiteRules
from shunter.state.entries import JobState


class SiteReservations:
    """The nodes that a site has reserved, now or within a job's time limit."""

    def __init__(self, rules: SiteRules) -> None:
        origin_s = rules.origin_s
        spans = [
            (it.start_s - origin_s, it.end_s - origin_s, it.nodes) for it in rules.reservations
        ]
        self.ahead = sorted((*span, place) for place, span in enumerate(spans))
        """Each one's start, end, nodes and place among the site's, until it is over."""
        self._review_s = -inf

    def barred(self, state: JobState, now_s: float) -> int:
        """A mask. A job without a time limit is kept only off those that have begun."""
        if now_s >= self._review_s:
            self.ahead = [each for each in self.ahead if each[1] > now_s]
            self._review_s = min((each[1] for each in self.ahead), default=inf)
        left_s, nodes = state.limit_left_s(now_s), 0
        for start_s, _, reserved, place in self.ahead:
            if start_s > now_s and (left_s == inf or start_s >= now_s + left_s):
                break
            if place != state.job.standing.reservation:
                nodes |= reserved
        return nodes
