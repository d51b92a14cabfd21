"""Gathers what has changed in Slurm into news for the service."""

from collections.abc import Container, Mapping

from shunter.backends.site import News, OutsideJob, Survey
from shunter.backends.slurm.entries import Entry
from shunter.backends.slurm.fleet import Fleet, names_in
from shunter.backends.slurm.offers import Offers
from shunter.backends.slurm.poller import Picture
from shunter.backends.slurm.runs import Runs, SlurmRun
from shunter.backends.slurm.seating import Seating, held_outside
from shunter.backends.slurm.shapes import asks_for_gpus
from shunter.backends.slurm.submitted import Submitted
from shunter.model.events import HeldOutside


class Newsroom:
    def __init__(self, runs: Runs, offers: Offers, submitted: Submitted, steers: bool) -> None:
        self.fleet: Fleet | None = None
        """That of the last survey, which the engine's indexes refer to."""
        self.told: dict[str, OutsideJob] = {}
        self.recalled: set[str] = set()
        """The origins that an earlier service was told of, until the first news."""
        self._runs, self._offers, self._submitted, self._steers = runs, offers, submitted, steers
        self._held: dict[int, HeldOutside] = {}
        self._closed: dict[int, str] = {}

    def news(self, picture: Picture, protected: Container[str]) -> News:
        runs = self._runs
        over, runs.over = runs.over - self._submitted.origins, set()
        followed = self._followed(picture, (self.told.keys() | self.recalled) - over)
        self.recalled = set()
        jobs = {
            origin: self._offers.describe(entry, picture.fleet)
            for origin, entry in followed.items()
            if origin not in runs.live
        }
        strays = [origin for origin in jobs if not followed[origin].is_pending]
        if strays or runs.needs_survey or picture.fleet is not self.fleet:
            return self._survey(picture, followed, protected)
        news = News()
        for origin in (self.told.keys() | over) - jobs.keys() - runs.live.keys():
            news.jobs[origin] = None
            self.told.pop(origin, None)
        for origin, job in jobs.items():
            if origin in over or job != self.told.get(origin):
                news.jobs[origin] = self.told[origin] = job
        self.of_nodes(picture, news)
        # Advice rests on starts that have not happened, so any change calls for a new engine.
        is_stale = not self._steers and news != News()
        return self._survey(picture, followed, protected) if is_stale else news

    def of_nodes(self, picture: Picture, news: News) -> News:
        for held in held_outside(picture, self._runs.live.values()):
            if held != self._held.get(held.node, HeldOutside(held.node)):
                self._held[held.node] = held
                news.held.append(held)
        for index, load in enumerate(picture.loads):
            if load.closure != self._closed.get(index, ""):
                self._closed[index] = news.closed[index] = load.closure
        return news

    def _followed(self, picture: Picture, waiting: Container[str]) -> dict[str, Entry]:
        """Jobs that hold GPUs are followed even if they are Slurm's, as forecasts need their ends.

        All the others only count as holding what they do.
        """
        followed, own = {}, {entry.id for entry in self._submitted.entries.values()}
        for origin, entry in picture.entries.items():
            # One that has started and ended between two reads is adopted, to end as it did.
            has_run = entry.ending and entry.node_list and entry.state != "CANCELLED"
            if origin in self._runs.live or (has_run and origin in waiting):
                followed[origin] = entry
            elif not (entry.ending or origin in own):
                counts = entry.is_active or not self._steers
                if entry.comment or (counts and asks_for_gpus(entry.request)):
                    followed[origin] = entry
        return followed

    def _survey(
        self, picture: Picture, followed: Mapping[str, Entry], protected: Container[str]
    ) -> News:
        runs, entries = self._runs, {**followed, **self._submitted.entries}
        self.told = {
            origin: self._offers.describe(entry, picture.fleet)
            for origin, entry in followed.items()
        }
        for origin, entry in followed.items():
            if not (entry.is_pending or origin in runs.live):
                runs.open(run := SlurmRun(origin, slurm_id=origin))
                runs.note_running(run, entry, names_in(entry.node_list))
        seating = Seating(picture)
        seated = {run.origin: seating.keep(run) for run in runs.live.values() if run.seats}
        for origin, run in runs.live.items():
            if origin not in seated:
                seated[origin] = seating.find(run, entries.get(origin))
        self.fleet, self._held, self._closed, runs.needs_survey = picture.fleet, {}, {}, False
        stopping = frozenset(origin for origin, run in runs.live.items() if run.was_told)
        safe = frozenset(origin for origin in runs.live if origin in protected)
        return News({**self.told}, survey=Survey(picture.fleet.cluster, seated, stopping, safe))
