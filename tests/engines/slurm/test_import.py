"""An ordinary user imports the real site, and replays it."""

import csv
import gzip
import json
import shlex
import time
from datetime import datetime

from shunter.formats.clusters.reader import read_cluster
from shunter.formats.traces.reader import read_trace
from tests.engines.slurm.site import HOSTILE, OTHER_USER, USER, until


def make_history(site) -> dict[str, int]:
    """Gives the GPUs of each job that runs."""
    gpus = {
        site.sbatch(f"sleep 2; {until('first')}", "--gres=gpu:v100:3"): 3,
        site.sbatch("srun sleep 1; srun sleep 1", "--nodes=2", "--gres=gpu:a100:2"): 4,
        site.sbatch("sleep 2; exit 1", "--gpus=2", f"--job-name={HOSTILE[2]}", user=OTHER_USER): 2,
    }
    array = site.sbatch("sleep 2", "--gres=gpu:1", "--array=1-2", "--job-name=secret")
    gpus |= {f"{array}_1": 1, f"{array}_2": 1}
    cancelled = site.sbatch("true", "--nodes=4", "--gres=gpu:4")
    site.await_that(lambda: site.job(cancelled)["state_reason"] != "None")
    site.run("scancel", cancelled)
    site.finish("first")
    jobs = {*gpus, cancelled}

    def ended() -> set[str]:
        listing = ("sacct", "--allusers", "-Xn", "--format=JobID,End", "--jobs", ",".join(jobs))
        return {
            line.split()[0] for line in site.run(*listing).splitlines() if "Unknown" not in line
        }

    site.await_that(lambda: ended() >= jobs)
    return gpus


def test_a_user_imports_the_site_and_replays_it(site):
    # Slurm counts whole seconds, and earlier tests' jobs must stay out.
    time.sleep(2)
    since = f"--since={datetime.now().replace(microsecond=0).isoformat()}"
    gpus = make_history(site)

    for out, flags in (("plain", ()), ("anonymous", ("--anonymise",))):
        said = site.shunter("import", "slurm", since, f"--out={out}", *flags, user=USER)
        _, _, log, _, nodes = shlex.split(said.splitlines()[-1])
        cluster = read_cluster(str(site.folder / nodes))
        assert [node.devices for node in cluster.nodes] == [("a100",) * 4] * 2 + [("v100",) * 4] * 2
        assert "guessed fabric" in said

        replay = ("simulate", log, f"--cluster={nodes}", "--policy=backfill", f"--out={out}/replay")
        figures = json.loads(site.shunter(*replay, "--json", user=USER))
        assert (figures["jobs_finished"], figures["jobs_skipped"]) == (len(gpus), 1)
        assert 1 <= figures["mean_run_s"] < 60
        with (site.folder / out / "replay/runs.csv").open() as runs:
            assert {run["job"]: len(run["devices"].split()) for run in csv.DictReader(runs)} == gpus

        records = (site.folder / log).read_bytes()
        records = gzip.decompress(records) if log.endswith(".gz") else records
        assert (OTHER_USER.encode() in records) == (not flags)
        assert b"secret" not in records
        names = {row.name for row in read_trace(site.folder / log).rows}
        assert "" not in names and len(names) > 1
    assert site.calls.changes() == []
