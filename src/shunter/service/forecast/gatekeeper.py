"""Lets deferred jobs into a forward run, as dependencies end and arrays have room."""

from collections import Counter, defaultdict
from heapq import heappop, heappush

from shunter.engine.snapshot import SavedJob
from shunter.model.events import Event, JobResubmitted
from shunter.service.forecast.scene import ForecastInput, Throttle


class Gatekeeper:
    def __init__(self, scene: ForecastInput) -> None:
        self._throttles = throttles = scene.gates.throttles
        self._saved = [each.saved for each in scene.gates.deferred]
        self._unmet: list[int] = []
        self._dependants: dict[str, list[int]] = defaultdict(list)
        self._lines: dict[str, list[int]] = defaultdict(list)
        admitted = (each.job.id for each in scene.snapshot.jobs)
        self._under_way = Counter(throttles[each].array for each in admitted if each in throttles)
        self._ended: Counter[str] = Counter()
        self.events: list[Event] = []
        """Not yet told to the engine."""
        for place, each in enumerate(scene.gates.deferred):
            self._unmet.append(len(each.after))
            for job_id in each.after:
                self._dependants[job_id].append(place)
            if not each.after:
                self._ready(place)

    def ended(self, job_id: str) -> None:
        if throttle := self._throttles.get(job_id):
            self._under_way[throttle.array] -= 1
            self._ended[throttle.array] += 1
            self._fill(throttle)
            if self._ended[throttle.array] == throttle.tasks:
                self.ended(throttle.array)
        for place in self._dependants.pop(job_id, ()):
            self._unmet[place] -= 1
            if not self._unmet[place]:
                self._ready(place)

    def _ready(self, place: int) -> None:
        if throttle := self._throttles.get(self._saved[place].job.id):
            heappush(self._lines[throttle.array], place)
            self._fill(throttle)
        else:
            self._admit(self._saved[place])

    def _fill(self, throttle: Throttle) -> None:
        array, most, _ = throttle
        while self._lines[array] and self._under_way[array] < most:
            self._under_way[array] += 1
            self._admit(self._saved[heappop(self._lines[array])])

    def _admit(self, saved: SavedJob) -> None:
        self.events.append(JobResubmitted(saved.job, saved.runs, saved.served_s, saved.done))
