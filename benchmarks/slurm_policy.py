"""What it costs to replay a long log as Slurm would schedule it, beside plain backfilling."""

from pathlib import Path
from tempfile import TemporaryDirectory
from zlib import crc32

from benchmarks.harness import AAIC, simulate, table
from shunter.formats.traces.reader import read_trace

SLURM_CONF = """
ClusterName=site
GresTypes=gpu
SelectType=select/cons_tres
PriorityWeightFairshare=10000
PriorityWeightAge=1000
PriorityWeightPartition=1000
NodeName=gpu[01-40] CPUs=64 Gres=gpu:8
PartitionName=east Nodes=gpu[01-24] PriorityJobFactor=2
PartitionName=west Nodes=gpu[17-40] PriorityJobFactor=2
PartitionName=any Nodes=ALL Default=YES
"""
LIMITS_MIN = (60, 240, 1440, 4320, 10080)
POLICIES = (("backfill",), ("slurm",), ("backfill", "--reservations", "all"))


def write_as_sacct(path: Path) -> None:
    """A user keeps to one partition, and asks for the first usual limit that is twice enough."""
    lines = ["JobID|User|Account|Partition|Submit|Start|ElapsedRaw|TimelimitRaw|State|AllocTRES"]
    for number, row in enumerate(read_trace(AAIC).rows, 1):
        submit_s, run_s = round(row.submit_s), round(row.duration_s)
        limit = next((each for each in LIMITS_MIN if 60 * each >= 2 * run_s), "UNLIMITED")
        partition = ("east", "west", "any")[crc32(row.user.encode()) % 3]
        tres = f"cpu={4 * row.devices or 1},gres/gpu={row.devices},node={-(-row.devices // 8) or 1}"
        times = submit_s, submit_s + round(row.recorded_wait_s or 0), run_s, limit
        cells = number, row.user, row.team or row.user, partition, *times, "COMPLETED", tres
        lines.append("|".join(map(str, cells)))
    path.write_text("\n".join(lines) + "\n")


def report() -> str:
    rows = []
    with TemporaryDirectory() as scratch:
        log, conf = Path(scratch, "jobs.sacct"), Path(scratch, "slurm.conf")
        write_as_sacct(log)
        conf.write_text(SLURM_CONF)
        for name, site in (("As published", (AAIC, "gpu=40x8")), ("As a Slurm log", (log, conf))):
            runs = [simulate(*site, *policy) for policy in POLICIES]
            rows += [
                [name, f"`{' '.join(policy)}`", run.cpu_s, run.cpu_s / runs[0].cpu_s, run.peak_mib]
                for policy, run in zip(POLICIES, runs, strict=True)
            ]
    return table(("Log", "Policy", "CPU s", "Ratio", "Peak MiB"), rows)
