from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shunter.estimate.news import News
from shunter.model.cluster import Cluster
from shunter.model.job import Job

if TYPE_CHECKING:
    from shunter.estimate.similar.model import Similarity

_UNKNOWN_KEPT = 0.6
_PRIOR_WEIGHT = 2.0
"""How many observed pairs the prior counts for, when a model's own record corrects it."""

_DOUBT = 0.15
"""Added to an untried pair's guess: a bad trial costs minutes, and a good pair gains for days."""

_MOST_HOPES = 1024

_Type = tuple[str, str, int | None] | str


def type_of(job: Job) -> _Type:
    """Jobs of one type are expected to pack alike. One user's reports say nothing of another's."""
    return (job.user, job.model, job.batch_size) if job.model else job.id


class PairsLesson(NamedTuple):
    """What is known of one type."""

    seen: list[tuple[_Type, str, float]]
    """The share of its speed that it kept, with each partner on each kind."""
    surprises: dict[str, tuple[float, int]]


class Pairs:
    """How two jobs fare on one device: guessed from similar pairs, then learned by trying."""

    def __init__(
        self, cluster: Cluster, similarity: "Similarity | None", news: News | None = None
    ) -> None:
        self._news = news or News()
        self._memory_mib = cluster.device_memory_mib
        self._similarity = similarity
        self._doubt = _DOUBT if similarity else 0.0
        self._priors: dict[Hashable, float] = {}
        self._seen: dict[tuple[_Type, _Type, str], float] = {}
        self._surprises: dict[Hashable, tuple[float, int]] = {}
        self._hopes: dict[tuple[Hashable, str], dict[Hashable, float]] = {}

    def kept(self, job: Job, partner: Job, kind: str) -> float:
        """The fraction of its speed alone that `job` would keep. Zero where they do not fit."""
        own, other = type_of(job), type_of(partner)
        if (seen := self._seen.get((own, other, kind))) is not None:
            return seen
        if not (prior := self._prior(job, partner, kind)):
            return 0.0
        # A type that suffered, or hurt its partner, more than expected will do so again.
        for role in ((own, "suffers"), (other, "hurts")):
            total, count = self._surprises.get(role, (0.0, 0))
            prior += total / (count + _PRIOR_WEIGHT) / 2
        return min(max(prior, 0.05), 1.0)

    def hopes_among(self, jobs: Sequence[Job], kind: str) -> list[list[float]]:
        """What each job may keep beside each. An untried pair gets the benefit of the doubt."""
        if len(self._hopes) > _MOST_HOPES:
            self._hopes.clear()
        types, hopes, rows = list(map(type_of, jobs)), self._hopes, []
        for job, own in zip(jobs, types, strict=True):
            known = hopes.setdefault((own, kind), {})
            for partner, other in zip(jobs, types, strict=True):
                if other not in known:
                    known[other] = self._hope(job, partner, kind)
            rows.append([known[other] for other in types])
        if (held_mib := self._memory_mib.get(kind)) is None:
            return rows
        needs_mib = list(map(self._needs_mib, jobs))
        return [
            [hope * (own + other <= held_mib) for hope, other in zip(row, needs_mib, strict=True)]
            for row, own in zip(rows, needs_mib, strict=True)
        ]

    def observed(self, job: Job, partner: Job, kind: str, kept: float) -> None:
        own, other = type_of(job), type_of(partner)
        if (own, other, kind) not in self._seen:
            self._revise_hopes(own, other)
            surprise = min(kept, 1.0) - self._prior(job, partner, kind)
            # That the partner hurts is this job's word, and counts only among its owner's jobs.
            for role in ((own, "suffers"), (other, "hurts"))[: 1 + (job.user == partner.user)]:
                total, count = self._surprises.get(role, (0.0, 0))
                self._surprises[role] = total + surprise, count + 1
        self._seen[own, other, kind] = min(kept, 1.0)
        self._hopes.get((own, kind), {}).pop(other, None)
        self._note(own, other)

    def failed(self, job: Job, partner: Job, kind: str) -> None:
        own, other = type_of(job), type_of(partner)
        self._seen[own, other, kind] = self._seen[other, own, kind] = 0.0
        self._revise_hopes(own, other)
        self._revise_hopes(other, own)
        self._note(own, other)

    def lesson(self, own: _Type) -> PairsLesson:
        seen = [
            (other, kind, kept) for (one, other, kind), kept in self._seen.items() if one == own
        ]
        roles = {role: self._surprises.get((own, role)) for role in ("suffers", "hurts")}
        return PairsLesson(seen, {role: each for role, each in roles.items() if each})

    def recall(self, own: _Type, lesson: PairsLesson) -> None:
        self._seen |= {(own, other, kind): kept for other, kind, kept in lesson.seen}
        self._surprises |= {(own, role): each for role, each in lesson.surprises.items()}

    def fit_together(self, job: Job, partner: Job, kind: str) -> bool:
        """Whether their memory fits, as far as it is known."""
        held_mib = self._memory_mib.get(kind)
        return held_mib is None or self._needs_mib(job) + self._needs_mib(partner) <= held_mib

    def _note(self, *types: _Type) -> None:
        for each in types:
            self._news.note("pairs", each)

    def _hope(self, job: Job, partner: Job, kind: str) -> float:
        kept = self.kept(job, partner, kind)
        # A trial teaches nothing unless the job reports its progress.
        tried = (type_of(job), type_of(partner), kind) in self._seen
        return kept if tried or not (kept and job.sample_kinds) else min(kept + self._doubt, 1.0)

    def _revise_hopes(self, suffers: Hashable, hurts: Hashable) -> None:
        for (own, _), known in self._hopes.items():
            known.pop(hurts, None)
            if own == suffers:
                known.clear()

    def _needs_mib(self, job: Job) -> float:
        if job.device_memory_mib or not (self._similarity and job.model):
            return job.device_memory_mib or 0.0
        estimate = self._similarity.memory_mib(job.model, job.batch_size)
        return estimate.value if estimate else 0.0

    def _prior(self, job: Job, partner: Job, kind: str) -> float:
        if not (self._similarity and job.model and partner.model):
            return _UNKNOWN_KEPT
        key = job.model, job.batch_size, partner.model, partner.batch_size, kind.lower()
        if key not in self._priors:
            self._priors[key] = self._similarity.kept(*key).value
        return self._priors[key]
