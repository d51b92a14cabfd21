"""What `shunter run` prints when it ends, as text or as data."""

from rich.cells import cell_len, set_cell_size

from shunter.model.references import Estimate
from shunter.report.foreground.view import JobStatus, RunView, estimate_cell, legend
from shunter.report.reasons import duration
from shunter.report.text import as_text
from shunter.service.jobs.tasks import TaskRun


def summary_text(view: RunView, now_s: float) -> str:
    """Plain columns that are never wrapped or cut, so that each path can be copied."""
    statuses = view.jobs.values()
    kinds = view.estimated_kinds(statuses)
    rows = [["job", "state", "on", *(f"est. {kind}" for kind in kinds), "took", "log"]]
    for status in statuses:
        last = status.runs[-1] if status.runs else None
        rows.append(
            [
                as_text(status.name),
                status.state,
                as_text(view.setting(last.start, last.partners)) if last else "",
                *(estimate_cell(status.estimates.get(kind)) for kind in kinds),
                duration(status.ran_s) if last else "",
                as_text(str(view.logs.of_run(last.start))) if last else "",
            ]
        )
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]
    lines += [legend(statuses), ""] if kinds else [""]
    lines += [as_text(f"{each.name}: {each.error}") for each in statuses if each.error]
    for status in statuses:
        if status.runs and (start := status.runs[-1].start).route:
            lines.append(as_text(f"{status.name}: {view.switches.isolation(start)}"))
    if left := view.switches.left_behind:
        lines += ["rules may be left behind; to withdraw them:", *(f"  {as_text(c)}" for c in left)]
    return "\n".join([*lines, f"{view.tally()} in {duration(now_s - view.began_s)}"])


def summary_data(view: RunView, now_s: float) -> dict[str, object]:
    return {
        "elapsed_s": round(now_s - view.began_s, 3),
        "logs": str(view.logs.path.absolute()),
        "rules_left_behind": view.switches.left_behind,
        "jobs": [_job_data(view, status, now_s) for status in view.jobs.values()],
    }


def _job_data(view: RunView, status: JobStatus, now_s: float) -> dict[str, object]:
    last = status.runs[-1].start if status.runs else None
    end_s = (status.task.end_s or now_s) if status.task else view.began_s
    return {
        "name": status.name,
        "state": status.state,
        "kind": last.config.kind if last else None,
        "devices": last.config.devices if last else None,
        "start_s": round(status.runs[0].start_s - view.began_s, 3) if last else None,
        "end_s": round(end_s - view.began_s, 3),
        "ran_s": round(status.ran_s, 3),
        "estimates": {kind: _estimate_data(each) for kind, each in status.estimates.items()},
        "stays": [_run_data(view, each, status) for each in status.runs],
        "error": status.error or None,
        "log": str(view.logs.of_run(last).absolute()) if last else None,
    }


def _run_data(view: RunView, run: TaskRun, status: JobStatus) -> dict[str, object]:
    start, expected = run.start, status.expected[run.start.run_id]
    return {
        "kind": start.config.kind,
        "devices": start.config.devices,
        "nodes": [view.cluster.nodes[node].name for node, _ in start.placement],
        "isolated": view.switches.isolated(start),
        "batch_size": view.batch_size(start),
        "shared_with": run.partners,
        "start_s": round(run.start_s - view.began_s, 3),
        "ran_s": round(run.ran_s, 3),
        "expected": _estimate_data(expected) if expected else None,
    }


def _estimate_data(estimate: Estimate) -> dict[str, object]:
    total_s, spread, origin = estimate
    return {"total_s": round(total_s, 3), "spread": round(spread, 3), "origin": origin.name.lower()}
