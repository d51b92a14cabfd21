"""How far chance moves what a purchase gains, in the workloads of `slurm_replay`."""

from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks.harness import in_parallel, table
from benchmarks.slurm_replay import SEEDS, workload
from shunter import whatif
from tests.engines.slurm.partitioned import ACCOUNT_OF, CAP

REPLAYS = 20
TODAY = {"a100": "n[1-2]", "v100": "n[3-4]"}
CLUSTER = """
nodes:
  - {{names: "{a100}", devices: {{a100: 4}}, cpus: 16}}
  - {{names: "{v100}", devices: {{v100: 4}}, cpus: 16, weight: 2}}
partitions:
  a100: {{nodes: "{a100}", priority: 2}}
  v100: {{nodes: "{v100}", priority: 2}}
  any: {{nodes: "{a100},{v100}", default: true}}
qos: {{normal: {{}}, capped: {{priority: 10, per_user: {{gpus: {cap}}}}}}}
accounts: {{vision: {{shares: 2}}}}
scheduler:
  weights: {{age: 1000, fairshare: 10000, partition: 1000, qos: 2000}}
  calc_period: 1m
  users: 5
  batch_delay: 3s
"""
"""The rules that `shunter import slurm` finds at that site."""


def as_trace(seed: int, chance: Random) -> str:
    rows = ["submit,duration,gpus,nodes,cpus,user,team,partition,qos,time_limit"]
    for job in workload(seed):
        asked = job.nodes * job.gpus_a_node, job.nodes, job.cpus_a_node
        rules = job.user, ACCOUNT_OF[job.user], job.partition, job.qos, f"{job.limit_minutes}m"
        submit = f"{job.submit_s + chance.random():.2f}"
        rows.append(",".join(map(str, (submit, job.seconds, *asked, *rules))))
    return "\n".join(rows)


def mean_jct_s(case: tuple[int, str, int]) -> float:
    """Each case has chances of its own, as each live run does."""
    seed, bought, _ = case
    nodes = {kind: names + ",n5" * (kind == bought) for kind, names in TODAY.items()}
    with TemporaryDirectory() as folder:
        trace, cluster = Path(folder, "trace.csv"), Path(folder, "cluster.yaml")
        trace.write_text(as_trace(seed, Random(repr(case))))
        cluster.write_text(CLUSTER.format(cap=CAP, **nodes))
        return whatif.compare(trace, cluster, "slurm", seeds=1, workers=1).summary["mean_jct_s"][0]


def report() -> str:
    jcts_s = in_parallel(mean_jct_s, list(product(SEEDS, ("", *TODAY), range(REPLAYS))))
    rows = []
    for seed, kind in product(SEEDS, TODAY):
        changes_s = [jcts_s[seed, kind, at] - jcts_s[seed, "", at] for at in range(REPLAYS)]
        mean_s = fmean(changes_s)
        near = sum(abs(mean_s - each) <= 0.25 * abs(each) for each in changes_s)
        rows.append([seed, kind, mean_s, max(changes_s), min(changes_s), f"{near} of {REPLAYS}"])
    header = "Seed", "Bought", "Mean change in JCT, s", "Least", "Most", "The mean is within 25%"
    return table(header, rows)
