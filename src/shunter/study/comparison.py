"""A comparison as a notebook asks for it and reads it."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from shunter.model.errors import InputError
from shunter.study import tables
from shunter.study.inputs import read_inputs
from shunter.study.options import COMPARED, SEEDS_IN_A_STUDY, FilePath, Options
from shunter.study.pages.destination import check_writable
from shunter.study.pool import TrialPool
from shunter.study.replays import checked_policies, checked_policy, read_clusters
from shunter.study.study import Study, run_study
from shunter.study.tables import Table


class Comparison:
    """What `compare` gives. Every figure is simulated, except `recorded_wait_s`."""

    def __init__(self, study: Study, pool: TrialPool, thorough: bool) -> None:
        self._study = study
        self._pool = pool
        self._thorough = thorough

    def __repr__(self) -> str:
        return f"<Comparison: {self.finding}>"

    @property
    def finding(self) -> str:
        return self._study.finding

    @property
    def failures(self) -> Table:
        """The replays in which a policy failed."""
        failures = self._study.replays.failures
        rows = (case._asdict() | {"error": message} for case, message in failures.items())
        return tables.table_of(rows, ["cluster", "policy", "error"])

    @property
    def summary(self) -> Table:
        """A row for each cluster and policy, with the keys of `--json`."""
        return tables.summary_table(self._study)

    @property
    def seeds(self) -> Table:
        """As `summary`, with a row for each seed that was tried."""
        return tables.seeds_table(self._study)

    @property
    def jobs(self) -> Table:
        return tables.jobs_table(self._study)

    @property
    def runs(self) -> Table:
        """Each stay of a job on a set of devices."""
        return tables.runs_table(self._study)

    @property
    def groups(self) -> Table:
        """Each team and size of job, beside the same jobs under the baseline."""
        return tables.groups_table(self._study)

    @property
    def assumptions(self) -> Table:
        rows = self._study.assumptions
        return tables.table_of({"topic": each.topic, "statement": each.statement} for each in rows)

    def sensitivity(self) -> Table:
        """The baseline and the best other case replayed with each assumption wrong."""
        self._retest()
        return tables.retests_table(self._study)

    def write_report(self, path: FilePath) -> None:
        """The page of `--report`. It needs the replays of `sensitivity`."""
        from shunter.study.pages.comparison_page import write_comparison

        check_writable(Path(path))
        self._retest()
        write_comparison(self._study, Path(path))

    def _retest(self) -> None:
        if not self._study.retests:
            self._study.retest(self._pool, self._thorough)


def compare(
    trace: FilePath,
    cluster: FilePath | Sequence[FilePath],
    policies: str | Sequence[str] = COMPARED,
    options: Options | None = None,
    *,
    site_policy: str | None = None,
    seeds: int = SEEDS_IN_A_STUDY,
    thorough: bool = False,
    workers: int | None = None,
) -> Comparison:
    """Replay a log under each policy on each cluster, as `shunter compare --report` does."""
    options = options or Options()
    names = checked_policies([policies] if isinstance(policies, str) else policies)
    clusters = read_clusters([cluster] if isinstance(cluster, str | PathLike) else cluster, options)
    if not names or not clusters:
        raise InputError("name at least one policy and one cluster")
    site_policy = site_policy and checked_policy(site_policy)
    pool = TrialPool(read_inputs(trace, options), workers)
    study = run_study(
        pool, clusters, names, options, site_policy=site_policy, seeds=seeds, record_links=True
    )
    return Comparison(study, pool, thorough)
