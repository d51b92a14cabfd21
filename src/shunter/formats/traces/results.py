"""The CSV files that `--out` writes."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from shunter.model.fabric import Fabric
from shunter.model.replay import Replay

Cell = str | float | None


def write_replay(replay: Replay, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "jobs.csv", "id,user,submit_s,start_s,end_s,state,cause", _jobs(replay))
    write_csv(folder / "runs.csv", "job,start_s,end_s,kind,devices,batch_size", _runs(replay))
    if replay.cluster.fabric:
        links = _links(replay, replay.cluster.fabric)
        write_csv(folder / "links.csv", "job,start_s,end_s,leaf,spine,uplink", links)


def write_csv(path: Path, header: str, rows: Iterable[Sequence[Cell]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(header.split(","))
        writer.writerows(map(inert, row) for row in rows)


def inert(cell: Cell) -> Cell:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell


def _jobs(replay: Replay) -> Iterator[Sequence[Cell]]:
    for outcome in replay.jobs:
        job = outcome.job
        cause = (
            "its team's quotas never allow it" if outcome.over_quota else "no kind here can run it"
        )
        state = ("finished", "") if outcome.end_s is not None else ("unrunnable", cause)
        yield job.id, job.user, job.submit_s, outcome.start_s, outcome.end_s, *state
    for row in replay.skipped:
        yield row.id, row.user, row.submit_s, None, None, "skipped", row.cause


def _runs(replay: Replay) -> Iterator[Sequence[Cell]]:
    names = [node.name for node in replay.cluster.nodes]
    for run in replay.runs:
        devices = " ".join(f"{names[n]}:{each}" for n, held in run.placement for each in held)
        yield run.job_id, run.start_s, run.end_s, run.config.kind, devices, run.batch_size


def _links(replay: Replay, fabric: Fabric) -> Iterator[Sequence[Cell]]:
    """A direct optical circuit between two leaves has no spine."""
    for run in replay.runs:
        for start_s, end_s, route in run.routes:
            wired = {(circuit.leaf, circuit.switch): circuit.spine for circuit in route.circuits}
            for leaf, uplink in route.links if route.exclusive else ():
                spine = wired.get((leaf, uplink)) if wired else uplink // fabric.parallel
                yield run.job_id, start_s, end_s, fabric.leaf_names[leaf], spine, uplink
