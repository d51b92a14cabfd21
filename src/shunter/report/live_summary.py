"""What `shunter run` prints when it ends, as text or as data."""

from rich.cells import cell_len, set_cell_size

from shunter.model.references import Estimate
from shunter.report.live_network import verdict
from shunter.report.live_scene import Scene, estimate_cell, legend
from shunter.report.reasons import duration
from shunter.report.text import as_text
from shunter.service.board import JobStatus, Stay


def summary_text(scene: Scene, now_s: float) -> str:
    """Plain columns that are never wrapped or cut, so that each path can be copied."""
    statuses = scene.board.jobs.values()
    kinds = scene.estimated_kinds(statuses)
    rows = [["job", "state", "on", *(f"est. {kind}" for kind in kinds), "took", "log"]]
    for status in statuses:
        stay = status.last_stay
        rows.append(
            [
                as_text(status.job.id),
                status.state,
                as_text(scene.setting(stay, status.stays[-1].partners)) if stay else "",
                *(estimate_cell(status.estimates.get(kind)) for kind in kinds),
                duration(status.ran_s) if stay else "",
                as_text(str(scene.logs.of_run(stay))) if stay else "",
            ]
        )
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]
    lines += [legend(statuses), ""] if kinds else [""]
    lines += [as_text(f"{s.job.id}: {error}") for s in statuses if (error := scene.error(s))]
    for status in statuses:
        if (stay := status.last_stay) and stay.route:
            lines.append(as_text(f"{status.job.id}: {verdict(scene.switches, stay)}"))
    if left := scene.switches.left_behind:
        lines += ["rules may be left behind; to withdraw them:", *(f"  {as_text(c)}" for c in left)]
    return "\n".join([*lines, f"{scene.tally()} in {duration(now_s)}"])


def summary_data(scene: Scene, now_s: float) -> dict[str, object]:
    return {
        "elapsed_s": round(now_s, 3),
        "logs": str(scene.logs.path.absolute()),
        "rules_left_behind": scene.switches.left_behind,
        "jobs": [_job_data(scene, status) for status in scene.board.jobs.values()],
    }


def _job_data(scene: Scene, status: JobStatus) -> dict[str, object]:
    stay = status.last_stay
    return {
        "name": status.job.id,
        "state": status.state,
        "kind": stay.config.kind if stay else None,
        "devices": stay.config.devices if stay else None,
        "start_s": None if status.start_s is None else round(status.start_s, 3),
        "end_s": round(status.end_s or 0.0, 3),
        "ran_s": round(status.ran_s, 3),
        "estimates": {kind: _estimate_data(each) for kind, each in status.estimates.items()},
        "stays": [_stay_data(scene, each) for each in status.stays],
        "error": scene.error(status) or None,
        "log": str(scene.logs.of_run(stay).absolute()) if stay else None,
    }


def _stay_data(scene: Scene, stay: Stay) -> dict[str, object]:
    return {
        "kind": stay.run.config.kind,
        "devices": stay.run.config.devices,
        "nodes": [scene.cluster.nodes[node].name for node, _ in stay.run.placement],
        "isolated": scene.switches.isolated(stay.run),
        "batch_size": scene.batch_size(stay.run),
        "shared_with": stay.partners,
        "start_s": round(stay.start_s, 3),
        "ran_s": round(stay.ran_s, 3),
        "expected": _estimate_data(stay.expected) if stay.expected else None,
    }


def _estimate_data(estimate: Estimate) -> dict[str, object]:
    total_s, spread, origin = estimate
    return {"total_s": round(total_s, 3), "spread": round(spread, 3), "origin": origin.name.lower()}
