"""What only running a job reveals."""

from collections.abc import Mapping
from typing import NamedTuple

from shunter.model.job import RunOption
from shunter.model.speeds import SpeedTable, TrainingSetup
from shunter.model.trace import TraceRow
from shunter.sim.pace import Pace
from shunter.sim.pollux import curve_pace


class Truth(NamedTuple):
    row: TraceRow
    speeds: SpeedTable
    kind_speeds: Mapping[str, float]

    def pace(self, option: RunOption) -> Pace | None:
        """None where the job cannot run so."""
        row, kind = self.row, option.config.kind.lower()
        if row.resizable:
            curve = self.speeds.curves[row.model or ""]
            fits = kind == curve.kind
            return curve_pace(curve, option.config.parts, option.batch_size) if fits else None
        duration_s = row.duration_s
        if duration_s and row.devices and self.kind_speeds:
            speed = self.kind_speeds.get
            duration_s *= speed(row.recorded_kind.lower(), 1.0) / speed(kind, 1.0)
        if row.durations_s and kind in row.durations_s:
            duration_s = row.durations_s[kind]
        elif row.steps is not None:
            setup = self._setup(kind, option.config.devices, len(option.config.parts) > 1)
            if setup in self.speeds.alone:
                duration_s = row.steps / self.speeds.alone[setup]
        if duration_s is None or duration_s == float("inf"):
            return None
        if row.steps and duration_s:
            samples = row.steps * (row.batch_size or 1)
            return Pace((0.0, duration_s), samples_per_s=samples / duration_s)
        return Pace((0.0, duration_s))

    def kept_beside(self, partner: "Truth", kind: str) -> float:
        """The fraction of its speed that it keeps on a shared device. Zero: the pair fails."""
        own, other = self._setup(kind.lower()), partner._setup(kind.lower())
        paired = self.speeds.paired
        if not paired.get((own, other)) or not paired.get((other, own)):
            return 0.0
        return paired[own, other] / self.speeds.alone[own]

    def _setup(self, kind: str, devices: int = 1, spread: bool = False) -> TrainingSetup:
        return TrainingSetup(self.row.model or "", self.row.batch_size, kind, devices, spread)
