"""A study's files, read once for all its replays."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shunter.formats.text.column_names import read_column_names
from shunter.formats.traces.holds import without_holds
from shunter.formats.traces.reader import read_trace
from shunter.model.cluster import Cluster
from shunter.model.references import References
from shunter.model.settings import SchedulerOptions, Settings
from shunter.model.speeds import SpeedTable
from shunter.model.teams import Teams
from shunter.model.trace import Trace
from shunter.sim.scenario import Scenario, SimulationOptions
from shunter.study.options import FilePath, Options


@dataclass(frozen=True)
class Inputs:
    """The log, and the tables of speeds that the user named."""

    trace: Trace
    speeds: SpeedTable
    references: References

    def scenario(self, options: Options) -> Scenario:
        return Scenario(
            Settings(**options.values(SchedulerOptions)),
            speeds=self.speeds,
            kind_speeds={kind.lower(): speed for kind, speed in options.speeds.items()},
            moves=options.moves,
            references=partial(_with_built_ins, self.references),
            teams=partial(_read_teams, Path(options.teams)) if options.teams else None,
            **options.values(SimulationOptions),
        )


def read_inputs(path: FilePath, options: Options) -> Inputs:
    columns = read_column_names(options.columns)
    trace = read_trace(Path(path), options.format, columns, frozenset(options.notation))
    trace = without_holds(trace) if options.infer_holds else trace
    if not options.profiles:
        return Inputs(trace, SpeedTable(), References())
    from shunter.formats.references.profiles import read_profiles

    return Inputs(trace, *read_profiles([Path(each) for each in options.profiles]))


def _read_teams(path: Path, cluster: Cluster) -> Teams:
    from shunter.formats.config.teams_file import read_teams

    return read_teams(path, cluster)


def _with_built_ins(named: References) -> References:
    from shunter.formats.references.built_in import built_in_references
    from shunter.formats.references.merging import merge

    return merge(built_in_references(), named)
