"""Two real logs, with the counts that their data set gives."""

from collections import Counter
from datetime import UTC, datetime

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from shunter.report.metrics import summarise
from shunter.sim.replay import Simulation
from shunter.sim.scenario import Scenario
from tests.data import data_path
from tests.formats.sacct.exports import note_with


def replayed(trace, cluster):
    return summarise(Simulation(trace, read_cluster(cluster), "backfill", Scenario()).run())


def test_phillips():
    trace = read_trace(data_path("slurm/sacct/phillips.log.gz"))
    jobs = [*trace.rows, *trace.skipped]
    assert (len(jobs), len({job.user for job in jobs})) == (4285, 4)
    assert Counter(row.cause for row in trace.skipped) == {"cancelled while waiting": 239}
    assert sum(row.devices > 0 for row in trace.rows) == 2
    days = sorted(str(datetime.fromtimestamp(job.submit_s, UTC).date()) for job in jobs)
    assert (days[0], days[-1]) == ("2016-12-22", "2017-01-01")
    summary = replayed(trace, "cpu=60x12,k80=1x2")
    assert summary.jobs_finished == 4046
    assert summary.mean_wait_s > 0


def test_slurm2sql():
    trace = read_trace(data_path("slurm/sacct/test-data1.csv"))
    assert [(row.id, row.duration_s, row.cpu_milli, row.memory_mib) for row in trace.rows] == [
        ("43974388", 12805, 2000, 2200),
        ("43977780", 17, 1000, 500),
    ]
    assert not trace.skipped
    assert note_with("steps", trace.notes).endswith(": 3")
    assert note_with("no GPUs are on record", trace.notes)
    # The second comes 7,573 s after the first, which holds both cores.
    assert replayed(trace, "cpu=1x2").max_wait_s == 12805 - 7573
